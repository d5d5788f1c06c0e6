package flow

import (
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	missed    = "start_by => now() - interval '1 s'"
	inAnHour  = "start_by => now() + '1 h'"
	endedLate = "state = 'cancelled' AND started_at IS NULL AND last_error LIKE '%start_by%' FROM jobs WHERE id = $1"
)

func TestNoClaimStartsALateJob(t *testing.T) {
	t.Parallel()
	for _, limits := range []string{"fair => false", fair, "ordered => true", "max_starts_per_key => 9, per => '1 h'"} {
		t.Run(limits, func(t *testing.T) {
			c := start(t)
			c.limit(limits)
			for _, claim := range []func(int64) string{byID, func(int64) string { return single }, func(int64) string { return batch }} {
				late := c.enqueue(missed, key("a"))
				c.do("DELETE FROM notice") // as when claims are behind with them
				c.holds("reason = 'late' FROM explain_job($1)", late)
				c.gets(claim(late))
				c.holds(endedLate, late)
			}
			inTime := c.enqueue(inAnHour, key("a"))
			c.gets(single, inTime)
		})
	}
}

func TestALateJobEndsWithNoWorkerForItsKind(t *testing.T) {
	t.Parallel()
	for _, call := range []string{"maintain()", "claim_job('w', kinds => '{other}')"} {
		t.Run(call, func(t *testing.T) {
			c := start(t)
			inTime := c.enqueue(inAnHour)
			due := c.enqueue(missed)
			scheduled := c.enqueue(missed, "delay => '1 h'")
			waiting := c.enqueue(missed, after(inTime))
			dependent := c.enqueue(after(due))
			c.do("SELECT " + call)
			for _, id := range []int64{due, scheduled, waiting} {
				c.holds(endedLate, id)
			}
			c.are("pending cancelled", inTime, dependent)
		})
	}
}

func TestALateJobThatIsHeldEndsOnceItIsFree(t *testing.T) {
	c := start(t)
	id := c.enqueue(missed)
	holder := c.begin("READ COMMITTED")
	holder.do("SELECT FROM live_job FOR SHARE")
	c.do("SELECT maintain()")
	holder.do("COMMIT")
	c.are("pending", id)
	c.holds("next_due(kinds => '{other}') <= clock_timestamp() + '100 ms'")
	c.do("SELECT pg_sleep_until(next_due(kinds => '{other}') + '1 ms')")
	c.gets("claim_job('w', kinds => '{other}')")
	c.holds(endedLate, id)
}

func TestAMovedJobKeepsItsDeadline(t *testing.T) {
	c := start(t)
	id := c.enqueue(inAnHour)
	c.holds("update_job($1, queue => 'other')", id)
	c.holds("next_due('other', '{none}') - start_by BETWEEN '0' AND '1 s' FROM jobs")
}

func TestTheDeadlineIsForTheFirstAttemptOnly(t *testing.T) {
	c := start(t)
	id := c.enqueue(inAnHour)
	c.holds("c.created_at = (SELECT created_at FROM jobs) FROM " + single + " c")
	c.write("release_job", id)
	c.do("UPDATE live_job SET start_by = now(); UPDATE notice SET due_at = now()")
	c.do("SELECT maintain()")
	c.gets(single, id)
}

func TestTheDeadlineOfAFinishedJobKeepsNoWorkerBusy(t *testing.T) {
	c := start(t)
	c.end(c.enqueue(inAnHour), "done")
	c.holds("NOT queue_busy()")
}

func TestALateJobThatNobodyHasCancelledYetAbsorbsNoDuplicate(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"unique_while => 'unfinished'", "unique_while => 'pending', on_duplicate => 'replace'"} {
		t.Run(mode, func(t *testing.T) {
			c := start(t)
			late := c.enqueue(missed, "unique_key => 'ada'", mode)
			again := c.enqueue(inAnHour, "unique_key => 'ada'", mode)
			require.NotEqual(t, late, again)
			require.Equal(t, again, c.enqueue("unique_key => 'ada'", mode))
			c.gets(batch, again)
			c.holds(endedLate, late)
		})
	}
}
