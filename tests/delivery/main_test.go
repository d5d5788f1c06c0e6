// Package delivery_test checks deliveries and checkpoints against a real
// database, receivers on loopback, and workers that are killed and frozen.
package delivery_test

import (
	"context"
	"log/slog"
	"os"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/internal/worker"
	"github.com/fenceq/fenceq/jobs"
)

func TestMain(m *testing.M) {
	if spec := os.Getenv(childEnv); spec != "" {
		runChild(spec)
		return
	}
	testdb.Main(m)
}

const patience = 2 * time.Minute

var quiet = slog.New(slog.DiscardHandler)

func atOnce(int) time.Duration { return 0 }

func enqueue[T any](t *testing.T, pool *pgxpool.Pool, kind jobs.Kind[T], args T, opts ...jobs.Option) int64 {
	t.Helper()
	id, err := kind.Enqueue(t.Context(), pool, args, opts...)
	require.NoError(t, err)
	return id
}

func state(t *testing.T, pool *pgxpool.Pool, id int64) string {
	t.Helper()
	return testdb.Get[string](t, pool, `SELECT state FROM fenceq.get_job($1)`, id)
}

func lastError(t *testing.T, pool *pgxpool.Pool, id int64) string {
	t.Helper()
	return testdb.Get[string](t, pool, `SELECT last_error FROM fenceq.get_job($1)`, id)
}

// claim skips the job's backoff, and claims it.
func claim(t *testing.T, pool *pgxpool.Pool, id int64) db.Claim {
	t.Helper()
	testdb.Exec(t, pool, `SELECT fenceq.retry_job(id) FROM fenceq.get_job($1) WHERE state = 'pending'`, id)
	c, err := db.New(pool).ClaimJob(t.Context(), db.ClaimJobParams{Owner: "test", JobID: &id, Lease: new(time.Hour)})
	require.NoError(t, err)
	return c
}

// attempt has the runtime make the job's next attempt, and returns its state after it.
func attempt(t *testing.T, pool *pgxpool.Pool, id int64, handler jobs.Handler) string {
	t.Helper()
	return attemptIn(t.Context(), t, pool, id, handler)
}

func attemptIn(ctx context.Context, t *testing.T, pool *pgxpool.Pool, id int64, handler jobs.Handler) string {
	t.Helper()
	_, err := worker.RunOnce(ctx, pool, worker.HandlerOf(handler), claim(t, pool, id), worker.Once{Lease: time.Hour, Logger: quiet})
	require.NoError(t, err)
	return state(t, pool, id)
}

// work runs a worker until the test ends.
func work(t *testing.T, pool *pgxpool.Pool, handlers ...jobs.Handler) {
	stopped := make(chan error)
	go func() {
		stopped <- jobs.Run(t.Context(), pool, jobs.Config{Concurrency: 20, Lease: patience, Logger: quiet}, handlers...)
	}()
	t.Cleanup(func() { require.NoError(t, <-stopped) })
}
