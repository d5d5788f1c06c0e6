package dashboard

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/fenceq/fenceq/db"
)

// A target is a job as the person saw it. A nil field is not checked.
type target struct {
	id         int64
	revision   *string
	dependents *int64 // how many the confirmation said that a cancel would take along
}

// A jobVerb is what a button does to a job. It returns false if it was refused.
type jobVerb struct {
	done   string
	do     func(context.Context, *db.Queries, target) (bool, error)
	whyNot string // for a refusal that the job's state does not explain
}

var jobVerbs = map[string]jobVerb{
	"retry":  {done: "queued to run", do: retry},
	"cancel": {done: "cancelled", do: cancelLive},
	"dismiss": {done: "cancelled", do: func(ctx context.Context, q *db.Queries, job target) (bool, error) {
		return q.DismissJob(ctx, db.DismissJobParams{JobID: job.id, Revision: job.revision})
	}},
	"expire": {done: "taken from its worker", do: func(ctx context.Context, q *db.Queries, job target) (bool, error) {
		return q.ExpireLease(ctx, db.ExpireLeaseParams{JobID: job.id, Revision: job.revision})
	}},
	"delivered": {done: "marked as delivered", do: func(ctx context.Context, q *db.Queries, job target) (bool, error) {
		return q.ResolveDelivery(ctx, db.ResolveDeliveryParams{JobID: job.id, Delivered: true, Revision: job.revision})
	}},
	"resend": {done: "queued to be sent again", do: func(ctx context.Context, q *db.Queries, job target) (bool, error) {
		return q.ResolveDelivery(ctx, db.ResolveDeliveryParams{JobID: job.id, Revision: job.revision})
	}},
	"retry-with-dependents": {done: "queued to run with its dependents", do: retryWithDependents},
	"retry-dependents": {
		done: "given its dependents back", do: retryDependents,
		whyNot: "none is cancelled now, or each needs a job that is failed or cancelled, or has lost its unique key",
	},
}

func retry(ctx context.Context, q *db.Queries, job target) (bool, error) {
	return q.RetryJob(ctx, db.RetryJobParams{JobID: job.id, Revision: job.revision})
}

func retryDependents(ctx context.Context, q *db.Queries, job target) (bool, error) {
	retried, err := q.RetryDependents(ctx, db.RetryDependentsParams{JobID: job.id})
	return retried > 0, err
}

func retryWithDependents(ctx context.Context, q *db.Queries, job target) (bool, error) {
	retried, err := retry(ctx, q, job)
	if retried && err == nil {
		_, err = retryDependents(ctx, q, job)
	}
	return retried, err
}

var errUntoldDependents = errors.New("the job has more dependents than the confirmation said")

// cancelLive refuses to take more jobs along than the person was told of. A list tells of none,
// since counting them for each of its rows could take seconds.
func cancelLive(ctx context.Context, q *db.Queries, job target) (bool, error) {
	if job.dependents != nil {
		dependents, err := q.CountDependents(ctx, db.CountDependentsParams{JobID: job.id})
		if unlessMissing(err) != nil {
			return false, err
		}
		if dependents.Waiting > *job.dependents {
			return false, errUntoldDependents
		}
	}
	return q.CancelJob(ctx, db.CancelJobParams{JobID: job.id, Revision: job.revision})
}

// A nameVerb is what a button does to a queue or a schedule. It returns the job that it added, if
// any, and pgx.ErrNoRows if nothing has that name.
type nameVerb struct {
	noun, done string
	do         func(ctx context.Context, q *db.Queries, name string) (db.Enqueued, error)
}

var nameVerbs = map[string]nameVerb{
	"pause": {"queue", "paused", func(ctx context.Context, q *db.Queries, name string) (db.Enqueued, error) {
		return db.Enqueued{}, q.PauseQueue(ctx, db.PauseQueueParams{Queue: name})
	}},
	"resume": {"queue", "resumed", func(ctx context.Context, q *db.Queries, name string) (db.Enqueued, error) {
		return db.Enqueued{}, q.ResumeQueue(ctx, db.ResumeQueueParams{Queue: name})
	}},
	"pause-schedule": {"schedule", "paused", func(ctx context.Context, q *db.Queries, name string) (db.Enqueued, error) {
		return db.Enqueued{}, mustExist(q.PauseSchedule(ctx, db.PauseScheduleParams{Name: name}))
	}},
	"resume-schedule": {"schedule", "resumed", func(ctx context.Context, q *db.Queries, name string) (db.Enqueued, error) {
		return db.Enqueued{}, mustExist(q.ResumeSchedule(ctx, db.ResumeScheduleParams{Name: name}))
	}},
	"run-schedule": {"schedule", "run", func(ctx context.Context, q *db.Queries, name string) (db.Enqueued, error) {
		return q.RunSchedule(ctx, db.RunScheduleParams{Name: name})
	}},
}

func mustExist(found bool, err error) error {
	if err == nil && !found {
		return pgx.ErrNoRows
	}
	return err
}
