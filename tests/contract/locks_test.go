package contract

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const timeouts = "SELECT current_setting('idle_in_transaction_session_timeout') || ' ' || current_setting('lock_timeout')"

// brief is a claim with a lease length of 100 ms, whose deadline a slow machine does not miss.
func (c *client) brief() claim {
	cl := c.running()
	c.do("UPDATE live_job SET lease = '100 ms' WHERE id = $1", cl.ID)
	return cl
}

func TestG5NoTakeoverLandsBeforeAnAcceptedWriteCommits(t *testing.T) {
	a := start(t)
	b := a.impatient()
	for _, w := range writes {
		cl := a.running()
		a.do("BEGIN")
		a.expect("accepted", w, cl)
		require.Empty(t, list[int64](b, "SELECT id FROM live_job WHERE id = $1 FOR KEY SHARE SKIP LOCKED", cl.ID), w)
		a.do("ROLLBACK")
		a.expect("accepted", finish, cl)
	}

	// The deadline that others see passes while a renewal and its effect are uncommitted.
	for _, w := range []write{renew, renewMany} {
		var cl claim
		for lease := 50; ; lease *= 2 {
			cl = a.running()
			a.do("UPDATE live_job SET lease_until = clock_timestamp() + $2 * interval '1 ms' WHERE id = $1", cl.ID, lease)
			a.do("BEGIN")
			verdict := a.verdict(w, cl)
			if verdict == "accepted" {
				break
			}
			require.Equal(t, "expired", verdict) // The machine was too slow for that lease.
			a.do("ROLLBACK")
			a.do("SELECT cancel_job($1)", cl.ID)
		}
		b.do("SELECT pg_sleep_until(lease_until) FROM jobs WHERE id = $1", cl.ID)
		for _, call := range claimers {
			require.Empty(t, b.claims(call, cl.ID), w)
		}
		a.do("COMMIT")
		a.expect("accepted", finish, cl)
	}
}

func TestG5OperatorsWaitForAnAcceptedWrite(t *testing.T) {
	a := start(t)
	b := a.another()
	for _, operator := range []string{"cancel_job", "expire_lease"} {
		for w, want := range map[write]string{finish: "false", finishMany: "false", checkpoint: "true", renewMany: "true"} {
			cl := a.running()
			a.do("BEGIN")
			a.expect("accepted", w, cl)
			answer := a.blockedWrite(b, write("SELECT "+operator+"($1)::text WHERE $2::bigint > 0"), cl)
			a.do("COMMIT")
			assert.Equal(t, want, <-answer, "%s after %s", operator, w)
			assert.NotEqual(t, "accepted", a.verdict(check, cl))
		}
	}
}

func TestG5TimeoutsFollowTheLeaseAndAreNeverLoosened(t *testing.T) {
	c := start(t)
	for own, want := range map[string]string{"0": "1h 1h", "2h": "1h 1h", "10min": "10min 10min"} {
		c.do(fmt.Sprintf("SET idle_in_transaction_session_timeout = '%s'; SET lock_timeout = '%[1]s'", own))
		within := func(what string, call func()) {
			c.do("BEGIN")
			call()
			require.Equal(t, want, get[string](c, timeouts), what)
			c.do("COMMIT")
			require.Equal(t, own+" "+own, get[string](c, timeouts), "they end with the transaction")
		}
		for _, call := range claimers {
			id := c.enqueue()
			within(call, func() { require.Len(t, c.claims(call, id), 1) })
		}
		for _, w := range writes {
			cl := c.running()
			within(string(w), func() { c.expect("accepted", w, cl) })
			c.do("SELECT cancel_job($1)", cl.ID)
		}
	}
	long, short := c.running(), c.claims("claim_job('w', lease => '5 min', job_id => $1)", c.enqueue())[0]
	c.do("BEGIN")
	c.do("SELECT renew_jobs($1, $2)", []int64{long.ID, short.ID}, []int64{long.Epoch, short.Epoch})
	assert.Equal(t, "5min 5min", get[string](c, timeouts), "a batch takes its shortest lease")
}

func TestG5AnIdleClientIsCutOff(t *testing.T) {
	b := start(t)
	for _, w := range []write{checkpoint, finish, renewMany, finishMany, saveMany} {
		a, cl := b.another(), b.brief()
		a.do("BEGIN")
		a.do("INSERT INTO effects VALUES ($1, 'A')", cl.ID)
		a.expect("accepted", w, cl)
		b.expire(cl.ID) // waits for A's row
		require.Error(t, a.try("COMMIT"))
		b.claim(cl.ID)
		assert.Empty(t, b.effects(cl.ID))
	}
}

func TestG5AnUncommittedClaimIsCutOff(t *testing.T) {
	b := start(t)
	for _, call := range claimers {
		a, id := b.another(), b.enqueue()
		a.do("BEGIN")
		lost := a.claims(strings.Replace(call, "1 h", "100 ms", 1), id)[0]
		b.do("SELECT FROM live_job WHERE id = $1 FOR UPDATE", id) // waits for A's row
		require.Error(t, a.try("COMMIT"))
		b.claim(id)
		assert.Equal(t, "1", b.job(id, "attempt"))
		b.expect("superseded", finish, lost)
	}
}

func TestG5AClientThatWaitsOnAnotherLockIsCutOff(t *testing.T) {
	a := start(t)
	b := a.another()
	a.do("INSERT INTO effects VALUES (0, 'nobody')")
	a.do("BEGIN; UPDATE effects SET value = 'A'") // A freezes here, before its fence.
	for _, w := range []write{finish, finishMany} {
		cl := b.brief()
		fence := strings.NewReplacer("$1", fmt.Sprint(cl.ID), "$2", fmt.Sprint(cl.Epoch)).Replace(string(w))
		err := b.try(fence + "; UPDATE effects SET value = 'B'") // one transaction
		require.Equal(t, "55P03", pgError(err).Code)
		require.Contains(t, pgError(err).Where, "effects")
		assert.Equal(t, []string{"running"}, list[string](a, "SELECT state FROM live_job WHERE id = $1 FOR UPDATE NOWAIT", cl.ID))
	}
}

func TestG5ASupersededCallLocksNothing(t *testing.T) {
	b := start(t)
	a := b.impatient()
	old := b.running()
	b.expire(old.ID)
	next := b.claim(old.ID)

	a.do("BEGIN")
	for _, w := range append(plural, check) {
		a.expect("superseded", w, old)
		b.expect("accepted", renewMany, next)
	}
	a.do("COMMIT")

	b.do("BEGIN")
	b.expect("accepted", checkpoint, next)
	for _, w := range append(writes, check) {
		a.expect("superseded", w, old)
	}
}

// PostgreSQL locks the newest version of a row before it sees that the row no longer matches.
func TestG5ABatchThatIsOvertakenInMidCallIsCutOffToo(t *testing.T) {
	a := start(t)
	b := a.another()
	for _, function := range []string{"renew_jobs", "finish_jobs"} {
		old := a.running()
		b.do("BEGIN; LOCK ended_job") // stops the batch at its first job, which is unknown
		a.do("BEGIN")
		answer := b.blockedWrite(a, write("SELECT verdict FROM "+function+"(ARRAY[-1, $1::bigint], ARRAY[1, $2::bigint]) OFFSET 1"), old)
		b.expire(old.ID)
		next := b.claim(old.ID)
		b.do("COMMIT")
		verdict := <-answer
		require.Contains(t, []string{"busy", "superseded"}, verdict)
		if b.verdict(renewMany, next) == "busy" {
			assert.Equal(t, "1h 1h", get[string](a, timeouts), "%s said %s, and holds the row", function, verdict)
		}
		a.do("COMMIT")
		a.expect("superseded", finishMany, old)
	}
}

func TestPluralFunctionsReportBusyAndNeverWait(t *testing.T) {
	a := start(t)
	b := a.impatient()
	for _, function := range []string{"renew_jobs", "finish_jobs"} {
		free, held, stale := a.running(), a.running(), a.running()
		a.expire(stale.ID)
		a.do("BEGIN")
		a.expect("accepted", checkpoint, held)
		ids := []int64{stale.ID, held.ID, -1, free.ID}
		got := list[string](b, "SELECT job_id || ' ' || verdict FROM "+function+"($1, $2)", ids, []int64{stale.Epoch, held.Epoch, 1, free.Epoch})
		a.do("COMMIT")
		for i, verdict := range []string{"expired", "busy", "unknown", "accepted"} {
			assert.Equal(t, fmt.Sprint(ids[i], " ", verdict), got[i], function)
		}
		b.expect("accepted", finishMany, held)
		assert.Empty(t, list[string](b, "SELECT verdict FROM "+function+"('{}', '{}')"))
	}
}

func TestAWriteThatWaitsBehindItsOwnRenewalTakesEffect(t *testing.T) {
	a := start(t)
	b := a.another()
	for w, want := range map[write]string{finish: "done", fail: "pending", release: "pending", checkpoint: "running 1"} {
		cl := a.running()
		b.do("BEGIN")
		b.expect("accepted", renewMany, cl)
		answer := b.blockedWrite(a, w, cl)
		b.do("COMMIT")
		require.Equal(t, "accepted", <-answer, w)
		assert.Equal(t, want, a.job(cl.ID, "state, checkpoint"), w)
	}
}

func TestG6AReplayIsRefusedIfTheFirstCommitLanded(t *testing.T) {
	a := start(t)
	b := a.another()
	const replay write = "WITH e AS (INSERT INTO effects SELECT id, 'replay' FROM finish_job($1, $2) id) SELECT 'accepted'"
	for _, w := range []write{finish, finishMany} {
		for end, want := range map[string][2]string{"COMMIT": {"finished", "first"}, "ROLLBACK": {"accepted", "replay"}} {
			cl := a.running()
			a.do("BEGIN")
			a.expect("accepted", w, cl)
			a.do("INSERT INTO effects VALUES ($1, 'first')", cl.ID)
			b.expect("busy", finishMany, cl)
			answer := a.blockedWrite(b, replay, cl)
			a.do(end)
			assert.Equal(t, want[0], <-answer)
			b.expect("finished", replay, cl)
			b.expect("finished", finishMany, cl)
			assert.Equal(t, want[1:], b.effects(cl.ID))
		}
	}
}

func TestG6CheckJobSettlesALostCommitAndChangesNothing(t *testing.T) {
	a := start(t)
	b := a.another()
	const ask write = "SELECT concat_ws(' ', verdict, checkpoint) FROM check_job($1, $2)"
	for _, tc := range []struct {
		w         write
		end, want string
	}{
		{finish, "COMMIT", "finished"}, {finish, "ROLLBACK", "accepted"}, {finishMany, "COMMIT", "finished"},
		{checkpoint, "COMMIT", "accepted 1"}, {checkpoint, "ROLLBACK", "accepted"}, {fail, "COMMIT", "released"},
	} {
		cl := a.running()
		a.do("BEGIN")
		a.expect("accepted", tc.w, cl)
		answer := a.blockedWrite(b, ask, cl)
		a.do(tc.end)
		assert.Equal(t, tc.want, <-answer, "%s, %s", tc.w, tc.end)
	}

	cl := a.running()
	before := a.job(cl.ID, "jobs")
	b.do("BEGIN")
	b.expect("accepted", check, cl)
	assert.Equal(t, before, b.job(cl.ID, "jobs"))
	assert.Equal(t, "0 0", get[string](b, timeouts))
	a.expect("accepted", renewMany, cl) // not busy
}

func TestG6ASecondFinishInOneTransactionIsNotTakenForACommit(t *testing.T) {
	c := start(t)
	for _, first := range []write{finish, finishMany} {
		cl := c.running()
		c.do("BEGIN; SAVEPOINT s")
		c.expect("accepted", first, cl)
		c.expect("22023", finish, cl) // QF002 would say that the job is done.
		c.do("ROLLBACK")
		c.expect("accepted", finish, cl)
	}
}
