package flow

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
)

// eachRatedMode runs the test with a rate alone, and beside each other limit on keys.
func eachRatedMode(t *testing.T, rate string, test func(*testing.T, *client)) {
	for _, other := range []string{"fair => false", fair, "max_running_per_key => 2", "ordered => true", fair + ", ordered => true"} {
		t.Run(other, func(t *testing.T) {
			c := start(t)
			c.limit(rate + ", " + other)
			test(t, c)
		})
	}
}

func TestAKeyThatIsOutOfStartsHoldsUpNoOtherAndNoWorker(t *testing.T) {
	t.Parallel()
	eachRatedMode(t, "max_starts_per_key => 2, per => '1 h'", func(t *testing.T, c *client) {
		ids := c.keyed("aaaab")
		keyless := c.many(3, `{"kind": "k"}`)
		require.ElementsMatch(t, append(keyless, ids[0], ids[1], ids[4]), c.drain(batch))
		c.are("pending pending", ids[2], ids[3])
		c.gets(byID(ids[2]))
		require.Empty(t, c.work(batch))

		const opens = "(SELECT started_at + '1 h' FROM jobs WHERE id = $1)"
		c.holds("next_due() = "+opens, ids[0])
		c.holds("until = "+opens+" FROM explain_job($2) WHERE reason = 'at_limit'", ids[0], ids[2])

		c.do("SELECT update_queue_limits('default', max_starts_per_key => 3)")
		require.Equal(t, ids[2:3], c.drain(batch), "a higher rate applies at once, and counts the earlier starts")
	})
}

func TestTheRateIsExactUnderRacingClaims(t *testing.T) {
	t.Parallel()
	eachRatedMode(t, "max_starts_per_key => 3, per => '200 ms'", func(t *testing.T, c *client) {
		c.keyed("aaaaaaaaaaaabbbbbbbbbbbb")
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		defer cancel()
		var workers errgroup.Group
		for _, call := range []string{
			"SELECT finish_job(job_id, epoch) FROM " + single,
			"SELECT finish_job(job_id, epoch) FROM " + batch,
			"SELECT finish_job(job_id, epoch) FROM claim_job('w', job_id => (SELECT min(id) FROM live_job))",
			"BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT finish_job(job_id, epoch) FROM " + batch + "; COMMIT",
		} {
			conn := c.another().conn
			workers.Go(func() error {
				for busy := true; busy; {
					_, err := conn.Exec(ctx, call)
					if code(err) == "40001" {
						_, err = conn.Exec(ctx, "ROLLBACK")
					}
					if err == nil {
						err = conn.QueryRow(ctx, "SELECT queue_busy() FROM pg_sleep(0.005)").Scan(&busy)
					}
					if err != nil {
						return err
					}
				}
				return nil
			})
		}
		require.NoError(t, workers.Wait())
		c.holds("count(*) = 24 FROM jobs WHERE state = 'done'")
		c.holds(`min(gap) >= '200 ms' FROM (
			SELECT started_at - lag(started_at, 3) OVER (PARTITION BY concurrency_key ORDER BY started_at) AS gap FROM jobs) g`)
	})
}

func TestAClaimWaitsToLearnWhetherAnotherHasUsedTheLastStart(t *testing.T) {
	t.Parallel()
	for end, want := range map[string]string{"COMMIT": "0", "ROLLBACK": "1"} {
		t.Run(end, func(t *testing.T) {
			c := start(t)
			c.limit("max_starts_per_key => 1, per => '1 h'")
			ids := c.keyed("aa")
			first := c.begin("READ COMMITTED")
			first.gets(byID(ids[0]), ids[0])
			second := first.blocks(c, "SELECT count(*) FROM "+byID(ids[1]))
			first.do(end)
			require.Equal(t, want, second())
		})
	}
}

func TestAJobThatDoesNotStartAfterAllCostsItsKeyNoStart(t *testing.T) {
	c := start(t)
	c.limit(fair + ", max_starts_per_key => 1, per => '1 h'")
	first := c.enqueue("priority => -1")
	ids := c.keyed("aa")
	c.gets(single, first)
	c.do("UPDATE live_job SET start_by = now() WHERE id = $1", ids[0]) // it is late, and has no notice
	require.Equal(t, ids[1:], c.work(single))
	c.are("cancelled", ids[0])
}

func TestTheRatesOfAQueueAndOfItsKeysShareTheirPeriod(t *testing.T) {
	c := start(t)
	c.limit("max_starts => 3, max_starts_per_key => 2, per => '1 h'")
	c.keyed("aaabbb")
	require.Equal(t, "aab", c.keysOf(c.drain(single)))
}

func TestIdleKeysLeaveNoRows(t *testing.T) {
	t.Parallel()
	eachRatedMode(t, "max_starts_per_key => 1, per => '50 ms'", func(t *testing.T, c *client) {
		c.keyed("aabbc")
		require.Len(t, c.drain(batch), 5)
		c.holds("EXISTS (TABLE key_start)")
		c.await("max(started_at) + '50 ms' < now() FROM jobs")
		c.do("SELECT maintain()")
		c.holds("NOT (EXISTS (TABLE key_start) OR EXISTS (TABLE key_turn) OR EXISTS (TABLE watched_key))")
	})
}

func TestMaintainKeepsTheStartsThatStillCount(t *testing.T) {
	c := start(t)
	c.limit("max_starts_per_key => 1, per => '1 h'")
	ids := c.keyed("aa")
	c.gets(batch, ids[0])
	c.do("SELECT maintain()")
	c.gets(byID(ids[1]))
	c.limit("fair => false")
	c.do("SELECT maintain()")
	c.holds("NOT EXISTS (TABLE key_start)")
}

const limitsNow = "(max_running, max_running_per_key, max_starts, per, ordered, fair, max_starts_per_key)::text FROM queues"

func TestOneLimitChangesWithoutErasingTheOthers(t *testing.T) {
	c := start(t)
	for _, step := range [][2]string{
		{"max_running => 5", "(5,,,,f,f,)"},
		{fair, "(5,,,,f,t,)"},
		{"max_starts_per_key => 2, per => '1 min'", "(5,,,00:01:00,f,t,2)"},
		{"max_starts => 9, max_running_per_key => 1, ordered => true", "(5,1,9,00:01:00,t,t,2)"},
		{"per => '1 h', max_running => 0", "(,1,9,01:00:00,t,t,2)"},
		{"max_starts => 0, fair => false", "(,1,,01:00:00,t,f,2)"},
		{"max_starts_per_key => 0", "(,1,,,t,f,)"},
	} {
		c.do("SELECT update_queue_limits('default', " + step[0] + ")")
		require.Equal(t, step[1], get[string](c, limitsNow), step[0])
	}
	c.refuses("22023", "max_starts_per_key and per", "update_queue_limits('default', max_starts_per_key => 1)")
	c.refuses("22023", "max_starts_per_key must be at least 1", "update_queue_limits('default', max_starts_per_key => -1, per => '1 s')")
	c.limit("max_running => 1")
	require.Equal(t, "(1,,,,f,f,)", get[string](c, limitsNow))
}

func TestTwoChangesOfLimitsAtOnceBothCount(t *testing.T) {
	c := start(t)
	first := c.begin("READ COMMITTED")
	first.do("SELECT update_queue_limits('default', fair => true)")
	second := first.blocks(c, "update_queue_limits('default', max_running => 5)")
	first.do("COMMIT")
	require.Empty(t, second())
	require.Equal(t, "(5,,,,f,t,)", get[string](c, limitsNow))
}
