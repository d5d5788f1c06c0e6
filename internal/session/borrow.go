package session

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fenceq/fenceq/db"
)

// Remedy ends the error for text that a user's connection cannot carry.
const Remedy = "add client_encoding=UTF8 to the database URL"

// Borrow returns the queries on a user's connection, whose settings are not ours to
// change. pgx sends UTF-8 whatever the client_encoding, which defaults to the database's
// own. Under another one, JSON is sent as ASCII, and other text that is not ASCII is refused.
func Borrow(conn db.DBTX) *db.Queries { return db.New(borrowed{conn}) }

type borrowed struct{ conn db.DBTX }

func (b borrowed) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	if err := b.adapt(ctx, args); err != nil {
		return pgconn.CommandTag{}, err
	}
	return b.conn.Exec(ctx, sql, args...)
}

func (b borrowed) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	if err := b.adapt(ctx, args); err != nil {
		return nil, err
	}
	return b.conn.Query(ctx, sql, args...)
}

func (b borrowed) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	if err := b.adapt(ctx, args); err != nil {
		return failedRow{err}
	}
	return b.conn.QueryRow(ctx, sql, args...)
}

type failedRow struct{ err error }

func (r failedRow) Scan(...any) error { return r.err }

// adapt rewrites args in place.
func (b borrowed) adapt(ctx context.Context, args []any) error {
	if !slices.ContainsFunc(args, beyondASCII) {
		return nil
	}
	encoding, err := clientEncoding(ctx, b.conn)
	if err != nil || encoding == "UTF8" || encoding == "SQL_ASCII" { // which converts nothing
		return err
	}
	for i, arg := range args {
		if text, ok := arg.(json.RawMessage); ok && text != nil {
			args[i] = escapeJSON(text)
		} else if texts, ok := arg.([]json.RawMessage); ok {
			args[i] = escapeEach(texts)
		} else if beyondASCII(arg) {
			return fmt.Errorf("a name or key is not ASCII, and the connection's client_encoding is %s; %s", encoding, Remedy)
		}
	}
	return nil
}

func beyondASCII(arg any) bool {
	switch arg := arg.(type) {
	case json.RawMessage:
		return hasHighByte(arg)
	case []json.RawMessage:
		return slices.ContainsFunc(arg, hasHighByte)
	case string:
		return hasHighByte(arg)
	case []string:
		return slices.ContainsFunc(arg, hasHighByte)
	case *string:
		return arg != nil && hasHighByte(*arg)
	}
	return false
}

func hasHighByte[T string | json.RawMessage](text T) bool {
	for i := range len(text) {
		if text[i] >= utf8.RuneSelf {
			return true
		}
	}
	return false
}

// clientEncoding spares a round trip where pgx has the answer.
func clientEncoding(ctx context.Context, conn db.DBTX) (encoding string, err error) {
	switch conn := conn.(type) {
	case *pgx.Conn:
		return conn.PgConn().ParameterStatus("client_encoding"), nil
	case interface{ Conn() *pgx.Conn }: // a transaction, or a pool's connection
		return clientEncoding(ctx, conn.Conn())
	case *pgxpool.Pool:
		err = conn.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
			encoding, err = clientEncoding(ctx, conn)
			return err
		})
	default:
		err = conn.QueryRow(ctx, "SELECT pg_catalog.pg_client_encoding()::text").Scan(&encoding)
	}
	return encoding, err
}

func escapeEach(texts []json.RawMessage) []json.RawMessage {
	escaped := slices.Clone(texts)
	for i, text := range texts {
		if text != nil {
			escaped[i] = escapeJSON(text)
		}
	}
	return escaped
}

// escapeJSON writes the same JSON in ASCII.
func escapeJSON(text json.RawMessage) json.RawMessage {
	escaped := make([]byte, 0, len(text))
	for _, r := range string(text) {
		if r < utf8.RuneSelf {
			escaped = append(escaped, byte(r))
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		}
	}
	return escaped
}
