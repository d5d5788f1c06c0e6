package worker

import (
	"errors"
	"log/slog"
	"time"

	"github.com/fenceq/fenceq/db"
)

// A lease is the worker's own view of an attempt's lease, on the monotonic clock.
// Each time is taken before its request is sent, so the local lease ends no
// later than the database's.
type lease struct {
	renewed         time.Time // the last claim, renewal, checkpoint or step that was accepted
	foundLocked     time.Time // the last renewal that found the row locked by the write in flight
	handlerDeadline time.Time // after which a running handler's lease is not renewed, or zero

	lost    error     // why, or nil
	refused bool      // the fence has refused a write
	stuckAt time.Time // when to log a handler that goes on regardless, or zero
}

// left is how much of a lease of that length remains. It errs a little early, as a timer fires late.
func (l *lease) left(length time.Duration, now time.Time) time.Duration {
	return later(l.renewed, l.foundLocked).Add(length - length/50).Sub(now)
}

// holdsLease says that there is still a lease to keep. The caller holds a.mu.
func (a *Attempt) holdsLease() bool { return !a.phase.endedByHandler() && a.lease.lost == nil }

// overdue says that the handler runs on past its timeout. The caller holds a.mu.
func (a *Attempt) overdue(now time.Time) bool {
	deadline := a.lease.handlerDeadline
	return !a.phase.handlerOver() && !deadline.IsZero() && now.After(deadline)
}

func (a *Attempt) needsRenewal(now time.Time) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.holdsLease() && !a.overdue(now) && now.Sub(a.lease.renewed) >= a.w.cfg.Lease/4
}

// noteRenewal takes the verdict on a renewal that was asked for at the time sent.
func (a *Attempt) noteRenewal(verdict string, sent time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case verdict == db.VerdictAccepted:
		a.lease.renewed = later(a.lease.renewed, sent)
	case verdict == db.VerdictBusy:
		if a.phase.writeInFlight() { // an accepted write may commit after the deadline
			a.lease.foundLocked = sent
		}
	case a.phase != running:
		// The verdict may be the attempt's own doing. Its write finds out.
	case verdict == db.VerdictFinished:
		a.phase = finished // the handler called finish_job itself
	case verdict == verdictReleased:
		a.lose(a.leaseLost(errReleased))
	default:
		a.lose(a.leaseLost(errors.New("the renewal's verdict is " + verdict)))
	}
}

// watch gives the lease up if it has ended, and returns when to look again.
func (a *Attempt) watch(now time.Time) time.Duration {
	a.mu.Lock()
	if a.holdsLease() {
		if left := a.lease.left(a.w.cfg.Lease, now); left > 0 {
			a.mu.Unlock()
			return left
		}
		a.expire(now)
	}
	lost := a.lease.lost
	stuck := !a.phase.handlerOver() && !a.lease.stuckAt.IsZero() && !now.Before(a.lease.stuckAt)
	if stuck {
		a.lease.stuckAt = time.Time{}
		stuck = a.handler.Batch == nil || a.overdue(now) // a batch goes on for its other jobs
	}
	a.mu.Unlock()
	if stuck {
		a.log(slog.LevelError, "the handler ignores cancellation; it keeps its slot until it returns", lost)
	}
	return a.w.cfg.Lease
}

// expire gives up a lease that has run out. The caller holds a.mu.
func (a *Attempt) expire(now time.Time) {
	if a.overdue(now) {
		a.lose(a.leaseLost(errors.New("the handler ran on after its timeout")))
		a.lease.stuckAt = now
	} else {
		a.lose(a.leaseLost(errors.New("it could not be renewed in time")))
	}
}

// lose cancels the handler. Only the first loss counts. The caller holds a.mu.
func (a *Attempt) lose(err error) {
	if a.lease.lost == nil {
		a.lease.lost, a.lease.stuckAt = err, time.Now().Add(a.w.cfg.Lease)
		a.cancel(err)
	}
}

// lost returns why the lease is lost, or nil.
func (a *Attempt) lost() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.lease.lost
}

// giveUp loses the lease by the worker's own decision, and returns the error to show for it.
func (a *Attempt) giveUp(why error) error {
	err := a.leaseLost(why)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.lose(err)
	return err
}

// refuse is giveUp for a write that the fence refused.
func (a *Attempt) refuse(refusal error) error {
	a.mu.Lock()
	a.lease.refused = true
	a.mu.Unlock()
	return a.giveUp(refusal)
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
