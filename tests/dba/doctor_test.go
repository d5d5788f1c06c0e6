package dba

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

func TestDoctorNamesALockThatStopsClaimsAndDoesNotWaitForIt(t *testing.T) {
	t.Parallel()
	s := migrated(t)
	s.exec("SELECT fenceq.set_queue_limits('mail', 5)", "SELECT fenceq.enqueue_job('k', queue => 'mail')")
	holder := testdb.Connect(t, s.url)
	for sql, finding := range map[string]string{
		"LOCK fenceq.live_job":                       "locked_table",
		"LOCK fenceq.live_job IN SHARE MODE":         "locked_table",
		"SELECT fenceq.set_queue_limits('mail', 10)": "locked_queue",
		"SELECT fenceq.claim_job('w', 'mail')":       "locked_queue",
	} {
		testdb.Exec(t, holder, "BEGIN; "+sql)
		assert.Equal(t, holder.PgConn().PID(),
			testdb.Get[uint32](t, s.pool, "SELECT backend_pid FROM fenceq.diagnose('0') WHERE finding = $1", finding), sql)
		testdb.Exec(t, holder, "ROLLBACK")
	}
	s.finds()
}

func TestDoctorNamesWhatADBAHasChanged(t *testing.T) {
	t.Parallel()
	s := migrated(t)
	role, _ := s.role()
	database := s.pool.Config().ConnConfig.Database
	const schedule = "SELECT fenceq.set_schedule('s', 'k', cron => '0 * * * *'); "
	const advance = "SELECT fenceq.advance_schedule(name, revision, "
	conn := testdb.Connect(t, s.url)
	for sql, finding := range map[string]string{
		"ALTER DATABASE " + database + " SET default_transaction_read_only = on":       "read_only",
		"ALTER ROLE " + role + " SET default_transaction_read_only = true":             "read_only",
		"REVOKE ALL ON FUNCTION fenceq.claim_jobs FROM " + role:                        "missing_privilege",
		"REVOKE ALL ON SCHEMA fenceq FROM " + role:                                     "missing_privilege",
		"ALTER TABLE fenceq.watched_key REPLICA IDENTITY DEFAULT":                      "altered_table",
		schedule + "UPDATE fenceq.timetable SET due_at = now() - interval '1 h'":       "unfired_schedule",
		schedule + advance + "error => 'bad') FROM fenceq.due_schedules()":             "unfired_schedule",
		schedule + "UPDATE fenceq.timetable SET due_at = '9000-01-01'":                 "distant_schedule",
		schedule + "UPDATE fenceq.timetable SET last_tick = now() + interval '1 hour'": "distant_schedule",
	} {
		testdb.Exec(t, conn, "BEGIN; "+sql)
		assert.Equal(t, []string{finding}, testdb.Get[[]string](t, conn, "SELECT array_agg(finding) FROM fenceq.diagnose()"), sql)
		testdb.Exec(t, conn, "ROLLBACK")
	}

	testdb.Exec(t, conn, "SET default_transaction_read_only = on")
	assert.Zero(t, testdb.Get[int](t, conn, "SELECT count(*) FROM fenceq.diagnose()"), "a monitor's own session may be read-only")
}
