package worker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/pgerr"
)

// An Attempt is one claim of a job, from the claim to its outcome. Its methods
// are safe for concurrent use.
type Attempt struct {
	Claim db.Claim // as the database gave it; never changed

	w       *worker
	queue   *queue
	handler *Handler
	ctx     context.Context // the handler's
	cancel  context.CancelCauseFunc

	index        int // in w.attempts, under its lock
	busyVerdicts int // from batched finishes, of which one runs at a time

	awaitedBy atomic.Pointer[arrivals] // the lobby that counts the job as coming, if any

	mu         sync.Mutex
	phase      phase
	lease      lease
	checkpoint checkpoint
	steps      steps
	result     json.RawMessage // fixed once the handler is over
	resultErr  error           // of the last SetResult
	finishErr  error           // of the last Finish
	observers  []Observer
}

// A checkpoint is the latest one that the job has committed.
type checkpoint struct {
	state json.RawMessage // nil if there is none
	ours  bool            // this attempt stored it
}

// newAttempt takes a claim that was asked for at the time sent.
func newAttempt(q *queue, claim *db.Claim, sent time.Time) *Attempt {
	a := &Attempt{
		Claim: *claim, w: q.w, queue: q, handler: q.w.handlers.find(claim.Kind),
		lease: lease{renewed: sent}, checkpoint: checkpoint{state: claim.Checkpoint}, steps: steps{count: claim.Steps},
	}
	a.ctx, a.cancel = context.WithCancelCause(q.w.values)
	if lobby := a.handler.arrivals(claim.Queue); lobby != nil {
		lobby.coming.Add(1)
		a.awaitedBy.Store(lobby)
	}
	return a
}

// arrive tells a lobby to wait no longer for this job. Only the first call counts.
func (a *Attempt) arrive() {
	if lobby := a.awaitedBy.Swap(nil); lobby != nil {
		lobby.arrived()
	}
}

// Waited is the time from the job's run_at to this claim, on the database's clock.
func (a *Attempt) Waited() time.Duration {
	return max(a.Claim.LeaseUntil.Sub(a.Claim.RunAt)-a.w.cfg.Lease, 0)
}

// Pool returns the pool that was given to [Run].
func (a *Attempt) Pool() *pgxpool.Pool { return a.w.conns.user }

// SetResult sets what is stored when the job is finished. It fails once that has
// begun, or with encodeErr. The job then cannot be finished until a later call succeeds.
func (a *Attempt) SetResult(result json.RawMessage, encodeErr error) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch a.phase {
	case running, writing:
		a.result, a.resultErr = result, encodeErr
	case finishing:
		a.resultErr = fmt.Errorf("job %d: call SetResult before Finish, which stores the result before it runs its function", a.Claim.JobID)
	default:
		return fmt.Errorf("job %d: SetResult came after the end of the attempt", a.Claim.JobID)
	}
	return a.resultErr
}

// refusedResult returns the error of the last SetResult, or nil.
func (a *Attempt) refusedResult() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.resultErr
}

// LastCheckpoint returns the latest committed checkpoint of any attempt, or nil.
func (a *Attempt) LastCheckpoint() json.RawMessage {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.checkpoint.state
}

// Dependencies returns the state and result of each job that this one depends on.
func (a *Attempt) Dependencies(ctx context.Context) (rows []db.Dependency, err error) {
	err = a.read(ctx, "read dependencies", func(ctx context.Context, q *db.Queries) (err error) {
		rows, err = q.DependencyResults(ctx, db.DependencyResultsParams{JobID: a.Claim.JobID})
		return err
	})
	return rows, err
}

// read makes a call that changes nothing. It uses a connection of the worker's own,
// since a caller inside Finish may hold the last one of the user's pool.
func (a *Attempt) read(ctx context.Context, activity string, fn queryFunc) error {
	for failures := 1; ; failures++ {
		err := a.w.conns.callForJob(ctx, fn)
		if db.IsLeaseLost(err) {
			return a.giveUp(err)
		}
		if err == nil || !pgerr.Transient(err) || failures == 5 || ctx.Err() != nil {
			return err
		}
		a.w.conns.report(activity, err)
		a.w.pause(ctx, failures)
	}
}

// An Observer is told an attempt's outcome, once. It must not block.
type Observer interface{ Ended(Outcome) }

// OnEnd adds an observer.
func (a *Attempt) OnEnd(o Observer) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.observers = append(a.observers, o)
}

var errGoexit = errors.New("the handler called runtime.Goexit")

// run calls the handler, and concludes the attempt however the handler ends.
func (a *Attempt) run() {
	err := errGoexit
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v\n\n%s", p, debug.Stack())
		}
		a.queue.places.handlerReturned()
		a.conclude(err)
	}()
	h := a.handler
	if h.Batch == nil {
		a.arrive() // its write may be far off, so no group waits for it
	} else {
		defer a.arrive() // middleware may keep it from its batch
	}
	switch {
	case a.ctx.Err() != nil:
		err = context.Cause(a.ctx)
	case h.Timeout > 0 && h.Batch == nil: // a batch's timeout starts with the batch
		err = callWithTimeout(a.ctx, h.Timeout, func(ctx context.Context) error { return h.Call(ctx, a) }, a)
	default:
		err = h.Call(a.ctx, a)
	}
}

// callWithTimeout calls the handler of those attempts.
func callWithTimeout(ctx context.Context, timeout time.Duration, call func(context.Context) error, attempts ...*Attempt) error {
	deadline := time.Now().Add(timeout)
	for _, a := range attempts {
		a.mu.Lock()
		a.lease.handlerDeadline = deadline
		a.mu.Unlock()
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	err := call(ctx)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("timed out after %v: %w", timeout, err)
	}
	return err
}

// abandon concludes for a handler that has outlived the grace period.
func (a *Attempt) abandon() {
	a.mu.Lock()
	over := a.phase.handlerOver()
	a.mu.Unlock()
	if !over {
		a.log(slog.LevelError, "the handler ignores cancellation; its job is handed back", errShutdown)
		a.conclude(errShutdown)
	}
}

// shield keeps a panic in the user's code out of the worker's goroutines.
func (a *Attempt) shield(what string, fn func()) {
	defer func() {
		if p := recover(); p != nil {
			a.log(slog.LevelError, "panic in "+what, fmt.Errorf("%v\n\n%s", p, debug.Stack()))
		}
	}()
	fn()
}

// Logger returns the worker's logger with the attempt's attributes.
func (a *Attempt) Logger() *slog.Logger {
	c := &a.Claim
	return a.w.cfg.Logger.With("job_id", c.JobID, "kind", c.Kind, "queue", c.Queue, "attempt", a.Number())
}

func (a *Attempt) log(level slog.Level, msg string, err error) {
	c := &a.Claim
	a.w.cfg.Logger.Log(a.w.values, level, "fenceq: "+msg,
		"job_id", c.JobID, "kind", c.Kind, "queue", c.Queue, "attempt", a.Number(), "error", err)
}
