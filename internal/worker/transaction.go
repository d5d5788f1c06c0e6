package worker

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/stdsql"
)

// A Begin opens the transaction for one try of a fenced write, in either driver.
type Begin func(context.Context) (transaction, error)

type transaction struct {
	db       db.DBTX
	body     func() error // the handler's writes
	commit   func() error
	rollback func() error // is always called, also after a commit
	discard  func()       // drops the connection, if the worker cannot reset its pool; else nil
}

// PgxTx runs fn, which may be nil, in a transaction on the pool that was given to [Run].
func (a *Attempt) PgxTx(fn func(pgx.Tx) error) Begin {
	return func(ctx context.Context) (transaction, error) {
		tx, err := a.Pool().Begin(ctx)
		return transaction{
			db:       tx,
			body:     func() error { return callIfSet(fn, tx) },
			commit:   func() error { return tx.Commit(ctx) },
			rollback: func() error { return tx.Rollback(ctx) }, // closes the connection if ctx has ended
		}, err
	}
}

// SQLTx runs fn, which may be nil, in a transaction of database/sql.
func SQLTx(conn *sql.DB, fn func(*sql.Tx) error) Begin {
	return func(ctx context.Context) (transaction, error) {
		session, err := conn.Conn(ctx)
		if err != nil {
			return transaction{}, err
		}
		tx, err := session.BeginTx(ctx, nil)
		if err != nil {
			_ = session.Close()
			return transaction{}, err
		}
		return transaction{
			db:     stdsql.New(tx),
			body:   func() error { return callIfSet(fn, tx) },
			commit: tx.Commit,
			rollback: func() error {
				defer session.Close()
				return tx.Rollback()
			},
			discard: func() {
				_ = tx.Rollback()
				_ = session.Raw(func(any) error { return driver.ErrBadConn })
			},
		}, nil
	}
}

func callIfSet[Tx any](fn func(Tx) error, tx Tx) error {
	if fn == nil {
		return nil
	}
	return fn(tx)
}

func txClosed(err error) bool {
	return errors.Is(err, pgx.ErrTxClosed) || errors.Is(err, sql.ErrTxDone)
}
