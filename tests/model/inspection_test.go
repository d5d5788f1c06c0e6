package model

import (
	"fmt"
	"slices"

	"github.com/stretchr/testify/require"
)

// inspect checks what the inspection functions say of the model's present state.
func (h *history) inspect() {
	h.reportWorker()
	h.explainJob(h.someJob(func(j *job) bool { return j.state != "done" }))
	h.explainJob(h.someJob(func(j *job) bool { return j.ended() || j.state == "waiting" }))
	h.inspectWorkflow(h.someJob(func(j *job) bool { return len(j.steps)+len(j.children) > 0 }))
	name := h.someQueue()
	h.findJobs(name, oneOf(h, "unfinished", "due", "scheduled", "running", "expired", "waiting", "done", "failed", "cancelled"))
	h.findByName()
	h.countJobs(name)
	h.groupDeadLetters(name)
	h.getDependents()
	h.getDelivery()
	h.findChildren()
	state := oneOf(h, "done", "cancelled", "failed")
	h.same(h.queues[name].prunes[state], "get_retention($1, $2) = '0'", name, state)
	h.same(true, "NOT EXISTS (SELECT FROM repair())")
}

// is takes the states of find_jobs.
func (j *job) is(state string) bool {
	switch state {
	case "unfinished":
		return !j.ended()
	case "due", "scheduled":
		return j.state == "pending" && j.future == (state == "scheduled")
	case "expired":
		return j.state == "running" && !j.leased()
	}
	return j.state == state
}

// reasons leaves out which of a queue's settings holds a job back. That one does shows as the lack of ready.
func (m *model) reasons(j *job) (reasons []string) {
	add := func(applies bool, reason string, other int64) {
		if applies {
			reasons = append(reasons, fmt.Sprint(reason, " ", other))
		}
	}
	switch {
	case m.jobs[j.id] == nil || j.leased() || j.state == "done":
	case j.ended():
		holder := m.holder(j.spec)
		add(holder != 0 && holder != j.id, "key_taken", holder)
		add(m.cancelledParent(j), "parent_cancelled", j.ParentID)
		for _, p := range m.where(func(p *job) bool { return slices.Contains(j.DependsOn, p.id) }) {
			add(!j.RunRegardless && p.ended() && p.state != "done", "dependency_failed", p.id)
		}
	case j.suspended():
		add(true, "waiting", 0)
	default:
		add(j.state == "uncertain", "uncertain", 0)
		for _, id := range j.waitsFor {
			add(true, "waiting", id)
		}
		add(j.future, "not_due", 0)
		add(j.is("expired"), "expired", 0)
		picked, _ := m.pick(j.Queue, 1, func(o *job) bool { return o == j })
		add(j.mayRun() && m.report.lacks(j), "no_worker", 0)
		add(j.state == "pending" && len(picked) == 1 && !m.report.lacks(j), "ready", 0)
	}
	return reasons
}

func (h *history) explainJob(j *job) {
	h.same(h.jobs[j.id] != nil, "EXISTS (SELECT FROM get_job($1) WHERE state = $2)", j.id, j.state)
	require.ElementsMatch(h.t, h.reasons(j), column[string](h, `reason || ' ' || coalesce(other_job_id, 0)
		FROM explain_job($1) WHERE reason NOT IN ('paused', 'at_limit', 'behind')`, j.id))
}

func (h *history) findJobs(name, state string) {
	var want, got []int64
	for _, j := range h.where(func(j *job) bool { return j.Queue == name && j.is(state) }) {
		want = append(want, j.id)
	}
	var cursor *string
	for more := true; more; more = cursor != nil {
		var page []int64
		h.row("job_ids, next_cursor FROM find_jobs($1, $2, max_jobs => 2, after => $3)", []any{name, state, cursor}, &page, &cursor)
		got = append(got, page...)
	}
	require.ElementsMatch(h.t, want, got)
}

func (h *history) countJobs(name string) {
	n := map[string]int{}
	for _, j := range h.where(func(j *job) bool { return j.Queue == name }) {
		for _, state := range []string{"due", "scheduled", "running", "expired", "waiting", "uncertain", "done", "failed"} {
			if j.is(state) {
				n[state]++
			}
		}
		for _, outcome := range j.outcomes {
			n["claims "+outcome]++
		}
		n["takeovers"] += j.retaken
	}
	h.same(fmt.Sprint(n["due"], n["scheduled"], n["running"]-n["expired"], n["expired"], n["waiting"], n["uncertain"], n["failed"]),
		`coalesce((SELECT concat_ws(' ', due, scheduled, running, expired, waiting, uncertain, failed) FROM queues WHERE queue = $1),
		          '0 0 0 0 0 0 0')`, name)
	h.same(fmt.Sprint(n["done"], n["claims failed"]+n["claims expired"]-n["takeovers"], n["takeovers"]),
		"SELECT coalesce(sum(done) || ' ' || sum(failed) || ' ' || sum(takeovers), '0 0 0') FROM queue_activity('1 h', 3, $1)", name)
}
