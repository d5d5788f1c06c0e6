// Package together_test checks group commit and batch handlers against a real server.
package together_test

import (
	"context"
	"encoding/json"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
	engine "github.com/fenceq/fenceq/internal/worker"
	"github.com/fenceq/fenceq/jobs"
)

func TestMain(m *testing.M) {
	engine.MaxGroupWait = never
	testdb.Main(m)
}

const (
	patience = time.Minute
	never    = time.Hour // a wait or a lease that no test outlasts
)

type (
	job   = jobs.Job[int]
	batch = jobs.Batch[int]
)

// The args of a job are its number.
var work = jobs.Define[int]("work")

// newDatabase has a guarded table for effects, which lacks a unique key on n.
func newDatabase(t *testing.T) *pgxpool.Pool {
	t.Parallel()
	pool := testdb.New(t)
	testdb.Exec(t, pool, `
		CREATE TABLE effects (n int, xid xid8 DEFAULT pg_current_xact_id(), once int UNIQUE DEFERRABLE INITIALLY DEFERRED);
		ALTER TABLE effects REPLICA IDENTITY FULL;
		CREATE TRIGGER fenced AFTER INSERT ON effects FOR EACH STATEMENT EXECUTE FUNCTION fenceq.require_fence()`)
	return pool
}

func insert(ctx context.Context, tx pgx.Tx, written ...*job) error {
	numbers := make([]int32, len(written))
	for i, j := range written {
		numbers[i] = int32(j.Args)
	}
	_, err := tx.Exec(ctx, "INSERT INTO effects (n) SELECT unnest($1::int[])", numbers)
	return err
}

func effects(t *testing.T, pool *pgxpool.Pool) []int {
	return testdb.Get[[]int](t, pool, "SELECT array(SELECT n FROM effects ORDER BY n)")
}

func transactions(t *testing.T, pool *pgxpool.Pool) int {
	return testdb.Get[int](t, pool, "SELECT count(DISTINCT xid) FROM effects")
}

// requireDoneOnce checks that just these jobs have an effect, and that each is done at its first attempt.
func requireDoneOnce(t *testing.T, pool *pgxpool.Pool, numbers ...int) {
	t.Helper()
	assert.Equal(t, numbers, effects(t, pool))
	require.Equal(t, numbers, testdb.Get[[]int](t, pool,
		"SELECT array(SELECT args::int FROM fenceq.jobs WHERE kind = 'work' AND state = 'done' AND attempt = 1 AND args::int > 0 ORDER BY 1)"))
}

// enqueue adds the jobs with these numbers in one transaction.
func enqueue(t *testing.T, pool *pgxpool.Pool, queue string, numbers ...int) {
	testdb.Exec(t, pool, "SELECT fenceq.enqueue_job('work', to_jsonb(n), queue => $1) FROM unnest($2::int[]) n", queue, numbers)
}

func cancel(t *testing.T, pool *pgxpool.Pool, number int) {
	testdb.Unannounced(t, pool, "SELECT fenceq.cancel_job(id) FROM fenceq.jobs WHERE args = to_jsonb($1::int)", number)
}

// lockRow holds a job's row until the returned function is called.
func lockRow(t *testing.T, pool *pgxpool.Pool, number int) (unlock func()) {
	conn := testdb.Connect(t, urlOf(pool))
	testdb.Exec(t, conn, "BEGIN")
	testdb.Exec(t, conn, "SELECT FROM fenceq.live_job WHERE args = to_jsonb($1::int) FOR UPDATE", number)
	return func() { testdb.Exec(t, conn, "ROLLBACK") }
}

func urlOf(pool *pgxpool.Pool) string { return pool.Config().ConnString() }

// A worker is a jobs.Run in the background.
type worker struct {
	t    *testing.T
	stop func()
	ends sync.Map // a channel of outcomes for each job's args
}

func start(t *testing.T, pool *pgxpool.Pool, cfg jobs.Config, handlers ...jobs.Handler) *worker {
	w := &worker{t: t}
	cfg.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
	if cfg.Lease == 0 {
		cfg.Lease = never
	}
	if cfg.Grace == 0 {
		cfg.Grace = -1
	}
	observe := func(ctx context.Context, job *jobs.Job[json.RawMessage], next func(context.Context) error) error {
		job.OnEnd(func(out jobs.Outcome) { w.outcomes(string(job.Args)) <- out })
		return next(ctx)
	}
	cfg.Middleware = append([]jobs.Middleware{observe}, cfg.Middleware...)
	for i, h := range handlers {
		handlers[i] = h.WithBackoff(func(int) time.Duration { return never })
	}
	ctx, stop := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		assert.NoError(t, jobs.Run(ctx, pool, cfg, handlers...))
	}()
	w.stop = func() {
		stop()
		receive(t, done)
	}
	t.Cleanup(w.stop)
	return w
}

func (w *worker) outcomes(args string) chan jobs.Outcome {
	ch, _ := w.ends.LoadOrStore(args, make(chan jobs.Outcome, 100))
	return ch.(chan jobs.Outcome)
}

// expect awaits that status for the jobs with these args, and returns the last one's outcome.
func (w *worker) expect(status string, args ...any) (out jobs.Outcome) {
	w.t.Helper()
	for _, arg := range args {
		text, _ := json.Marshal(arg)
		out = receive(w.t, w.outcomes(string(text)))
		require.Equal(w.t, status, out.Status, "job %v: %v", arg, out.Err)
	}
	return out
}

func receive[T any](t *testing.T, ch <-chan T) T {
	t.Helper()
	select {
	case v := <-ch:
		return v
	case <-time.After(patience):
		require.FailNow(t, "nothing happened")
		panic("unreachable")
	}
}

// A gate stops a handler until the test opens it.
type gate struct {
	reached, opened chan struct{}
	open            func()
}

func newGate(t *testing.T) *gate {
	g := &gate{reached: make(chan struct{}, 100), opened: make(chan struct{})}
	g.open = sync.OnceFunc(func() { close(g.opened) })
	context.AfterFunc(t.Context(), g.open)
	return g
}

func (g *gate) pass() {
	g.reached <- struct{}{}
	<-g.opened
}
