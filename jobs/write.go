package jobs

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/fenceq/fenceq/internal/worker"
)

// Finish marks the job done and runs fn in the same transaction, so that fn's
// writes commit if and only if this attempt is the one that finishes the job.
// The fence goes first: with a lost lease fn is not called, and the error wraps
// [ErrLeaseLost]. fn may be nil.
//
// fn must not commit or roll back, and should do nothing but write through tx:
// after a serialization failure, a deadlock or a broken connection it is called
// again in a new transaction. The server cuts off a transaction that sits idle
// for a lease. If the reply to COMMIT is lost, Finish asks the database what
// happened, so nil means that the writes were committed, once.
//
// After an error the job is not finished, and the attempt fails even if the
// handler goes on to return nil, unless a later Finish succeeds.
func (j *Job[T]) Finish(ctx context.Context, fn func(pgx.Tx) error) error {
	a, err := worker.AttemptOf(j)
	if err != nil {
		return err
	}
	return a.Finish(ctx, a.PgxTx(fn))
}

// Checkpoint stores state, as JSON, and commits it with fn's writes behind the
// same fence as [Job.Finish], under the same rules. The job goes on, and a later
// attempt resumes from [Job.LastCheckpoint]. fn may be nil.
//
// Let state differ from one checkpoint to the next: that is how a lost reply to
// COMMIT is settled. One Checkpoint or Finish runs at a time.
func (j *Job[T]) Checkpoint(ctx context.Context, state any, fn func(pgx.Tx) error) error {
	a, err := worker.AttemptOf(j)
	if err != nil {
		return err
	}
	encoded, err := j.encode("checkpoint", state)
	if err != nil {
		return err
	}
	return a.Checkpoint(ctx, encoded, a.PgxTx(fn))
}
