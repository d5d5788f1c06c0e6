package worker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/citus"
	"github.com/fenceq/fenceq/internal/pgerr"
	"github.com/fenceq/fenceq/internal/session"
)

// A write is a transaction that passes the fence and then runs the handler's function.
type write struct {
	begin Begin
	fence queryFunc
	veto  func() error // if set, may forbid the commit once the handler's function has run

	progress // that the write stores
}

// commit carries a write out, in a group if it may. The fence was asked no earlier than sent.
func (a *Attempt) commit(ctx context.Context, wr write) (sent time.Time, _ error) {
	if g := a.handler.grouper; g != nil && wr.begin.shareable != nil {
		return g.commit(ctx, a, wr)
	}
	return a.commitAlone(ctx, wr)
}

// commitAlone tries until the write has committed, has failed for a reason that will
// not pass, or has been failing for a lease. sent is when the last try began.
func (a *Attempt) commitAlone(ctx context.Context, wr write) (sent time.Time, _ error) {
	var deadline time.Time
	for failures := 1; ; failures++ {
		sent = time.Now()
		again, err := a.tryWrite(ctx, wr)
		if err == nil {
			return sent, nil
		}
		if pgerr.ReadOnly(err) {
			a.w.conns.report("write", err)
		}
		if failures == 1 {
			deadline = time.Now().Add(a.w.cfg.Lease)
		}
		if !again || a.lost() != nil || time.Now().After(deadline) || !a.w.pause(ctx, failures) {
			return sent, a.explain(err)
		}
	}
}

// explain makes the error of a write say so if the lease is lost.
func (a *Attempt) explain(err error) error {
	if lost := a.lost(); lost != nil && !errors.Is(err, ErrLeaseLost) {
		return fmt.Errorf("%w: %w", lost, err)
	}
	return pgerr.Explain(err)
}

// tryWrite runs one transaction. again says that nothing was committed and
// another try may succeed.
func (a *Attempt) tryWrite(ctx context.Context, wr write) (again bool, err error) {
	tx, err := wr.begin.open(ctx)
	if err != nil {
		return pgerr.Transient(err), fmt.Errorf("job %d: begin: %w", a.Claim.JobID, err)
	}
	defer tx.rollback() //nolint:errcheck // after a commit or a rollback it does nothing

	if wr.begin.foreign && a.w.hasCompany() { // another node's fence would call the lease lost
		node, err := citus.ThisNode(ctx, tx.db)
		if err != nil {
			return pgerr.Transient(err), fmt.Errorf("job %d: %w", a.Claim.JobID, err)
		}
		if home := citus.NodeOfJob(a.Claim.JobID); node != home {
			return false, fmt.Errorf("job %d: the job is on node %d of the Citus cluster, and this connection is to node %d",
				a.Claim.JobID, home, node)
		}
	}
	q := session.Borrow(tx.db)
	if err := a.progressStands(ctx, q, wr.progress); err != nil {
		return pgerr.Transient(err), err
	}
	if err := wr.fence(ctx, q); err != nil {
		if db.IsLeaseLost(err) {
			return false, a.refuse(err)
		}
		if pgerr.ReadOnly(err) && tx.discard != nil {
			tx.discard()
		}
		return pgerr.Transient(err), fmt.Errorf("job %d: %w", a.Claim.JobID, err)
	}
	if err := tx.body(); err != nil {
		return mayRepeat(err, tx.rollback()), err
	}
	if wr.veto != nil {
		if err := wr.veto(); err != nil {
			return false, err
		}
	}
	if err := a.commitWith(ctx, tx, wr.step); err != nil {
		return a.commitFailed(wr, err)
	}
	return false, nil
}

// mayRepeat says whether a handler's function failed for a conflict or a broken connection.
func mayRepeat(err, rollbackErr error) bool {
	return pgerr.Conflict(err) || rollbackErr != nil && !txClosed(rollbackErr)
}

// unanswered says that an error from COMMIT is not the server's own answer, so that it may have landed.
func unanswered(err error) bool {
	return pgerr.Transient(err) && !pgerr.Conflict(err) && !errors.Is(err, pgx.ErrTxCommitRollback)
}

// commitError words an error from COMMIT.
func commitError(err error) error {
	if errors.Is(err, pgx.ErrTxCommitRollback) || pgerr.Aborted(err) {
		return fmt.Errorf("a statement failed and its error was not returned: %w", err)
	}
	return fmt.Errorf("commit: %w", err)
}

// commitFailed is tryWrite's answer to an error from COMMIT.
func (a *Attempt) commitFailed(wr write, err error) (again bool, _ error) {
	err = fmt.Errorf("job %d: %w", a.Claim.JobID, commitError(err))
	if !unanswered(err) {
		return pgerr.Conflict(err), err
	}

	landed, verdict, checkErr := a.checkCommit(wr.progress)
	switch {
	case checkErr != nil: // the handler must not build on a write that may or may not exist
		return false, a.giveUp(fmt.Errorf("%w: %w", errCommitUnknown, checkErr))
	case landed:
		return false, nil
	case verdict == db.VerdictAccepted:
		return !txClosed(err), err
	default:
		return false, a.giveUp(errors.New("a COMMIT got no answer, and the verdict is now " + verdict))
	}
}

// checkCommit finds out what became of a COMMIT that got no answer. It goes on
// after the handler's context has ended, since the answer decides the outcome.
func (a *Attempt) checkCommit(p progress) (landed bool, verdict string, err error) {
	w := a.w
	deadline := time.Now().Add(w.cfg.Lease + w.conns.timeout)
	for failures := 1; ; failures++ {
		err = w.conns.callForJob(w.ctx, func(ctx context.Context, q *db.Queries) (err error) {
			landed, verdict, err = a.landed(ctx, q, p)
			return err
		})
		if err == nil || !pgerr.Transient(err) || errors.Is(err, errSameCheckpoint) {
			return landed, verdict, err
		}
		w.conns.report("check a commit", err)
		if time.Now().After(deadline) || !w.pause(w.ctx, failures) {
			return false, "", err
		}
	}
}
