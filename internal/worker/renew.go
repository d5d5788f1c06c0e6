package worker

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/pgerr"
	"github.com/fenceq/fenceq/internal/retry"
)

// An attemptSet holds the attempts that have no outcome yet.
type attemptSet struct {
	mu        sync.Mutex
	attempts  []*Attempt
	cancelled bool
}

func (s *attemptSet) add(attempts []*Attempt) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, a := range attempts {
		a.index = len(s.attempts)
		s.attempts = append(s.attempts, a)
		if s.cancelled {
			a.cancel(errShutdown)
		}
	}
}

func (s *attemptSet) remove(a *Attempt) {
	s.mu.Lock()
	defer s.mu.Unlock()
	last := len(s.attempts) - 1
	s.attempts[a.index] = s.attempts[last]
	s.attempts[a.index].index = a.index
	s.attempts[last] = nil
	s.attempts = s.attempts[:last]
}

func (s *attemptSet) all() []*Attempt {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.attempts)
}

// cancelAll cancels the handler of each attempt, and of any that is added later.
func (s *attemptSet) cancelAll() {
	s.mu.Lock()
	s.cancelled = true
	s.mu.Unlock()
	for _, a := range s.all() {
		a.cancel(errShutdown)
	}
}

// startRenewal starts two goroutines, since the one that renews may hang in a
// silent network just when leases must be given up. It waits for the first try
// to listen: a job claimed before that could miss its notice, and would be in doubt.
func (w *worker) startRenewal(ctx context.Context) {
	w.background.Go(w.renewLeases)
	w.background.Go(w.watchLeases)
	select {
	case <-w.lineTried:
	case <-ctx.Done():
	}
}

func (w *worker) renewLeases() {
	l := &line{w: w}
	defer l.close()
	for l.listenFor(w.cfg.Lease / 12) {
		for failures := 1; !w.renewDue(l); failures++ {
			if !w.pause(w.ctx, failures) {
				return
			}
		}
	}
}

func (w *worker) watchLeases() {
	for next := w.cfg.Lease / 4; retry.Sleep(w.ctx, next); {
		next = w.cfg.Lease / 4
		now := time.Now()
		for _, a := range w.attempts.all() {
			next = min(next, a.watch(now))
		}
	}
}

// renewDue renews the leases that are a quarter spent or in doubt, and says whether it got
// an answer. A busy one stays due, and is asked about again in the next round.
func (w *worker) renewDue(l *line) (answered bool) {
	now := time.Now()
	oldestClaim := w.oldestClaim(now) // before the attempts are read, so that no claim falls between
	due := slices.DeleteFunc(w.attempts.all(), func(a *Attempt) bool { return !a.needsRenewal(now) && !l.doubts.concern(a, now) })
	answered = true
	for batch := range slices.Chunk(due, w.renewLimit.of(MaxCallJobs)) {
		if err := w.renew(l, batch); err != nil {
			w.conns.report("renew leases", err)
			answered = false
			if !pgerr.Cancelled(err) { // the other batches would fare no better
				break
			}
		}
	}
	l.doubts.review(due, oldestClaim)
	return answered
}

func (w *worker) renew(l *line, batch []*Attempt) error {
	ids, epochs := idsAndEpochs(batch)
	var rows []db.Renewal
	sent := time.Now()
	err := l.call(func(ctx context.Context, q *db.Queries) (err error) {
		rows, err = q.RenewJobs(ctx, db.RenewJobsParams{JobIDs: ids, Epochs: epochs})
		return err
	})
	w.renewLimit.note(len(batch), time.Since(sent), err)
	if err != nil {
		return err
	}
	for i, row := range rows {
		batch[i].noteRenewal(row.Verdict, sent)
	}
	return nil
}

// awaitRenewal is for after a call that timed out. The call kept renewals from its
// jobs' rows, and a second one straight away could outlast their leases.
func (w *worker) awaitRenewal(attempts []*Attempt) {
	ctx, cancel := context.WithTimeout(w.ctx, w.conns.leaseTimeout)
	defer cancel()
	now := time.Now()
	for _, a := range attempts {
		for polls := 1; a.needsRenewal(now); polls++ {
			if !retry.Sleep(ctx, retry.Backoff(polls, 50*time.Millisecond)) {
				return
			}
		}
	}
}

func idsAndEpochs(attempts []*Attempt) (ids, epochs []int64) {
	ids, epochs = make([]int64, len(attempts)), make([]int64, len(attempts))
	for i, a := range attempts {
		ids[i], epochs[i] = a.Claim.JobID, a.Claim.Epoch
	}
	return ids, epochs
}
