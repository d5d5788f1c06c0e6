package worker

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/pgerr"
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

func (t lastStatement) Exec(ctx context.Context, query string, args ...any) (pgconn.CommandTag, error) {
	var batch pgx.Batch
	batch.Queue(query, args...)
	batch.Queue("commit")
	err := t.tx.SendBatch(ctx, &batch).Close()
	if err == nil {
		t.tx = nil // pgx does not know that it has ended, and would send a ROLLBACK
	}
	_ = t.rollback(ctx)
	return pgconn.CommandTag{}, err
}

// A step's function must not commit, since that would save the step without its result.

var errStepCommitted = &Failure{Permanent: true, Err: fmt.Errorf(
	"%w, and has done so through SQL; the step may be saved without its result", errEndedTx)}

// StepTx is [Attempt.PgxTx] for a step. fn cannot call Commit, nor use the transaction after
// it has returned. A seal would slow every step, so a COMMIT sent as SQL is only noticed.
func (a *Attempt) StepTx(fn func(pgx.Tx) error) Begin {
	return a.PgxTx(func(tx pgx.Tx) error {
		conn, lent := tx.Conn().PgConn(), &lentTx{Tx: tx}
		defer func() { lent.Tx = closedTx() }()
		err := fn(lent)
		switch {
		case conn.TxStatus() == txIdle:
			return errStepCommitted
		case err == nil && lent.misused:
			return errEndedTx
		}
		return err
	})
}

// StepSQLTx is [SQLTx] for a step. A *sql.Tx cannot be wrapped, so it is sealed while fn runs.
func StepSQLTx(ctx context.Context, conn *sql.DB, fn func(*sql.Tx) error) Begin {
	return SQLTx(conn, func(tx *sql.Tx) error {
		if _, err := tx.ExecContext(ctx, seal); err != nil {
			return err
		}
		if err := fn(tx); err != nil {
			return err
		}
		_, err := tx.ExecContext(ctx, unseal)
		switch {
		case txClosed(err), pgerr.UnknownCursor(err):
			return errEndedTx
		case pgerr.Aborted(err):
			return commitError(err)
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
