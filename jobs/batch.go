package jobs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fenceq/fenceq/internal/worker"
)

// HandleBatch makes fn the handler of this kind, and gives it up to size jobs of one
// queue at once. A batch that is not full starts when its first job has waited for wait.
// size is from 1 to 10,000.
//
// Each job has its own lease, attempts and outcome, and passes through [Middleware]
// by itself. What fn returns counts, as in [Kind.Handle], for every job that was not
// given to [Batch.Fail]. A job whose args do not decode fails, and is left out.
//
// In each queue, up to [Config.Concurrency] calls of fn run at once, besides other
// handlers, and one more batch is claimed meanwhile. fn's context has the values of
// the first job's. It ends at a timeout, which counts from the call, or when the
// contexts of all the jobs have ended.
func (k Kind[T]) HandleBatch(size int, wait time.Duration, fn func(context.Context, *Batch[T]) error) Handler {
	h := worker.Handler{Kind: k.name}
	if fn == nil || k.defaults == nil {
		return Handler{handlerRef: worker.NewRef(h)} // which Run refuses
	}
	h.Queue, h.Call = k.defaults.queue, withRawJob(joinBatch)
	h.Batch = &worker.Batching{Size: size, Wait: wait, Call: func(ctx context.Context, raw *worker.Batch) error {
		if batch := decodeBatch[T](raw); len(batch.Jobs) > 0 {
			return fn(ctx, batch)
		}
		return nil
	}}
	return Handler{handlerRef: worker.NewRef(h), call: joinBatch}
}

func joinBatch(ctx context.Context, job *Job[json.RawMessage]) error {
	a, err := worker.AttemptOf(job)
	if err != nil {
		return err
	}
	return a.JoinBatch(ctx, job)
}

// A Batch is the jobs of one call of a handler from [Kind.HandleBatch]. Its methods
// work until the handler returns, and are safe for concurrent use.
type Batch[T any] struct {
	// Jobs has at least one job, in no promised order. Changing the slice does not change the batch.
	Jobs []*Job[T]

	raw  *worker.Batch
	jobs []*Job[T] // by their place in raw; nil where the args did not decode
}

func decodeBatch[T any](raw *worker.Batch) *Batch[T] {
	b := &Batch[T]{Jobs: make([]*Job[T], 0, raw.Len()), raw: raw, jobs: make([]*Job[T], raw.Len())}
	for i := range b.jobs {
		job, err := decode[T](raw.Job(i).(*Job[json.RawMessage]))
		if err != nil {
			raw.Fail(i, err)
			continue
		}
		b.jobs[i], b.Jobs = job, append(b.Jobs, job)
	}
	return b
}

// Fail ends one job's attempt as if its handler had returned err, which may come from
// [Permanent], [RetryAfter] or [Snooze]. The other jobs go on. A nil err does nothing.
// Fail panics if job is not of this batch.
//
// Called inside [Batch.Finish], it rolls the transaction back. If the function there
// returns nil, it is called again without the job.
func (b *Batch[T]) Fail(job *Job[T], err error) {
	if err == nil {
		return
	}
	i := slices.IndexFunc(b.jobs, func(j *Job[T]) bool { return j != nil && j.attemptRef == job.attemptRef })
	if i < 0 {
		panic(fmt.Sprintf("jobs: job %d is not of this batch", job.ID))
	}
	b.raw.Fail(i, err)
}

// Finish is [Job.Finish] for every job that has not failed or been finished. fn gets the
// jobs that passed the fence, and must write for those alone. It may be nil.
//
// A job that has lost its lease is left out, and the others go on. If that leaves none,
// fn is not called and the error wraps [ErrLeaseLost]. A job whose row is locked for the
// moment follows in another transaction, with another call of fn. After an error,
// the attempts of all the jobs that are not yet finished fail.
func (b *Batch[T]) Finish(ctx context.Context, fn func(tx pgx.Tx, accepted []*Job[T]) error) error {
	if b.raw == nil {
		return errors.New("jobs: this Batch did not come from Run; test handlers with package jobstest")
	}
	if fn == nil {
		return b.raw.Finish(ctx, nil)
	}
	return b.raw.Finish(ctx, func(tx pgx.Tx, places []int) error {
		accepted := make([]*Job[T], len(places))
		for n, i := range places {
			accepted[n] = b.jobs[i]
		}
		return fn(tx, accepted)
	})
}
