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
type Begin struct {
	open      func(context.Context) (transaction, error)
	foreign   bool               // the handler has chosen the server
	shareable func(pgx.Tx) error // the handler's writes, if they can run in a group's transaction instead
}

type transaction struct {
	db       db.DBTX
	body     func() error // the handler's writes
	commit   func() error
	rollback func() error // is always called, also after a commit
	discard  func()       // drops the connection, if the worker cannot reset its pool; else nil
}

// PgxTx runs fn, which may be nil, in a transaction on the pool that was given to [Run].
func (a *Attempt) PgxTx(fn func(pgx.Tx) error) Begin {
	if fn == nil {
		fn = func(pgx.Tx) error { return nil }
	}
	return Begin{shareable: fn, open: func(ctx context.Context) (transaction, error) {
		a.queue.awaitingPool.Add(1)
		defer a.queue.awaitingPool.Add(-1)
		tx, err := acquireTx(ctx, a.Pool())
		return transaction{
			db:       tx,
			body:     func() error { return fn(tx.tx) },
			commit:   func() error { return tx.commit(ctx) },
			rollback: func() error { return tx.rollback(ctx) },
		}, err
	}}
}

// SQLTx runs fn, which may be nil, in a transaction of database/sql.
func SQLTx(conn *sql.DB, fn func(*sql.Tx) error) Begin {
	if fn == nil {
		fn = func(*sql.Tx) error { return nil }
	}
	return Begin{foreign: true, open: func(ctx context.Context) (transaction, error) {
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
			body:   func() error { return fn(tx) },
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
	}}
}

// Two of the values of pgconn.PgConn.TxStatus.
const (
	txIdle = 'I'
	txOpen = 'T'
)

// A lentTx keeps a handler's function from ending a transaction that has more to do:
// the writes of a group's other members, or a step's result.
type lentTx struct {
	pgx.Tx
	misused bool
}

var errEndedTx = errors.New("the function given to Finish, Checkpoint or Write must not commit or roll back")

func (t *lentTx) Commit(context.Context) error {
	t.misused = true
	return errEndedTx
}

func (t *lentTx) Rollback(ctx context.Context) error { return t.Commit(ctx) }

func txClosed(err error) bool {
	return errors.Is(err, pgx.ErrTxClosed) || errors.Is(err, sql.ErrTxDone)
}
