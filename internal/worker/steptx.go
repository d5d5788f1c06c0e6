package worker

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/session"
)

// commitWith commits, after storing the result that a step's function has computed.
// s is nil for a write that is no step.
func (a *Attempt) commitWith(ctx context.Context, tx transaction, s *step) error {
	if s == nil || s.computed == nil {
		return tx.commit()
	}
	arg := db.SetStepResultParams{JobID: a.Claim.JobID, Step: s.name, Result: s.computed}
	if open, ok := tx.db.(*pgxTx); ok {
		return session.Borrow(lastStatement{open}).SetStepResult(ctx, arg)
	}
	if err := session.Borrow(tx.db).SetStepResult(ctx, arg); err != nil {
		_ = tx.rollback() // or the check of this commit would wait for its own lock
		return err
	}
	return tx.commit()
}

// A lastStatement sends COMMIT together with the statement given to Exec, which saves a round trip.
type lastStatement struct{ *pgxTx }

func (t lastStatement) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	var batch pgx.Batch
	batch.Queue(sql, args...)
	batch.Queue("commit")
	err := t.tx.SendBatch(ctx, &batch).Close()
	if err == nil {
		t.tx = nil // pgx does not know that it has ended, and would send a ROLLBACK
	}
	_ = t.rollback(ctx)
	return pgconn.CommandTag{}, err
}

// StepTx is [Attempt.PgxTx] for a step. fn cannot commit, which would save the step without
// its result, and cannot use the transaction after it has returned.
func (a *Attempt) StepTx(fn func(pgx.Tx) error) Begin {
	return a.PgxTx(func(tx pgx.Tx) error {
		lent := &sharedTx{Tx: tx}
		defer func() { lent.Tx = closedTx() }()
		err := fn(lent)
		if err == nil && lent.misused {
			return errSharedTx
		}
		return err
	})
}

// closedTx returns a transaction whose methods fail with pgx.ErrTxClosed.
func closedTx() pgx.Tx {
	var batch pgx.Batch
	batch.BeginTx(pgx.TxOptions{})
	return pgx.FailedBatchResults(&batch, errors.ErrUnsupported).Tx()
}
