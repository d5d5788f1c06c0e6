package model

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// Each action draws its arguments, plays them to the model and to the database, and compares the answers.

// oneOf picks evenly, by scattering a number: rapid.SampledFrom would favour the first values.
func oneOf[T any](h *history, values ...T) T {
	n := rapid.Uint64Range(0, 1<<20).Draw(h.t, "choice") + h.picks
	h.picks++
	return values[n*0x9e3779b97f4a7c15>>32%uint64(len(values))]
}

func (h *history) maybe() bool       { return oneOf(h, false, true) }
func (h *history) someQueue() string { return oneOf(h, "q", "q", "q", "r") }
func (h *history) someValue() int    { return rapid.IntRange(1, 99).Draw(h.t, "value") }

// someJob prefers a job that matches. It may have been pruned.
func (h *history) someJob(match func(*job) bool) *job {
	if jobs := h.where(match); len(jobs) > 0 && oneOf(h, true, true, false) {
		return oneOf(h, jobs...)
	}
	return oneOf(h, h.everyJob...)
}

// someClaim is the newest claim, a live one, or any that there has been.
func (h *history) someClaim() claim {
	if h.maybe() {
		return h.everyClaim[0]
	}
	if j := h.someJob((*job).leased); j.epoch != 0 && h.maybe() {
		return claim{j.id, j.epoch}
	}
	return oneOf(h, h.everyClaim...)
}

func (h *history) someSpec() spec {
	s := spec{
		Kind: oneOf(h, "a", "b"), Queue: h.someQueue(), Priority: oneOf(h, 0, 0, -100, 100), MaxAttempts: oneOf(h, 2, 3, 1),
		Delay: oneOf(h, "", "", "", "", "1 h"), ConcurrencyKey: oneOf(h, "x", "x", "y", ""), UniqueKey: oneOf(h, "", "", "u"),
		UniqueWhile: oneOf(h, "pending", "unfinished", "retained"), RunRegardless: h.maybe(),
	}
	for range oneOf(h, 0, 0, 0, 1, 2) {
		if j := h.someJob(func(j *job) bool { return !j.ended() }); h.jobs[j.id] != nil {
			s.DependsOn = append(s.DependsOn, j.id)
		}
	}
	if parent := h.someJob((*job).leased); oneOf(h, false, false, true) && h.jobs[parent.id] != nil && !parent.ended() {
		s.ParentID = parent.id
	}
	if oneOf(h, false, false, true) {
		s.controls = h.someControls(s.UniqueKey != "")
	}
	slices.Sort(s.DependsOn)
	s.DependsOn = slices.Compact(s.DependsOn)
	return s
}

func (h *history) added(specs []spec, ids []int64) (duplicates []bool) {
	require.Len(h.t, ids, len(specs))
	want, duplicates := h.enqueue(specs, ids)
	require.Equal(h.t, want, ids)
	for i, id := range ids {
		h.saw("replaced", duplicates[i] && specs[i].OnDuplicate == "replace" && h.jobs[id].runAt == 0)
		if h.saw("duplicate", duplicates[i]); !duplicates[i] {
			require.Greater(h.t, id, h.everyJob[0].id)
			h.everyJob = slices.Insert(h.everyJob, 0, h.jobs[id])
		}
	}
	return duplicates
}

func (h *history) enqueueJob() {
	s := h.someSpec()
	call := oneOf(h, "enqueue_job(", "enqueue_job(", "enqueue_on(7, ")
	h.added([]spec{s}, column[int64](h, call+`$1, queue => $2, priority => $3, max_attempts => $4,
		delay => nullif($5, '')::interval, unique_key => nullif($6, ''), unique_while => $7,
		concurrency_key => nullif($8, ''), depends_on => $9, run_regardless => $10, parent_id => nullif($11::bigint, 0),
		on_duplicate => nullif($12, ''), max_delay => nullif($13, '')::interval, start_by => nullif($14, '')::timestamptz, tags => $15)`,
		s.Kind, s.Queue, s.Priority, s.MaxAttempts, s.Delay, s.UniqueKey, s.UniqueWhile, s.ConcurrencyKey, s.DependsOn, s.RunRegardless, s.ParentID,
		s.OnDuplicate, s.MaxDelay, s.StartBy, s.Tags))
}

func (h *history) enqueueJobs() {
	specs := make([]spec, oneOf(h, 3, 5, 1))
	for i := range specs {
		specs[i] = h.someSpec()
	}
	text, err := json.Marshal(specs)
	require.NoError(h.t, err)
	var ids []int64
	var duplicates []bool
	h.row("array_agg(job_id), array_agg(duplicate) FROM enqueue_jobs($1)", []any{string(text)}, &ids, &duplicates)
	require.Equal(h.t, h.added(specs, ids), duplicates)
}

func (h *history) enqueueEach() {
	s := h.someSpec()
	s.UniqueKey, s.DependsOn, s.RunRegardless, s.controls = "", nil, false, controls{}
	specs := slices.Repeat([]spec{s}, oneOf(h, 3, 1))
	h.added(specs, column[int64](h, `unnest(enqueue_each($1, to_jsonb(array_fill('{}'::jsonb, ARRAY[$2::int])), $3, priority => $4,
		max_attempts => $5, delay => nullif($6, '')::interval, concurrency_key => nullif($7, ''), parent_id => nullif($8::bigint, 0)))`,
		s.Kind, len(specs), s.Queue, s.Priority, s.MaxAttempts, s.Delay, s.ConcurrencyKey, s.ParentID))
}

func (h *history) claimed(want []*job, call string, args ...any) {
	got := rows[struct {
		ID, Epoch                  int64
		Attempt, Checkpoint, Steps int
	}](h, "job_id, epoch, attempt, coalesce(checkpoint::int, 0), steps FROM "+call, args...)
	require.Len(h.t, got, len(want))
	for i, j := range want {
		require.Equal(h.t, fmt.Sprint(j.id, j.attempt, j.checkpoint, len(j.steps)), fmt.Sprint(got[i].ID, got[i].Attempt, got[i].Checkpoint, got[i].Steps))
		require.Greater(h.t, got[i].Epoch, j.epoch)
		j.epoch = got[i].Epoch
		h.everyClaim = slices.Insert(h.everyClaim, 0, claim{j.id, j.epoch})
	}
}

func (h *history) claimByID(j *job) {
	h.claimed(h.claim(j.Queue, 1, func(o *job) bool { return o == j }), "claim_job('w', lease => '1 h', job_id => $1)", j.id)
}

func (h *history) takeOver() {
	j := h.someJob(func(j *job) bool { return j.leased() && j.sending != 0 })
	h.same(h.jobs[j.id] != nil && j.expire(), "expire_lease($1)", j.id)
	h.claimByID(j)
}

func (h *history) claimJobs() {
	name, kinds, room := h.someQueue(), oneOf(h, nil, nil, []string{"a"}, []string{"b", "a"}), oneOf(h, 1, 2, 10)
	match := func(j *job) bool { return kinds == nil || slices.Contains(kinds, j.Kind) }
	if q := h.queues[name]; q.ordered || q.perKey > 0 || q.hasTurns() {
		// How far past its last job such a claim looks is not promised, and so
		// neither is which spent jobs it fails. Fail them first.
		for _, j := range h.where(func(j *job) bool { return j.Queue == name && j.mayRun() && j.spent() }) {
			h.claimByID(j)
			h.compare()
		}
	}
	if q := h.queues[name]; q.hasTurns() {
		// The model does not know whose turn it is, so it claims either one job by id, or all that may start.
		if q.running+q.starts > 0 {
			h.claimByID(h.someJob((*job).mayRun))
			return
		}
		room = 1000
	}
	want := h.claim(name, room, match)
	h.saw("fair claim", h.queues[name].fair && len(want) > 0)
	h.saw("out of starts", h.queues[name].isOutOfStarts("x", nil) || h.queues[name].isOutOfStarts("y", nil))
	h.saw("held back", !h.queues[name].paused && len(want) < room &&
		len(h.where(func(j *job) bool { return j.Queue == name && j.mayRun() && j.runAt != 0 && match(j) })) > 0)
	if room == 1 {
		h.claimed(want, "claim_job('w', $1, '1 h', $2)", name, kinds)
	} else {
		h.claimed(want, "claim_jobs('w', $1, '1 h', $2, $3)", name, kinds, room)
	}
}

// write makes a singular call, which must raise unless the claim is live. If it
// is, apply changes the model and returns what the call must have answered.
func (h *history) write(call string, apply func(j *job, answer string) any, args ...any) {
	c := h.someClaim()
	verdict := h.verdict(c)
	h.saw(verdict, true)
	answer, code, detail := h.try(call, append([]any{c.ID, c.Epoch}, args...)...)
	switch verdict {
	case "accepted":
		require.Empty(h.t, code, detail)
		require.Equal(h.t, fmt.Sprint(apply(h.jobs[c.ID], answer)), answer)
	case "finished":
		require.Equal(h.t, "QF002", code)
	default:
		require.Equal(h.t, "QF001 "+verdict, code+" "+detail)
	}
}

func (h *history) renewJob() {
	h.write("renew_job($1, $2) > now()", func(*job, string) any { return true })
}

func (h *history) checkpointJob() {
	value := h.someValue()
	h.write("checkpoint_job($1, $2, to_jsonb($3::int)) > now()", func(j *job, _ string) any { j.checkpoint = value; return true }, value)
}

func (h *history) checkpointJobs() {
	var ids, epochs []int64
	var values []int
	var want []string
	for _, c := range []claim{h.someClaim(), h.someClaim()} {
		if slices.Contains(ids, c.ID) {
			continue
		}
		verdict, value := h.verdict(c), h.someValue()
		if verdict == "accepted" {
			h.jobs[c.ID].checkpoint = value
		}
		ids, epochs, values, want = append(ids, c.ID), append(epochs, c.Epoch), append(values, value), append(want, verdict)
	}
	require.Equal(h.t, want, column[string](h, "verdict FROM checkpoint_jobs($1, $2, $3::int[]::text[]::jsonb[])", ids, epochs, values))
}

// guardedWrite writes to a table with require_fence, in one statement with the renewal of a claim.
func (h *history) guardedWrite() {
	c := h.someClaim()
	_, err := h.conn.Exec(context.Background(), "INSERT INTO public.guarded SELECT FROM renew_jobs($1, $2)", []int64{c.ID}, []int64{c.Epoch})
	if h.verdict(c) == "accepted" {
		require.NoError(h.t, err)
	} else {
		require.ErrorContains(h.t, err, "QF003")
	}
}

func (h *history) finishJob() {
	value := h.someValue()
	h.write("finish_job($1, $2, to_jsonb($3::int))", func(j *job, _ string) any { h.finish(j, value); return j.id }, value)
}

func (h *history) failJob() {
	delay, permanent := oneOf(h, "0", "1 h"), oneOf(h, false, false, true)
	h.write("fail_job($1, $2, 'boom', $3::text::interval, $4)",
		func(j *job, _ string) any { return h.fail(j, delay != "0", permanent) }, delay, permanent)
}

func (h *history) releaseJob() {
	delay := oneOf(h, "0", "1 h")
	h.write("release_job($1, $2, $3::text::interval)", func(j *job, _ string) any { j.release(delay != "0"); return "" }, delay)
}

func (h *history) beginDelivery() {
	h.write("(SELECT uncertain || ' ' || idempotency_key FROM begin_delivery($1, $2))", func(j *job, answer string) any {
		if j.sendKey == "" {
			_, _ = fmt.Sscan(answer, new(bool), &j.sendKey) // A bad answer fails the comparison.
		}
		h.saw("in doubt", j.beginDelivery())
		return fmt.Sprint(j.inDoubt, " ", j.sendKey)
	})
}

func (h *history) abortDelivery() {
	h.write("abort_delivery($1, $2)", func(j *job, _ string) any {
		if j.sending == j.epoch {
			j.sending = 0
		}
		return ""
	})
}

func (h *history) holdDelivery() {
	h.write("hold_delivery($1, $2, 'no reply')", func(j *job, _ string) any { j.endClaim("held"); j.state = "uncertain"; return "" })
}

func (h *history) checkJob() {
	c, checkpoint := h.someClaim(), 0
	if j := h.jobs[c.ID]; j != nil {
		checkpoint = j.checkpoint
	}
	h.same(fmt.Sprint(h.verdict(c), " ", checkpoint), "(SELECT verdict || ' ' || coalesce(checkpoint, '0') FROM check_job($1, $2))", c.ID, c.Epoch)
}

func (h *history) dependencyResults() {
	j, want := h.someJob(func(j *job) bool { return len(j.DependsOn) > 0 }), []string{}
	for _, parent := range h.where(func(p *job) bool { return h.jobs[j.id] != nil && slices.Contains(j.DependsOn, p.id) }) {
		want = append(want, fmt.Sprint(parent.id, " ", parent.state, " ", parent.result))
	}
	require.Equal(h.t, want, column[string](h, "concat_ws(' ', job_id, state, coalesce(result, '0')) FROM dependency_results($1)", j.id))
}

// batch calls finish_jobs or renew_jobs. It may name a claim twice.
func (h *history) batch(finish bool) {
	var ids, epochs []int64
	var results []int
	var want []string
	claims := []claim{h.someClaim(), h.someClaim(), h.someClaim()}
	for _, c := range claims {
		verdict, result := h.verdict(c), h.someValue()
		if finish && verdict == "accepted" {
			h.finish(h.jobs[c.ID], result)
		}
		ids, epochs, results, want = append(ids, c.ID), append(epochs, c.Epoch), append(results, result), append(want, fmt.Sprint(c.ID, " ", verdict))
	}
	call, args := "renew_jobs($1, $2)", []any{ids, epochs}
	if finish {
		call, args = "finish_jobs($1, $2, $3::int[]::text[]::jsonb[])", append(args, results)
	}
	require.Equal(h.t, want, column[string](h, "job_id || ' ' || verdict FROM "+call, args...))
}

// operate calls an operator's function, by preference on a job in one of the states. The job's
// present revision makes no difference, and the call is recorded if it returns true.
func (h *history) operate(call string, apply func(*job) bool, states ...string) {
	j := h.someJob(func(j *job) bool { return slices.Contains(states, j.state) })
	action, _, _ := strings.Cut(call, "(")
	if action != "cancel_job" && h.maybe() {
		call = strings.TrimSuffix(call, ")") + ", revision => (SELECT revision FROM jobs WHERE id = $1))"
	}
	const record = "action FROM operator_actions WHERE job_id = $1 ORDER BY at"
	want := column[string](h, record, j.id)
	done := h.jobs[j.id] != nil && apply(j)
	if h.same(done, call, j.id); done {
		want = append(want, action)
	}
	require.Equal(h.t, want, column[string](h, record, j.id))
}

func (h *history) cancelJob()   { h.operate("cancel_job($1)", h.cancel, "running", "waiting") }
func (h *history) expireLease() { h.operate("expire_lease($1)", (*job).expire, "running") }

// cancelJobs names two jobs. The second is cancelled in its own right, even if it depends on the first.
func (h *history) cancelJobs() {
	named := []*job{h.someJob((*job).leased), h.someJob(func(j *job) bool { return j.state == "waiting" })}
	slices.SortFunc(named, func(a, b *job) int { return int(b.id - a.id) })
	var cancelled []string
	for _, j := range named {
		if h.jobs[j.id] != nil && h.cancel(j) {
			cancelled = slices.Insert(cancelled, 0, fmt.Sprint(j.id))
		}
	}
	h.same("{"+strings.Join(cancelled, ",")+"}", "cancel_jobs(ARRAY[$1::bigint, $2::bigint])", named[0].id, named[1].id)
}

func (h *history) retryJob() {
	keep := h.maybe()
	h.operate(fmt.Sprintf("retry_job($1, %t)", keep), func(j *job) bool { return h.retry(j, keep) }, "failed", "cancelled")
}

func (h *history) resolveDelivery() {
	delivered := h.maybe()
	h.operate(fmt.Sprintf("resolve_delivery($1, %t)", delivered), func(j *job) bool { return h.resolve(j, delivered) }, "uncertain")
}

func (h *history) pauseOrResume() {
	name, call := h.someQueue(), oneOf(h, "resume_queue($1)", "resume_queue($1)", "resume_queue($1)", "pause_queue($1)")
	h.queues[name].paused = call == "pause_queue($1)"
	h.same("", call, name)
}

func (h *history) setLimits() {
	name, l := h.someQueue(), limits{running: oneOf(h, 0, 0, 0, 3, 2), starts: oneOf(h, 0, 0, 0, 8), ordered: oneOf(h, false, false, true)}
	if !l.ordered {
		l.perKey = oneOf(h, 0, 1, 1, 2)
	}
	l.fair, l.keyStarts = oneOf(h, false, false, false, true), oneOf(h, 0, 0, 0, 3)
	h.same("", `set_queue_limits($1, nullif($2, 0), nullif($3, 0), nullif($4, 0), CASE WHEN $4 + $7 > 0 THEN interval '1 h' END,
		$5, $6, nullif($7, 0))`, name, l.running, l.perKey, l.starts, l.ordered, l.fair, l.keyStarts)
	h.changedLimits(name, l)
}

func (h *history) maintain() {
	name, state, prunes := h.someQueue(), oneOf(h, "done", "cancelled", "failed"), !h.maybe()
	h.queues[name].prunes[state] = prunes
	h.same("", "set_retention($1, $2, CASE WHEN $3 THEN interval '0' END)", name, state, prunes)
	h.planSchedules()
	pruned := h.prune()
	h.saw("pruned", pruned > 0)
	for count := 1; count > 0; pruned -= count {
		h.row("count FROM maintain() WHERE task = 'prune_jobs'", nil, &count)
	}
	require.Zero(h.t, pruned, "jobs that should have been pruned")
}
