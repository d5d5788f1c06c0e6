package worker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/pgerr"
	"github.com/fenceq/fenceq/internal/session"
)

// A batchFinish is one call of [Batch.Finish].
type batchFinish struct {
	*Batch
	w       *worker
	fn      func(tx pgx.Tx, accepted []int) error
	open    []int // the jobs whose write has begun and not ended
	done    int   // jobs that were committed
	refusal error // the latest one
}

// Finish marks the jobs done that have not failed, and calls fn, which may be nil, with
// those that passed the fence. jobs.Batch.Finish states the contract.
func (b *Batch) Finish(ctx context.Context, fn func(tx pgx.Tx, accepted []int) error) (err error) {
	f := &batchFinish{Batch: b, w: b.seats[0].a.w, fn: fn}
	for i, s := range b.seats {
		if b.failure(s) != nil || s.a.endedByHandler() {
			continue
		}
		if err := s.a.beginWrite(finishing); err != nil {
			f.refusal = err
		} else {
			f.open = append(f.open, i)
		}
	}
	err = errPanicked
	defer func() { f.endWhere(func(*seat) (bool, error) { return true, err }) }()

	if err = f.commit(ctx); err == nil && f.done == 0 {
		return f.refusal
	}
	if len(f.open) > 0 && !slices.ContainsFunc(f.open, func(i int) bool { return b.seats[i].a.lost() == nil }) {
		return b.seats[f.open[0]].a.explain(err) // the loss of the leases has ended ctx
	}
	return err
}

// endWhere ends the write of each open job for which ends says so, with that error.
func (f *batchFinish) endWhere(ends func(*seat) (bool, error)) (ended bool) {
	before := len(f.open)
	f.open = slices.DeleteFunc(f.open, func(i int) bool {
		over, err := ends(f.seats[i])
		if over {
			f.seats[i].a.endFinish(err)
		}
		return over
	})
	return len(f.open) < before
}

// dropFailed takes out the jobs that have failed by themselves, and says whether there were any.
func (f *batchFinish) dropFailed() bool {
	return f.endWhere(func(s *seat) (bool, error) {
		err := f.failure(s)
		if err == nil {
			err = s.a.refusedResult()
		}
		return err != nil, err
	})
}

// commit tries until no job is open, a try has failed for a reason that will not
// pass, or tries have got nowhere for a lease.
func (f *batchFinish) commit(ctx context.Context) error {
	var deadline time.Time
	f.dropFailed()
	for failures := 0; len(f.open) > 0; {
		before := len(f.open)
		again, err := f.try(ctx)
		if pgerr.ReadOnly(err) {
			f.w.conns.report("write", err)
		}
		if err != nil && !again {
			return pgerr.Explain(err)
		}
		if len(f.open) < before {
			continue
		}
		if failures++; failures == 1 {
			deadline = time.Now().Add(f.w.cfg.Lease)
		}
		if time.Now().After(deadline) || !f.w.pause(ctx, failures) {
			return pgerr.Explain(err)
		}
	}
	return nil
}

// try runs one transaction for the open jobs. Those whose rows are locked stay open.
// again says that another try may get further.
func (f *batchFinish) try(ctx context.Context) (again bool, err error) {
	tx, err := acquireTx(ctx, f.w.conns.user)
	if err != nil {
		return pgerr.Transient(err), fmt.Errorf("begin: %w", err)
	}
	defer tx.rollback(ctx) //nolint:errcheck // after a commit or a rollback it does nothing

	if err := fenceShares(ctx, tx, f.shares(f.open)); err != nil {
		_ = tx.rollback(ctx)
		return pgerr.Transient(err) || pgerr.BadValue(err) && f.dropBadResults(ctx), err
	}
	f.dropRefused()
	accepted := slices.DeleteFunc(slices.Clone(f.open), func(i int) bool { return f.seats[i].refused() })
	if len(accepted) == 0 {
		return true, errRowLocked
	}
	if f.fn != nil {
		err = f.fn(tx.tx, accepted)
	}
	if f.dropFailed() { // the fence has finished them, so only a rollback takes them out
		return err == nil, err
	}
	if err != nil {
		return mayRepeat(err, tx.rollback(ctx)), err
	}
	if err := commitShares(ctx, tx, f.shares(accepted)); err != nil {
		again = pgerr.Conflict(err) || unanswered(err) && !txClosed(err) && !errors.Is(err, errCommitUnknown)
		return again, commitError(err)
	}
	f.done += len(accepted)
	f.endWhere(func(s *seat) (bool, error) { return s.accepted(), nil })
	return true, nil
}

func (f *batchFinish) shares(jobs []int) []*share {
	shares := make([]*share, len(jobs))
	for n, i := range jobs {
		shares[n] = &f.seats[i].share
	}
	return shares
}

// dropRefused takes out the jobs whose claims are over.
func (f *batchFinish) dropRefused() {
	f.endWhere(func(s *seat) (bool, error) {
		switch s.verdict {
		case db.VerdictAccepted, db.VerdictBusy:
			return false, nil
		case db.VerdictFinished: // the handler called finish_job itself
			return true, nil
		case verdictRewound:
			f.refusal = s.a.giveUp(errRewound)
		default:
			f.refusal = s.a.refuse(errors.New("the finish's verdict is " + s.verdict))
		}
		return true, f.refusal
	})
}

// dropBadResults takes out the jobs whose results the database will not store, and says
// whether there were any. It finds them by finishing each alone, and rolling that back.
func (f *batchFinish) dropBadResults(ctx context.Context) bool {
	return f.endWhere(func(s *seat) (bool, error) {
		if s.a.result == nil {
			return false, nil
		}
		tx, err := acquireTx(ctx, f.w.conns.user)
		if err != nil {
			return false, nil
		}
		defer tx.rollback(ctx) //nolint:errcheck // the transaction is lost either way
		err = s.a.finishJob(ctx, session.Borrow(tx), s.a.result)
		if !pgerr.BadValue(err) {
			return false, nil
		}
		f.Fail(slices.Index(f.seats, s), err)
		return true, err
	})
}
