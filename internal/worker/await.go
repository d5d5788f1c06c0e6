package worker

import (
	"context"
	"errors"

	"github.com/fenceq/fenceq/db"
)

// The statuses that the await functions answer, besides done.
const (
	waitTimedOut  = "timed_out"
	waitSuspended = "suspended"
)

// A Wait calls one of the await functions for the attempt with that id and epoch.
type Wait func(ctx context.Context, q *db.Queries, jobID, epoch int64) (db.Awaited, error)

// Await makes the call of a step that is not saved yet. If that suspends the job, it cancels
// the handler and returns [ErrSuspended]. The worker then neither renews, finishes nor
// fails the job, whatever the handler returns, and the outcome is "suspended".
func (a *Attempt) Await(wait Wait) (answer Answer, err error) {
	if err := a.beginWrite(writing); err != nil {
		return Answer{}, err
	}
	var row db.Awaited
	// A repeat is safe: it gets the saved answer, or finds the claim released.
	err = a.persist("begin a wait", func(ctx context.Context, q *db.Queries) (err error) {
		if err := a.progressStands(ctx, q, progress{}); err != nil { // lost children would count as ended
			return err
		}
		row, err = wait(ctx, q, a.Claim.JobID, a.Claim.Epoch)
		return err
	})
	if alreadyReleased(err) {
		row.Status, err = waitSuspended, nil
	} else if rejection, ok := errors.AsType[*rejected](err); ok {
		err = rejection.err // the lease is not lost, so the attempt can still fail
	} else if db.IsLeaseLost(err) {
		err = a.refuse(err)
	} else if err != nil && !errors.Is(err, ErrLeaseLost) {
		err = a.giveUp(err) // the job may or may not be waiting
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	if err == nil && row.Status == waitSuspended {
		a.endWrite(nil, suspended)
		a.cancel(a.errSuspended())
		return Answer{}, ErrSuspended
	}
	if err == nil {
		a.steps.count++
	}
	a.endWrite(err, running)
	return Answer{Result: row.Result, TimedOut: row.Status == waitTimedOut}, err
}
