package model

import (
	"fmt"
	"slices"

	"github.com/stretchr/testify/require"
)

// listed is a job as an operator saw it.
type listed struct {
	was      job
	revision string
}

// actOnOldPage acts on each job that has changed since the operator last looked, and looks again.
func (h *history) actOnOldPage() {
	for _, l := range h.page {
		j := h.jobs[l.was.id]
		if j == nil || j.state == l.was.state && j.epoch == l.was.epoch && j.Queue == l.was.Queue && j.Priority == l.was.Priority {
			continue
		}
		h.saw("moved on", true)
		h.same("QF005", oneOf(h,
			"cancel_jobs(ARRAY[$1::bigint], ARRAY[$2])", "expire_lease($1, $2)", "expire_wait($1, $2)", "retry_job($1, revision => $2)",
			"update_job($1, revision => $2)", "delete_job($1, $2)", "dismiss_job($1, $2)", "resolve_delivery($1, false, $2)",
		), j.id, l.revision)
	}
	h.page = nil
	revisions := column[string](h, "revision FROM jobs ORDER BY id")
	for i, j := range h.where(func(*job) bool { return true }) {
		h.page = append(h.page, listed{*j, revisions[i]})
	}
}

func (h *history) dismissJob() {
	h.operate("dismiss_job($1)", func(j *job) bool {
		if j.state != "failed" {
			return false
		}
		h.saw("dismissed", true)
		j.state, h.doomed = "cancelled", append(h.doomed, j)
		return true
	}, "failed")
}

// A report is what the worker of every claim has said of itself.
type report struct {
	queues, kinds []string
	state         string
}

func (r *report) lacks(j *job) bool {
	return r != nil && (r.state != "live" || !slices.Contains(r.queues, j.Queue) || r.kinds != nil && !slices.Contains(r.kinds, j.Kind))
}

func (h *history) reportWorker() {
	if h.report == nil && h.maybe() {
		return
	}
	r := &report{oneOf(h, []string{"q"}, []string{"q", "r"}), oneOf(h, nil, nil, []string{"a"}), oneOf(h, "live", "live", "stopped")}
	h.report = r
	h.saw("no worker", len(h.where(func(j *job) bool { return j.mayRun() && r.lacks(j) })) > 0)
	h.same("", "report_worker('w', $1, $2, stopped => $3)", r.queues, r.kinds, r.state == "stopped")
	h.same(true, "SELECT queues = $1 AND kinds IS NOT DISTINCT FROM $2 AND state = $3 FROM workers", r.queues, r.kinds, r.state)
}

func (h *history) groupDeadLetters(name string) {
	for _, kind := range []string{"a", "b"} {
		var want []int64
		for _, j := range h.where(func(j *job) bool { return j.Queue == name && j.Kind == kind && j.state == "failed" }) {
			want = append(want, j.id)
		}
		h.same(len(want), "SELECT coalesce(sum(jobs), 0) FROM group_dead_letters($1) WHERE kind = $2", name, kind)
		require.ElementsMatch(h.t, want, column[int64](h, `unnest(job_ids)
			FROM group_dead_letters($1) g, find_jobs(g.queue, 'failed', g.kind, 1000, error_pattern => g.error_pattern)
			WHERE g.kind = $2`, name, kind))
	}
}

func (h *history) getDependents() {
	root := h.someJob(func(j *job) bool {
		return len(h.where(func(o *job) bool { return slices.Contains(o.waitsFor, j.id) })) > 0
	})
	if h.jobs[root.id] == nil {
		h.same(0, "SELECT count(*) FROM get_dependents($1)", root.id)
		return
	}
	doomed := map[int64]bool{root.id: true}
	for _, j := range h.where(func(j *job) bool { return j.state == "waiting" && !j.RunRegardless }) {
		if slices.ContainsFunc(j.waitsFor, func(id int64) bool { return doomed[id] }) {
			doomed[j.id] = true
		}
	}
	h.saw("dependents", len(doomed) > 1)
	h.same(len(doomed)-1, "SELECT waiting FROM get_dependents($1)", root.id)
}

func (h *history) getDelivery() {
	for _, j := range h.where(func(j *job) bool { return j.sending != 0 || j.inDoubt }) {
		h.same(fmt.Sprint(j.state != "done", " ", j.sendKey), "SELECT uncertain || ' ' || idempotency_key FROM get_delivery($1)", j.id)
	}
}

func (h *history) findChildren() {
	parent := h.someJob(func(j *job) bool { return len(j.children) > 0 })
	var want []int64
	for _, j := range h.where(func(j *job) bool { return j.ParentID == parent.id }) {
		want = append(want, j.id)
	}
	require.ElementsMatch(h.t, want, column[int64](h, "unnest(job_ids) FROM find_jobs(parent_id => $1, max_jobs => 1000)", parent.id))
}
