package contract

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// outOfTime begins statements that find half of their statement_timeout gone, and so take the
// fewest steps. A timeout that is set inside a statement does not apply to it.
const outOfTime = "SELECT set_config('statement_timeout', '1', true), pg_sleep(0.001), "

func (c *client) child(parent claim, options ...string) int64 {
	c.t.Helper()
	return c.enqueue(append(options, fmt.Sprint("parent_id => ", parent.ID))...)
}

// brood adds that many children in the queue kids.
func (c *client) brood(parent claim, n int) {
	c.t.Helper()
	c.do("SELECT enqueue_each('k', to_jsonb(array_fill(1, ARRAY[$2::int])), 'kids', parent_id => $1)", parent.ID, n)
}

// progress is the job's unfinished, done, failed and cancelled children.
func (c *client) progress(id int64) string {
	c.t.Helper()
	return get[string](c, "SELECT concat_ws(' ', unfinished, done, failed, cancelled) FROM get_progress($1)", id)
}

func TestG14AParentResumesHoweverItsLastChildEnds(t *testing.T) {
	c := start(t)
	for _, tc := range []struct{ end, progress string }{
		{"finish_job(:id, :epoch)", "0 1 0 0"},
		{"finish_jobs('{:id}', '{:epoch}')", "0 1 0 0"},
		{"hold_delivery(:id, :epoch, ''), resolve_delivery(:id, true)", "0 1 0 0"},
		{"fail_job(:id, :epoch, 'boom')", "0 0 1 0"},
		{"expire_lease(:id); SELECT claim_job('w', 'kids')", "0 0 1 0"},
		{"cancel_job(:id)", "0 0 0 1"},
	} {
		parent := c.running()
		child := c.claim(c.child(parent, "queue => 'kids'", "max_attempts => 1"))
		c.suspend(forChildren, parent)
		c.nothingIsDue()
		c.do(fill("SELECT "+tc.end, child))
		assert.Equal(t, tc.progress, c.progress(parent.ID), tc.end)
		assert.Contains(t, c.await(forChildren, c.resumed(parent.ID)), "done {", tc.end)
	}
}

func TestEveryEnqueueAddsChildrenAndProgressCountsThem(t *testing.T) {
	c := start(t)
	parent := c.running()
	first := c.child(parent, "unique_key => 'k'")
	c.child(parent, "unique_key => 'k'")
	c.brood(parent, 1)
	c.brood(parent, 2)
	c.do(`SELECT enqueue_jobs('[{"kind": "k", "parent_id": 1, "depends_on": [2]}, {"kind": "k"}]')`)
	require.Equal(t, "5 0 0 0", c.progress(parent.ID))
	assert.True(t, c.is("count(*) = 5 FROM jobs WHERE parent_id = $1", parent.ID))

	c.do("SELECT fail_job(job_id, epoch, 'boom', permanent => true) FROM claim_job('w', job_id => $1) WHERE parent_id = $2", first, parent.ID)
	assert.Equal(t, "3 0 1 1", c.progress(parent.ID), "its dependent is cancelled")
	c.child(parent, "depends_on => '{2}'")
	assert.Equal(t, "3 0 1 2", c.progress(parent.ID), "so is one that comes later")
	require.True(t, c.is("retry_job($1)", first))
	assert.Equal(t, "4 0 0 2", c.progress(parent.ID))
	c.expect("accepted", finish, c.claim(first))

	c.do("SELECT set_retention('default', 'done', '0')")
	c.maintain()
	assert.Equal(t, "3 1 0 2", c.progress(parent.ID), "pruned children still count")
	assert.True(t, c.is("count(*) = 0 FROM get_progress($1)", first))
}

func TestAParentMustBeUnfinished(t *testing.T) {
	c := start(t)
	parent := c.running()
	child := c.child(parent)
	c.expect("accepted", finish, parent)
	assert.ErrorContains(t, c.try("SELECT enqueue_job('k', parent_id => $1)", parent.ID), "which has ended as done (SQLSTATE 22023)")
	c.expect("accepted", finish, c.resumed(child))
}

func TestACancelEndsAllDescendantsAtOnce(t *testing.T) {
	c := start(t)
	root, stranger := c.running(), c.running()
	running, done, suspended := c.claim(c.child(root)), c.claim(c.child(root)), c.claim(c.child(root))
	c.child(running, "queue => 'kids'")
	c.child(done, "delay => '1 h'")
	c.expect("accepted", finish, done)
	c.suspend(forSignal, suspended)
	spared := c.child(stranger)

	require.True(t, c.is("cancel_job($1)", root.ID))
	assert.Equal(t, []int64{stranger.ID, done.ID, spared}, list[int64](c, "SELECT id FROM jobs WHERE state <> 'cancelled' ORDER BY id"))
	c.expect("cancelled", finish, running)

	assert.False(t, c.is("retry_job($1)", running.ID))
	assert.True(t, c.is("reason = 'parent_cancelled' AND other_job_id = $2 FROM explain_job($1)", running.ID, root.ID))
	assert.True(t, c.is("retry_job($1) AND retry_job($2)", root.ID, running.ID))
	c.maintain()
	assert.Equal(t, "1 1 0 1", c.progress(root.ID))
}

func TestACancelThatADependencyCausesReachesDescendants(t *testing.T) {
	c := start(t)
	needed := c.enqueue()
	parent := claim{ID: c.enqueue("depends_on => '{1}'")}
	done := c.claim(c.child(parent))
	grandchild := c.child(done, "queue => 'kids'")
	c.expect("accepted", finish, done)
	c.do("SELECT cancel_job($1)", needed)
	c.maintain()
	assert.Equal(t, "cancelled", c.job(grandchild, "state"))
}

func TestNoChildStartsWhileACancelIsCarriedOn(t *testing.T) {
	c := start(t)
	parent := c.running()
	c.brood(parent, 2500)
	c.do(outOfTime + "cancel_job(1)")
	require.Equal(t, "2500 0 0 0", c.progress(parent.ID), "it should have run out of time")
	assert.Empty(t, c.claims("claim_job('w', job_id => 2)"))

	c.do("BEGIN")
	for _, kinds := range []string{"{k}", "{k,other}"} {
		assert.Empty(t, c.claims("claim_jobs('w', 'kids', kinds => $1::text::text[])", kinds))
		c.do("ROLLBACK; BEGIN")
	}
	c.do("ROLLBACK")

	for range 5 { // Claims on the parent's queue do the rest.
		c.nothingIsDue()
	}
	assert.Equal(t, "0 0 0 2500", c.progress(parent.ID))
}

func TestACancelComesBackForAChildThatIsHeld(t *testing.T) {
	c := start(t)
	parent, worker := c.running(), c.another()
	child := c.claim(c.child(parent))
	worker.do("BEGIN")
	worker.expect("accepted", step, child)
	c.do(outOfTime + "cancel_job(1)")
	c.impatient().nothingIsDue()
	worker.do("COMMIT")
	c.do("SELECT pg_sleep_until(max(due_at)) FROM notice")
	c.nothingIsDue()
	c.expect("cancelled", finish, child)
}

func TestG11ABacklogOfEndedChildrenIsFoldedBeforeItIsAddedUp(t *testing.T) {
	c := start(t)
	parent := c.running()
	c.child(parent, "queue => 'kids'")
	c.suspend(forChildren, parent)
	c.do(`INSERT INTO child_count (parent_id, event, children)
		SELECT 1, event, 1 FROM generate_series(1, 4000), unnest('{added,done}'::text[]) event`)
	c.do("SELECT cancel_job(2)")

	c.nothingIsDue()
	assert.Equal(t, "0 4000 0 1", c.progress(parent.ID))
	c.do("SELECT pg_sleep_until(next_due())")
	c.resumed(parent.ID)
	assert.Equal(t, "0 4000 0 1", c.progress(parent.ID))
	assert.True(t, c.is("count(*) <= 4 FROM child_count"))
}
