package model

import (
	"fmt"
	"slices"

	"github.com/stretchr/testify/require"
)

// The two deadlines that a job can have.
const (
	longAgo = "2000-01-01"
	never   = "9000-01-01"
)

// controls is the part of a spec for debounce, deadlines and tags.
type controls struct {
	OnDuplicate string   `json:"on_duplicate,omitempty"`
	MaxDelay    string   `json:"max_delay,omitempty"`
	StartBy     string   `json:"start_by,omitempty"`
	Tags        []string `json:"tags,omitempty"`
}

func (s spec) isDelayed() bool { return s.Delay != "" && s.MaxDelay != "0" }

func (h *history) someControls(hasKey bool) controls {
	c := controls{StartBy: oneOf(h, "", never, longAgo), Tags: oneOf(h, nil, []string{"x"}, []string{"x", "y"})}
	if hasKey {
		c.OnDuplicate, c.MaxDelay = oneOf(h, "replace", "replace", "keep"), oneOf(h, "", "1 day")
	} else {
		c.MaxDelay = oneOf(h, "", "0")
	}
	return c
}

func (l limits) hasTurns() bool { return l.fair || l.keyStarts > 0 }

func (q *queue) isOutOfStarts(key string, picked []*job) bool {
	starts := q.byKey[key]
	for _, j := range picked {
		if j.ConcurrencyKey == key {
			starts++
		}
	}
	return key != "" && q.keyStarts > 0 && starts >= q.keyStarts
}

func (h *history) changedLimits(name string, l limits) {
	q := h.queues[name]
	if q.keyStarts == 0 {
		q.byKey = map[string]int{}
	}
	q.limits = l
	h.same(false, "(prune_key_starts()).more") // The starts under a rate that is gone would count until then.
	h.same(fmt.Sprint(l.running, l.perKey, l.starts, l.keyStarts, l.ordered, l.fair), `SELECT concat_ws(' ',
		coalesce(max_running, 0), coalesce(max_running_per_key, 0), coalesce(max_starts, 0), coalesce(max_starts_per_key, 0),
		ordered::text, fair::text) FROM queue_rules WHERE name = $1`, name)
}

func (h *history) updateLimits() {
	name := h.someQueue()
	l := h.queues[name].limits
	if h.maybe() {
		l.fair = !l.fair
		h.same("", "update_queue_limits($1, fair => $2)", name, l.fair)
	} else {
		l.keyStarts = oneOf(h, 0, 2, 5)
		h.same("", "update_queue_limits($1, max_starts_per_key => $2, per => CASE WHEN $2 > 0 THEN interval '1 h' END)", name, l.keyStarts)
	}
	h.changedLimits(name, l)
}

func (h *history) updateJob() {
	name, priority, delay := h.someQueue(), oneOf(h, 0, -100, 100), oneOf(h, "", "", "0", "1 h")
	call := fmt.Sprintf("update_job($1, '%s', %d, clock_timestamp() + nullif('%s', '')::interval)", name, priority, delay)
	h.operate(call, func(j *job) bool {
		if j.ended() || j.state == "running" || j.suspended() && delay != "" {
			return false
		}
		j.Queue, j.Priority = name, priority
		if delay != "" {
			j.schedule(delay != "0")
		}
		return true
	}, "pending", "waiting")
}

// deleteJob spares parents, since the model reaches a job's descendants through them.
func (h *history) deleteJob() {
	j := h.someJob((*job).ended)
	if len(j.children) > 0 {
		return
	}
	erased := h.jobs[j.id] != nil && j.ended()
	if h.saw("erased", erased); erased {
		delete(h.jobs, j.id)
	}
	h.same(erased, "delete_job($1)", j.id)
}

func (h *history) findByName() {
	for filter, match := range map[string]func(*job) bool{
		"tag => 'y'":             func(j *job) bool { return slices.Contains(j.Tags, "y") },
		"unique_key => 'u'":      func(j *job) bool { return j.UniqueKey == "u" },
		"concurrency_key => 'y'": func(j *job) bool { return j.ConcurrencyKey == "y" },
		"search => 'BOOM'":       func(j *job) bool { return slices.Contains(j.outcomes, "failed") },
	} {
		var want []int64
		for _, j := range h.where(func(j *job) bool { return j.Queue == "q" && match(j) }) {
			want = append(want, j.id)
		}
		require.ElementsMatch(h.t, want, column[int64](h, "unnest(job_ids) FROM find_jobs('q', max_jobs => 1000, "+filter+")"), filter)
	}
}
