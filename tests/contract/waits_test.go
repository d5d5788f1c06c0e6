package contract

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The waits, for a claim's :id and :epoch.
const (
	forTimer    = "await_timer(:id, :epoch, 'wait', '1 h')"
	forSignal   = "await_signal(:id, :epoch, 'wait', 'go')"
	forAnHour   = "await_signal(:id, :epoch, 'wait', 'go', '1 h')"
	forAnother  = "await_signal(:id, :epoch, 'another', 'go')"
	forChildren = "await_children(:id, :epoch, 'wait')"
)

// waiting is the statement that makes a wait, and returns its status and any result.
func waiting(wait string, cl claim) string {
	return fill("SELECT concat_ws(' ', status, result) FROM "+wait, cl)
}

func (c *client) await(wait string, cl claim) string {
	c.t.Helper()
	return get[string](c, waiting(wait, cl))
}

func (c *client) suspend(wait string, cl claim) {
	c.t.Helper()
	require.Equal(c.t, "suspended", c.await(wait, cl))
}

// resumed requires that the next claim on the queue default gets just that job.
func (c *client) resumed(id int64) claim {
	c.t.Helper()
	claims := c.claims("claim_jobs('w', lease => '1 h')")
	require.Len(c.t, claims, 1, "job %d should be due", id)
	require.Equal(c.t, id, claims[0].ID)
	return claims[0]
}

func (c *client) nothingIsDue() {
	c.t.Helper()
	require.Empty(c.t, c.claims("claim_jobs('w')"))
}

func (c *client) signal(id int64, payload string) {
	c.t.Helper()
	require.True(c.t, c.is("send_signal($1, 'go', $2)", id, payload))
}

func (c *client) maintain() {
	c.t.Helper()
	for more := true; more; {
		more = c.is("bool_or(more) FROM maintain()")
	}
}

// passTime moves every deadline that far into the past.
func (c *client) passTime(span string) {
	c.do("UPDATE live_job SET run_at = run_at - $1::text::interval", span)
	c.do("UPDATE job_wait SET deadline = deadline - $1::text::interval", span)
}

func TestASuspendedJobHoldsNoLeaseSlotOrAttempt(t *testing.T) {
	c := start(t)
	c.do("SELECT set_queue_limits('default', max_running => 1, max_running_per_key => 1)")
	for _, wait := range []string{forTimer, forSignal, forAnHour, forChildren} {
		cl := c.running("max_attempts => 1", "concurrency_key => 'k'")
		c.child(cl, "queue => 'kids'")
		c.suspend(wait, cl)
		assert.Equal(t, "waiting 0", c.job(cl.ID, "state, attempt, owner, lease_until"))
		assert.True(t, c.is("outcome = 'suspended' FROM attempts WHERE job_id = $1", cl.ID))
		assert.True(t, c.is("reason = 'waiting' AND detail LIKE '%in step ''wait''%' FROM explain_job($1)", cl.ID))
		c.expect("released", finish, cl)
		c.nothingIsDue()
		assert.Empty(t, c.claims("claim_job('w', job_id => $1)", cl.ID))
		assert.False(t, c.is("queue_busy()"))
	}
}

func TestG14AClaimAloneFiresATimerOrATimeout(t *testing.T) {
	c := start(t)
	for wait, want := range map[string]string{
		forTimer:  "done",
		forAnHour: "timed_out",
		"await_children(:id, :epoch, 'wait', '1 h')": `timed_out {"done": 0, "failed": 0, "cancelled": 0, "unfinished": 1}`,
	} {
		for _, call := range claimers {
			cl := c.running()
			child := c.child(cl, "queue => 'kids'")
			c.suspend(wait, cl)
			c.nothingIsDue()
			require.True(t, c.is("next_due() - clock_timestamp() BETWEEN '50 min' AND '1 h'"))

			// An early replay does not start the hour anew.
			c.passTime("40 min")
			require.True(t, c.is("retry_job($1)", cl.ID))
			c.suspend(wait, c.resumed(cl.ID))
			c.nothingIsDue()
			c.passTime("21 min")
			require.True(t, c.is("due = 1 AND waiting = 0 FROM queues WHERE queue = 'default'"))
			claims := c.claims(call, cl.ID)
			require.Len(t, claims, 1, call)
			assert.Equal(t, want, c.await(wait, claims[0]))

			c.signal(cl.ID, "1")
			c.expect("accepted", finish, c.claim(child))
			assert.Equal(t, want, c.await(wait, claims[0]), "a replay gets the same answer")
			c.expect("accepted", finish, claims[0])
		}
	}
}

func TestAWaitThatIsOverAlreadyKeepsTheClaim(t *testing.T) {
	c := start(t)
	cl := c.running()
	assert.Equal(t, "done", c.await("await_timer(:id, :epoch, 'a', '0')", cl))
	assert.Equal(t, "timed_out", c.await("await_signal(:id, :epoch, 'b', 'go', '0')", cl))
	assert.Equal(t, `done {"done": 0, "failed": 0, "cancelled": 0, "unfinished": 0}`, c.await(forChildren, cl))
	assert.Equal(t, []string{"a done", "b timed_out"}, c.steps(cl)[:2])
}

func TestSignalsOfOneNameAreKeptAndConsumedInOrderEachOnce(t *testing.T) {
	c := start(t)
	id := c.enqueue()
	c.do(`SELECT send_signal($1, 'other', '0'), send_signal($1, 'go', '1'), send_signal($1, 'go', '2')`, id)
	cl := c.claim(id)
	c.do("BEGIN")
	assert.Equal(t, "done 1", c.await(forSignal, cl))
	c.do("ROLLBACK")
	assert.Equal(t, "done 1", c.await(forSignal, cl))
	assert.Equal(t, "done 1", c.await(forSignal, cl))
	assert.Equal(t, "done 2", c.await(forAnother, cl))
	c.suspend("await_signal(:id, :epoch, 'third', 'go')", cl)
	c.do("SELECT send_signal($1, 'other')", id)
	c.nothingIsDue()
}

func TestASignalAfterTheTimeoutIsLateAndKept(t *testing.T) {
	c := start(t)
	cl := c.running()
	c.suspend(forAnHour, cl)
	require.True(t, c.is("expire_wait($1)", cl.ID))
	c.signal(cl.ID, "1")
	cl = c.resumed(cl.ID)
	assert.Equal(t, "timed_out", c.await(forAnHour, cl))
	assert.Equal(t, "done 1", c.await(forAnother, cl))
}

func TestASignalBeforeTheTimeoutCountsHoweverLateTheClaim(t *testing.T) {
	c := start(t)
	cl := c.running()
	c.suspend(forAnHour, cl)
	c.signal(cl.ID, "1")
	require.True(t, c.is("expire_wait($1)", cl.ID))
	assert.Equal(t, "done 1", c.await(forAnHour, c.resumed(cl.ID)))
}

func TestASignalCommitsWithItsSenderAndOnceForEachKey(t *testing.T) {
	c := start(t)
	cl := c.running()
	c.suspend(forSignal, cl)
	assert.False(t, c.is("expire_wait($1)", cl.ID), "it has no timeout")
	const send = "send_signal($1, 'go', $2, unique_key => 'k')"
	c.do("BEGIN")
	require.True(t, c.is(send, cl.ID, "1"))
	c.do("ROLLBACK")
	c.nothingIsDue()

	require.True(t, c.is(send, cl.ID, "2"))
	assert.True(t, c.is("next_due() <= clock_timestamp() AND queue_busy()"))
	assert.True(t, c.is("due = 1 AND waiting = 0 FROM queues"))
	assert.True(t, c.is("reason = 'ready' FROM explain_job($1)", cl.ID))
	cl = c.resumed(cl.ID)
	assert.Equal(t, "done 2", c.await(forSignal, cl))
	assert.False(t, c.is(send, cl.ID, "3"), "the key outlasts its signal")
	assert.True(t, c.is(send, c.enqueue(), "3"), "each job has its own keys")

	c.expect("accepted", finish, cl)
	assert.False(t, c.is("send_signal($1, 'go')", cl.ID))
	assert.False(t, c.is("send_signal(99, 'go')"))
}

func TestAnOpenSenderNeverCostsALease(t *testing.T) {
	c := start(t)
	worker := c.impatient()
	for _, w := range writes {
		cl := worker.running()
		c.do("BEGIN")
		c.do("SELECT send_signal($1, 'go', unique_key => 'k'), enqueue_job('k', queue => 'kids', parent_id => $1)", cl.ID)
		worker.expect("accepted", w, cl)
		c.do("COMMIT")
	}
}

func TestG14ASignalReachesAJobWhoseRowIsHeld(t *testing.T) {
	c := start(t)
	cl, holder := c.running(), c.another()
	c.suspend(forSignal, cl)
	holder.do("BEGIN")
	holder.enqueue("queue => 'other'", "depends_on => '{1}'")
	c.signal(cl.ID, "1")
	c.impatient().nothingIsDue()
	assert.True(t, c.is("queue_busy()"))
	holder.do("COMMIT")
	c.do("SELECT pg_sleep_until(next_due())")
	assert.Equal(t, "done 1", c.await(forSignal, c.resumed(cl.ID)))
}

func TestADistantNoticeDoesNotKeepAQueueBusy(t *testing.T) {
	c := start(t)
	c.expect("accepted", finish, c.running("start_by => now() + '1 day'"))
	assert.False(t, c.is("queue_busy()"))
}

func TestG14ASignalGetsPastTheShortcutAndAPause(t *testing.T) {
	c := start(t)
	cl := c.running()
	c.suspend(forSignal, cl)
	plain := c.enqueue()
	c.signal(cl.ID, "1")
	assert.Equal(t, []int64{plain, cl.ID}, c.claimedIDs("claim_jobs('w')"))

	cl = c.running()
	c.suspend(forSignal, cl)
	c.do("SELECT pause_queue('default')")
	c.signal(cl.ID, "1")
	c.maintain()
	assert.Equal(t, "pending", c.job(cl.ID, "state"))
}

func TestASuspendedJobObeysTheLimitOfItsKey(t *testing.T) {
	c := start(t)
	c.do("SELECT set_queue_limits('default', max_running_per_key => 1)")
	for _, signalled := range []bool{false, true} {
		cl := c.running("concurrency_key => 'k'")
		c.suspend(forAnHour, cl)
		other := c.running("concurrency_key => 'k'")
		c.passTime("2 h")
		c.nothingIsDue() // which parks it
		if signalled {
			c.signal(cl.ID, "1")
			c.nothingIsDue()
		}
		c.expect("accepted", finish, other)
		require.True(t, c.is("next_due() <= clock_timestamp()"))
		c.expect("accepted", finish, c.resumed(cl.ID))
	}
}

func TestASuspendedJobKeepsItsTurnInAnOrderedQueue(t *testing.T) {
	c := start(t)
	c.do("SELECT set_queue_limits('default', ordered => true)")
	for _, wake := range []func(id int64){
		func(id int64) { c.signal(id, "1") },
		func(int64) { c.passTime("2 h") },
	} {
		cl, next := c.running("concurrency_key => 'k'"), c.enqueue("concurrency_key => 'k'")
		c.suspend(forAnHour, cl)
		c.nothingIsDue()
		c.nothingIsDue()
		wake(cl.ID)
		c.expect("accepted", finish, c.resumed(cl.ID))
		c.expect("accepted", finish, c.resumed(next))
	}
}

func TestAJobKeepsItsLastTwentySuspensions(t *testing.T) {
	c := start(t)
	id := c.enqueue()
	for range 22 {
		c.suspend(forSignal, c.claim(id))
		require.True(t, c.is("retry_job($1)", id))
	}
	assert.True(t, c.is("count(*) = 20 FROM attempts"))
}
