package worker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/pgerr"
)

// errPanicked stands as a write's error until the write returns.
var errPanicked = errors.New("the function given to Finish, Checkpoint or Write panicked")

// Finish marks the job done in the transaction that begin opens. jobs.Job.Finish states the contract.
func (a *Attempt) Finish(ctx context.Context, begin Begin) (err error) {
	if err := a.beginWrite(finishing); err != nil {
		return err
	}
	err = errPanicked
	defer func() { a.endFinish(err) }()
	if err := a.refusedResult(); err != nil {
		return err
	}
	_, err = a.commit(ctx, write{
		begin: begin,
		veto:  a.refusedResult,
		fence: func(ctx context.Context, q *db.Queries) error {
			return a.finishJob(ctx, q, a.result) // which cannot change in this phase
		},
	})
	return err
}

// endFinish is endWrite for a finish.
func (a *Attempt) endFinish(err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.finishErr = err
	a.endWrite(err, finished)
}

// Checkpoint stores state in the transaction that begin opens. jobs.Job.Checkpoint states the contract.
func (a *Attempt) Checkpoint(ctx context.Context, state json.RawMessage, begin Begin) error {
	return a.advance(ctx, write{
		begin:    begin,
		progress: progress{checkpoint: state},
		fence: func(ctx context.Context, q *db.Queries) error {
			return q.StoreCheckpoint(ctx, db.StoreCheckpointParams{JobID: a.Claim.JobID, Epoch: a.Claim.Epoch, Checkpoint: state})
		},
	})
}

// advance commits a write after which the job goes on, and which so renews the lease.
func (a *Attempt) advance(ctx context.Context, wr write) (err error) {
	if err := a.beginWrite(writing); err != nil {
		return err
	}
	var sent time.Time
	err = errPanicked
	defer func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		if err == nil {
			a.noteProgress(wr.progress)
			a.lease.renewed = later(a.lease.renewed, sent)
		}
		a.endWrite(err, running)
	}()
	sent, err = a.commit(ctx, wr)
	return err
}

// A Statement is one fenced call for the attempt with that id and epoch.
type Statement func(ctx context.Context, q *db.Queries, jobID, epoch int64) error

// Fenced runs stmt, outside a transaction, on the pool that was given to [Run]. It
// repeats it after a serialization failure or a deadlock, and after nothing else:
// when any other error comes back, the statement may have landed. A refusal by the
// fence cancels the handler and wraps [ErrLeaseLost].
func (a *Attempt) Fenced(ctx context.Context, stmt Statement) error {
	for failures := 1; ; failures++ {
		err := stmt(ctx, db.New(a.Pool()), a.Claim.JobID, a.Claim.Epoch)
		if db.IsLeaseLost(err) {
			return a.refuse(err)
		}
		if pgerr.ReadOnly(err) {
			a.w.conns.report("write", err)
		}
		if !pgerr.Conflict(err) || !a.w.pause(ctx, failures) {
			return pgerr.Explain(err)
		}
	}
}

// Hold is Fenced for a statement that ends the attempt by holding the job. It is
// repeated through an outage while the lease may be live, even if the handler's
// context has ended. Once it returns nil, the worker neither renews, finishes nor
// fails the job, whatever the handler returns, and the outcome is "held".
func (a *Attempt) Hold(stmt Statement) (err error) {
	if err := a.beginWrite(writing); err != nil {
		return err
	}
	err = errPanicked
	defer func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.endWrite(err, held)
	}()
	callErr := a.persist("hold a job", func(ctx context.Context, q *db.Queries) error {
		return stmt(ctx, q, a.Claim.JobID, a.Claim.Epoch)
	})
	if rejection, ok := errors.AsType[*rejected](callErr); ok {
		return rejection.err // the lease is not lost, so the attempt can still fail
	}
	return a.outcome(statusHeld, nil, callErr).Err
}

func (a *Attempt) endedByHandler() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.phase.endedByHandler()
}

// mayWrite says why no write can begin now, or returns nil. The caller holds a.mu.
func (a *Attempt) mayWrite() error {
	switch {
	case a.phase == suspended:
		return a.errSuspended()
	case a.phase.endedByHandler():
		return fmt.Errorf("job %d: this attempt has already ended the job", a.Claim.JobID)
	case a.phase.handlerOver():
		return a.leaseLost(errors.New("the attempt is over"))
	case a.phase.writeInFlight():
		return fmt.Errorf("job %d: another Finish or Checkpoint is in flight, or a step is", a.Claim.JobID)
	}
	return nil
}

// beginWrite enters the phase of a write. An attempt has one in flight at a time.
func (a *Attempt) beginWrite(write phase) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	err := a.mayWrite()
	if err == nil {
		a.phase = write
	}
	if write == finishing { // a Finish that is refused has failed like any other
		a.finishErr = err
	}
	return err
}

// endWrite leaves the phase of a write, for next if err is nil. The caller holds a.mu.
func (a *Attempt) endWrite(err error, next phase) {
	a.lease.foundLocked = time.Time{}
	if err != nil {
		next = running
	}
	if !a.phase.handlerOver() {
		a.phase = next
	} else if next.endedByHandler() {
		a.phase = recorded
	}
}
