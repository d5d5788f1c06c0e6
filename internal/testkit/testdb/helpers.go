package testdb

import (
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/db"
)

// Exec runs a statement that must succeed.
func Exec(t testing.TB, conn db.DBTX, sql string, args ...any) {
	t.Helper()
	_, err := conn.Exec(t.Context(), sql, args...)
	require.NoError(t, err, sql)
}

// Unannounced is Exec with no notice to workers, so that only the fence or a renewal that is due tells them.
func Unannounced(t testing.TB, pool *pgxpool.Pool, sql string, args ...any) {
	t.Helper()
	require.NoError(t, pgx.BeginFunc(t.Context(), pool, func(tx pgx.Tx) error {
		Exec(t, tx, "SET LOCAL fenceq.notify = off")
		Exec(t, tx, sql, args...)
		return nil
	}))
}

// Get returns the one column of a query's first row.
func Get[T any](t testing.TB, conn db.DBTX, sql string, args ...any) (v T) {
	t.Helper()
	require.NoError(t, conn.QueryRow(t.Context(), sql, args...).Scan(&v), sql)
	return v
}

// Eventually waits until holds is true. Unlike testify's, it calls holds on the test's goroutine.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for end := time.Now().Add(2 * patience); !holds(); time.Sleep(10 * time.Millisecond) {
		require.True(t, time.Now().Before(end), "waited in vain for: %s", what)
	}
}
