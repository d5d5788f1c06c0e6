package operate_test

import (
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

func TestRetrySaysWhichJobHoldsTheKey(t *testing.T) {
	unique := enqueue(1, "'k', unique_key => 'K'")
	s := newSite(t, unique, fail(1), unique)
	s.says(1, "retry 1", "cannot retry job 1: job 2 holds its unique key")
	s.exec(finish(2))
	assert.Empty(t, s.column("SELECT reason FROM fenceq.explain_job(1)"))
	s.says(1, "retry 1 2 99", "retried 1 job, could not retry 2", "job 2: it is done", "job 99: it is unknown")
	assert.Equal(t, "pending done", s.states())
}

func TestFiltersChangeOnlyWhatMatchesAndADryRunNothing(t *testing.T) {
	s := newSite(t, enqueue(1, "'k'"), enqueue(1, "'k', depends_on => '{1}'"), enqueue(1, "'other'"), enqueue(1, "'k', queue => 'other'"),
		"SELECT fenceq.checkpoint_job(job_id, epoch, '7') FROM "+claim(1))
	s.says(0, "cancel -q default -k k --dry-run", "would try to cancel 2 jobs")
	assert.Equal(t, "running waiting pending pending", s.states())
	s.says(0, "cancel -q default -k k", "cancelled 2 jobs\n")
	assert.Equal(t, "cancelled cancelled pending pending", s.states())

	s.says(0, "retry -k k", "retried 0 jobs")
	s.says(1, "retry 2", "it needs job 1, which ended as cancelled")
	s.says(0, "retry --state cancelled --drop-checkpoint --json", `"job_ids":[1,2]`)
	assert.Equal(t, "pending waiting pending pending", s.states())
	assert.Equal(t, "NULL", s.column("SELECT checkpoint FROM fenceq.jobs WHERE id = 1"))
}

func TestAHeldRowStopsOnlyItsOwnJobInABulkCancel(t *testing.T) {
	s := newSite(t, enqueue(600, "'k'"), start(2))
	_, pid := s.hold(fenced("renew_job", 2))
	s.says(1, "cancel --kind k --wait 500ms", "cancelled 599 jobs, could not cancel 1", "job 2: its row is held by backend "+pid)
	assert.Equal(t, "2", s.column("SELECT id FROM fenceq.jobs WHERE state <> 'cancelled'"))
}

func TestABulkCancelSkipsAJobThatNoLongerMatches(t *testing.T) {
	s := newSite(t, enqueue(501, "'k'"))
	conn, _ := s.hold("SELECT fenceq.retry_job(501)")
	done := make(chan struct{})
	go func() {
		defer close(done)
		s.says(0, "cancel --state due --wait 2m", "cancelled 500 jobs, skipped 1")
	}()
	testdb.WaitBlocked(t, s.pool, 0) // it has its list, and is in the first batch
	s.exec(start(1))
	_, err := conn.Exec(t.Context(), "COMMIT")
	assert.NoError(t, err)
	<-done
	assert.Equal(t, "1", s.column("SELECT id FROM fenceq.jobs WHERE state <> 'cancelled'"))
}

func TestCancellingExpiredJobsSparesOneThatHasBeenTakenOver(t *testing.T) {
	s := newSite(t, enqueue(501, "'k'"), "SELECT fenceq.expire_lease(job_id) FROM fenceq.claim_jobs('w', max_jobs => 501)")
	conn, _ := s.hold("SELECT fenceq.expire_lease(501)")
	done := make(chan struct{})
	go func() {
		defer close(done)
		s.says(0, "cancel --state expired --wait 2m", "cancelled 500 jobs, skipped 1")
	}()
	testdb.WaitBlocked(t, s.pool, 0) // it has its list, and is in the first batch
	s.exec(start(1))
	_, err := conn.Exec(t.Context(), "COMMIT")
	assert.NoError(t, err)
	<-done
	assert.Equal(t, "1", s.column("SELECT id FROM fenceq.jobs WHERE state = 'running'"))
}

// onHistoryChange runs the PL/pgSQL whenever a job ends or is revived.
func onHistoryChange(body string) string {
	return "CREATE FUNCTION hook() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN " + body + "; RETURN NULL; END $$;" +
		"CREATE TRIGGER hook AFTER INSERT OR DELETE ON fenceq.ended_job FOR EACH ROW EXECUTE FUNCTION hook()"
}

func TestTheVictimOfADeadlockTriesAgain(t *testing.T) {
	for verb, c := range map[string]struct{ before, after string }{"cancel": {start(1), "cancelled"}, "retry": {fail(1), "pending"}} {
		t.Run(verb, func(t *testing.T) {
			s := newSite(t, enqueue(1, "'k'"), c.before, onHistoryChange(
				"SET LOCAL deadlock_timeout = '10ms'; PERFORM pg_advisory_xact_lock(n) FROM generate_series(1, 3) n"))
			gate, _ := s.hold("SELECT pg_advisory_xact_lock(2)")
			rival, _ := s.hold("SET LOCAL deadlock_timeout = '1h'; SELECT pg_advisory_xact_lock(3)")
			rivalPID := rival.PgConn().PID()

			var running sync.WaitGroup
			running.Go(func() { s.says(0, verb+" 1 --wait 2m", " 1 job\n") })
			testdb.WaitBlocked(t, s.pool, 0) // the command has lock 1, and waits at the gate
			running.Go(func() {
				_, err := rival.Exec(t.Context(), "SELECT pg_advisory_xact_lock(1); COMMIT")
				assert.NoError(t, err)
			})
			testdb.WaitBlocked(t, s.pool, rivalPID)
			testdb.Exec(t, gate, "COMMIT") // the command asks for lock 3, which closes the cycle
			running.Wait()
			assert.Equal(t, c.after, s.states())
		})
	}
}

func TestAConflictThatPersistsStopsOnlyItsOwnJob(t *testing.T) {
	s := newSite(t, enqueue(3, "'k'"), "CREATE SEQUENCE tries", onHistoryChange(
		"IF NEW.id = 2 THEN PERFORM nextval('public.tries'); RAISE serialization_failure; END IF"))
	s.says(1, "cancel 2", "cannot cancel job 2: it conflicted with other transactions 5 times")
	assert.Equal(t, "5", s.column("SELECT last_value FROM tries"))
	s.says(1, "cancel --kind k", "cancelled 2 jobs, could not cancel 1")
	assert.Equal(t, "cancelled pending cancelled", s.states())
}

func TestExpireAndResolve(t *testing.T) {
	s := newSite(t, enqueue(3, "'k'"), start(1),
		"SELECT fenceq.hold_delivery(job_id, epoch, 'timeout') FROM fenceq.claim_jobs('w', lease => '1 h')")
	s.says(1, "expire 1 2", "expired 1 job", "cannot expire job 2: it is uncertain")
	assert.Equal(t, "1", s.column("SELECT expired FROM fenceq.queues"))
	s.says(3, "doctor", "uncertain: ", "2 in all", "fenceq resolve")
	s.says(0, "resolve 2 --delivered", "resolved 1 job")
	s.says(1, "resolve 2 3 --resend", "cannot resolve job 2: it is done")
	assert.Equal(t, "running done pending", s.states())
}

func TestQueueSettingsChangeOneAtATimeBehindPgBouncer(t *testing.T) {
	s := newSite(t, enqueue(1, "'k', queue => 'mail'"))
	s.url = testdb.PgBouncer(t, s.url)
	s.says(0, "pause mail")
	assert.Empty(t, s.column("SELECT job_id FROM "+claim(1)))
	s.says(1, "resume mial", "there is no queue")
	s.says(0, "resume mail")
	assert.Equal(t, "1", s.column("SELECT job_id FROM "+claim(1)))
	s.says(0, "cancel --queue mail", "cancelled 1 job")

	const limits = "SELECT (max_running, max_running_per_key, max_starts, per, ordered) FROM fenceq.queues"
	s.says(0, "limits mail --max-running 5 --rate 100/m --ordered", "5 running, 100 starts per 1m, ordered")
	s.says(0, "limits mail --max-running 0 --max-running-per-key 1 --json", `"per":60`)
	assert.Equal(t, "(,1,100,00:01:00,t)", s.column(limits))
	s.says(0, "limits mial", "check its spelling")
	assert.Equal(t, "mail: none\n", s.says(0, "limits mail --clear"))
	assert.Equal(t, "(,,,,f)", s.column(limits))

	s.says(2, "retention mail --done 1h --failed soon", `"soon" is not a duration`)
	s.says(0, "retention mail --cancelled 0 --failed 90d12h", "done       7d\nfailed     90d12h\ncancelled  0s")
	s.exec("SELECT fenceq.maintain()")
	assert.Empty(t, s.states())
	s.says(0, "retention mail --failed default", "failed     30d")
	s.says(0, "__complete pause m", "mail\n")
}

func TestMistakesAreNamedAndChangeNothing(t *testing.T) {
	s := newSite(t, enqueue(1, "'k'"))
	for line, message := range map[string]string{
		"cancel": "either by id, or with", "cancel 1 --kind k": "either by id, or with", "cancel 1 x": `"x" is not a job id`,
		"cancel --queue=": "queue must not be empty", "cancel --state done": "--state must be one of",
		"jobs --state dead": "it must be one of", "jobs --after 9999999999999999999": "next_cursor", "jobs -n 0": "--limit",
		"resolve 1": "either --delivered or --resend", "limits q --rate 5": "such as 100/1m", "limits q --max-running -1": "at least 1",
	} {
		stdout, stderr := s.run(2, strings.Fields(line)...)
		assert.Contains(t, stderr, message, line)
		assert.Empty(t, stdout, line)
	}
	s.says(1, "show 2", "job 2 is unknown")
	s.says(1, "grant No.Such worker", `fenceq: role "No.Such" does not exist`)
	assert.Equal(t, "pending", s.states())
}
