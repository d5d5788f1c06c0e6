package worker

import (
	"cmp"
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// A pgxTx is a transaction on the user's pool that sends BEGIN together with its
// first statement, which saves a round trip. It is a db.DBTX.
type pgxTx struct {
	conn   *pgxpool.Conn
	tx     pgx.Tx // nil before the first statement
	sealed bool   // only the method commit can commit it. Set this before the first statement
}

// The seal is a held cursor, which a COMMIT must run, and whose query fails. So a COMMIT
// that does not close it first rolls back. Closing it fails in any other transaction.
const (
	seal = `DECLARE fenceq_seal CURSOR WITH HOLD FOR
		SELECT pg_catalog.current_setting('the function of a step or a group must not commit')`
	unseal          = "close fenceq_seal"
	unsealAndCommit = unseal + "; commit"
)

// acquireTx waits for a connection. Unless it fails, rollback must follow.
func acquireTx(ctx context.Context, pool *pgxpool.Pool) (*pgxTx, error) {
	conn, err := pool.Acquire(ctx)
	return &pgxTx{conn: conn}, err
}

// Conn lets package session read the connection's encoding.
func (t *pgxTx) Conn() *pgx.Conn { return t.conn.Conn() }

func (t *pgxTx) commit(ctx context.Context) error {
	defer t.conn.Release()
	return t.tx.Commit(ctx)
}

// rollback closes the connection if ctx has ended. After a commit or a rollback it does nothing.
func (t *pgxTx) rollback(ctx context.Context) error {
	defer t.conn.Release()
	if t.tx == nil {
		return nil
	}
	return t.tx.Rollback(ctx)
}

// begin sends BEGIN and a statement. The statement's result is the next one to read.
func (t *pgxTx) begin(ctx context.Context, sql string, args []any) pgx.BatchResults {
	var batch pgx.Batch
	if t.sealed {
		batch.BeginTx(pgx.TxOptions{CommitQuery: unsealAndCommit})
		batch.Queue(seal)
	} else {
		batch.BeginTx(pgx.TxOptions{})
	}
	batch.Queue(sql, args...)
	results := t.conn.SendBatch(ctx, &batch)
	t.tx = results.Tx()
	for range batch.Len() - 1 {
		_, _ = results.Exec() // the next read repeats an error
	}
	return results
}

func (t *pgxTx) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	if t.tx != nil {
		return t.tx.Exec(ctx, sql, args...)
	}
	results := t.begin(ctx, sql, args)
	tag, err := results.Exec()
	return tag, cmp.Or(err, results.Close())
}

func (t *pgxTx) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	if t.tx != nil {
		return t.tx.QueryRow(ctx, sql, args...)
	}
	return firstRow{t.begin(ctx, sql, args)}
}

func (t *pgxTx) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	if t.tx != nil {
		return t.tx.Query(ctx, sql, args...)
	}
	results := t.begin(ctx, sql, args)
	rows, err := results.Query()
	if err != nil {
		_ = results.Close()
		return nil, err
	}
	return firstRows{rows, results}, nil
}

// A firstRow is the answer to a transaction's first statement, if that has one row.
type firstRow struct{ results pgx.BatchResults }

func (r firstRow) Scan(dest ...any) error {
	return cmp.Or(r.results.QueryRow().Scan(dest...), r.results.Close())
}

// firstRows are the same for any number of rows. Package db calls Err after the last one.
type firstRows struct {
	pgx.Rows
	results pgx.BatchResults
}

func (r firstRows) Err() error { return cmp.Or(r.Rows.Err(), r.results.Close()) }

func (r firstRows) Close() {
	r.Rows.Close()
	_ = r.results.Close()
}
