package chaos_test

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

// steps: a flow saved its steps and waits in order, each step with the result of the claim that wrote it.
func (f findings) steps(s *story) {
	var want, got []string
	for i, wait := range s.Args.Waits {
		want = append(want, moveName(i+1))
		if wait != noWait {
			want = append(want, waitName(i+1))
		}
	}
	for _, step := range s.steps {
		got = append(got, step.Name)
	}
	f.expect(slices.Equal(got, want), "step", "job %d saved %q, not %q", s.ID, got, want)
	for _, e := range s.ledger {
		saved := s.step(moveName(e.Step))
		f.expect(e.Step == s.Args.Steps || saved.Result == e.Epoch, "step", "entry %v was saved as %v", e, saved)
	}
}

// waits: each wait of a flow ended for its own reason, and no sooner.
func (f findings) waits(s *story) {
	var children int64
	for i, wait := range s.Args.Waits {
		before, answer, errands := s.step(moveName(i+1)), s.step(waitName(i+1)), s.errands[i+1]
		inTime := !answer.At.Before(before.At.Add(waitLength))
		afterErrands := !slices.ContainsFunc(errands, func(e *story) bool { return answer.At.Before(e.last().End) })
		ok := true
		switch wait {
		case forTimer:
			ok = answer.Status == "done" && inTime
		case forTimeout:
			ok = answer.Status == "timed_out" && inTime
		case forSignal:
			ok = answer.Status == "done" && len(errands) == 1 && answer.Result == errands[0].last().Epoch
		case forChildren:
			children += childrenEachWait
			ok = answer.Status == "done" && len(errands) == childrenEachWait && afterErrands && answer.Result == children
		}
		f.expect(ok, "wait", "job %d waited for its %s after %v, had %d errands, and got %v", s.ID, wait, before, len(errands), answer)
	}
}

// step is blank if the job has not saved it.
func (s *story) step(name string) stepRow {
	if i := slices.IndexFunc(s.steps, func(step stepRow) bool { return step.Name == name }); i >= 0 {
		return s.steps[i]
	}
	return stepRow{}
}

// soundFlow waits in each way once. Job 2 sends its signal, and jobs 3 to 5 are its children.
func soundFlow() *history {
	h := &history{
		jobs:   []jobRow{{ID: 1, Kind: "flow", State: "done", Args: args{Steps: 5, Waits: []string{forSignal, forChildren, forTimer, forTimeout}}}},
		claims: []claimRow{{1, 10, "suspended", at(0), at(2)}, {1, 60, "finished", at(4), at(300)}},
		ledger: []entry{{Job: 1, Epoch: 10, Step: 1}},
		steps: []stepRow{
			{1, "move 1", "done", 10, at(1)}, {1, "wait 1", "done", 20, at(5)},
			{1, "move 2", "done", 60, at(6)}, {1, "wait 2", "done", 3, at(9)},
			{1, "move 3", "done", 60, at(10)}, {1, "wait 3", "done", 0, at(110)},
			{1, "move 4", "done", 60, at(111)}, {1, "wait 4", "timed_out", 0, at(211)},
		},
		balances: []int64{0},
	}
	for step := 2; step <= 5; step++ {
		h.ledger = append(h.ledger, entry{Job: 1, Epoch: 60, Step: step})
	}
	h.addErrand(1, 3)
	for range childrenEachWait {
		h.addErrand(2, 8)
	}
	return h
}

func (h *history) addErrand(afterStep, end int) {
	id := int64(len(h.jobs) + 1)
	h.jobs = append(h.jobs, jobRow{ID: id, Kind: "errand", State: "done", Args: args{Flow: 1, AfterStep: afterStep}})
	h.claims = append(h.claims, claimRow{id, 10 * id, "finished", at(end - 1), at(end)})
}

func TestCheckerNamesTheRulesThatAWorkflowBreaks(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name   string
		rules  []string
		change func(*history)
	}{
		{"nothing wrong", nil, func(*history) {}},
		{"a lost wake-up", []string{"drain"}, func(h *history) { h.jobs[0].State = "waiting" }},
		{"a step's write landed twice", []string{"checkpoint"}, func(h *history) { h.ledger = slices.Insert(h.ledger, 1, h.ledger[1]) }},
		{"a step was saved without its write", []string{"checkpoint"}, func(h *history) { h.ledger = h.ledger[1:] }},
		{"a write landed without its step", []string{"step"}, func(h *history) { h.steps = h.steps[1:] }},
		{"a step has another claim's result", []string{"step"}, func(h *history) { h.steps[0].Result = 60 }},
		{"a wait was skipped", []string{"step", "wait"}, func(h *history) { h.steps = h.steps[:7] }},
		{"a stale claim's signal", []string{"wait"}, func(h *history) { h.steps[1].Result = 19 }},
		{"a step's enqueue landed twice", []string{"wait"}, func(h *history) { h.addErrand(1, 3) }},
		{"a child was not waited for", []string{"wait"}, func(h *history) { h.steps[3].At = at(7) }},
		{"a child was not counted", []string{"wait"}, func(h *history) { h.steps[3].Result = 2 }},
		{"a timer fired early", []string{"wait"}, func(h *history) { h.steps[5].At = at(109) }},
		{"a timeout came early", []string{"wait"}, func(h *history) { h.steps[7].At = at(210) }},
		{"a signal that nobody sent", []string{"wait"}, func(h *history) { h.steps[7].Status = "done" }},
	} {
		h := soundFlow()
		c.change(h)
		assert.ElementsMatch(t, c.rules, slices.Collect(maps.Keys(check(h))), c.name)
	}
}
