package flow

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

var seeds = flag.Int("seeds", 3, "how many random histories to try")

// A history does random things to one queue, and checks each claim against the limits of the moment.
type history struct {
	*client
	rand   *rand.Rand
	holder *client // holds some rows, or none
}

func (h *history) oneOf(choices ...string) string { return choices[h.rand.IntN(len(choices))] }

// someJob is the id of a job that meets the condition, or of none.
func (h *history) someJob(condition string) int64 {
	ids := list[int64](h.client, "SELECT id FROM jobs WHERE "+condition+" ORDER BY id")
	if len(ids) == 0 {
		return 0
	}
	return ids[h.rand.IntN(len(ids))]
}

// onSome makes the call, in which id and epoch are those of some job that meets the condition.
func (h *history) onSome(condition, call string) {
	id := h.someJob(condition)
	h.t.Log(id, call)
	h.unlessHeld("SELECT "+call+" FROM any_job WHERE id = $1", id)
}

// unlessHeld runs a statement that may meet the holder's row, and then has no effect.
func (h *history) unlessHeld(sql string, args ...any) {
	h.do("SET lock_timeout = '10 ms'")
	if err := h.try(sql, args...); code(err) != "55P03" {
		require.NoError(h.t, err, sql)
	}
	h.do("RESET lock_timeout")
}

func (h *history) changeLimits() {
	limits := h.oneOf("fair => false", fair) +
		h.oneOf("", ", ordered => true", ", max_running_per_key => 2") +
		h.oneOf("", ", max_starts_per_key => 2, per => '60 ms'") +
		h.oneOf("", "", "", ", max_running => 4")
	h.t.Log(limits)
	h.limit(limits)
	h.do("DELETE FROM starts")
}

func (h *history) add() {
	call := fmt.Sprintf("enqueue_job('%s', concurrency_key => %s, priority => %s, max_attempts => %s%s)",
		h.oneOf("k", "l"), h.oneOf("NULL", "'a'", "'a'", "'b'"), h.oneOf("0", "0", "1"), h.oneOf("2", "20"),
		h.oneOf("", "", "", "", ", delay => '1 h'", ", start_by => now() + '30 ms'",
			", unique_key => 'u', unique_while => 'pending', on_duplicate => 'replace'"))
	h.t.Log(call)
	h.unlessHeld("SELECT " + call)
}

func (h *history) claim() {
	call := h.oneOf(
		single, batch, byID(h.someJob("state = 'pending' AND queue = 'default'")),
		"claim_jobs('w', lease => '1 h', max_jobs => 3, kinds => '{k}')",
		"claim_jobs('w', lease => '1 h', kinds => '{other}')",
		"claim_jobs('w', lease => '1 h', max_jobs => 2, max_suspects => 0, after_priority => 0, after_run_at => now(), after_id => 1)")
	h.do("BEGIN ISOLATION LEVEL " + h.oneOf("READ COMMITTED", "REPEATABLE READ"))
	ids := list[int64](h.client, "SELECT job_id FROM "+call)
	h.t.Log(call, ids)
	h.check(ids)
	h.do("COMMIT")
}

// check requires that the claim of these jobs has broken no limit.
func (h *history) check(ids []int64) {
	h.t.Helper()
	h.do("INSERT INTO starts SELECT concurrency_key, started_at FROM live_job WHERE id = ANY ($1)", ids)
	require.Empty(h.t, list[string](h.client, `
		WITH live AS (SELECT * FROM live_job WHERE queue = 'default')
		SELECT format('job %s: %s', j.id, l.name)
		FROM live j, queue_rules q, LATERAL (VALUES
			('max_running', (SELECT count(*) FROM live WHERE lease_until > now()) > q.max_running),
			('max_running_per_key', (SELECT count(*) FROM live WHERE lease_until > now() AND concurrency_key = j.concurrency_key)
				> CASE WHEN q.ordered THEN 1 ELSE q.max_running_per_key END),
			('ordered', q.ordered AND EXISTS (SELECT FROM live WHERE concurrency_key = j.concurrency_key AND id < j.id)),
			('max_starts_per_key', (SELECT count(*) FROM starts WHERE key = j.concurrency_key AND at > j.started_at - q.per)
				> q.max_starts_per_key),
			('start_by', j.started_at > j.start_by AND NOT EXISTS (SELECT FROM past_claim WHERE job_id = j.id))) l (name, broken)
		WHERE j.id = ANY ($1) AND q.name = 'default' AND l.broken`, ids))
}

func (h *history) step() {
	const running = "state = 'running' AND lease_until > now()"
	switch n := h.rand.IntN(20); {
	case n < 5:
		h.add()
	case n < 11:
		h.claim()
	case n < 14:
		h.onSome(running, h.oneOf("finish_job(id, epoch)", "finish_job(id, epoch)", "fail_job(id, epoch, 'boom')",
			"fail_job(id, epoch, 'boom', permanent => true)", "release_job(id, epoch)", "expire_lease(id)",
			"await_timer(id, epoch, epoch::text, '1 ms')", "await_signal(id, epoch, epoch::text, 'go')"))
	case n < 16:
		h.onSome("finished_at IS NULL", h.oneOf("cancel_job(id)", "retry_job(id)", "send_signal(id, 'go')",
			"update_job(id, priority => 1)", "update_job(id, run_at => now() + '1 h')",
			"update_job(id, CASE queue WHEN 'default' THEN 'other' ELSE 'default' END)"))
	case n < 18:
		h.onSome("state IN ('failed', 'cancelled')", h.oneOf("retry_job(id)", "retry_job(id)", "delete_job(id)"))
	case n < 19:
		h.changeLimits()
	default:
		id := h.someJob("state = 'pending'")
		h.t.Log("hold", id)
		h.holder.do("COMMIT; BEGIN")
		h.holder.do("SELECT FROM live_job WHERE id = $1 FOR SHARE", id)
	}
}

// empty requires that a worker which follows next_due ends every job. It touches no parked job,
// since that would hide one that is stranded.
func (h *history) empty() {
	h.holder.do("COMMIT")
	h.do("SELECT finish_job(id, epoch) FROM live_job WHERE lease_until > now()")
	h.do("SELECT cancel_job(id) FROM live_job WHERE parked IS NULL AND (run_at > now() + '1 s' OR state = 'waiting' OR queue = 'other')")
	for ids := h.work(batch); ids != nil; ids = h.work(batch) {
		h.check(ids)
		h.do("SELECT finish_job(id, epoch) FROM live_job WHERE id = ANY ($1)", ids)
	}
	require.Empty(h.t, list[string](h.client, "SELECT jsonb_strip_nulls(to_jsonb(j))::text FROM live_job j"))
	h.holds("NOT EXISTS (TABLE key_turn)")
}

func TestAQueueWhoseLimitsKeepChangingBreaksNoneAndDrains(t *testing.T) {
	t.Parallel()
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			c := start(t)
			c.do("CREATE TABLE starts (key text, at timestamptz); ALTER TABLE starts REPLICA IDENTITY FULL")
			h := &history{c, rand.New(rand.NewPCG(seed, 0)), c.another()}
			for range 6 {
				h.changeLimits()
				for range 8 {
					h.add()
				}
				for range 60 {
					h.step()
				}
				h.empty()
			}
		})
	}
}
