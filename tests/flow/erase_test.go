package flow

import (
	"fmt"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

func (c *client) dump() string {
	c.t.Helper()
	out, err := exec.CommandContext(c.t.Context(), testdb.Server(c.t).Bin("pg_dump"), "--data-only", c.url).Output()
	require.NoError(c.t, err)
	return string(out)
}

func TestADumpHoldsNothingOfAnErasedCustomer(t *testing.T) {
	t.Parallel()
	const rate = "max_starts_per_key => 3, per => '1 h'"
	for _, limits := range []string{"fair => false", fair, rate, "ordered => true", fair + ", ordered => true, " + rate} {
		t.Run(limits, func(t *testing.T) {
			c := start(t)
			c.limit(limits)
			var ids []int64
			for n := range 5 {
				ids = append(ids, c.enqueue(`'"secret args"'`, `metadata => '{"m": "secret metadata"}'`, key("secret key"),
					fmt.Sprintf("unique_key => 'secret unique %d'", n), "unique_while => 'retained'", "tags => '{secret tag}'", inAnHour))
			}
			first := ids[0]
			c.gets(single, first)
			c.write("checkpoint_job", first, `'"secret checkpoint"'`)
			c.write("save_step", first, "'secret step'", `'"secret output"'`)
			c.write("fail_job", first, "'secret error'")
			c.holds("retry_job($1)", first)
			c.gets(byID(first), first)
			c.holds(`send_signal($1, 'secret signal', '"secret payload"', 'secret sender')`, first)
			c.write("await_signal", first, "'secret wait'", "'secret reply'")
			c.holds("retry_job($1)", first)
			c.gets(byID(first), first)
			c.write("begin_delivery", first)
			c.write("finish_job", first, `'"secret result"'`)
			c.do("SELECT " + batch)
			c.do("SELECT update_job($1, queue => 'other')", ids[4])
			other := c.enqueue(`'"another customer"'`, key("b"))

			before := c.dump()
			for _, what := range []string{
				"args", "metadata", "key", "unique", "tag", "checkpoint", "step", "output", "error",
				"signal", "payload", "sender", "wait", "reply", "result",
			} {
				require.Contains(t, before, "secret "+what)
			}
			c.do("SELECT cancel_jobs(job_ids) FROM find_jobs(tag => 'secret tag')")
			c.holds("count(*) = 5 FROM find_jobs(tag => 'secret tag'), unnest(job_ids) id WHERE delete_job(id)")
			erased := c.dump()
			require.NotContains(t, erased, "secret")
			require.Contains(t, erased, "another customer")
			require.Equal(t, []int64{other}, c.drain(batch))
		})
	}
}

func TestErasingOneJobLeavesTheOthersOfItsKeyTheirTurn(t *testing.T) {
	c := start(t)
	c.limit(fair + ", ordered => true")
	ids := c.keyed("aaa")
	c.gets(single, ids[0])
	c.holds("cancel_job($1) AND delete_job($1)", ids[0])
	require.Equal(t, ids[1:], c.drain(single))
}

func TestOnlyAnEndedJobIsErased(t *testing.T) {
	c := start(t)
	running := c.enqueue()
	c.gets(single, running)
	pending := c.enqueue()
	for _, id := range []int64{running, pending, 999} {
		c.holds("NOT delete_job($1)", id)
	}
	c.are("running pending", running, pending)
	for _, state := range []string{"done", "failed", "cancelled"} {
		id := c.end(c.enqueue("unique_key => 'u'", "unique_while => 'retained'"), state)
		c.as("operator", "other").refuses("42501", "no operator access", fmt.Sprintf("delete_job(%d)", id))
		c.holds("delete_job($1) AND NOT delete_job($1)", id)
		c.are("pruned", id)
	}
}

func TestAnErasureThatRacesWithARetryLeavesTheJob(t *testing.T) {
	c := start(t)
	id := c.end(c.enqueue("tags => '{t}'"), "failed")
	retry := c.begin("READ COMMITTED")
	retry.holds("retry_job($1)", id)
	erased := retry.blocks(c, "delete_job($1)", id)
	retry.do("COMMIT")
	require.Equal(t, "false", erased())
	c.finds("tag => 't'", id)
}

func TestACancelledParentIsNotErasedBeforeItsChildrenKnow(t *testing.T) {
	c := start(t)
	parent := c.enqueue(missed)
	child := c.enqueue(fmt.Sprintf("parent_id => %d", parent))
	c.gets(byID(parent))
	c.refuses("55006", "children", fmt.Sprintf("delete_job(%d)", parent))
	c.do("SELECT maintain()")
	c.holds("delete_job($1)", parent)
	c.are("cancelled", child)
}

func TestARollbackListsWhatTenantsWouldLoseAndStrandsNoJob(t *testing.T) {
	c := start(t)
	c.do("DROP PUBLICATION IF EXISTS whole_suite") // under which the limits of schema 18 do not work
	c.limit(fair + ", max_starts_per_key => 1, per => '1 h'")
	ids := append(c.keyed("aa"), c.enqueue("tags => '{a,b}'"), c.enqueue(inAnHour))
	c.gets(single, ids[0])

	down := func(flags ...string) (string, error) {
		cmd := exec.CommandContext(t.Context(), testdb.Fenceq(t), append([]string{"migrate", "down", "--to", "18"}, flags...)...)
		cmd.Env = append(cmd.Environ(), "DATABASE_URL="+c.url)
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	out, err := down()
	require.Error(t, err)
	require.Equal(t, `fenceq: this rollback would lose:
  tags: 2
  deadlines to start by: 1
  fair queues: 1
  rates for each key: 1
  recorded actions of operators: 1
nothing was changed: pass --drop-data to accept the loss
`, out)
	out, err = down("--drop-data")
	require.NoError(t, err, out)
	require.Equal(t, ids[1:], c.another().drain(batch))
}
