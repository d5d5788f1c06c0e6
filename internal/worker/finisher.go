package worker

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/pgerr"
)

// The bounds on one call to the database.
const (
	MaxCallJobs  = 10_000   // in one call of a plural function
	MaxCallBytes = 16 << 20 // of JSON in one call, give or take a job
)

const (
	finishers  = 2
	minOverlap = 100 // jobs that make a batch worth sending beside another
	fullFinish = 400 // jobs beyond which a larger batch saves little
	maxGather  = 10 * time.Millisecond
)

// The finisher collects the jobs whose handlers returned nil. A call takes
// whatever gathered during the previous one. Only while claims come back full
// does it wait a moment for more, which leaves the server more time for claims.
type finisher struct {
	ready chan struct{}
	done  chan struct{}
	limit limit

	mu      sync.Mutex
	waiting []*Attempt
	active  int       // calls in flight
	gather  int       // jobs that are worth waiting for
	since   time.Time // when the first of waiting came
	timer   *time.Timer
}

func (w *worker) startFinishers() {
	f := &w.finisher
	f.ready, f.done = make(chan struct{}, 1), make(chan struct{})
	f.timer = time.AfterFunc(maxGather, f.flush)
	for range finishers {
		w.background.Go(w.finishBatches)
	}
}

func (w *worker) finishBatches() {
	f := &w.finisher
	for {
		select {
		case <-f.ready:
		case <-f.done:
			return
		}
		for batch := f.take(false); batch != nil; batch = f.take(true) {
			w.finish(batch, w.conns.call)
		}
	}
}

// stop is for when every attempt is settled.
func (f *finisher) stop() {
	if f.done != nil {
		f.timer.Stop()
		close(f.done)
	}
}

// add leaves the flush to its caller, who knows whether more are about to come.
func (f *finisher) add(a *Attempt) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.waiting) == 0 {
		f.since = time.Now()
	}
	f.waiting = append(f.waiting, a)
}

// expect says how many jobs are worth waiting for: none after a short claim, as
// a finish may be what lets the next job run.
func (f *finisher) expect(n int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.gather = min(n, fullFinish); n == 0 && len(f.waiting) > 0 {
		f.flush()
	}
}

func (f *finisher) flush() { signal(f.ready) }

// take returns the next batch, or nil if there is none or it is to be picked up later.
// wasActive says that the caller has just finished a batch.
func (f *finisher) take(wasActive bool) []*Attempt {
	f.mu.Lock()
	defer f.mu.Unlock()
	if wasActive {
		f.active--
	}
	if len(f.waiting) == 0 || f.active > 0 && len(f.waiting) < minOverlap {
		return nil
	}
	if left := maxGather - time.Since(f.since); left > 0 && len(f.waiting) < f.gather {
		f.timer.Reset(left)
		return nil
	}
	f.active++
	n, size := 0, 0
	for most := f.limit.of(min(len(f.waiting), MaxCallJobs)); n < most && size < MaxCallBytes; n++ {
		size += f.waiting[n].size()
	}
	batch := f.waiting[:n:n]
	f.waiting = append(make([]*Attempt, 0, len(f.waiting)), f.waiting[n:]...)
	return batch
}

// size is the bytes of JSON that the job's finish sends, or copies to its history.
func (a *Attempt) size() int {
	return len(a.result) + len(a.Claim.Args) + len(a.Claim.Metadata) + len(a.Claim.Checkpoint)
}

// A caller runs fn once on a connection of the worker's own.
type caller func(ctx context.Context, fn queryFunc) error

// finish settles every attempt of the batch, or hands it to a goroutine that will.
func (w *worker) finish(batch []*Attempt, call caller) {
	for failures := 1; len(batch) > 0; failures++ {
		rows, err := w.finishJobs(batch, call)
		if err == nil {
			for i, a := range batch {
				w.takeVerdict(a, rows[i].Verdict)
			}
			return
		}
		if !pgerr.Transient(err) {
			w.isolate(batch)
			return
		}
		w.conns.report("finish jobs", err)
		stopped := !w.pause(w.ctx, failures)
		batch = slices.DeleteFunc(batch, func(a *Attempt) bool {
			over := stopped || a.lost() != nil
			if over {
				a.settle(a.outcome(statusDone, nil, unconfirmed(err)))
			}
			return over
		})
		if pgerr.TimedOut(err) || failures >= 3 && !pgerr.NeedsReconnect(err) {
			w.isolate(batch)
			return
		}
	}
}

// isolate takes a batch that one job may have failed. It finishes it in parts, away
// from the finishers, until that job is alone and only its own attempt is at stake.
func (w *worker) isolate(batch []*Attempt) {
	const parts = 10
	for part := range slices.Chunk(batch, len(batch)/parts+1) {
		w.background.Go(func() {
			w.awaitRenewal(part)
			if len(part) == 1 {
				part[0].settle(part[0].record(nil))
			} else {
				w.finish(part, w.conns.callForJob)
			}
		})
	}
}

func finishParams(batch []*Attempt) (arg db.FinishJobsParams) {
	arg.JobIDs, arg.Epochs = idsAndEpochs(batch)
	for i, a := range batch {
		if a.result != nil {
			if arg.Results == nil {
				arg.Results = make([]json.RawMessage, len(batch))
			}
			arg.Results[i] = a.result
		}
	}
	return arg
}

func (w *worker) finishJobs(batch []*Attempt, call caller) (rows []db.Verdict, err error) {
	err = call(w.ctx, func(ctx context.Context, q *db.Queries) error {
		// No lease of the batch can be renewed while the call holds its rows.
		ctx, cancel := context.WithTimeout(ctx, w.conns.leaseTimeout)
		defer cancel()
		sent := time.Now()
		rows, err = finishUnlessRewound(ctx, q, batch)
		if len(batch) > 1 || err == nil { // one slow job says nothing about batches
			w.finisher.limit.note(len(batch), time.Since(sent), err)
		}
		return err
	})
	return rows, err
}

func (w *worker) takeVerdict(a *Attempt, verdict string) {
	switch verdict {
	case db.VerdictAccepted, db.VerdictFinished: // finished: by an earlier try, whose reply was lost
		a.settle(Outcome{Status: statusDone})
	case verdictReleased: // see errReleased
		a.settle(Outcome{Status: statusReleased})
	case verdictRewound:
		a.settle(Outcome{Status: statusLost, Err: a.giveUp(errRewound)})
	case db.VerdictBusy:
		w.background.Go(func() { w.finishLater(a) })
	default:
		a.settle(Outcome{Status: statusLost, Err: a.refuse(errors.New("the finish's verdict is " + verdict))})
	}
}

var errRowLocked = errors.New("another transaction holds the job's row")

// finishLater asks again about a job whose row was locked, as a rule by a renewal.
func (w *worker) finishLater(a *Attempt) {
	a.busyVerdicts++
	if a.lost() != nil || !w.pause(w.ctx, a.busyVerdicts) {
		a.settle(a.outcome(statusDone, nil, unconfirmed(errRowLocked)))
		return
	}
	w.finisher.add(a)
	w.finisher.flush()
}
