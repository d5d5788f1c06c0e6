package flow

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

// maxChores is the most jobs that a claim parks or fails: its budget and one more step.
const maxChores = 5000

// fill adds n jobs of kind k, n a multiple of 1,000. The options are named arguments of enqueue_each.
func (c *client) fill(n int, options string) {
	c.t.Helper()
	c.do(fmt.Sprintf(`SELECT enqueue_each('k', (SELECT jsonb_agg(1) FROM generate_series(1, 1000))%s)
		FROM generate_series(1, %d)`, options, n/1000))
}

func (c *client) count(from string) int { return get[int](c, "count(*) FROM "+from) }

func TestG11ALongRunBehindARetryHoldsUpNeitherOtherKeysNorTheRetry(t *testing.T) {
	c := ordered(t)
	first := c.enqueue(key("a"))
	c.fill(20000, ", "+key("a"))
	c.gets(single, first)
	c.write("fail_job", first, "'boom'", "'1 h'")
	others := c.keyed("bcd")

	c.gets(batch, others...)
	require.Less(t, c.count("live_job WHERE parked"), maxChores)
	c.holds("retry_job($1)", first)
	c.gets(single, first)
	require.Less(t, c.count("live_job WHERE parked"), 2*maxChores)
}

func TestG11FreshJobsRunWhileDeadOnesFailInBatches(t *testing.T) {
	t.Parallel()
	const dead = 8000
	for name, renew := range map[string]string{"in the line": "", "hidden": ", renew_job(job_id, epoch)"} {
		t.Run(name, func(t *testing.T) {
			c := start(t)
			c.fill(dead, ", max_attempts => 1")
			c.do("SELECT count(*) FROM " + batch + renew)
			c.do(`UPDATE live_job SET lease_until = now(), hidden_until = CASE WHEN hidden_until IS NOT NULL THEN now() END`)
			fresh := c.enqueue()

			c.gets(single, fresh)
			failed := c.count("jobs WHERE state = 'failed'")
			require.True(t, failed >= 1000 && failed <= maxChores, "%d failed", failed)
			for range dead / 1000 {
				c.holds("next_due() <= clock_timestamp() OR count(*) = 1 FROM live_job")
				c.gets(single)
			}
			require.Equal(t, dead, c.count("jobs WHERE state = 'failed'"))
		})
	}
}

func TestG11AWideFanOutFollowsInLaterCalls(t *testing.T) {
	t.Parallel()
	for end, want := range map[string]string{"done": "pending", "failed": "cancelled", "cancelled": "cancelled"} {
		t.Run(end, func(t *testing.T) {
			c := start(t)
			parent := c.enqueue()
			spec := fmt.Sprintf(`{"kind": "k", "queue": "children", "depends_on": [%d]}`, parent)
			c.many(10000, spec)
			c.many(2500, spec)
			told := func() int { return c.count("jobs WHERE queue = 'children' AND state = '" + want + "'") }

			c.end(parent, end)
			require.Equal(t, 10000, told())
			c.holds("next_due() <= clock_timestamp() AND queue_busy()")
			c.gets(single)
			require.Equal(t, 11000, told(), "a claim on any queue carries on")
			c.holds("count = 1500 FROM maintain() WHERE task = 'settle_dependents'")
			require.Equal(t, 12500, told())
			c.holds("next_due() IS NULL AND NOT queue_busy()")
		})
	}
}

func TestG11ALongChainIsCancelledInSeveralCalls(t *testing.T) {
	c := start(t)
	head := c.enqueue()
	c.do(`WITH RECURSIVE chain (id, n) AS (SELECT $1::bigint, 1 UNION ALL
		SELECT enqueue_job('k', depends_on => ARRAY[id]), n + 1 FROM chain WHERE n < 1100) SELECT count(*) FROM chain`, head)
	c.holds("cancel_job($1)", head)
	require.Equal(t, 99, c.count("live_job"))
	c.do("SELECT maintain()")
	require.Zero(t, c.count("live_job"))
}

func TestG11AClaimIsBoundedInBytes(t *testing.T) {
	c := start(t)
	// They compress to almost nothing, but a claim returns them whole.
	c.do("SELECT enqueue_job('k', to_jsonb(repeat('x', 1000000)), max_attempts => 1) FROM generate_series(1, 100)")
	for _, want := range []int{17, 17, 17, 17, 17, 15} {
		c.holds("next_due() <= clock_timestamp()")
		require.Equal(t, want, c.count(batch))
	}
	c.do("SELECT expire_lease(id) FROM live_job")
	c.gets(batch)
	failed := c.count("ended_job")
	require.True(t, failed >= 17 && failed < 100, "%d failed", failed)
}

func TestG11LimitsChangeInShares(t *testing.T) {
	c := start(t)
	c.fill(7000, ", "+key("a"))
	require.Equal(t, 6000, c.count("claim_jobs('w', lease => '1 h', max_jobs => 6000)"))
	c.limit("max_running => 6001")
	c.gets(batch) // It has not counted them all yet.
	c.holds("next_due() <= clock_timestamp()")
	require.Equal(t, 1, c.count(batch))

	c.do("SELECT cancel_jobs(array_agg(id)) FROM live_job WHERE id > 1")
	c.fill(4000, ", "+key("a"))
	c.limit("ordered => true")
	for c.count("live_job WHERE parked") < 4000 {
		c.gets(batch)
	}
	c.limit("NULL")
	require.Equal(t, 2500, c.count(batch))
	c.holds("next_due() <= clock_timestamp()")
	require.Equal(t, 1500, c.count(batch))
}

func TestG11EveryKeyOfAnOrderedQueueGetsItsTurnHoweverManyAreFreedAtOnce(t *testing.T) {
	c := start(t)
	const keys = 1200
	c.limit("max_running_per_key => 1")
	c.do("SELECT enqueue_job('k', concurrency_key => (n % $1)::text) FROM generate_series(1, 2 * $1) n", keys)
	require.Equal(t, keys, c.count(batch))
	for c.count("live_job WHERE parked") < keys {
		c.gets(batch)
	}
	c.do("SELECT finish_job(id, epoch) FROM live_job WHERE state = 'running'")
	c.limit("ordered => true")
	first := c.count(batch)
	require.Equal(t, 1000, first)
	c.holds("next_due() <= clock_timestamp()")
	require.Equal(t, keys-first, c.count(batch))
}

func TestAClaimOfManyKindsKeepsTheOrderHoweverTheyAreMixed(t *testing.T) {
	c := start(t)
	// One job of each kind, then a run of the last kind, then all in turn.
	c.do(`SELECT enqueue_job('k' || CASE WHEN n BETWEEN 40 AND 300 THEN 39 ELSE n % 40 END) FROM generate_series(0, 700) n`)
	want := list[int64](c, "SELECT id FROM jobs ORDER BY run_at, id")
	for ; len(want) > 0; want = want[min(len(want), 150):] {
		c.gets("claim_jobs('w', lease => '1 h', max_jobs => 150)", want[:min(len(want), 150)]...)
	}
}

func TestAnEmptyClaimOnALimitedQueueWritesNothing(t *testing.T) {
	underEachLimit(t, func(c *client, limit string, a, _ int64) {
		c.limit(limit)
		c.gets(batch, a)
		c.gets(batch)
		c.do("BEGIN")
		c.gets(batch)
		c.holds("next_due() IS NOT NULL AND pg_current_xact_id_if_assigned() IS NULL")
	})
}

func TestCancelJobsEndsJobsInEveryStateAtOnce(t *testing.T) {
	c := start(t)
	done, running, expired, pending := c.end(c.enqueue(), "done"), c.enqueue(), c.enqueue(), c.enqueue()
	named, unnamed := c.enqueue(after(pending)), c.enqueue(after(running))
	c.gets("claim_jobs('w', lease => '1 h', max_jobs => 2)", running, expired)
	c.holds("expire_lease($1)", expired)

	require.Equal(t, []int64{running, expired, pending, named},
		get[[]int64](c, "cancel_jobs($1)", []int64{named, pending, done, expired, running, running, 999}))
	c.are("done cancelled cancelled cancelled cancelled cancelled", done, running, expired, pending, named, unnamed)
	require.Equal(t, []string{"finished", "cancelled", "expired"}, list[string](c, "SELECT outcome FROM attempts ORDER BY job_id"))
}
