package runtime_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
)

// untilCancelled is a handler that says when it has started.
func untilCancelled(started chan<- int) jobs.Handler {
	return work.Handle(func(ctx context.Context, j *job) error {
		started <- j.Attempt
		<-ctx.Done()
		return context.Cause(ctx)
	})
}

func TestAHealthyJobRunsOnceThroughTenLeases(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	id := enqueue(t, pool)
	drain(t, pool, jobs.Config{Lease: shortLease}, work.Handle(func(ctx context.Context, _ *job) error {
		outlast(t, pool, 10*shortLease)
		return ctx.Err()
	})).expect("done")
	assert.Equal(t, "done 1", standing(t, pool, id))
}

func TestHandlersThatHoldTheWholePoolStarveNothing(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	var hooked atomic.Int64
	small := testdb.Open(t, urlOf(pool), func(cfg *pgxpool.Config) {
		cfg.MaxConns = 4
		cfg.AfterConnect = func(context.Context, *pgx.Conn) error { hooked.Add(1); return nil }
	})
	enqueueN(t, pool, 4, jobs.Priority(1))
	holding := newGate(t)
	w := start(t, small, jobs.Config{Lease: shortLease}, work.Handle(func(ctx context.Context, j *job) error {
		if j.ID > 4 {
			return nil
		}
		return small.AcquireFunc(ctx, func(*pgxpool.Conn) error { holding.pass(); return ctx.Err() })
	}))
	for range 4 {
		receive(t, holding.reached)
	}
	enqueue(t, pool)
	w.expect("done")
	outlast(t, pool, 3*shortLease)
	holding.open()
	for range 4 {
		w.expect("done")
	}
	assert.Equal(t, 5, count(t, pool, "state = 'done' AND attempt = 1"))
	assert.Greater(t, hooked.Load(), int64(4), "the worker's own connections run the pool's hooks")
}

func TestAWriteInFlightForLongerThanTheLeaseStillCommits(t *testing.T) {
	t.Parallel()
	pool := withEffects(t)
	enqueue(t, pool)
	w := drain(t, pool, jobs.Config{Lease: shortLease}, work.Handle(func(ctx context.Context, j *job) error {
		err := j.Finish(ctx, func(tx pgx.Tx) error {
			if _, err := tx.Exec(ctx, "SELECT pg_sleep($1)", 1.5*shortLease.Seconds()); err != nil {
				return err
			}
			return effect(ctx, j)(tx)
		})
		outlast(t, pool, shortLease) // a finished job has no lease to lose
		assert.NoError(t, ctx.Err())
		return err
	}))
	assert.NoError(t, w.expect("done").Err)
	assert.Equal(t, []int{1}, effects(t, pool))
	assert.NotContains(t, w.logs(), "lost")
}

func TestCancelReachesTheRunningHandlerWithoutANotice(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	id := enqueue(t, pool)
	started := make(chan int, 9)
	w := start(t, pool, jobs.Config{Lease: 4 * shortLease}, untilCancelled(started))
	receive(t, started)
	testdb.Unannounced(t, pool, "SELECT fenceq.cancel_job($1)", id)
	out := w.expect("lost")
	assert.ErrorIs(t, out.Err, jobs.ErrLeaseLost)
	assert.ErrorContains(t, out.Err, "cancelled")
	assert.Equal(t, "cancelled 1", standing(t, pool, id))
}

func TestAHandlerThatIgnoresItsTimeoutIsLoggedAndLosesTheJob(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	id := enqueue(t, pool)
	stuck := newGate(t)
	w := start(t, pool, jobs.Config{Lease: shortLease}, work.Handle(func(_ context.Context, j *job) error {
		if j.Attempt == 1 {
			stuck.pass()
		}
		return nil
	}).WithTimeout(time.Millisecond))
	w.expect("done")
	assert.Equal(t, "done 2", standing(t, pool, id))
	w.awaitLog("ignores cancellation")
	stuck.open()
	w.expect("lost")
}

func TestADrainRenewsRunningJobsAndClaimsNoMore(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	added := enqueueN(t, pool, 2)
	running := newGate(t)
	w := start(t, pool, jobs.Config{Concurrency: 1, Lease: shortLease, Grace: never}, work.Handle(func(ctx context.Context, _ *job) error {
		running.pass()
		return ctx.Err()
	}))
	receive(t, running.reached)
	w.cancel()
	outlast(t, pool, 3*shortLease)
	running.open()
	w.wait()
	assert.Equal(t, "done 1", standing(t, pool, added[0].ID))
	assert.Equal(t, "pending 0", standing(t, pool, added[1].ID))
}

func TestAfterTheGracePeriodJobsAreHandedBackAtNoCost(t *testing.T) {
	t.Parallel()
	pool := withEffects(t)
	enqueueN(t, pool, 2, jobs.MaxAttempts(1))
	started, deaf, late := make(chan int, 9), newGate(t), make(chan error, 1)
	w := start(t, pool, jobs.Config{Lease: never, Grace: 10 * time.Millisecond}, work.Handle(func(ctx context.Context, j *job) error {
		started <- j.Attempt
		if j.Args.N == 0 {
			<-ctx.Done()
			return jobs.Permanent(ctx.Err())
		}
		deaf.pass()
		ctx = context.WithoutCancel(ctx)
		late <- j.Finish(ctx, effect(ctx, j))
		return nil
	}))
	receive(t, started)
	receive(t, started)
	w.stop()
	w.expect("released")
	w.expect("released")
	assert.Contains(t, w.logs(), "ignores cancellation")

	deaf.open()
	assert.ErrorIs(t, receive(t, late), jobs.ErrLeaseLost)
	assert.Equal(t, 2, count(t, pool, "state = 'pending' AND attempt = 0 AND run_at <= now()"))
}

// Not parallel: it counts the goroutines of the whole process.
func TestRunLeavesNoGoroutineAndNoConnection(t *testing.T) {
	pool := testdb.Open(t, testdb.URL(t), func(cfg *pgxpool.Config) { cfg.MaxConns = 1 })
	enqueueN(t, pool, 200)
	enqueue(t, pool, jobs.Queue("slow"))
	before := goleak.IgnoreCurrent()

	w := start(t, pool, jobs.Config{Queues: map[string]int{"default": 0, "slow": 1}}, work.Handle(func(ctx context.Context, j *job) error {
		switch {
		case j.Queue == "slow":
			<-ctx.Done()
			return ctx.Err()
		case j.Args.N%10 == 0:
			return j.Finish(ctx, nil)
		}
		return nil
	}).WithTimeout(never))
	for range 200 {
		w.expect("done")
	}
	w.stop()
	testdb.Eventually(t, "Run's connections close", func() bool {
		return testdb.Get[int](t, pool, "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'") == 1
	})
	require.NoError(t, goleak.Find(before))
}
