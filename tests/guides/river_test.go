package guides_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
	"github.com/riverqueue/river/rivertype"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
)

type SyncArgs struct {
	Account int64 `json:"account"`
}

func (SyncArgs) Kind() string { return "sync_account" }

var SyncAccount = jobs.Define[SyncArgs]("sync_account")

// A moving is a database with both queues, and a role with the rights that the guide names.
type moving struct {
	t           *testing.T
	pool, mover *pgxpool.Pool
	river       *river.Client[pgx.Tx]
}

// newMoving has work as River's worker, once the test starts the client.
func newMoving(t *testing.T, work func(context.Context, *river.Job[SyncArgs]) error) moving {
	t.Parallel()
	pool, quiet := testdb.New(t), slog.New(slog.DiscardHandler)
	migrator, err := rivermigrate.New(riverpgxv5.New(pool), &rivermigrate.Config{Logger: quiet})
	require.NoError(t, err)
	_, err = migrator.Migrate(t.Context(), rivermigrate.DirectionUp, nil)
	require.NoError(t, err)

	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(work))
	client, err := river.NewClient(riverpgxv5.New(pool), &river.Config{
		Logger: quiet, Workers: workers, JobTimeout: -1, RetryPolicy: inAnHour{},
		Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 1}},
	})
	require.NoError(t, err)

	role, url := testdb.Role(t, pool.Config().ConnString())
	testdb.Exec(t, pool, "GRANT SELECT, UPDATE, DELETE ON river_job TO "+role)
	testdb.Exec(t, pool, "SELECT fenceq.grant_access('"+role+"', 'producer')")
	return moving{t, pool, testdb.Open(t, url), client}
}

type inAnHour struct{}

func (inAnHour) NextRetry(*rivertype.JobRow) time.Time { return time.Now().Add(time.Hour) }

func (m moving) insert(account int64, opts river.InsertOpts) {
	_, err := m.river.Insert(m.t.Context(), SyncArgs{account}, &opts)
	require.NoError(m.t, err)
}

// try runs the guide's statement once, and returns its row.
func (m moving) try() (row [2]int, _ error) {
	page, err := os.ReadFile("../../docs/river.md")
	require.NoError(m.t, err)
	_, statement, _ := strings.Cut(string(page), "```sql\n")
	statement, _, _ = strings.Cut(statement, "```")
	err = m.mover.QueryRow(m.t.Context(), statement).Scan(&row[0], &row[1])
	return row, err
}

func (m moving) move(moved, duplicates int) {
	m.t.Helper()
	row, err := m.try()
	require.NoError(m.t, err)
	require.Equal(m.t, [2]int{moved, duplicates}, row)
}

func (m moving) column(query string) []string {
	return testdb.Get[[]string](m.t, m.pool, "SELECT array("+query+")::text[]")
}

func (m moving) leftInRiver() []string { return m.column("SELECT state FROM river_job ORDER BY id") }

func TestAMovedJobKeepsWhatTheGuideSays(t *testing.T) {
	m := newMoving(t, nil)
	m.insert(9007199254740993, river.InsertOpts{
		Queue: "sync", Priority: 4, MaxAttempts: 7, Tags: []string{"nightly", "acme"}, Metadata: []byte(`{"by": "ana"}`),
		ScheduledAt: time.Date(2099, 1, 1, 0, 0, 0, 0, time.UTC), UniqueOpts: river.UniqueOpts{ByArgs: true},
	})
	m.insert(2, river.InsertOpts{})
	m.insert(3, river.InsertOpts{Pending: true})
	m.insert(4, river.InsertOpts{})
	_, err := SyncAccount.Enqueue(t.Context(), m.pool, SyncArgs{4}, jobs.Unique("4"))
	require.NoError(t, err)

	m.move(3, 1)
	m.move(0, 0)
	assert.Equal(t, []string{"pending"}, m.leftInRiver())
	assert.Equal(t, []string{
		`1 sync {"account": 9007199254740993} 3 7 {acme,nightly} ana 9007199254740993 t`,
		`2 default {"account": 2} 0 25 {} 2 f`,
	}, m.column(`
		SELECT concat_ws(' ', metadata -> 'river_id', queue, args, priority, max_attempts, tags, metadata ->> 'by', unique_key,
		                 run_at = '2099-01-01Z')
		FROM fenceq.jobs WHERE metadata ? 'river_id' ORDER BY id`))
}

func TestEachJobRunsInOneQueueWhileRiverWorks(t *testing.T) {
	const failing, slow, total = 1, 2, 1100
	started, release := make(chan struct{}), make(chan struct{})
	m := newMoving(t, func(_ context.Context, job *river.Job[SyncArgs]) error {
		if job.Args.Account == failing {
			return errors.New("not now")
		}
		close(started)
		select {
		case <-release:
		case <-t.Context().Done():
		}
		return nil
	})
	all := make([]river.InsertManyParams, total)
	for i := range all {
		all[i].Args = SyncArgs{int64(i + 1)}
	}
	_, err := m.river.InsertMany(t.Context(), all)
	require.NoError(t, err)
	require.NoError(t, m.river.Start(t.Context()))
	<-started
	testdb.Eventually(t, "River to record the failure", func() bool { return m.leftInRiver()[0] == "retryable" })

	m.move(1000, 0)
	m.move(total-1001, 0)
	close(release)
	require.NoError(t, m.river.Stop(t.Context()))
	m.move(0, 0)
	assert.Equal(t, []string{"completed"}, m.leftInRiver())

	require.NoError(t, jobs.Run(t.Context(), m.pool, jobs.Config{Concurrency: 200, UntilEmpty: true},
		SyncAccount.Handle(func(_ context.Context, job *jobs.Job[SyncArgs]) error { return job.SetResult(job.Args.Account) })))
	assert.Equal(t, []string{fmt.Sprint(total-2, slow+1, total)}, m.column(
		"SELECT concat_ws(' ', count(DISTINCT result), min(result::int), max(result::int)) FROM fenceq.jobs"))
	assert.Equal(t, []string{"1 0 24 t"}, m.column(`
		SELECT concat_ws(' ', args -> 'account', attempt, max_attempts, run_at > now() + '30 min')
		FROM fenceq.jobs WHERE state <> 'done'`), "the retry keeps its time, and the attempts that it had left")
}

func TestARefusedBatchStaysInRiver(t *testing.T) {
	m := newMoving(t, nil)
	m.insert(1, river.InsertOpts{})
	var tags []string
	for i := range 17 {
		tags = append(tags, fmt.Sprint("tag", i))
	}
	m.insert(2, river.InsertOpts{Tags: tags})
	_, err := m.try()
	assert.ErrorContains(t, err, "the limit is 16")
	assert.Equal(t, []string{"available", "available"}, m.leftInRiver())
	assert.Empty(t, m.column("SELECT id FROM fenceq.jobs"))
}
