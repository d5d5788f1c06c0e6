// Package pgerr says what an error from PostgreSQL means, for the runtime, the
// dashboard and the command alike. The fence's own codes are in package db.
package pgerr

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// Code returns the SQLSTATE of a server's error from pgx or lib/pq, or "".
func Code(err error) string {
	var coded interface{ SQLState() string }
	if errors.As(err, &coded) {
		return coded.SQLState()
	}
	return ""
}

// Server returns PostgreSQL's part of an error from pgx, which is blank if it has none.
func Server(err error) *pgconn.PgError {
	if server, ok := errors.AsType[*pgconn.PgError](err); ok {
		return server
	}
	return &pgconn.PgError{}
}

// is says whether err has one of these codes, or is in one of these classes.
func is(err error, prefixes ...string) bool {
	code := Code(err)
	for _, prefix := range prefixes {
		if strings.HasPrefix(code, prefix) {
			return true
		}
	}
	return false
}

// Conflict is a serialization failure or a deadlock: nothing was written.
func Conflict(err error) bool { return SerializationFailure(err) || is(err, "40P01") }

// SerializationFailure means that another transaction changed a row first.
func SerializationFailure(err error) bool { return is(err, "40001") }

// Aborted means that an earlier statement of the transaction has failed.
func Aborted(err error) bool { return is(err, "25P02") }

// LockTimeout means that another transaction held a lock for too long.
func LockTimeout(err error) bool { return is(err, "55P03") }

// InUse means that other jobs still need the one that was to be erased.
func InUse(err error) bool { return is(err, "55006") }

// Cancelled means that the server cut the statement off, as statement_timeout and transaction_timeout do.
func Cancelled(err error) bool { return is(err, "57014", "25P04") }

// TimedOut means that the server or the caller's deadline cut the call off. A smaller one may succeed.
func TimedOut(err error) bool { return Cancelled(err) || errors.Is(err, context.DeadlineExceeded) }

// Untranslatable means that the database's encoding lacks a character.
func Untranslatable(err error) bool { return is(err, "22P05") }

// BadValue is the refusal of any argument or stored value: malformed, or over a limit.
func BadValue(err error) bool { return is(err, "22", "54") }

// BadArgument is the kind of [BadValue] that fenceq's functions raise for an
// argument that is invalid, is over a limit or is not text.
func BadArgument(err error) bool { return is(err, "22023", "54000", "22021") }

// Violation is the refusal of a row by a constraint.
func Violation(err error) bool { return is(err, "23") }

// Denied means that the role lacks access.
func Denied(err error) bool { return is(err, "42501") }

// UnknownObject means that a named object, such as a role, does not exist.
func UnknownObject(err error) bool { return is(err, "42704") }

// UnknownCursor means that no cursor of that name is open.
func UnknownCursor(err error) bool { return is(err, "34000") }

// NoSchema means that the statement names a schema that does not exist.
func NoSchema(err error) bool { return is(err, "3F000") }

// NotMigrated means that the statement names a schema, a table or a function that does not exist.
func NotMigrated(err error) bool { return NoSchema(err) || is(err, "42P01", "42883") }

// ReadOnly is the answer of a server that has stopped being the primary.
func ReadOnly(err error) bool { return is(err, "25006") }

// NeedsReconnect says that other connections of the same pool are likely to fail
// too: the network broke, or the server has shut down or is no longer the primary.
func NeedsReconnect(err error) bool { return Code(err) == "" || is(err, "08", "57P") || ReadOnly(err) }

// Transient says whether a call of fenceq's own may succeed if it is repeated.
func Transient(err error) bool {
	var connect *pgconn.ConnectError
	return NeedsReconnect(err) || errors.As(err, &connect) || LockTimeout(err) || is(err,
		"0A000", // a migration has changed the result of a prepared statement
		"25P03", // the transaction was idle for too long
		"25P04", // or took too long
		"40",    // the transaction was rolled back
		"53",    // the server is short of memory, disk or connections
		"57",    // an operator or a timeout cancelled the statement
		"58",    // the server's system failed
	)
}

// Explain adds the remedy to the errors of a pooler without prepared statements.
func Explain(err error) error {
	if is(err, "42P05", "26000") {
		return fmt.Errorf("%w (behind PgBouncer, add default_query_exec_mode=cache_describe to the database URL)", err)
	}
	return err
}
