package jobs

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/fenceq/fenceq/internal/worker"
)

// A Handler is a function that [Run] calls for the jobs of a kind. Make one
// with [Kind.Handle], [Kind.HandleBatch] or [HandleAny].
type Handler struct {
	handlerRef // what the worker runs when there is no middleware

	call rawFunc // the same function, for middleware to wrap
}

type (
	handlerRef = worker.Ref[worker.Handler]
	rawFunc    = func(context.Context, *Job[json.RawMessage]) error
)

// Handle makes fn the handler of this kind.
//
// If fn returns nil the job is done. An error or a panic is a failed attempt,
// which is retried; see [Permanent], [RetryAfter] and [Snooze] for other ends.
// Args that do not decode into T are a failed attempt too. fn may run more than
// once for a job: only what it writes in [Job.Finish] happens exactly once.
func (k Kind[T]) Handle(fn func(context.Context, *Job[T]) error) Handler {
	h := worker.Handler{Kind: k.name}
	if fn == nil || k.defaults == nil {
		return Handler{handlerRef: worker.NewRef(h)} // which Run refuses
	}
	call := decoding(fn)
	h.Queue = k.defaults.queue
	h.Call = func(ctx context.Context, a *worker.Attempt) error { return call(ctx, rawJob(a)) }
	return Handler{
		handlerRef: worker.NewRef(h),
		call:       func(ctx context.Context, raw *Job[json.RawMessage]) error { return call(ctx, *raw) },
	}
}

// decoding returns a function that decodes a job's args and calls fn. It takes the
// job by value, which spares an allocation.
func decoding[T any](fn func(context.Context, *Job[T]) error) func(context.Context, Job[json.RawMessage]) error {
	return func(ctx context.Context, raw Job[json.RawMessage]) error {
		job, err := decode[T](&raw)
		if err != nil {
			return err
		}
		return fn(ctx, job)
	}
}

func decode[T any](raw *Job[json.RawMessage]) (*Job[T], error) {
	job := &Job[T]{
		ID: raw.ID, Kind: raw.Kind, Queue: raw.Queue, Metadata: raw.Metadata,
		Attempt: raw.Attempt, MaxAttempts: raw.MaxAttempts, Waited: raw.Waited,
		EnqueuedAt: raw.EnqueuedAt, ParentID: raw.ParentID, attemptRef: raw.attemptRef,
	}
	if err := json.Unmarshal(raw.Args, &job.Args); err != nil {
		// enqueue_jobs reads null args as the default, {}, which a nil slice must survive.
		kind := reflect.TypeFor[T]().Kind()
		if kind != reflect.Slice && kind != reflect.Pointer || string(raw.Args) != "{}" {
			return nil, fmt.Errorf("decode args into %T: %w", job.Args, err)
		}
		job.Args = *new(T)
	}
	return job, nil
}

// HandleAny makes fn the handler of every kind that has none of its own.
func HandleAny(fn func(context.Context, *Job[json.RawMessage]) error) Handler {
	h := worker.Handler{AnyKind: true}
	if fn != nil {
		h.Call = withRawJob(fn)
	}
	return Handler{handlerRef: worker.NewRef(h), call: fn}
}

func withRawJob(fn rawFunc) func(context.Context, *worker.Attempt) error {
	return func(ctx context.Context, a *worker.Attempt) error { return fn(ctx, new(rawJob(a))) }
}

// WithTimeout returns a handler whose context ends d after it starts. From then
// on its lease is not renewed, so a handler that ignores this loses the job.
// The default is no timeout.
func (h Handler) WithTimeout(d time.Duration) Handler {
	changed := worker.HandlerOf(h)
	changed.Timeout = d
	h.handlerRef = worker.NewRef(changed)
	return h
}

// WithBackoff returns a handler whose failed attempts, counted from 1, are
// retried after delay(attempt). The default is the database's: exponential with
// jitter, from about a second to an hour.
func (h Handler) WithBackoff(delay func(attempt int) time.Duration) Handler {
	changed := worker.HandlerOf(h)
	changed.Backoff = delay
	h.handlerRef = worker.NewRef(changed)
	return h
}

// WithGroupCommit returns a handler whose calls of [Job.Finish] and [Job.Checkpoint],
// and whose workflow steps, may share a transaction with those of its other jobs. That is
// several times faster for small writes. On an idle queue a write does not wait for company.
//
// The functions of a group run one after another, on a goroutine of the worker's. They
// share now(), SET LOCAL and locks, and see each other's writes. If one fails, panics or
// is slow, the transaction is rolled back and the functions are called again, at no
// cost in attempts. [Job.FinishSQL] and [Job.CheckpointSQL] never share a transaction.
func (h Handler) WithGroupCommit() Handler {
	changed := worker.HandlerOf(h)
	changed.GroupCommit = true
	h.handlerRef = worker.NewRef(changed)
	return h
}

// Middleware runs around each handler. It calls next to go on, and returns that
// error or another. The outcome is recorded after it returns: see [Job.OnEnd].
type Middleware func(ctx context.Context, job *Job[json.RawMessage], next func(context.Context) error) error

// wrap returns the handler inside the middleware, the first outermost.
func (h Handler) wrap(middleware []Middleware) worker.Handler {
	wrapped, call := worker.HandlerOf(h), h.call
	if len(middleware) == 0 || call == nil {
		return wrapped
	}
	for _, outer := range slices.Backward(middleware) {
		inner := call
		call = func(ctx context.Context, job *Job[json.RawMessage]) error {
			return outer(ctx, job, func(ctx context.Context) error { return inner(ctx, job) })
		}
	}
	wrapped.Call = withRawJob(call)
	return wrapped
}
