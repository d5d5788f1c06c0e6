package workflow

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/pgerr"
	"github.com/fenceq/fenceq/internal/session"
	"github.com/fenceq/fenceq/internal/worker"
)

// ErrSuspended is wrapped by the error of a wait that is not over yet. The attempt has
// ended, at no cost in attempts, and the handler's context is cancelled. Return the error:
// no further step runs, nothing more can commit, and the job is not finished.
var ErrSuspended = worker.ErrSuspended

// ErrTimeout is wrapped by the error of a wait whose timeout has run out. That answer
// is saved, so a replay gets it too. Handle it, since a retry cannot mend it.
var ErrTimeout = errors.New("the wait timed out")

// Sleep waits for d, counted on the database's clock from the step's first call.
func Sleep(ctx context.Context, job Job, step string, d time.Duration) error {
	_, err := await[struct{}](ctx, job, step, func(ctx context.Context, q *db.Queries, id, epoch int64) (db.Awaited, error) {
		return q.AwaitTimer(ctx, db.AwaitTimerParams{JobID: id, Epoch: epoch, Step: step, Duration: max(d, 0)})
	})
	return err
}

// A Signal is a named sort of message to a job, whose payload is a T, stored as JSON.
type Signal[T any] struct{ name string }

// NewSignal names a signal.
func NewSignal[T any](name string) Signal[T] { return Signal[T]{name} }

// Name returns the name given to [NewSignal].
func (s Signal[T]) Name() string { return s.name }

// Send gives the signal to a job, and returns false if the job has ended. One that comes
// before its wait is kept. conn is as for [jobs.Kind.Enqueue]: in a transaction, the signal
// is sent if and only if that commits.
func (s Signal[T]) Send(ctx context.Context, conn db.DBTX, jobID int64, payload T) (sent bool, err error) {
	return s.send(ctx, conn, db.SendSignalParams{JobID: jobID}, payload)
}

// SendOnce is [Signal.Send] for a sender that may repeat itself, such as a webhook.
// It also returns false if the job has had a signal with that key.
func (s Signal[T]) SendOnce(ctx context.Context, conn db.DBTX, jobID int64, key string, payload T) (sent bool, err error) {
	return s.send(ctx, conn, db.SendSignalParams{JobID: jobID, UniqueKey: &key}, payload)
}

func (s Signal[T]) send(ctx context.Context, conn db.DBTX, arg db.SendSignalParams, payload T) (sent bool, err error) {
	arg.Signal = s.name
	if arg.Payload, err = encode(payload); err == nil {
		sent, err = session.Borrow(conn).SendSignal(ctx, arg)
	}
	if err != nil {
		return false, fmt.Errorf("send signal %q to job %d: %w", s.name, arg.JobID, pgerr.Explain(err))
	}
	return sent, nil
}

// Await takes the job's oldest unread signal of this name, and waits if there is none.
// After timeout, counted from the step's first call, the error wraps [ErrTimeout].
// A timeout of 0 means none, and a negative one has run out already.
//
// A payload that does not decode into T is taken too, so a replay fails as well.
func (s Signal[T]) Await(ctx context.Context, job Job, step string, timeout time.Duration) (T, error) {
	return await[T](ctx, job, step, func(ctx context.Context, q *db.Queries, id, epoch int64) (db.Awaited, error) {
		return q.AwaitSignal(ctx, db.AwaitSignalParams{JobID: id, Epoch: epoch, Step: step, Signal: s.name, Timeout: limit(timeout)})
	})
}

// Progress counts the children of a job.
type Progress struct {
	Unfinished int64 `json:"unfinished"`
	Done       int64 `json:"done"`
	Failed     int64 `json:"failed"`
	Cancelled  int64 `json:"cancelled"`
}

// AwaitChildren waits until every child of the job has ended, however it ended, and counts
// them. Enqueue them in a [Write], with [jobs.ChildOf]. The timeout is as for [Signal.Await].
// With [ErrTimeout] come the counts at that time, and the children go on.
func AwaitChildren(ctx context.Context, job Job, step string, timeout time.Duration) (Progress, error) {
	return await[Progress](ctx, job, step, func(ctx context.Context, q *db.Queries, id, epoch int64) (db.Awaited, error) {
		return q.AwaitChildren(ctx, db.AwaitChildrenParams{JobID: id, Epoch: epoch, Step: step, Timeout: limit(timeout)})
	})
}

// GetProgress counts the children of a job as they stand now. If the job is unknown
// or pruned, the error wraps pgx.ErrNoRows.
func GetProgress(ctx context.Context, conn db.DBTX, jobID int64) (Progress, error) {
	row, err := db.New(conn).GetProgress(ctx, db.GetProgressParams{JobID: jobID})
	if err != nil {
		return Progress{}, fmt.Errorf("get the progress of job %d: %w", jobID, pgerr.Explain(err))
	}
	return Progress(row), nil
}

func await[R any](ctx context.Context, job Job, step string, wait worker.Wait) (R, error) {
	return run(ctx, job, step, func(a *worker.Attempt) (none R, _ error) {
		answer, err := a.Await(wait)
		if err != nil {
			return none, err
		}
		return valueOf[R](answer)
	})
}

// limit words a timeout for the database, where NULL means none.
func limit(timeout time.Duration) *time.Duration {
	if timeout == 0 {
		return nil
	}
	return new(max(timeout, 0))
}
