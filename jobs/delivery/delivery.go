// Package delivery runs jobs whose effect lies outside the database, where no
// rollback reaches: an email, a webhook, a payment.
//
// Enqueue such a job inside [jobs.Job.Finish], so that a refused worker leaves
// none behind. Give its kind a [Send] function under one of three policies:
//
//	Charge.Handle(delivery.Resend(send))   // at least once, always under one key
//	Charge.Handle(delivery.Ask(send, ask)) // asks the receiver before it sends again
//	Charge.Handle(delivery.Hold(send))     // at most once; an operator settles doubt
//
// Each commits, behind the fence, that it is about to send. They differ only in
// what they do when a send may or may not have arrived. None can stop a process
// that froze just before sending: it may send when it wakes, however late.
//
// The sub-packages webhook and email hold ready senders.
package delivery

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/retry"
	"github.com/fenceq/fenceq/internal/worker"
	"github.com/fenceq/fenceq/jobs"
)

// Send hands the job to its receiver once, with no retries of its own. key is a
// UUID that belongs to this job alone, and is the same in every attempt.
//
// It returns nil if the job arrived, and an error marked with [NotSent] if it
// certainly did not. Any other error, and a panic, leave the outcome uncertain.
// To commit writes of its own with the success, it may call [jobs.Job.Finish].
type Send[T any] func(ctx context.Context, job *jobs.Job[T], key string) error

// NotSent marks err as proof that this send had no effect and never will. The
// attempt then ends as any handler's would: err may come from [jobs.Permanent],
// [jobs.RetryAfter] or [jobs.Snooze]. NotSent(nil) is nil.
func NotSent(err error) error {
	if err == nil {
		return nil
	}
	return notSent{err}
}

type notSent struct{ error }

func (e notSent) Unwrap() error { return e.error }

// Resend returns a handler that sends until it succeeds or runs out of attempts.
// The job takes effect once only if the receiver drops repeats of a key.
func Resend[T any](send Send[T]) func(context.Context, *jobs.Job[T]) error {
	return func(ctx context.Context, job *jobs.Job[T]) error {
		d, err := begin(ctx, job)
		if err != nil {
			return err
		}
		_, err = try(ctx, job, d.IdempotencyKey, send)
		return err
	}
}

// Ask returns a handler that, after an uncertain send, has the next attempt ask
// whether the key arrived, and send only if it did not. An error from ask fails
// the attempt. If the last attempt ends in doubt, the job is held as by [Hold].
//
// The job takes effect once only if the receiver, having said no, refuses the
// earlier sends that are still on their way. [jobs.Job.Epoch] lets it.
func Ask[T any](send Send[T], ask func(ctx context.Context, job *jobs.Job[T], key string) (arrived bool, err error)) func(context.Context, *jobs.Job[T]) error {
	return func(ctx context.Context, job *jobs.Job[T]) error {
		d, err := begin(ctx, job)
		if err != nil {
			return err
		}
		inDoubt := func(err error) error {
			if lastAttempt(job) {
				return hold(job, err)
			}
			return err
		}
		if d.Uncertain {
			var arrived bool
			err := shield(func() (err error) {
				arrived, err = ask(ctx, job, d.IdempotencyKey)
				return err
			})
			if err != nil {
				return inDoubt(fmt.Errorf("ask whether an earlier send arrived: %w", err))
			}
			if arrived {
				return nil
			}
		}
		uncertain, err := try(ctx, job, d.IdempotencyKey, send)
		if uncertain {
			return inDoubt(err)
		}
		return err
	}
}

// Hold returns a handler that never sends after an uncertain send. It holds the
// job in the state "uncertain", until an operator calls fenceq.resolve_delivery.
func Hold[T any](send Send[T]) func(context.Context, *jobs.Job[T]) error {
	return func(ctx context.Context, job *jobs.Job[T]) error {
		d, err := begin(ctx, job)
		if err != nil {
			return err
		}
		if d.Uncertain {
			return hold(job, errors.New("an earlier attempt began to send and recorded no outcome"))
		}
		uncertain, err := try(ctx, job, d.IdempotencyKey, send)
		if uncertain {
			return hold(job, err)
		}
		return err
	}
}

func lastAttempt[T any](job *jobs.Job[T]) bool { return job.Attempt >= job.MaxAttempts }

func begin[T any](ctx context.Context, job *jobs.Job[T]) (d db.Delivery, err error) {
	err = insist(ctx, job, func(ctx context.Context, q *db.Queries, id, epoch int64) (err error) {
		d, err = q.BeginDelivery(ctx, db.BeginDeliveryParams{JobID: id, Epoch: epoch})
		return err
	})
	if err == nil || errors.Is(err, jobs.ErrLeaseLost) {
		return d, err
	}
	err = abort(ctx, job, fmt.Errorf("begin the delivery: %w", err)) // the call may have landed
	if lastAttempt(job) {
		// To fail now could bury an earlier attempt's doubt among the dead letters.
		err = errors.Join(err, jobs.Snooze(5*time.Second))
	}
	return d, err
}

// try sends once, and records a definite failure.
func try[T any](ctx context.Context, job *jobs.Job[T], key string, send Send[T]) (uncertain bool, err error) {
	if ctx.Err() != nil {
		return false, abort(ctx, job, context.Cause(ctx))
	}
	err = shield(func() error { return send(ctx, job, key) })
	if errors.As(err, new(notSent)) {
		return false, abort(ctx, job, err)
	}
	return err != nil, err
}

// abort records that this attempt sent nothing, and returns cause. It outlasts
// ctx, or every shutdown and timeout would leave a needless doubt.
func abort[T any](ctx context.Context, job *jobs.Job[T], cause error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	err := insist(ctx, job, func(ctx context.Context, q *db.Queries, id, epoch int64) error {
		return q.AbortDelivery(ctx, db.AbortDeliveryParams{JobID: id, Epoch: epoch})
	})
	if err != nil {
		return fmt.Errorf("%w (nothing was sent, but that could not be recorded: %w)", cause, err)
	}
	return cause
}

// hold leaves the job to an operator, and returns the error for the attempt's outcome.
func hold[T any](job *jobs.Job[T], cause error) error {
	attempt, err := worker.AttemptOf(job)
	if err == nil {
		err = attempt.Hold(func(ctx context.Context, q *db.Queries, id, epoch int64) error {
			return q.HoldDelivery(ctx, db.HoldDeliveryParams{JobID: id, Epoch: epoch, Reason: worker.ErrorText(cause)})
		})
	}
	if err != nil {
		return fmt.Errorf("%w (and the job could not be held: %w)", cause, err)
	}
	return cause
}

// insist repeats a call that is safe to repeat, to get past broken connections.
func insist[T any](ctx context.Context, job *jobs.Job[T], stmt worker.Statement) error {
	attempt, err := worker.AttemptOf(job)
	if err != nil {
		return err
	}
	for pause := 10 * time.Millisecond; ; pause *= 2 {
		err := attempt.Fenced(ctx, stmt)
		if err == nil || errors.Is(err, jobs.ErrLeaseLost) || pause > time.Second {
			return err
		}
		if !retry.Sleep(ctx, pause) {
			return err
		}
	}
}

// shield turns a panic into an error, so that the policy sees it too.
func shield(fn func() error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v\n\n%s", p, debug.Stack())
		}
	}()
	return fn()
}
