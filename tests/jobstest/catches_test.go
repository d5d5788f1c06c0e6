package jobstest_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/jobs"
	"github.com/fenceq/fenceq/jobs/jobstest"
	"github.com/fenceq/fenceq/jobs/workflow"
)

func TestUnfencedHandlersAreCaught(t *testing.T) {
	t.Parallel()
	shop := newShop(t, jobstest.NewDatabase(t))
	write := func(ctx context.Context, job *jobs.Job[Invoice]) error {
		_, err := shop.pool.Exec(ctx, "INSERT INTO invoices VALUES ($1)", job.Args.OrderID)
		return err
	}
	beforeFinish := func(ctx context.Context, job *jobs.Job[Invoice]) error {
		return errors.Join(write(ctx, job), job.Finish(ctx, nil))
	}
	looksFirst := func(ctx context.Context, job *jobs.Job[Invoice]) error {
		if shop.invoices(t, job.Args.OrderID) > 0 {
			return nil
		}
		jobstest.Freeze(ctx)
		return write(ctx, job)
	}

	jobstest.RunStale(t, shop.pool, RenderInvoice.Handle(write), shop.placeOrder(t, 1))
	jobstest.RunStale(t, shop.pool, RenderInvoice.Handle(beforeFinish), shop.placeOrder(t, 2))
	jobstest.RunFrozen(t, shop.pool, RenderInvoice.Handle(looksFirst), shop.placeOrder(t, 3))
	for order := range int64(3) {
		assert.Equal(t, 2, shop.invoices(t, order+1), "order %d", order+1)
	}
}

func TestRunReportsEachAttemptAndSkipsTheBackoff(t *testing.T) {
	t.Parallel()
	shop := newShop(t, jobstest.NewDatabase(t))
	id := shop.placeOrder(t, 1, jobs.MaxAttempts(2))
	handler := RenderInvoice.Handle(func(ctx context.Context, job *jobs.Job[Invoice]) error {
		var step int
		_, err := job.LastCheckpoint(&step)
		return errors.Join(err, job.Checkpoint(ctx, step+1, nil), fmt.Errorf("attempt %d, step %d", job.Attempt, step))
	})
	for _, want := range [][2]string{{"retry", "attempt 1, step 0"}, {"failed", "attempt 2, step 1"}} {
		outcome := jobstest.Run(t, shop.pool, handler, id)
		assert.Equal(t, want, [2]string{outcome.Status, outcome.Err.Error()})
	}
	assert.Contains(t, failure(t, func(t testing.TB) { jobstest.Run(t, shop.pool, handler, id) }), "it is failed")
}

func TestRequireEnqueuedWantsExactlyOneMatch(t *testing.T) {
	t.Parallel()
	pool := jobstest.NewDatabase(t)
	tx, err := pool.Begin(t.Context())
	require.NoError(t, err)
	defer func() { _ = tx.Rollback(t.Context()) }()
	const big = 1<<53 + 1
	sweep := jobs.Define[[]int]("sweep")
	added, err := jobs.EnqueueMany(t.Context(), tx, []jobs.Request{
		RenderInvoice.Request(Invoice{big}), RenderInvoice.Request(Invoice{2}), RenderInvoice.Request(Invoice{2}), sweep.Request(nil),
	})
	require.NoError(t, err)

	assert.Equal(t, added[0].ID, jobstest.RequireEnqueued(t, tx, RenderInvoice, Invoice{big}).ID)
	assert.Equal(t, added[3].ID, jobstest.RequireEnqueued(t, tx, sweep, nil).ID)
	missing := func(conn db.DBTX, order int64) string {
		return failure(t, func(t testing.TB) { jobstest.RequireEnqueued(t, conn, RenderInvoice, Invoice{order}) })
	}
	assert.Contains(t, missing(tx, big-1), "found 0 among the 3 of that kind\n\tjob 1: {\"OrderID\": 9007199254740993}")
	assert.Contains(t, missing(tx, 2), "found 2")
	assert.Contains(t, missing(pool, big), "found 0 among the 0")
}

func TestAJobThatCannotRunFailsTheTestAndSaysWhy(t *testing.T) {
	t.Parallel()
	shop := newShop(t, jobstest.NewDatabase(t))
	pool, render := shop.pool, RenderInvoice.Handle(shop.render)
	other := jobs.Define[int]("other").Handle(func(context.Context, *jobs.Job[int]) error { return nil })
	late := RenderInvoice.Handle(func(ctx context.Context, job *jobs.Job[Invoice]) error {
		defer jobstest.Freeze(ctx)
		return job.Finish(ctx, nil)
	})
	require.NoError(t, db.New(pool).PauseQueue(t.Context(), db.PauseQueueParams{Queue: "paused"}))
	order := func(opts ...jobs.Option) int64 { return shop.placeOrder(t, 1, opts...) }
	for want, misuse := range map[string]func(testing.TB){
		"no such job":         func(t testing.TB) { jobstest.Run(t, pool, render, 999) },
		`handler is for "oth`: func(t testing.TB) { jobstest.Run(t, pool, other, order()) },
		"queue is paused":     func(t testing.TB) { jobstest.Run(t, pool, render, order(jobs.Queue("paused"))) },
		"it is waiting":       func(t testing.TB) { jobstest.Run(t, pool, render, order(jobs.DependsOn(order()))) },
		"no attempt left":     func(t testing.TB) { jobstest.RunStale(t, pool, render, order(jobs.MaxAttempts(1))) },
		"never called Freeze": func(t testing.TB) { jobstest.RunFrozen(t, pool, render, order()) },
		"ended before Freeze": func(t testing.TB) { jobstest.RunFrozen(t, pool, late, order()) },
	} {
		assert.Contains(t, failure(t, misuse), want)
	}
}

func TestADatabaseOnAGivenServerIsNewAndIsDropped(t *testing.T) {
	server := jobstest.NewDatabase(t)
	nameOf := func(pool *pgxpool.Pool) (name string) {
		require.NoError(t, pool.QueryRow(t.Context(), "SELECT current_database()").Scan(&name))
		return name
	}
	exists := func(name string) (found bool) {
		require.NoError(t, server.QueryRow(t.Context(), "SELECT EXISTS (SELECT FROM pg_database WHERE datname = $1)", name).Scan(&found))
		return found
	}
	t.Setenv("FENCEQ_TEST_DATABASE_URL", server.Config().ConnString()+"&pool_max_conns=3&dbname="+nameOf(server))
	var name string
	t.Run("test", func(t *testing.T) {
		pool := jobstest.NewDatabase(t)
		name = nameOf(pool)
		assert.EqualValues(t, 3, pool.Config().MaxConns)
		assert.NotEqual(t, nameOf(server), name)
		assert.True(t, exists(name))
		assert.Empty(t, jobstest.Enqueued(t, pool, RenderInvoice), "it has the schema")
	})
	assert.False(t, exists(name))

	t.Setenv("FENCEQ_TEST_DATABASE_URL", "password=secret")
	assert.Equal(t, "jobstest: FENCEQ_TEST_DATABASE_URL must be a postgres:// URL", failure(t, func(t testing.TB) { jobstest.NewDatabase(t) }))
}

// failure returns the message with which fn ends its test.
func failure(t *testing.T, fn func(testing.TB)) string {
	spy := &spyT{TB: t}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		fn(spy)
	}()
	<-ended
	return spy.message
}

type spyT struct {
	testing.TB
	message string
}

func (s *spyT) Fatalf(format string, args ...any) {
	s.message = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func TestAWaitThatCannotBeEndedIsReported(t *testing.T) {
	t.Parallel()
	shop := newShop(t, jobstest.NewDatabase(t))
	id := shop.placeOrder(t, 1)
	paid := workflow.NewSignal[int]("paid")
	handler := RenderInvoice.Handle(func(ctx context.Context, job *jobs.Job[Invoice]) error {
		_, err := paid.Await(ctx, job, "payment", 0)
		return err
	})
	assert.Equal(t, "suspended", jobstest.Run(t, shop.pool, handler, id).Status)
	assert.Contains(t, failure(t, func(t testing.TB) { jobstest.Run(t, shop.pool, handler, id) }), "use Signal or ExpireWait")
	assert.Contains(t, failure(t, func(t testing.TB) { jobstest.ExpireWait(t, shop.pool, id) }), "not waiting in a sleep or with a timeout")

	jobstest.Signal(t, shop.pool, paid, id, 1)
	assert.Equal(t, "done", jobstest.Run(t, shop.pool, handler, id).Status)
	assert.Contains(t, failure(t, func(t testing.TB) { jobstest.Signal(t, shop.pool, paid, id, 2) }), "has ended")
}
