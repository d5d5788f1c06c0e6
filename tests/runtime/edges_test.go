package runtime_test

import (
	"context"
	"database/sql"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
	"github.com/fenceq/fenceq/jobs/delivery"
	"github.com/fenceq/fenceq/jobs/jobstest"
)

func TestAResultSetInsideFinishIsRefusedAndNotDropped(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	id := enqueue(t, pool)
	w := drain(t, pool, jobs.Config{}, work.Handle(func(ctx context.Context, j *job) error {
		assert.ErrorContains(t, j.Finish(ctx, func(pgx.Tx) error { return j.SetResult(1) }), "before Finish")
		assert.NoError(t, j.Checkpoint(ctx, 1, func(pgx.Tx) error { return j.SetResult(2) }))
		return j.Finish(ctx, nil)
	}))
	assert.NoError(t, w.expect("done").Err)
	assert.Equal(t, "2", column[string](t, pool, id, "result::text"))
}

func TestAJobReadsTheSameThroughEveryDriver(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	first, second := enqueue(t, pool), enqueue(t, pool)
	enqueue(t, pool, jobs.DependsOn(first, second))
	for driver, conn := range connections(t, pool) {
		found := jobstest.Enqueued(t, conn, work)
		require.Len(t, found, 3, driver)
		assert.Empty(t, found[0].DependsOn, driver)
		assert.ElementsMatch(t, []int64{first, second}, found[2].DependsOn, driver)
	}
}

func TestAParkedDeliveryIsLogged(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	enqueue(t, pool)
	w := drain(t, pool, jobs.Config{}, work.Handle(delivery.Hold(func(context.Context, *job, string) error { return assert.AnError })))
	w.expect("held")
	assert.Contains(t, w.logs(), "fenceq resolve")
	assert.Contains(t, w.logs(), assert.AnError.Error())
}

func TestRenewalOutlivesAFirstConnectionThatHangs(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	id := enqueue(t, pool)
	flaky := testdb.Open(t, urlOf(pool), func(cfg *pgxpool.Config) { cfg.ConnConfig.Tracer = &firstAcquire{} })
	running := newGate(t)
	w := start(t, flaky, jobs.Config{Lease: 3 * shortLease}, work.Handle(func(ctx context.Context, _ *job) error {
		running.pass()
		return ctx.Err()
	}))
	receive(t, running.reached)
	outlast(t, pool, 3*shortLease)
	running.open()
	w.expect("done")
	assert.Equal(t, "done 1", standing(t, pool, id))
}

// firstAcquire makes the first use of the worker's second pool, which is the renewer's, hang.
type firstAcquire struct {
	first atomic.Pointer[pgxpool.Pool]
	hung  atomic.Bool
}

func (f *firstAcquire) TraceAcquireStart(ctx context.Context, pool *pgxpool.Pool, _ pgxpool.TraceAcquireStartData) context.Context {
	if f.first.CompareAndSwap(nil, pool); f.first.Load() != pool && !f.hung.Swap(true) {
		<-ctx.Done()
	}
	return ctx
}

func (*firstAcquire) TraceAcquireEnd(context.Context, *pgxpool.Pool, pgxpool.TraceAcquireEndData) {}
func (*firstAcquire) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData)             {}
func (*firstAcquire) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	return ctx
}

func TestAHandlersReadOnlyConnectionsAreDropped(t *testing.T) {
	t.Parallel()
	const demote = "SET default_transaction_read_only = on"
	for _, way := range append([]string{"delivery"}, sqlDrivers...) {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			pool := testdb.New(t)
			id := enqueue(t, pool, jobs.MaxAttempts(2))
			single := testdb.Open(t, urlOf(pool), func(cfg *pgxpool.Config) { cfg.MaxConns = 1 })
			testdb.Exec(t, single, demote)
			handle := delivery.Hold(func(context.Context, *job, string) error { return nil })
			if way != "delivery" {
				conn := openSQL(t, way, urlOf(pool))
				_, err := conn.ExecContext(t.Context(), demote)
				require.NoError(t, err)
				handle = func(ctx context.Context, j *job) error {
					return j.FinishSQL(ctx, conn, func(*sql.Tx) error { return nil })
				}
			}
			start(t, single, jobs.Config{Lease: 5 * shortLease}, work.Handle(handle)).expect("done")
			assert.Equal(t, "done 1", standing(t, pool, id))
		})
	}
}
