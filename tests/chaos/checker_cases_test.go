package chaos_test

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func at(ms int) time.Time { return time.UnixMilli(int64(ms)) }

// sound is a transfer that was taken over after its first step, its receipt, and a tick.
func sound() *history {
	return &history{
		jobs: []jobRow{
			{ID: 1, Kind: "transfer", State: "done", Checkpoint: 1, Args: args{N: 7, Steps: 2, Receipt: held}},
			{ID: 2, Kind: held, State: "done", Args: args{N: 7}},
			{ID: 3, Kind: "tick", State: "done", Result: 40, Args: args{N: 8}},
		},
		claims: []claimRow{
			{1, 10, "expired", at(0), at(5)}, {1, 20, "finished", at(5), at(6)},
			{2, 30, "finished", at(7), at(8)}, {3, 40, "finished", at(7), at(8)},
		},
		ledger:   []entry{{1, 10, 7, 1, 0, 1, 5}, {1, 20, 7, 2, 0, 1, 5}},
		balances: []int64{-10, 10},
		events:   []event{{enqueued, 1, 7, 0}, {committed, 1, 10, 1}, {refused, 1, 10, 2}, {finished, 1, 20, 0}},
		requests: []request{{7, "a"}},
	}
}

// crowd adds n jobs to the limited queue, which start gap apart and run for length.
func crowd(n int, keys string, gap, length int) func(*history) {
	return func(h *history) {
		for i := range n {
			id := int64(100 + i)
			h.jobs = append(h.jobs, jobRow{ID: id, Queue: "limited", State: "done", Key: string(keys[i%len(keys)])})
			h.claims = append(h.claims, claimRow{id, id, "finished", at(i * gap), at(i*gap + length)})
		}
	}
}

func TestCheckerNamesTheRuleThatAHistoryBreaks(t *testing.T) {
	t.Parallel()
	told := func(e event) func(*history) { return func(h *history) { h.events = append(h.events, e) } }
	for _, c := range []struct {
		name, rule string
		change     func(*history)
	}{
		{"nothing wrong", "", func(*history) {}},
		{"just within the limits", "", crowd(maxRunning, "abc", 1, 100)},
		{"an acknowledged job is gone", "lost", told(event{enqueued, 9, 9, 0})},
		{"its id went to another job", "lost", told(event{enqueued, 1, 9, 0})},
		{"an acknowledged finish is gone", "lost", told(event{finished, 1, 10, 0})},
		{"an acknowledged step is gone", "lost", told(event{committed, 1, 20, 1})},
		{"a refused step was written", "refusal", told(event{refused, 1, 10, 1})},
		{"a job is left", "drain", func(h *history) { h.jobs[0].State = "running" }},
		{"an expired last attempt ran again", "drain", func(h *history) { h.jobs[2].Kind = doomed.Name() }},
		{"a dependent in its turn", "", func(h *history) { h.jobs[2].Args.Parents = []int64{1} }},
		{"a dependent too early", "dependency", func(h *history) { h.jobs[2].Args.Parents = []int64{2} }},
		{"leases overlap", "lease", func(h *history) { h.claims[1].Start = at(4) }},
		{"a job finished twice", "lease", func(h *history) { h.claims[0].Outcome = "finished" }},
		{"a stale effect", "effect", func(h *history) { h.ledger[1].Epoch, h.events = 10, nil }},
		{"no effect", "effect", func(h *history) { h.ledger, h.balances = h.ledger[:1], []int64{-5, 5} }},
		{"a stale result", "effect", func(h *history) { h.jobs[2].Result = 39 }},
		{"a step made twice", "checkpoint", func(h *history) { h.ledger = slices.Insert(h.ledger, 1, entry{1, 20, 7, 1, 0, 1, 0}) }},
		{"a checkpoint went back", "checkpoint", func(h *history) { h.jobs[0].Checkpoint = 0 }},
		{"the effect of another job", "forgotten claim", func(h *history) { h.ledger[1].N = 6 }},
		{"the claim that an operator saw is evicted", "", func(h *history) { h.evictions = []eviction{{1, at(4), at(0)}} }},
		{"its successor is evicted", "operator", func(h *history) { h.evictions = []eviction{{1, at(6), at(0)}} }},
		{"half a transfer", "money", func(h *history) { h.balances[1] = 5 }},
		{"too many running", "max_running", crowd(maxRunning+1, "abcd", 1, 100)},
		{"too many of a key", "max_running_per_key", crowd(maxPerKey+1, "a", 1, 100)},
		{"too many starts", "max_starts", crowd(maxStarts+1, "a", 2, 1)},
		{"a held receipt sent twice", "delivery", func(h *history) { h.requests = []request{{7, "a"}, {7, "a"}} }},
		{"a key changed", "delivery", func(h *history) { h.jobs[1].Kind, h.requests = resent, []request{{7, "a"}, {7, "b"}} }},
		{"a receipt never arrived", "delivery", func(h *history) { h.requests = nil }},
		{"a receipt for nothing", "delivery", func(h *history) { h.jobs[0].Args.Receipt = "" }},
	} {
		h := sound()
		c.change(h)
		want := slices.DeleteFunc([]string{c.rule}, func(rule string) bool { return rule == "" })
		assert.ElementsMatch(t, want, slices.Collect(maps.Keys(check(h))), c.name)
	}
}

func TestTooFewTakeoversOrRefusalsMissTheGoal(t *testing.T) {
	t.Parallel()
	got := sound().tally()
	assert.True(t, got.reaches(tally{takeovers: 1, refusals: 1}))
	assert.False(t, got.reaches(tally{takeovers: 2}))
	assert.False(t, got.reaches(tally{refusals: 2}))
}
