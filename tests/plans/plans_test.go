// Package plans protects the query plans by counting the pages that a call touches.
package plans

import (
	"context"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

// crowd is how many jobs a plan must not step over. They fill about 500 pages.
const crowd = 10000

type session struct {
	t *testing.T
	*pgx.Conn
}

func connect(t *testing.T, config *pgx.ConnConfig) session {
	conn, err := pgx.ConnectConfig(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	s := session{t, conn}
	s.do("SET search_path = fenceq")
	return s
}

func newSession(t *testing.T) session {
	s := connect(t, testdb.New(t).Config().ConnConfig)
	s.do("ALTER TABLE live_job SET (autovacuum_enabled = off); ALTER TABLE ended_job SET (autovacuum_enabled = off)")
	return s
}

func (s session) do(sql string, args ...any) {
	s.t.Helper()
	_, err := s.Exec(s.t.Context(), sql, args...)
	require.NoError(s.t, err, sql)
}

func (s session) enqueue(n int, spec string) {
	s.t.Helper()
	s.do("SELECT count(*) FROM enqueue_jobs((SELECT jsonb_agg($2::jsonb) FROM generate_series(1, $1)))", n, spec)
}

// pages measures the query's third run, as the first ones read the catalog.
func (s session) pages(query string, wantRows int) int {
	s.t.Helper()
	s.do(query + ";" + query)
	var plans []struct {
		Plan struct {
			Rows float64 `json:"Actual Rows"`
			Hit  int     `json:"Shared Hit Blocks"`
			Read int     `json:"Shared Read Blocks"`
		}
	}
	require.NoError(s.t, s.QueryRow(s.t.Context(), "EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) "+query).Scan(&plans), query)
	require.EqualValues(s.t, wantRows, plans[0].Plan.Rows, query)
	return plans[0].Plan.Hit + plans[0].Plan.Read
}

const drain = `SELECT f.* FROM (SELECT array_agg(job_id) AS ids, array_agg(epoch) AS epochs FROM claim_jobs('w', %s)) c,
	finish_jobs(ids, epochs) f`

// A claim's figure includes some 110 index pages of dead entries, which no vacuum has removed.
var calls = []struct {
	query       string
	rows, pages int
}{
	{`SELECT enqueue_job('a')`, 1, 30},
	{`SELECT enqueue_each('a', '[1, 2]')`, 1, 40},
	{`SELECT enqueue_job('a', unique_key => 'k')`, 1, 40},
	{`SELECT enqueue_job('a', depends_on => ARRAY[enqueue_job('a', delay => '1 h')])`, 1, 120},
	{`SELECT finish_job(job_id, epoch) FROM claim_job('w', kinds => '{a}')`, 1, 220},
	{`SELECT renew_job(job_id, epoch), fail_job(job_id, epoch, '', '1 h') FROM claim_job('w', kinds => '{a}')`, 1, 240},
	{fmt.Sprintf(drain, `kinds => '{a}', max_jobs => 5`), 5, 300},
	{`SELECT r.* FROM claim_job('w', kinds => '{a}'), renew_jobs(ARRAY[job_id], ARRAY[epoch]) r`, 1, 240},
	{`SELECT check_job(1, 1)`, 1, 30},
	{`SELECT next_due(kinds => '{a}')`, 1, 180},
	{`SELECT * FROM get_job(1)`, 1, 45},
	{`SELECT * FROM maintain()`, 2, 60},
}

// The plans are made once for each connection, from whatever the statistics say then.
func TestNoCallStepsOverOtherJobsWhateverTheStatisticsSay(t *testing.T) {
	t.Parallel()
	for _, statistics := range []string{"none", "empty", "true"} {
		t.Run(statistics, func(t *testing.T) {
			t.Parallel()
			s := newSession(t)
			if statistics == "empty" {
				s.do("VACUUM ANALYZE")
			}
			if statistics != "true" {
				s.do("SELECT enqueue_job('first')")
				for _, c := range calls {
					s.do("SELECT enqueue_job('a'); " + c.query)
				}
			}
			s.enqueue(crowd, `{"kind": "ended"}`)
			s.do(fmt.Sprintf(drain, `kinds => '{ended}', max_jobs => 10000`))
			s.enqueue(crowd, `{"kind": "a", "priority": -2}`)
			s.do(`SELECT count(*) FROM (SELECT array_agg(job_id) AS ids, array_agg(epoch) AS epochs
			      FROM claim_jobs('w', lease => '1 h', max_jobs => 10000)) c, renew_jobs(ids, epochs)`)
			s.enqueue(crowd, `{"kind": "a", "priority": -1, "delay": "1 day"}`)
			s.enqueue(crowd, `{"kind": "other", "priority": -1}`)
			s.enqueue(crowd, `{"kind": "a"}`)
			if statistics == "true" {
				s.do("ANALYZE")
			}
			for _, c := range calls {
				assert.LessOrEqual(t, s.pages(c.query, c.rows), c.pages, c.query)
			}
		})
	}
}

func TestAScanPositionSkipsWhatAnOldSnapshotKeeps(t *testing.T) {
	t.Parallel()
	s := newSession(t)
	s.enqueue(crowd, `{"kind": "a"}`)
	connect(t, s.Config()).do("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
	s.do(fmt.Sprintf(drain, "max_jobs => 9990"))

	resume := `SELECT c.* FROM ended_job j, claim_jobs('w', max_jobs => 1,
		after_priority => j.priority, after_run_at => j.run_at, after_id => j.id) c WHERE j.id = 9990`
	assert.Less(t, s.pages(resume, 1), 60)
	assert.Greater(t, s.pages("SELECT * FROM claim_job('w')", 1), 300, "the snapshot should make a claim from the head costly")
}

// A claim parks up to some 2,000 jobs, in steps that grow however few it asks for.
// It runs alone, since an open transaction of another test would keep the dead entries of the line.
func TestClaimsShareTheCostOfParkingALongRun(t *testing.T) {
	for _, limit := range []string{"max_running_per_key => 1", "ordered => true"} {
		s := newSession(t)
		s.do("VACUUM ANALYZE")
		s.do("SELECT set_queue_limits('default', " + limit + ")")
		s.enqueue(crowd, `{"kind": "a", "concurrency_key": "hot"}`)
		s.do("SELECT * FROM claim_job('w', lease => '1 h')")
		s.enqueue(20, `{"kind": "a", "concurrency_key": "quiet"}`)
		const next = "SELECT finish_job(job_id, epoch) FROM claim_job('w')"
		assert.Less(t, s.pages(next, 1), 40000, limit)
		assert.InDelta(t, 5000, testdb.Get[int](t, s.Conn, "SELECT count(*) FROM live_job WHERE parked"), 2000, limit)
		for range 7 {
			s.do(next)
		}
		assert.Less(t, s.pages(next, 1), 350, "%s: a parked job is not stepped over", limit)
	}
}

func TestAScanPositionSkipsALongRunWhoseKeyHasRoomAgain(t *testing.T) {
	t.Parallel()
	s := newSession(t)
	s.do("SELECT set_queue_limits('default', max_running_per_key => 1)")
	s.enqueue(crowd, `{"kind": "a", "concurrency_key": "hot"}`)
	s.enqueue(10, `{"kind": "a"}`)
	s.do(fmt.Sprintf(drain, "max_jobs => 2"))
	resume := fmt.Sprintf(drain, `max_jobs => 2, after_priority => 0, after_id => 10001,
		after_run_at => (SELECT run_at FROM ended_job WHERE id = 10001)`)
	assert.Less(t, s.pages(resume, 2), 400)
	assert.Equal(t, []int64{1, 2, 3, 4, 10001, 10002, 10003, 10004}, testdb.Get[[]int64](t, s.Conn, "SELECT array_agg(id ORDER BY id) FROM ended_job"))
}

func TestAClaimIsAHOTUpdate(t *testing.T) {
	t.Parallel()
	s := newSession(t)
	s.enqueue(1000, `{"kind": "a", "args": {"to": "someone@example.com", "template": "welcome", "id": 7}}`)
	s.do("BEGIN; SELECT count(*) FROM claim_jobs('worker-7.example.com:12345', max_jobs => 1000)")
	var hot int
	require.NoError(t, s.QueryRow(t.Context(), "SELECT pg_stat_get_xact_tuples_hot_updated('live_job'::regclass)").Scan(&hot))
	assert.Equal(t, 1000, hot)
}
