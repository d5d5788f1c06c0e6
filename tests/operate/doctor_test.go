package operate_test

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

// causes returns the job and the backend of each finding of that name.
func (s site) causes(finding string) string {
	return s.column("SELECT (job_id, backend_pid) FROM fenceq.diagnose('0') WHERE finding = $1", finding)
}

func TestDoctorFindsNothingInAHealthyQueue(t *testing.T) {
	s := newSite(t, enqueue(4, "'k'"), finish(1), fail(2), start(3))
	s.hold(fenced("finish_job", 3))
	s.says(0, "doctor", "found nothing wrong")
	assert.Empty(t, decode[[]any](s, 0, "doctor"))
}

func TestDoctorFindsAnOldOrMissingSchema(t *testing.T) {
	s := newSite(t)
	s.says(0, "migrate down --to 17")
	s.says(3, "doctor", "old_schema: The schema is at version 17", "fenceq migrate")
	s.url = testdb.EmptyURL(t)
	s.says(3, "doctor", "old_schema: The schema is at version 0")
}

func TestDoctorNamesAWorkerThatFrozeBeforeItsFence(t *testing.T) {
	s := newSite(t, "CREATE TABLE account AS SELECT 0 AS balance; ALTER TABLE account REPLICA IDENTITY FULL", enqueue(1, "'k'"), start(1))
	const write = "UPDATE account SET balance = balance + 1"
	_, a := s.hold(write)
	s.exec("SELECT fenceq.expire_lease(1)", start(1))
	conn, b := s.hold(fenced("finish_job", 1))
	gaveUp := make(chan error)
	go func() {
		_, err := conn.Exec(t.Context(), write)
		gaveUp <- err
	}()
	testdb.WaitBlocked(t, s.pool, conn.PgConn().PID())
	testdb.Eventually(t, "the finding", func() bool { return s.causes("blocked_worker") == "(1,"+a+")" })
	s.says(3, "doctor --patience 0", "blocked_worker: The row of job 1 is held by backend "+b, "waits for backend "+a, "pg_terminate_backend("+a+")")
	assert.Equal(t, "("+b+","+a+")", s.column("SELECT (backend_pid, blocker_pid) FROM fenceq.explain_job(1)"))

	// B gives up and frees the job. Nobody waits for A now, and it is still named.
	s.exec("SELECT pg_cancel_backend(" + b + ")")
	require.Error(t, <-gaveUp)
	_, err := conn.Exec(t.Context(), "ROLLBACK")
	require.NoError(t, err)
	assert.Empty(t, s.causes("blocked_worker"))
	assert.Equal(t, "(1,"+a+")", s.causes("frozen_writer"))
}

func TestDoctorNamesBackendsThatAnOrdinaryOwnerCannotSee(t *testing.T) {
	t.Parallel()
	pool := testdb.Empty(t)
	role, url := testdb.Role(t, pool.Config().ConnString())
	s := site{t: t, pool: pool, url: url}
	s.exec("GRANT CREATE ON DATABASE " + strconv.Quote(pool.Config().ConnConfig.Database) + " TO " + role)
	s.says(0, "migrate")
	s.exec(enqueue(2, "'k'"), start(1), start(2), "SELECT fenceq.expire_lease(1), fenceq.expire_lease(2)")
	_, pid := s.hold("SELECT fenceq.cancel_job(1)")
	s.exec(start(2))
	s.says(3, "doctor --patience 0", "expired_held: The lease of job 1 is over", "held by backend "+pid,
		"frozen_writer: Since before job 2", "state hidden: role "+role+" lacks pg_read_all_stats")
}

func TestDoctorTellsAnUnclaimedBacklogFromABusyQueue(t *testing.T) {
	s := newSite(t, enqueue(5, "CASE i WHEN 2 THEN 'unknown' ELSE 'k' END, run_at => now() - interval '1 h' + i * interval '1 s'"))
	unclaimed := func() string { return s.column("SELECT job_id FROM fenceq.diagnose() WHERE finding = 'unclaimed'") }
	s.says(3, "doctor", "unclaimed: Nobody is claiming the jobs of kind k in queue default: 4 due")
	s.says(0, "doctor --patience 2h")
	s.exec(finish(1))
	assert.Empty(t, unclaimed(), "the workers have not come as far as job 2")
	s.exec(finish(3))
	assert.Equal(t, "2", unclaimed(), "they have passed it")
	s.exec("SELECT fenceq.pause_queue('default')")
	assert.NotContains(t, s.says(3, "doctor", "paused: ", "fenceq resume"), "unclaimed")
}

func TestDoctorFindsWhatHoldsVacuumBackAndTheBloat(t *testing.T) {
	s := newSite(t, "ALTER TABLE fenceq.ended_job SET (autovacuum_enabled = off)")
	_, pid := s.hold("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
	// A backend reports its dead rows when it ends.
	conn, _ := s.hold(history(11000, 1) + "; ROLLBACK")
	require.NoError(t, conn.Close(t.Context()))
	testdb.Eventually(t, "the finding", func() bool { return s.causes("bloat") != "" })
	s.says(3, "doctor --patience 0", "old_transaction: ", "pg_terminate_backend("+pid+")", "bloat: Table fenceq.ended_job", "VACUUM fenceq.ended_job;")
	assert.Empty(t, s.column("SELECT detail FROM fenceq.diagnose('1 day')"))
}
