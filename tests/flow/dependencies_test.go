package flow

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAJobWaitsUntilTheTransactionOfTheLastFinish(t *testing.T) {
	c := start(t)
	early, a, b := c.end(c.enqueue(), "done"), c.enqueue(), c.enqueue("queue => 'other'")
	child, later := c.enqueue(after(early, a, b, a)), c.enqueue(after(a), "delay => '1 h'")
	c.gets(batch, a)
	c.gets(byID(b), b)
	c.write("finish_job", a, `'{"n": 1}'`)
	c.are("waiting pending", child, later)
	c.holds("NOT retry_job($1)", child)
	c.getsNone()

	c.do("BEGIN")
	c.write("finish_job", b)
	c.are("pending", child)
	c.do("ROLLBACK")
	c.are("waiting", child)
	c.do("SELECT finish_jobs(ARRAY[id], ARRAY[epoch], ARRAY['2'::jsonb]) FROM live_job WHERE id = $1", b)
	c.gets(batch, child)
	require.Equal(t, []string{"1 done", `2 done {"n": 1}`, "3 done 2"},
		list[string](c, "SELECT concat_ws(' ', job_id, state, result) FROM dependency_results($1)", child))
	c.are("pending", c.enqueue(after(a, b)))
}

func TestADependencyThatEndsBadlyCancelsWithTheReasonUnlessTheJobRunsRegardless(t *testing.T) {
	c := start(t)
	for _, how := range []string{"failed", "cancelled", "expired"} {
		parent, other := c.enqueue("max_attempts => 1"), c.enqueue()
		child, regardless := c.enqueue(after(parent, other)), c.enqueue(after(parent, other), "run_regardless => true")
		grandchild := c.enqueue(after(child))
		if how == "expired" {
			c.holds("expire_lease(job_id) FROM " + byID(parent))
			c.gets(byID(parent))
			how = "failed"
		} else {
			c.end(parent, how)
		}
		late := c.enqueue(after(parent))
		c.are("cancelled cancelled cancelled waiting", child, grandchild, late, regardless)
		for id, reason := range map[int64]string{
			child: fmt.Sprint(parent, " ended as ", how), late: fmt.Sprint(parent, " ended as ", how),
			grandchild: fmt.Sprint(child, " ended as cancelled"),
		} {
			require.Equal(t, "dependency "+reason, get[string](c, "last_error FROM jobs WHERE id = $1", id))
		}
		c.end(other, "done")
		c.are("cancelled pending", child, regardless)
	}
}

func TestAnUnknownDependencyIsRefused(t *testing.T) {
	c := start(t)
	c.enqueue()
	for _, call := range []string{
		"enqueue_job('k', depends_on => '{2}')", // the id that it would get itself
		"enqueue_job('k', depends_on => '{1,999}')",
		"enqueue_job('k', depends_on => '{1,NULL}')",
		`enqueue_jobs('[{"kind": "k"}, {"kind": "k", "depends_on": [999]}]')`,
	} {
		err := c.try("SELECT " + call)
		require.Equal(t, "22023", code(err), call)
		require.ErrorContains(t, err, "depends_on")
	}
	c.holds("count(*) = 1 FROM jobs")
}

func TestTwoFinishesAtOnceReleaseTheJob(t *testing.T) {
	c := start(t)
	for _, outcome := range [][2]string{{"COMMIT", "pending"}, {"ROLLBACK", "waiting"}} {
		a, b := c.enqueue(), c.enqueue()
		child := c.enqueue(after(a, b))
		c.gets(byID(a), a)
		c.gets(byID(b), b)
		other := c.another()
		c.do("BEGIN")
		c.write("finish_job", a)
		other.holds("verdict = 'busy' FROM live_job j, finish_jobs(ARRAY[j.id], ARRAY[j.epoch]) WHERE j.id = $1", b)
		finished := c.blocks(other, write("finish_job", b))
		c.do(outcome[0])
		require.Equal(t, fmt.Sprint(b), finished())
		c.are(outcome[1], child)
	}
}

func TestAFinishDuringTheEnqueueIsNotMissed(t *testing.T) {
	c := start(t)
	other := c.another()
	running := func() int64 {
		id := c.enqueue()
		c.gets(byID(id), id)
		c.enqueue(after(id)) // so that the racing job is not its first dependent
		return id
	}

	parent := running()
	c.do("BEGIN")
	c.write("finish_job", parent)
	enqueued := c.blocks(other, "enqueue_job('k', "+after(parent)+")")
	c.do("COMMIT")
	c.holds("state = 'pending' FROM jobs WHERE id::text = $1", enqueued())

	parent = running()
	c.do("BEGIN")
	child := c.enqueue(after(parent))
	finished := c.blocks(other, write("finish_job", parent))
	c.do("COMMIT")
	require.Equal(t, fmt.Sprint(parent), finished())
	c.are("pending", child)

	parent = running()
	oldWorker, oldProducer := c.begin("REPEATABLE READ"), c.begin("REPEATABLE READ")
	child = c.enqueue(after(parent))
	require.Equal(t, "40001", code(oldWorker.try("SELECT "+write("finish_job", parent))))
	c.write("finish_job", parent)
	require.Equal(t, "40001", code(oldProducer.try("SELECT enqueue_job('k', "+after(parent)+")")))
	c.are("pending", child)
}

func TestAnIdleProducerThatHoldsARunningDependencyIsCutOff(t *testing.T) {
	c := start(t)
	const timeouts = "current_setting('idle_in_transaction_session_timeout') || ' ' || current_setting('lock_timeout')"
	released, running := c.enqueue(), c.enqueue()
	c.gets(batch, released, running)
	c.write("release_job", released)
	producer := c.begin("READ COMMITTED")
	producer.enqueue(after(released, c.end(c.enqueue(), "done")))
	require.Equal(t, "0 0", get[string](producer, timeouts), "no lease is at stake")
	producer.enqueue(after(running))
	require.Equal(t, "1h 1h", get[string](producer, timeouts))
	producer.do("ROLLBACK")

	c.do("SELECT claim_job('dead', lease => '100 ms', job_id => $1)", released)
	producer.do("BEGIN; SELECT enqueue_job('k', " + after(released) + ")")
	c.await("EXISTS (SELECT FROM " + byID(released) + ")")
	require.Error(t, producer.try("COMMIT"))
	c.holds("count(*) = 0 FROM jobs WHERE state = 'waiting'")
}

func TestACancelledDependentIsRetriedAfterItsDependency(t *testing.T) {
	c := start(t)
	parent, other := c.enqueue(), c.enqueue()
	child := c.enqueue(after(parent, other))
	c.end(parent, "failed")
	c.holds("NOT retry_job($1)", child)

	c.do("BEGIN")
	c.holds("retry_job($1)", parent)
	enqueued := c.blocks(c.another(), "enqueue_job('k', "+after(parent)+")")
	c.do("COMMIT")
	c.holds("state = 'waiting' FROM jobs WHERE id::text = $1", enqueued())

	c.are("cancelled", child)
	c.holds("retry_job($1)", child)
	c.end(parent, "done")
	c.are("waiting", child)
	c.end(other, "done")
	c.are("pending", child)
	c.holds("state = 'pending' FROM jobs WHERE id::text = $1", enqueued())
}

// Ten times the jobs would touch a hundred times the pages if the cost were
// quadratic. The margin above ten is for indexes that grow a level.
func TestDependenciesCostLinearPages(t *testing.T) {
	t.Parallel()
	const drain = `SELECT count(*) FROM (SELECT array_agg(job_id) AS ids, array_agg(epoch) AS epochs FROM %s) c, finish_jobs(ids, epochs)`
	chain := func(c *client, n int) (head int64, pages int) {
		head = c.enqueue()
		return head, c.pages(fmt.Sprintf(`WITH RECURSIVE chain (id, n) AS (SELECT %d::bigint, 1 UNION ALL
			SELECT enqueue_job('k', depends_on => ARRAY[id]), n + 1 FROM chain WHERE n < %d) SELECT count(*) FROM chain`, head, n))
	}
	for name, shape := range map[string]struct {
		n   int
		run func(c *client, n int) int
	}{
		"fan-in": {10000, func(c *client, n int) int {
			ids := c.many(n, `{"kind": "k"}`)
			pages := c.pages("SELECT enqueue_job('last', " + after(ids...) + ")")
			// One claim: each further one would pay for the dead rows that other tests' transactions keep.
			c.gets(batch, ids...)
			for i := 0; i < n; i += 250 {
				pages += c.pages(fmt.Sprintf(drain,
					fmt.Sprintf("(SELECT id AS job_id, epoch FROM live_job WHERE id BETWEEN %d AND %d) j", ids[i], ids[i+249])))
			}
			c.holds("count(*) = $1 FROM claim_job('w', lease => '1 h') c, dependency_results(c.job_id) r WHERE r.state = 'done'", n)
			return pages
		}},
		"fan-out in one transaction": {2000, func(c *client, n int) int {
			parent := c.enqueue()
			pages := c.pages(fmt.Sprintf("SELECT enqueue_job('k', %s) FROM generate_series(1, %d)", after(parent), n))
			return pages + c.pages(fmt.Sprintf(drain, byID(parent)))
		}},
		"chain": {1000, func(c *client, n int) int {
			head, pages := chain(c, n)
			// By id: a claim from the head also pays for the dead rows that other tests' transactions keep.
			pages += c.pages(fmt.Sprintf(`SELECT finish_job(job_id, epoch) FROM generate_series(%d, %d) id,
				claim_job('w', lease => '1 h', job_id => id)`, head, head+int64(n)-1))
			c.holds("count(*) = 0 FROM jobs WHERE state <> 'done'")
			return pages
		}},
		"cancelled chain": {1000, func(c *client, n int) int {
			head, _ := chain(c, n)
			pages := c.pages(fmt.Sprintf("SELECT cancel_job(%d)", head))
			c.holds("count(*) = 0 FROM jobs WHERE state <> 'cancelled'")
			return pages
		}},
	} {
		t.Run(name, func(t *testing.T) {
			c := start(t)
			c.do("SET synchronous_commit = off")
			c.do("VACUUM ANALYZE live_job, ended_job, dependency") // plans are made for empty tables
			small, large := shape.run(c, shape.n/10), shape.run(c, shape.n)
			t.Logf("%d pages for %d jobs, %d for %d", small, shape.n/10, large, shape.n)
			require.Less(t, large, small*15)
		})
	}
}
