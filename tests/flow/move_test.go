package flow

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAMovedJobKeepsItsIdAndItsDependents(t *testing.T) {
	c := start(t)
	id := c.enqueue("delay => '1 h'", "priority => 5")
	dependent := c.enqueue(after(id))
	c.holds("update_job($1, queue => 'other')", id)
	c.holds("priority = 5 AND run_at > now() FROM jobs WHERE id = $1", id)
	c.holds("update_job($1, priority => -3, run_at => now())", id)
	c.holds("update_job($1, priority => 1, run_at => now())", dependent)
	c.gets(batch)
	c.gets("claim_jobs('w', 'other') WHERE priority = -3", id)
	c.write("finish_job", id)
	c.gets(batch, dependent)
}

func TestOnlyAJobThatWaitsToRunCanBeUpdated(t *testing.T) {
	c := start(t)
	running := c.enqueue()
	c.gets(single, running)
	for _, id := range []int64{running, c.end(c.enqueue(), "failed"), 999} {
		c.holds("NOT update_job($1, priority => 1)", id)
	}
	c.refuses("22023", "priority", "update_job(1, priority => 101)")
	c.refuses("22023", "run_at", "update_job(1, run_at => 'infinity')")
	c.refuses("22023", "queue", "update_job(1, queue => '')")
}

func TestAMoveNeedsAccessToBothQueues(t *testing.T) {
	c := start(t)
	c.enqueue()
	c.as("operator", "default").refuses("42501", "'other'", "update_job(1, queue => 'other')")
	c.as("operator", "other").refuses("42501", "'default'", "update_job(1, queue => 'other')")
}

func TestASuspendedJobIsMovedWithItsWait(t *testing.T) {
	c := start(t)
	id := c.enqueue()
	c.gets(single, id)
	c.write("await_signal", id, "'step'", "'go'")
	c.holds("NOT update_job($1, run_at => now())", id)
	c.holds("send_signal($1, 'go')", id)
	c.holds("update_job($1, queue => 'other')", id)
	c.gets("claim_job('w', 'other')", id)
}

func TestMovingTheFirstJobOfAnOrderedKeyFreesTheNext(t *testing.T) {
	t.Parallel()
	for _, limits := range []string{"fair => false", fair} {
		t.Run(limits, func(t *testing.T) {
			c := start(t)
			c.limit("ordered => true, " + limits)
			first := c.enqueue(key("a"), "delay => '1 h'")
			next := c.keyed("aa")
			require.Empty(t, c.work(batch))
			c.holds("update_job($1, queue => 'other') AND update_job($2, priority => 7)", first, next[1])
			require.Equal(t, next, c.drain(batch))
		})
	}
}

func TestAClaimByIdDoesNotFollowAJobIntoAPausedQueue(t *testing.T) {
	c := start(t)
	c.do("SELECT pause_queue('other')")
	id := c.enqueue()
	mover := c.begin("READ COMMITTED")
	mover.limit("max_running => 9") // stops the claim after it has looked up the job's queue
	claimed := mover.blocks(c, "SELECT count(*) FROM "+byID(id))
	mover.holds("update_job($1, queue => 'other')", id)
	mover.do("COMMIT")
	require.Equal(t, "0", claimed())
}

func TestBothQueuesSeeWhatWasDoneToAMovedJob(t *testing.T) {
	c := start(t)
	c.holds("update_job(enqueue_job('stays'), priority => 1)")
	c.holds("update_job(enqueue_job('moves'), priority => 1)")
	c.holds("update_job(2, queue => 'other')")
	const seen = "coalesce(array_agg(job_id ORDER BY at), '{}') = $1::text::bigint[] FROM operator_actions"
	c.as("operator", "default").holds(seen, "{1,2,2}")
	c.as("operator", "other").holds(seen, "{2,2}")
	c.as("operator", "third").holds(seen, "{}")
}
