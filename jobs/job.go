package jobs

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"time"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/jobjson"
	"github.com/fenceq/fenceq/internal/worker"
)

// A Job is one attempt at a job, as its handler sees it. Its methods work until
// the handler returns.
type Job[T any] struct {
	ID          int64
	Kind        string
	Queue       string
	Args        T
	Metadata    json.RawMessage
	Attempt     int // from 1, as it was at the claim; see workflow.LastTry for a job with steps
	MaxAttempts int
	Waited      time.Duration // from the job's run_at to this claim, on the database's clock
	EnqueuedAt  time.Time     // on the database's clock
	ParentID    int64         // from the option [ChildOf], or 0

	attemptRef
}

type attemptRef = worker.Ref[*worker.Attempt]

// rawJob returns an attempt's job with its args still as JSON.
func rawJob(a *worker.Attempt) Job[json.RawMessage] {
	c := &a.Claim
	job := Job[json.RawMessage]{
		ID: c.JobID, Kind: c.Kind, Queue: c.Queue, Args: c.Args, Metadata: c.Metadata,
		Attempt: int(c.Attempt), MaxAttempts: int(c.MaxAttempts), Waited: a.Waited(), EnqueuedAt: c.CreatedAt,
		attemptRef: worker.NewRef(a),
	}
	if c.ParentID != nil {
		job.ParentID = *c.ParentID
	}
	return job
}

// Epoch is this attempt's fencing token: greater than that of any earlier claim
// of the job. An outside resource can keep the highest it has seen and refuse
// lower ones.
func (j *Job[T]) Epoch() int64 {
	a, err := worker.AttemptOf(j)
	if err != nil {
		return 0
	}
	return a.Claim.Epoch
}

// Logger returns [Config.Logger] with the attributes job_id, kind, queue and attempt,
// as in the worker's own lines about the job. Each call makes a new one.
func (j *Job[T]) Logger() *slog.Logger {
	a, err := worker.AttemptOf(j)
	if err != nil {
		return slog.With("job_id", j.ID, "kind", j.Kind, "queue", j.Queue, "attempt", j.Attempt)
	}
	return a.Logger()
}

// SetResult sets the value, as JSON, that is stored when the job is finished.
// Call it before [Job.Finish], not inside it. If the database refuses the value
// (it holds NUL, or is over 1 MiB), the job fails for good with that reason.
//
// After an error, as for a string that is not valid UTF-8, the job is not finished
// without its result: Finish and the attempt fail, unless a later SetResult succeeds.
func (j *Job[T]) SetResult(result any) error {
	a, err := worker.AttemptOf(j)
	if err != nil {
		return err
	}
	return a.SetResult(j.encode("result", result))
}

func (j *Job[T]) encode(what string, v any) (json.RawMessage, error) {
	encoded, err := jobjson.Marshal(v)
	if err != nil {
		return nil, fmt.Errorf("job %d: encode the %s: %w", j.ID, what, err)
	}
	return encoded, nil
}

// LastCheckpoint decodes into state, a pointer, what the latest committed
// [Job.Checkpoint] of any attempt stored. Without one it leaves state alone and
// returns false.
func (j *Job[T]) LastCheckpoint(state any) (found bool, err error) {
	a, err := worker.AttemptOf(j)
	if err != nil {
		return false, err
	}
	stored := a.LastCheckpoint()
	if stored == nil {
		return false, nil
	}
	if err := json.Unmarshal(stored, state); err != nil {
		return true, fmt.Errorf("job %d: decode the checkpoint: %w", j.ID, err)
	}
	return true, nil
}

// Dependencies returns the state and result of each job given to [DependsOn].
func (j *Job[T]) Dependencies(ctx context.Context) ([]db.Dependency, error) {
	a, err := worker.AttemptOf(j)
	if err != nil {
		return nil, err
	}
	rows, err := a.Dependencies(ctx)
	if err != nil {
		return nil, fmt.Errorf("job %d: read its dependencies: %w", j.ID, err)
	}
	return rows, nil
}

// OnEnd has fn called once, when the attempt's outcome is known. That is after
// the handler and all [Middleware] have returned, so it is how middleware learns
// of a batched finish. fn must not block: other jobs' finishes wait for it.
func (j *Job[T]) OnEnd(fn func(Outcome)) {
	if a, err := worker.AttemptOf(j); err == nil {
		a.OnEnd(observer(fn))
	}
}

type observer func(Outcome)

func (fn observer) Ended(out worker.Outcome) { fn(Outcome(out)) }

// An Outcome is how an attempt ended.
type Outcome struct {
	// Status is one of these, and more may be added:
	//
	//	done       the job is finished
	//	retry      the attempt failed, and the job will run again
	//	failed     the attempt failed, and so has the job
	//	released   the job was snoozed or handed back at shutdown, or the handler ended its claim through SQL
	//	suspended  a workflow waits for a time, a signal or its children
	//	held       a delivery is held for an operator
	//	lost       the lease was lost, and this attempt recorded no end
	Status string

	// Err is the handler's error. For a lost lease it wraps [ErrLeaseLost] and says why.
	// The error with which a workflow passes its suspension on is left out.
	Err error

	// Refused says that the fence refused a write of this attempt.
	Refused bool
}
