package jobs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/jobjson"
	"github.com/fenceq/fenceq/internal/pgerr"
	"github.com/fenceq/fenceq/internal/session"
)

// A Kind is a named sort of job whose args are a T, stored as JSON.
type Kind[T any] struct {
	name     string
	defaults *settings
}

// Define names a kind of job. The options are defaults for its jobs.
func Define[T any](name string, defaults ...Option) Kind[T] {
	return Kind[T]{name: name, defaults: new(settings).with(defaults)}
}

// Name returns the name given to [Define].
func (k Kind[T]) Name() string { return k.name }

// Enqueue adds a job and returns its id. conn is a pgx pool, connection or
// transaction, or comes from [SQL]. In a transaction, the job exists if and only
// if that commits.
func (k Kind[T]) Enqueue(ctx context.Context, conn db.DBTX, args T, opts ...Option) (id int64, err error) {
	if id, err = k.Request(args, opts...).send(ctx, session.Borrow(conn)); err != nil {
		return 0, fmt.Errorf("enqueue %s: %w", k.name, pgerr.Explain(err))
	}
	return id, nil
}

// A Request is a job to give to [EnqueueMany].
type Request struct {
	kind     string
	args     json.RawMessage
	settings *settings
	err      error
}

// Request describes a job without enqueueing it.
func (k Kind[T]) Request(args T, opts ...Option) Request {
	if k.defaults == nil {
		return Request{}
	}
	r := Request{kind: k.name, settings: k.defaults.with(opts)}
	r.args, r.err = encode("args", args)
	return r
}

// encode refuses NUL itself, since the database's refusal would name no field
// and would abort the caller's transaction.
func encode(what string, v any) (json.RawMessage, error) {
	encoded, err := jobjson.Marshal(v)
	if err != nil {
		return nil, fmt.Errorf("encode %s: %w", what, err)
	}
	if jobjson.IndexNUL(encoded) >= 0 {
		return nil, fmt.Errorf("a string in %s holds NUL, which PostgreSQL cannot store; use []byte for binary data", what)
	}
	return encoded, nil
}

func (r Request) send(ctx context.Context, q *db.Queries) (id int64, err error) {
	job, err := r.params(ctx)
	if err != nil {
		return 0, err
	}
	if r.settings.distributionKey == nil {
		return q.EnqueueJob(ctx, job)
	}
	return q.EnqueueOn(ctx, db.EnqueueOnParams{
		Key: *r.settings.distributionKey, Kind: job.Kind, Args: job.Args, Queue: job.Queue, RunAt: job.RunAt,
		Priority: job.Priority, MaxAttempts: job.MaxAttempts, UniqueKey: job.UniqueKey, Metadata: job.Metadata,
		UniqueWhile: job.UniqueWhile, ConcurrencyKey: job.ConcurrencyKey, DependsOn: job.DependsOn, Delay: job.Delay,
		RunRegardless: job.RunRegardless, ParentID: job.ParentID, OnDuplicate: job.OnDuplicate, MaxDelay: job.MaxDelay,
		StartBy: job.StartBy, Tags: job.Tags,
	})
}

func (r Request) params(ctx context.Context) (arg db.EnqueueJobParams, err error) {
	s := r.settings
	if s == nil {
		return arg, errors.New("the Kind or Request is empty; make them with Define and Kind.Request")
	}
	if r.err != nil {
		return arg, r.err
	}
	arg = db.EnqueueJobParams{
		Kind: r.kind, Args: r.args, Queue: orNull(&s.queue), Delay: orNull(&s.delay),
		UniqueKey: s.uniqueKey, UniqueWhile: orNull(&s.uniqueWhile), ConcurrencyKey: s.concurrencyKey,
		DependsOn: s.dependsOn, RunRegardless: orNull(&s.runRegardless), ParentID: orNull(&s.parentID),
		OnDuplicate: orNull(&s.onDuplicate), MaxDelay: s.maxDelay, Tags: s.tags,
	}
	if !s.startBy.IsZero() {
		arg.StartBy = &s.startBy
	}
	if !s.runAt.IsZero() {
		arg.RunAt = &s.runAt
	}
	if s.priority != 0 {
		arg.Priority = jobjson.Int32(s.priority)
	}
	if s.maxAttempts != nil {
		arg.MaxAttempts = jobjson.Int32(*s.maxAttempts)
	}
	if keys := s.metadataFor(ctx); len(keys) > 0 {
		arg.Metadata, err = encode("metadata", keys)
	}
	return arg, err
}

func orNull[T comparable](v *T) *T {
	if *v == *new(T) {
		return nil
	}
	return v
}
