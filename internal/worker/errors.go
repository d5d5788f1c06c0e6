package worker

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"
)

// ErrLeaseLost is jobs.ErrLeaseLost.
var ErrLeaseLost = errors.New("lease lost")

// ErrSuspended is workflow.ErrSuspended.
var ErrSuspended = errors.New("suspended until its wait is over")

func (a *Attempt) errSuspended() error { return fmt.Errorf("job %d: %w", a.Claim.JobID, ErrSuspended) }

const verdictReleased = "released"

// errReleased is why the lease is lost if the fence gives that verdict. Only a call with the
// attempt's own epoch has that result, so the handler has suspended, released or failed its job through SQL.
var errReleased = errors.New("the handler has ended its claim")

var errShutdown = errors.New("the worker is shutting down and its grace period is over")

// leaseLost returns an error that wraps ErrLeaseLost and why.
func (a *Attempt) leaseLost(why error) error {
	return fmt.Errorf("job %d: %w: %w", a.Claim.JobID, ErrLeaseLost, why)
}

// A Failure is a handler's error that says what is to follow it.
type Failure struct {
	Err       error
	Permanent bool
	RetryIn   *time.Duration // nil leaves it to the backoff
}

func (f *Failure) Error() string { return f.Err.Error() }
func (f *Failure) Unwrap() error { return f.Err }

// A Snooze is a handler's request to run again after that long, at no cost in attempts.
type Snooze time.Duration

func (s Snooze) Error() string { return "snoozed for " + time.Duration(s).String() }

// A request is what a handler's error asks for.
type request struct {
	snoozed   bool
	delay     time.Duration // of the snooze
	permanent bool
	retryIn   *time.Duration // nil for the database's backoff
}

// requestIn reads a handler's error. Of several delays the outermost wins.
func (a *Attempt) requestIn(err error) (r request) {
	a.shield("the handler's error or backoff", func() {
		if snooze, ok := errors.AsType[Snooze](err); ok {
			r.snoozed, r.delay = true, time.Duration(snooze)
		}
		for f := (*Failure)(nil); errors.As(err, &f); err = f.Err {
			r.permanent = r.permanent || f.Permanent
			r.retryIn = cmp.Or(r.retryIn, f.RetryIn)
		}
		if !r.snoozed && r.retryIn == nil && a.handler.Backoff != nil {
			r.retryIn = new(max(a.handler.Backoff(a.Number()), 0))
		}
	})
	return r
}

// ErrorText makes err fit to store: PostgreSQL's text holds neither NUL nor
// invalid UTF-8. The database cuts it to length; the cut here spares the network.
func ErrorText(err error) string {
	text := fmt.Sprint(err) // survives an Error method that panics
	text = text[:min(len(text), 32<<10)]
	return strings.ToValidUTF8(strings.ReplaceAll(text, "\x00", "\uFFFD"), "\uFFFD")
}
