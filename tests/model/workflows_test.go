package model

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/stretchr/testify/require"
)

// workflow is what a job has once it saves steps, waits, is signalled or has children.
type workflow struct {
	steps      []step
	waits      map[string]*wait // begun and not yet saved, by step
	waitsIn    *wait            // while it is suspended
	signals    []signal
	signalKeys []string
	stepKey    string
	children   []*job // pruned ones too
}

type step struct{ Name, Status, Result string }

// Signals and deadlines are ordered by the model's ticks. No test lasts until inAnHour.
const inAnHour = math.MaxInt

type wait struct {
	kind, signal string
	deadline     int // 0 is none
}

type signal struct {
	name, payload string
	sentAt        int
}

func (m *model) tick() int { m.ticks++; return m.ticks }

func (j *job) saved(name string) int {
	return slices.IndexFunc(j.steps, func(s step) bool { return s.Name == name })
}

func (j *job) save(s step) { j.steps, j.attempt = append(j.steps, s), 1 }

func (j *job) oldestSignal(name string) int {
	return slices.IndexFunc(j.signals, func(s signal) bool { return s.name == name })
}

func (j *job) count(state string) (n int) {
	for _, child := range j.children {
		if child.is(state) {
			n++
		}
	}
	return n
}

func (j *job) progress() string {
	return fmt.Sprintf(`{"done": %d, "failed": %d, "cancelled": %d, "unfinished": %d}`,
		j.count("done"), j.count("failed"), j.count("cancelled"), j.count("unfinished"))
}

// wait returns the answer of an await_ function. The timeout is "", "0" or "1 h".
func (m *model) wait(j *job, name string, w wait, timeout string) step {
	if i := j.saved(name); i >= 0 {
		return j.steps[i]
	}
	w.deadline = map[string]int{"0": m.tick(), "1 h": inAnHour}[timeout]
	if earlier := j.waits[name]; earlier != nil && timeout != "" {
		w.deadline = cmp.Or(earlier.deadline, w.deadline)
	}
	delete(j.waits, name)

	answer, timeIsUp := step{name, "done", ""}, w.deadline != 0 && w.deadline != inAnHour
	if w.kind == "children" {
		answer.Result = j.progress()
	}
	switch i := j.oldestSignal(w.signal); {
	case w.kind == "timer" && timeIsUp, w.kind == "children" && j.count("unfinished") == 0:
	case i >= 0 && (!timeIsUp || j.signals[i].sentAt < w.deadline):
		answer.Result = j.signals[i].payload
		j.signals = slices.Delete(j.signals, i, i+1)
	case timeIsUp:
		answer.Status = "timed_out"
	default:
		j.suspend(name, &w)
		return step{name, "suspended", ""}
	}
	j.save(answer)
	return answer
}

func (j *job) suspend(name string, w *wait) {
	j.endClaim("suspended")
	j.attempt--
	if j.waits == nil {
		j.waits = map[string]*wait{}
	}
	j.state, j.waits[name], j.waitsIn = "waiting", w, w
	if w.deadline != 0 {
		j.schedule(true)
	}
}

func (j *job) suspended() bool { return j.waitsIn != nil }

func (j *job) resume() {
	j.state, j.waitsIn = "pending", nil
	j.schedule(false)
}

func (m *model) cancelledParent(j *job) bool {
	return j.ParentID != 0 && m.jobs[j.ParentID].state == "cancelled"
}

// readNotices has the database read all its notices, and does to the model what they should bring about.
func (h *history) readNotices() {
	for count := 1; count > 0; {
		h.row("count FROM read_all_notices()", nil, &count)
	}
	for _, j := range h.where(func(j *job) bool { return j.StartBy == longAgo }) {
		h.saw("late", h.cancel(j))
	}
	for ; len(h.doomed) > 0; h.doomed = h.doomed[1:] {
		for _, child := range h.doomed[0].children {
			if child.ended() {
				h.doomed = append(h.doomed, child)
			}
			h.saw("descendant cancelled", h.cancel(child))
		}
	}
	for _, j := range h.where((*job).suspended) {
		if w := j.waitsIn; j.oldestSignal(w.signal) >= 0 || w.kind == "children" && j.count("unfinished") == 0 {
			h.saw("resumed by "+w.kind, true)
			j.resume()
		}
	}
}

func (h *history) someStep() string   { return oneOf(h, "s", "t", "u", "v") }
func (h *history) someSignal() string { return oneOf(h, "go", "go", "go", "stop") }

// stepVerdict saves the step in the model, if it may be saved.
func (h *history) stepVerdict(c claim, name string, value, before int) string {
	j := h.jobs[c.ID]
	switch verdict := h.verdict(c); {
	case verdict != "accepted":
		return verdict
	case len(j.steps) < before:
		return "rewound"
	case j.saved(name) >= 0:
		return "saved"
	}
	j.save(step{name, "done", fmt.Sprint(value)})
	return "accepted"
}

func (h *history) saveStep() {
	c, name, value, before := h.someClaim(), h.someStep(), h.someValue(), oneOf(h, 0, 0, 0, 1)
	verdict := h.stepVerdict(c, name, value, before)
	if h.maybe() {
		h.same(verdict, `(SELECT verdict FROM save_steps(ARRAY[$1::bigint], ARRAY[$2::bigint], ARRAY[$3::text],
			ARRAY[to_jsonb($4::int)], ARRAY[$5::int]))`, c.ID, c.Epoch, name, value, before)
		return
	}
	want := map[string]string{"accepted": "true", "saved": "QF004", "finished": "QF002"}[verdict]
	h.same(cmp.Or(want, "QF001"), "save_step($1, $2, $3, to_jsonb($4::int), $5) > now()", c.ID, c.Epoch, name, value, before)
}

// saveAndSetStep saves a step with no result, and sets one in the same statement.
func (h *history) saveAndSetStep() {
	c, name, value := h.someClaim(), h.someStep(), h.someValue()
	accepted := h.stepVerdict(c, name, value, 0) == "accepted"
	h.same(accepted, `(SELECT count(set_step_results(ARRAY[job_id], ARRAY[$3::text], ARRAY[to_jsonb($4::int)])) = 1
		FROM save_steps(ARRAY[$1::bigint], ARRAY[$2::bigint], ARRAY[$3::text]) WHERE verdict = 'accepted')`, c.ID, c.Epoch, name, value)
}

func (h *history) stepKey() {
	h.write("step_key($1, $2, 's')", func(j *job, answer string) any {
		j.stepKey = cmp.Or(j.stepKey, answer)
		return j.stepKey
	})
}

func (h *history) findRewound() {
	c, steps := h.someClaim(), oneOf(h, 0, 1, 2)
	j := h.jobs[c.ID]
	h.same(j != nil && j.epoch == c.Epoch && j.state == "running" && len(j.steps) < steps,
		"find_rewound(ARRAY[$1::bigint], ARRAY[$2::bigint], '{NULL}', ARRAY[$3::int]) <> '{}'", c.ID, c.Epoch, steps)
}

func (h *history) getSteps() {
	h.write("(SELECT coalesce(string_agg(step, ''), '') FROM get_steps($1, $2))", func(j *job, _ string) any {
		names := ""
		for _, s := range j.steps {
			names += s.Name
		}
		return names
	})
}

func (h *history) awaitSomething() {
	name, timeout := h.someStep(), oneOf(h, "", "", "1 h", "1 h", "0")
	w, call := wait{kind: oneOf(h, "timer", "signal", "signal", "children", "children")}, ""
	switch w.kind {
	case "timer":
		timeout = cmp.Or(timeout, "1 h")
	case "signal":
		w.signal = h.someSignal()
		call = "'" + w.signal + "', "
	}
	call = "await_" + w.kind + "($1, $2, $3, " + call + "nullif($4, '')::interval)"
	h.write("(SELECT concat(status, result) FROM "+call+")", func(j *job, _ string) any {
		answer := h.wait(j, name, w, timeout)
		h.saw("wait "+answer.Status, true)
		return answer.Status + answer.Result
	}, name, timeout)
}

// fanOut has a running job add a child and wait for it, which chance alone seldom brings about.
func (h *history) fanOut() {
	j := h.someJob((*job).leased)
	if !j.leased() {
		return
	}
	child := spec{Kind: "a", Queue: h.someQueue(), MaxAttempts: 1, UniqueWhile: "unfinished", ParentID: j.id}
	h.added([]spec{child}, column[int64](h, "enqueue_job('a', queue => $1, max_attempts => 1, parent_id => $2)", child.Queue, j.id))
	h.same(h.wait(j, "w", wait{kind: "children"}, "").Status, "(SELECT status FROM await_children($1, $2, 'w'))", j.id, j.epoch)
}

func (h *history) cancelChild() {
	j := h.someJob(func(j *job) bool { return j.ParentID != 0 && !j.ended() && h.jobs[j.ParentID].suspended() })
	h.same(h.jobs[j.id] != nil && h.cancel(j), "cancel_job($1)", j.id)
}

func (h *history) sendSignal() {
	j, name, value, key := h.someJob((*job).suspended), h.someSignal(), h.someValue(), oneOf(h, "", "", "k")
	sent := h.jobs[j.id] != nil && !j.ended() && !slices.Contains(j.signalKeys, key)
	if sent {
		j.signals = append(j.signals, signal{name, fmt.Sprint(value), h.tick()})
		if key != "" {
			j.signalKeys = append(j.signalKeys, key)
		}
	}
	h.same(sent, "send_signal($1, $2, to_jsonb($3::int), nullif($4, ''))", j.id, name, value, key)
}

func (h *history) expireWait() {
	h.operate("expire_wait($1)", func(j *job) bool {
		if !j.suspended() || j.waitsIn.deadline == 0 {
			return false
		}
		j.waitsIn.deadline = h.tick()
		j.resume()
		return true
	}, "waiting")
}

func (h *history) inspectWorkflow(j *job) {
	progress, steps := []string{}, []step{}
	if h.jobs[j.id] != nil {
		progress, steps = append(progress, j.progress()), append(steps, j.steps...)
	}
	require.Equal(h.t, progress, column[string](h, "to_jsonb(p)::text FROM get_progress($1) p", j.id))
	require.Equal(h.t, steps, rows[step](h, "step, status, concat(result) FROM steps WHERE job_id = $1 ORDER BY position", j.id))
}
