package flow

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

const fair = "fair => true"

func TestAThirteenthTenantStartsWithinOneRound(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		limits string
		each   int
		within int // starts
	}{
		{fair, 80, 13},
		{fair + ", max_running_per_key => 2", 80, 13},
		{fair + ", ordered => true", 80, 13},
		{fair + ", max_starts_per_key => 1000, per => '1 h'", 80, 13},
		{fair, 2000, 14}, // it takes two claims to come upon all the keys
	} {
		t.Run(fmt.Sprint(tc), func(t *testing.T) {
			c := start(t)
			c.limit(tc.limits)
			for tenant := range 12 {
				c.many(tc.each, fmt.Sprintf(`{"kind": "k", "concurrency_key": "%d"}`, tenant))
			}
			step := func() int64 {
				return get[int64](c, "finish_job(job_id, epoch) FROM "+single)
			}
			round := func(want int64) {
				var started []int64
				for range tc.within {
					started = append(started, step())
				}
				require.Contains(t, started, want)
			}
			round(c.enqueue(key("before the first claim")))
			step()
			round(c.enqueue(key("during a round")))
		})
	}
}

func TestKeysTakeTurnsAndJobsWithoutAKeyCountAsOne(t *testing.T) {
	c := start(t)
	c.limit(fair)
	a := c.keyed("aaaa")
	c.many(3, `{"kind": "k"}`)
	c.keyed("bb")
	order := c.drain(single)
	require.Equal(t, "a-ba-ba-a", c.keysOf(order))
	require.Equal(t, a, []int64{order[0], order[3], order[6], order[8]}, "the jobs of a key keep their order")
	c.holds("NOT EXISTS (TABLE key_turn)")
}

func TestABatchIsSharedAmongTheKeys(t *testing.T) {
	c := start(t)
	c.limit(fair)
	c.keyed("aaaaaaaabbbbbbbbc")
	require.Equal(t, "aaabbbc", c.keysOf(c.work("claim_jobs('w', max_jobs => 7)")))
}

func TestPriorityComesBeforeFairness(t *testing.T) {
	c := start(t)
	c.limit(fair)
	c.keyed("aab")
	c.many(3, `{"kind": "k", "concurrency_key": "c", "priority": -1}`)
	require.Equal(t, "cccaba", c.keysOf(c.drain(single)))
}

func TestAKeyHasOneTurnForAllItsKinds(t *testing.T) {
	c := start(t)
	c.limit(fair)
	c.do("SELECT enqueue_job(kind, concurrency_key => 'a') FROM unnest('{x,y,z}'::text[]) kind")
	c.keyed("bbb")
	require.Equal(t, "ababab", c.keysOf(c.drain(single)))
}

func TestAFairClaimTakesOnlyItsKindsAndIgnoresPositions(t *testing.T) {
	c := start(t)
	c.limit(fair)
	ids := list[int64](c, "SELECT enqueue_job(kind, concurrency_key => 'a') FROM unnest('{x,y,z}'::text[]) kind")
	c.gets(single, ids[0])
	c.holds("next_due(kinds => '{x,other}') > now()")
	c.holds("next_due(kinds => '{z}') <= clock_timestamp()")
	c.gets("claim_jobs('w', kinds => '{x,z}', after_priority => 100, after_run_at => now(), after_id => 1000)", ids[2])
}

func TestAFullKeyKeepsItsPlaceAndNoWorkerSpins(t *testing.T) {
	c := start(t)
	c.limit(fair + ", max_running_per_key => 1")
	ids := c.keyed("aabb")
	c.gets(batch, ids[0], ids[2])
	require.Empty(t, c.work(batch))
	c.write("finish_job", ids[2])
	c.holds("next_due() <= clock_timestamp()")
	c.gets(batch, ids[3])
}

func TestAHeldJobIsPassedOverAndStartsOnceItIsFree(t *testing.T) {
	t.Parallel()
	for _, limits := range []string{fair, fair + ", max_starts_per_key => 3, per => '1 h'"} {
		t.Run(limits, func(t *testing.T) {
			c := start(t)
			c.limit(limits)
			ids := c.keyed("aaa")
			c.gets(single, ids[0])
			holder := c.begin("READ COMMITTED")
			holder.do("SELECT FROM live_job WHERE id = $1 FOR SHARE", ids[1])
			require.Equal(t, ids[2:], c.work(batch))
			c.gets(batch)
			holder.do("COMMIT")
			require.Equal(t, ids[1:2], c.work(batch))
		})
	}
}

func TestOverlappingDuplicatesDoNotStarveAParkedJob(t *testing.T) {
	c := start(t)
	c.limit(fair)
	options := []string{"unique_key => 'u'", "unique_while => 'pending'", "run_at => now() - interval '1 s'"}
	first := c.enqueue("priority => -1")
	id := c.enqueue(options...)
	c.gets(single, first)

	duplicate := c.begin("READ COMMITTED")
	require.Equal(t, id, duplicate.enqueue(options...))
	c.gets(single)
	require.NotEqual(t, id, c.enqueue(options...), "a job that a claim has skipped takes no more duplicates")
}

func TestAFairQueueTakesOverExpiredJobsAndRationsSuspects(t *testing.T) {
	c := start(t)
	c.limit(fair)
	suspects := c.many(2, `{"kind": "k", "max_attempts": 2}`)
	spent := c.enqueue("max_attempts => 1")
	c.gets(batch, suspects[0], suspects[1], spent)
	c.do("SELECT expire_lease(id) FROM jobs")
	c.gets("claim_jobs('w', max_suspects => 0)")
	c.are("failed", spent)
	c.gets("claim_jobs('w', max_suspects => 1)", suspects[0])
	c.gets(batch, suspects[1])
	c.holds("count(*) = 3 FROM past_claim WHERE outcome = 'expired'")
}

func TestARetriedJobThatGoesFirstDoesNotStrandItsKey(t *testing.T) {
	t.Parallel()
	for _, limits := range []string{fair, "max_starts_per_key => 100, per => '1 h'"} {
		t.Run(limits, func(t *testing.T) {
			c := start(t)
			c.limit("ordered => true, " + limits)
			ids := c.keyed("aaa")
			c.gets(batch, ids[0])
			c.write("fail_job", ids[0], "'boom'", "permanent => true")
			c.gets("claim_job('w', kinds => '{other}')") // gives the second job its turn
			c.holds("retry_job($1) AND update_job($1, run_at => now() + '1 h')", ids[0])
			c.gets(batch)
			c.holds("cancel_job($1)", ids[0])
			require.Equal(t, ids[1:], c.drain(batch))
		})
	}
}

func TestAClaimWhoseSnapshotMissesParkedJobsIsRefused(t *testing.T) {
	c := start(t)
	c.limit(fair + ", max_running_per_key => 1")
	ids := c.keyed("aa")
	c.gets(batch, ids[0])
	old := c.begin("REPEATABLE READ")
	c.keyed("a")
	c.gets(batch)
	old.refuses("40001", "serialize", batch)
}

func TestDoctorTellsAFairQueueWithoutWorkersFromOneAtItsLimit(t *testing.T) {
	c := start(t)
	const stalled = "EXISTS (SELECT FROM stalled_kinds('{default}', now() - '1 h'::interval) WHERE kind = 'other')"
	c.limit(fair + ", max_running_per_key => 1")
	first := c.enqueue(key("a"), "priority => -1")
	c.do("SELECT enqueue_job('other', concurrency_key => 'a', run_at => now() - '2 h'::interval)")
	c.gets(batch, first)
	c.do("SELECT finish_job(job_id, epoch) FROM enqueue_job('k') id, claim_job('w', job_id => id)")
	c.holds("NOT " + stalled)
	c.limit(fair)
	c.holds(stalled)
}
