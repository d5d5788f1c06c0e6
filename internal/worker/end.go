package worker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"time"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/pgerr"
)

// An Outcome is how an attempt ended. It converts to jobs.Outcome, which documents it.
type Outcome struct {
	Status  string
	Err     error
	Refused bool
}

const (
	statusDone      = "done"
	statusRetry     = "retry"
	statusFailed    = "failed"
	statusReleased  = "released"
	statusHeld      = "held"
	statusSuspended = "suspended"
	statusLost      = "lost"
)

var errWriteInFlight = errors.New("the handler returned while its Finish or Checkpoint was in flight, or a step was")

// conclude takes what the handler returned, and sees the attempt to its end.
// Only the first call counts.
func (a *Attempt) conclude(err error) {
	a.mu.Lock()
	was, lost := a.phase, a.lease.lost
	ignoredErr := cmp.Or(a.finishErr, a.resultErr)
	if was.endedByHandler() {
		a.phase = recorded
	} else {
		a.phase = recording
	}
	a.mu.Unlock()
	if was.handlerOver() {
		return
	}
	a.cancel(nil)

	// To finish the job in either case would drop the handler's writes or its result.
	if err == nil && was.writeInFlight() {
		err = errWriteInFlight
	} else if err == nil {
		err = ignoredErr
	}

	var out Outcome
	switch {
	case was == finished:
		out = Outcome{Status: statusDone, Err: err}
	case was == held:
		out = Outcome{Status: statusHeld, Err: err}
	case was == suspended && errors.Is(err, ErrSuspended):
		out = Outcome{Status: statusSuspended}
	case was == suspended:
		out = Outcome{Status: statusSuspended, Err: err}
	case errors.Is(lost, errReleased):
		out = Outcome{Status: statusReleased, Err: err}
	case lost != nil:
		out = Outcome{Status: statusLost, Err: lost}
	case err == nil:
		a.w.finisher.add(a)
		return
	default:
		out = a.record(err)
	}
	a.settle(out)
}

// record tells the database how the attempt ended, given the handler's error, and
// returns the outcome. The finisher is a faster way for the usual case of no error.
func (a *Attempt) record(handlerErr error) Outcome {
	if handlerErr == nil {
		err := a.persist("finish a job", a.finishAlone)
		if rejection, ok := errors.AsType[*rejected](err); ok && a.lost() == nil {
			return a.record(rejection.err) // as a rule, the result cannot be stored
		}
		return a.outcome(statusDone, nil, err)
	}
	request := a.requestIn(handlerErr)
	if request.snoozed || errors.Is(context.Cause(a.ctx), errShutdown) {
		return a.outcome(statusReleased, handlerErr, a.release(request))
	}
	status, err := a.fail(handlerErr, request)
	return a.outcome(status, handlerErr, err)
}

// outcome reads the error of a call that was to end the attempt with that status.
func (a *Attempt) outcome(status string, handlerErr, callErr error) Outcome {
	switch {
	case callErr == nil:
		return Outcome{Status: status, Err: handlerErr}
	case db.IsAlreadyFinished(callErr):
		return Outcome{Status: statusDone, Err: handlerErr}
	case alreadyReleased(callErr) && status == statusDone: // see errReleased
		return Outcome{Status: statusReleased}
	case alreadyReleased(callErr):
		return Outcome{Status: status, Err: handlerErr}
	case db.IsLeaseLost(callErr):
		return Outcome{Status: statusLost, Err: a.refuse(callErr)}
	default:
		return Outcome{Status: statusLost, Err: a.leaseLost(callErr)}
	}
}

// alreadyReleased says that the fence refused a call because this very claim has
// failed, released, held or suspended its job: in an earlier try, whose reply was lost.
func alreadyReleased(err error) bool {
	return db.IsLeaseLost(err) && pgerr.Server(err).Detail == verdictReleased
}

func (a *Attempt) finishAlone(ctx context.Context, q *db.Queries) error {
	if err := a.progressStands(ctx, q, progress{}); err != nil {
		return err
	}
	return a.finishJob(ctx, q, a.result)
}

func (a *Attempt) finishJob(ctx context.Context, q *db.Queries, result json.RawMessage) error {
	_, err := q.FinishJob(ctx, db.FinishJobParams{JobID: a.Claim.JobID, Epoch: a.Claim.Epoch, Result: result})
	if result != nil && pgerr.BadValue(err) {
		return &Failure{Err: fmt.Errorf("the result cannot be stored: %w", err), Permanent: true}
	}
	return err
}

func (a *Attempt) release(r request) error {
	return a.persist("release a job", func(ctx context.Context, q *db.Queries) error {
		return q.ReleaseJob(ctx, db.ReleaseJobParams{JobID: a.Claim.JobID, Epoch: a.Claim.Epoch, Delay: r.delay})
	})
}

// fail records a failed attempt. fail_job decides whether a retry follows, and says so.
func (a *Attempt) fail(cause error, r request) (status string, err error) {
	var state string
	text := ErrorText(cause)
	failJob := func(ctx context.Context, q *db.Queries) (err error) {
		state, err = q.FailJob(ctx, db.FailJobParams{
			JobID: a.Claim.JobID, Epoch: a.Claim.Epoch, Error: text, RetryIn: r.retryIn, Permanent: r.permanent,
		})
		return err
	}
	if err = a.persist("record a failure", failJob); pgerr.Untranslatable(err) {
		text = strconv.QuoteToASCII(text)
		err = a.persist("record a failure", failJob)
	}
	failed := state == "failed"
	if alreadyReleased(err) {
		// The answer was lost, and a role with only worker access cannot read the
		// job. So infer it, for the log and the observers alone.
		failed = r.permanent || a.LastTry()
	}
	if failed {
		return statusFailed, err
	}
	return statusRetry, err
}

// A rejected is the database's final no to a call, for a reason other than the fence.
type rejected struct {
	activity string
	err      error
}

func (r *rejected) Error() string { return fmt.Sprintf("cannot %s: %v", r.activity, r.err) }
func (r *rejected) Unwrap() error { return r.err }

func unconfirmed(err error) error {
	return fmt.Errorf("the end of the attempt was not confirmed: %w", err)
}

// persist repeats a call through an outage, for as long as the lease may be live.
// Its error is the fence's, a *rejected, or one from unconfirmed.
func (a *Attempt) persist(activity string, fn queryFunc) error {
	began := time.Now()
	for failures := 1; ; failures++ {
		err := a.w.conns.callForJob(a.w.ctx, fn)
		// Renewals go on beside a call that the server always cuts off, so the lease would never end it.
		hopeless := pgerr.Cancelled(err) && failures >= 3 && time.Since(began) > a.w.cfg.Lease
		switch {
		case err == nil, db.IsLeaseLost(err), db.IsAlreadyFinished(err), errors.Is(err, errRewound):
			return err
		case !pgerr.Transient(err), hopeless:
			return &rejected{activity, err}
		}
		a.w.conns.report(activity, err)
		if pgerr.TimedOut(err) {
			a.w.awaitRenewal([]*Attempt{a})
		}
		if a.lost() != nil || !a.w.pause(a.w.ctx, failures) {
			return unconfirmed(err)
		}
	}
}

// settle announces the outcome and frees the attempt's place. It is the last step of every attempt.
func (a *Attempt) settle(out Outcome) {
	a.w.attempts.remove(a)
	a.mu.Lock()
	observers := a.observers
	out.Refused = a.lease.refused
	a.mu.Unlock()

	a.logOutcome(out)
	for _, o := range observers {
		a.shield("an OnEnd function", func() { o.Ended(out) })
	}
	if a.Claim.Suspect {
		a.w.suspect.release(a)
	}
	a.queue.settled()
}

func (a *Attempt) logOutcome(out Outcome) {
	switch out.Status {
	case statusDone:
		if out.Err != nil {
			a.log(slog.LevelWarn, "the job is done, but its handler returned an error after finishing it", out.Err)
		}
	case statusSuspended:
		if out.Err != nil {
			a.log(slog.LevelWarn, "the job is waiting, but its handler went on and returned another error", out.Err)
		}
	case statusRetry:
		a.log(slog.LevelWarn, "attempt failed", out.Err)
	case statusFailed:
		a.log(slog.LevelError, "job failed", out.Err)
	case statusHeld:
		a.log(slog.LevelError, "the delivery may or may not have arrived; it waits for `fenceq resolve`", out.Err)
	case statusLost:
		a.log(slog.LevelWarn, "lease lost", out.Err)
	}
}
