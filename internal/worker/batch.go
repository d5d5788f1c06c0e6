package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"
)

// Batching makes a [Handler] take many jobs at once. The Handler's Call still runs
// for each job, inside the middleware, and ends in [Attempt.JoinBatch].
type Batching struct {
	Size int
	Wait time.Duration // for a batch to fill
	Call func(context.Context, *Batch) error
}

// A batcher forms the batches of one handler in one queue.
type batcher struct {
	lobby[*seat]
	handler *Handler
	calls   *turnstile  // of the handler
	hurried atomic.Bool // no more jobs will be claimed
}

// A seat is a job's place in a batch.
type seat struct {
	share
	ctx  context.Context
	job  any
	err  error      // from Batch.Fail, under the batch's lock
	done chan error // gets what the job's handler is to return
}

func newBatcher(h *Handler, calls *turnstile) *batcher {
	b := &batcher{handler: h, calls: calls}
	b.init(h.Batch.Size, b.form)
	return b
}

// hurry stops batches from waiting to fill.
func (b *batcher) hurry() {
	b.hurried.Store(true)
	signal(b.changed)
}

// JoinBatch waits until the job has been through a batch, and returns its error.
// job is what [Batch.Job] is to return.
func (a *Attempt) JoinBatch(ctx context.Context, job any) error {
	b := a.handler.batchers[a.Claim.Queue]
	s := &seat{share: share{a: a}, ctx: ctx, job: job, done: make(chan error, 1)}
	b.enter(s)
	a.arrive()
	select {
	case err := <-s.done:
		return err
	case <-ctx.Done():
	}
	if b.leave(s) {
		return context.Cause(ctx)
	}
	return <-s.done
}

// form is the lobby's host.
func (b *batcher) form() {
	b.await(func(since time.Time) time.Time {
		if b.hurried.Load() {
			return time.Time{}
		}
		return since.Add(b.handler.Batch.Wait)
	})
	b.calls.enter()
	defer b.calls.leave()
	if seats := b.take(); len(seats) > 0 {
		(&Batch{seats: seats}).run(b.handler)
	}
}

// A Batch is the jobs of one call of a batch handler. Its methods are safe for concurrent use.
type Batch struct {
	seats []*seat
	mu    sync.Mutex
}

// Len is the number of jobs.
func (b *Batch) Len() int { return len(b.seats) }

// Job returns what job i gave to [Attempt.JoinBatch].
func (b *Batch) Job(i int) any { return b.seats[i].job }

// Fail gives job i an error of its own. The first one counts.
func (b *Batch) Fail(i int, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.seats[i].err = cmp.Or(b.seats[i].err, err)
}

func (b *Batch) failure(s *seat) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return s.err
}

// run calls the handler, and lets each job go on however the handler ends.
func (b *Batch) run(h *Handler) {
	err := errGoexit
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v\n\n%s", p, debug.Stack())
		}
		b.seats[0].a.queue.together.Store(int64(len(b.seats)))
		for _, s := range b.seats {
			s.done <- cmp.Or(b.failure(s), err)
		}
	}()
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(b.seats[0].ctx))
	defer cancel(nil)
	go b.cancelWithLast(ctx, cancel)

	call := func(ctx context.Context) error { return h.Batch.Call(ctx, b) }
	if h.Timeout == 0 {
		err = call(ctx)
		return
	}
	attempts := make([]*Attempt, len(b.seats))
	for i, s := range b.seats {
		attempts[i] = s.a
	}
	err = callWithTimeout(ctx, h.Timeout, call, attempts...)
}

// cancelWithLast ends the batch's context once those of all its jobs have ended.
func (b *Batch) cancelWithLast(ctx context.Context, cancel context.CancelCauseFunc) {
	var cause error
	for _, s := range b.seats {
		select {
		case <-s.ctx.Done():
			if !errors.Is(cause, errShutdown) {
				cause = context.Cause(s.ctx)
			}
		case <-ctx.Done():
			return
		}
	}
	cancel(cause)
}
