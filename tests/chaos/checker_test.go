package chaos_test

import (
	"fmt"
	"slices"
	"time"

	"github.com/fenceq/fenceq/internal/citus"
)

// findings holds the first few violations of each rule.
type findings map[string][]string

func (f findings) expect(ok bool, rule, format string, a ...any) {
	if !ok && len(f[rule]) < 5 {
		f[rule] = append(f[rule], fmt.Sprintf(format, a...))
	}
}

// A story is everything that happened to one job.
type story struct {
	jobRow
	claims []claimRow
	ledger []entry

	steps   []stepRow
	errands map[int][]*story // by the step that enqueued them
}

func (s *story) last() (c claimRow) {
	if len(s.claims) > 0 {
		c = s.claims[len(s.claims)-1]
	}
	return c
}

// check judges the history of a run that has drained.
func check(h *history) findings {
	f := findings{}
	stories := make(map[int64]*story, len(h.jobs))
	for _, j := range h.jobs {
		stories[j.ID] = &story{jobRow: j}
	}
	for _, c := range h.claims {
		s := stories[c.Job]
		if f.expect(s != nil, "lost", "claim %v has no job", c); s != nil {
			s.claims = append(s.claims, c)
		}
	}
	for _, e := range h.ledger {
		s := stories[e.Job]
		if f.expect(s != nil, "effect", "entry %v has no job", e); s != nil {
			s.ledger = append(s.ledger, e)
		}
	}
	for _, step := range h.steps {
		s := stories[step.Job]
		if f.expect(s != nil, "step", "step %v has no job", step); s != nil {
			s.steps = append(s.steps, step)
		}
	}
	for _, e := range stories {
		if s := stories[e.Args.Flow]; s != nil {
			if s.errands == nil {
				s.errands = map[int][]*story{}
			}
			s.errands[e.Args.AfterStep] = append(s.errands[e.Args.AfterStep], e)
		}
	}
	for _, s := range stories {
		f.claims(s)
		f.effects(s)
		f.order(s, stories)
	}
	f.answers(h.events, stories)
	f.evictions(h, stories)
	f.money(h)
	limited := map[int][]*story{} // by node
	for _, s := range stories {
		if node := citus.NodeOfJob(s.ID); s.Queue == "limited" {
			limited[node] = append(limited[node], s)
		}
	}
	for _, ofOneNode := range limited {
		f.limits(ofOneNode)
	}
	f.deliveries(h)
	return f
}

// claims: a job's leases follow one another, and the last one, and no other, finished it.
func (f findings) claims(s *story) {
	if s.Kind == doomed.Name() {
		f.expect(s.State == "failed" && len(s.claims) == 1, "drain", "doomed job %d is %s after %v", s.ID, s.State, s.claims)
	} else if s.Kind != held || s.State != "uncertain" {
		f.expect(s.State == "done" && s.last().Outcome == "finished", "drain", "job %d is %s after %v", s.ID, s.State, s.claims)
	}
	for i := 1; i < len(s.claims); i++ {
		a, b := s.claims[i-1], s.claims[i]
		f.expect(a.Epoch < b.Epoch && !b.Start.Before(a.End) && a.Outcome != "finished", "lease", "claim %v follows %v", b, a)
	}
}

// order: a job started only after those that it depends on had finished.
func (f findings) order(s *story, stories map[int64]*story) {
	for _, id := range s.Args.Parents {
		parent := stories[id]
		inOrder := parent != nil && (len(s.claims) == 0 || !s.claims[0].Start.Before(parent.last().End))
		f.expect(inOrder, "dependency", "job %d started before job %d had finished", s.ID, id)
	}
}

// effects: each step was made once, in order, by a claim of this job, and the last by the last.
func (f findings) effects(s *story) {
	if s.Kind == tick.Name() {
		f.expect(s.Result == s.last().Epoch, "effect", "job %d has the result of epoch %d, not %d", s.ID, s.Result, s.last().Epoch)
	}
	if !isTransfer(s.Kind) {
		return
	}
	var final []int64
	var previous entry
	for _, e := range s.ledger {
		known := slices.ContainsFunc(s.claims, func(c claimRow) bool { return c.Epoch == e.Epoch })
		f.expect(known && e.N == s.Args.N, "forgotten claim", "entry %v is by no claim of job %d", e, s.ID)
		f.expect(e.Step == previous.Step+1 && e.Epoch >= previous.Epoch, "checkpoint", "entry %v follows %v", e, previous)
		if previous = e; e.Step == s.Args.Steps {
			final = append(final, e.Epoch)
		}
	}
	if isFlow(s.Kind) {
		f.steps(s)
		f.waits(s)
	} else {
		f.expect(s.Checkpoint == int64(s.Args.Steps-1), "checkpoint", "job %d of %d steps ended at checkpoint %d", s.ID, s.Args.Steps, s.Checkpoint)
	}
	f.expect(slices.Equal(final, []int64{s.last().Epoch}), "effect", "job %d has effects from epochs %v, and its last is %d", s.ID, final, s.last().Epoch)
}

// answers: what a client was told is so.
func (f findings) answers(events []event, stories map[int64]*story) {
	for _, e := range events {
		s := stories[e.Job]
		if s == nil {
			s = &story{}
		}
		written := slices.ContainsFunc(s.ledger, func(l entry) bool { return l.Epoch == e.Token && l.Step == e.Step })
		switch e.What {
		case enqueued:
			f.expect(s.Args.N == e.Token, "lost", "job %d was enqueued", e.Job)
		case finished:
			f.expect(s.last().Epoch == e.Token, "lost", "job %d was finished by epoch %d", e.Job, e.Token)
		case committed:
			f.expect(written, "lost", "step %d of job %d was committed by epoch %d", e.Step, e.Job, e.Token)
		case refused:
			f.expect(!written, "refusal", "step %d of job %d was written by epoch %d, which was refused", e.Step, e.Job, e.Token)
		}
	}
}

// money: the balances are what the ledger adds up to, so no transaction committed in part.
func (f findings) money(h *history) {
	want := make([]int64, len(h.balances))
	for _, e := range h.ledger {
		want[e.Source] -= int64(e.Amount)
		want[e.Target] += int64(e.Amount)
	}
	for id, balance := range h.balances {
		f.expect(balance == want[id], "money", "account %d holds %d, and the ledger says %d", id, balance, want[id])
	}
}

func (f findings) limits(stories []*story) {
	var all []claimRow
	byKey := map[string][]claimRow{}
	for _, s := range stories {
		all, byKey[s.Key] = append(all, s.claims...), append(byKey[s.Key], s.claims...)
	}
	n := peak(all)
	f.expect(n <= maxRunning, "max_running", "%d leases were live at once", n)
	for key, claims := range byKey {
		n = peak(claims)
		f.expect(n <= maxPerKey, "max_running_per_key", "%d leases of key %s were live at once", n, key)
	}
	for i := range all {
		all[i].End = all[i].Start.Add(perSpan)
	}
	n = peak(all)
	f.expect(n <= maxStarts, "max_starts", "%d claims began within %v", n, perSpan)
}

// peak is the most claims that overlap.
func peak(claims []claimRow) (most int) {
	var ends []time.Time
	for _, c := range slices.SortedFunc(slices.Values(claims), func(a, b claimRow) int { return a.Start.Compare(b.Start) }) {
		ends = append(slices.DeleteFunc(ends, func(end time.Time) bool { return !end.After(c.Start) }), c.End)
		most = max(most, len(ends))
	}
	return most
}

// deliveries: a finish leaves one delivery, which arrives under one key of its own, and at most once if held.
func (f findings) deliveries(h *history) {
	keys, owner := map[int64][]string{}, map[string]int64{}
	for _, r := range h.requests {
		n, seen := owner[r.Key]
		f.expect(!seen || n == r.N, "delivery", "receipts %d and %d share the key %q", n, r.N, r.Key)
		keys[r.N], owner[r.Key] = append(keys[r.N], r.Key), r.N
	}
	owed := map[int64]int{}
	for _, j := range h.jobs {
		switch sent := keys[j.Args.N]; {
		case j.Args.Receipt != "":
			owed[j.Args.N]++
		case j.Kind == resent, j.Kind == held:
			owed[j.Args.N]--
			f.expect(j.Kind != held || len(sent) <= 1, "delivery", "held job %d was sent %d times", j.ID, len(sent))
			distinct := len(slices.Compact(slices.Clone(sent)))
			f.expect(j.State != "done" || distinct == 1, "delivery", "job %d arrived under the keys %q", j.ID, sent)
		}
	}
	for n, missing := range owed {
		f.expect(missing == 0, "delivery", "transfer %d has %d receipts", n, 1-missing)
		delete(keys, n)
	}
	f.expect(len(keys) == 0, "delivery", "%d receipts arrived for no transfer", len(keys))
}

func (h *history) tally() tally {
	t := tally{jobs: len(h.jobs), requests: len(h.requests)}
	for _, n := range h.faults {
		t.faults += n
	}
	isDoomed := map[int64]bool{}
	for _, j := range h.jobs {
		isDoomed[j.ID] = j.Kind == doomed.Name()
	}
	for _, c := range h.claims {
		if c.Outcome == "expired" && !isDoomed[c.Job] {
			t.takeovers++
		}
	}
	for _, e := range h.events {
		if e.What == refused {
			t.refusals++
		}
	}
	return t
}

// reaches says whether enough has happened. A run in which little did proves nothing.
func (t tally) reaches(goal tally) bool {
	return t.jobs >= goal.jobs && t.faults >= goal.faults && t.takeovers >= goal.takeovers &&
		t.refusals >= goal.refusals && t.requests >= goal.requests
}
