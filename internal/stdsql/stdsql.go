// Package stdsql lets package db run on database/sql, with pgx's stdlib or lib/pq as the driver.
package stdsql

import (
	"context"
	"database/sql"
	"encoding/json"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/jobjson"
)

// A Querier is a *sql.Tx, *sql.DB or *sql.Conn.
type Querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// A Conn is as much of pgx as package db needs, on top of database/sql.
type Conn struct{ conn Querier }

// New returns a Conn that runs its statements on conn.
func New(conn Querier) Conn { return Conn{conn} }

// Atomically runs fn in c's transaction, or in a new one.
func (c Conn) Atomically(ctx context.Context, fn func(db.DBTX) error) error {
	beginner, ok := c.conn.(interface {
		BeginTx(context.Context, *sql.TxOptions) (*sql.Tx, error)
	})
	if !ok { // it is a transaction
		return fn(c)
	}
	tx, err := beginner.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if err := fn(Conn{tx}); err != nil {
		return err
	}
	return tx.Commit()
}

func (c Conn) Query(ctx context.Context, query string, args ...any) (pgx.Rows, error) {
	portable := make([]any, len(args))
	for i, arg := range args {
		portable[i] = sqlValue(arg)
	}
	rows, err := c.conn.QueryContext(ctx, query, portable...)
	if err != nil {
		return nil, err
	}
	return sqlRows{rows: rows}, nil
}

func (c Conn) QueryRow(ctx context.Context, query string, args ...any) pgx.Row {
	rows, err := c.Query(ctx, query, args...)
	return sqlRow{rows, err}
}

func (c Conn) Exec(ctx context.Context, query string, args ...any) (pgconn.CommandTag, error) {
	rows, err := c.Query(ctx, query, args...)
	if err != nil {
		return pgconn.CommandTag{}, err
	}
	defer rows.Close()
	for rows.Next() {
	}
	return pgconn.CommandTag{}, rows.Err()
}

// sqlValue writes as text the types that drivers disagree on.
func sqlValue(arg any) any {
	switch v := arg.(type) {
	case json.RawMessage:
		if v == nil {
			return nil
		}
		return string(v)
	case time.Duration:
		return jobjson.Interval(v)
	case *time.Duration:
		if v == nil {
			return nil
		}
		return jobjson.Interval(*v)
	case []int64:
		if v == nil {
			return nil
		}
		ids := make([]string, len(v))
		for i, id := range v {
			ids[i] = strconv.FormatInt(id, 10)
		}
		return "{" + strings.Join(ids, ",") + "}"
	case []string:
		if v == nil {
			return nil
		}
		quoted := make([]string, len(v))
		for i, text := range v {
			quoted[i] = `"` + arrayEscapes.Replace(text) + `"`
		}
		return "{" + strings.Join(quoted, ",") + "}"
	}
	return arg
}

var arrayEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

type sqlRows struct {
	pgx.Rows // nil: package db calls only the methods below
	rows     *sql.Rows
}

func (r sqlRows) Close()     { _ = r.rows.Close() }
func (r sqlRows) Err() error { return r.rows.Err() }
func (r sqlRows) Next() bool { return r.rows.Next() }

func (r sqlRows) Scan(dest ...any) error {
	for i, d := range dest {
		switch d := d.(type) {
		case *json.RawMessage:
			dest[i] = (*[]byte)(d) // which takes NULL
		case *[]int64, *[]string:
			dest[i] = pgtype.NewMap().SQLScanner(d)
		}
	}
	return r.rows.Scan(dest...)
}

type sqlRow struct {
	rows pgx.Rows
	err  error
}

func (r sqlRow) Scan(dest ...any) error {
	if r.err != nil {
		return r.err
	}
	defer r.rows.Close()
	if !r.rows.Next() {
		if err := r.rows.Err(); err != nil {
			return err
		}
		return pgx.ErrNoRows
	}
	if err := r.rows.Scan(dest...); err != nil {
		return err
	}
	for r.rows.Next() { // an autocommit can still fail after its row
	}
	return r.rows.Err()
}
