// Package rename_test runs the two versions of a program that docs/renaming.md describes.
package rename_test

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
)

func TestMain(m *testing.M) { testdb.Main(m) }

type Receipt struct{ OrderID int }

var (
	SendReceipt = jobs.Define[Receipt]("send_receipt")
	formerName  = jobs.Define[Receipt]("email_receipt") // nothing enqueues it any more
)

func send(_ context.Context, job *jobs.Job[Receipt]) error { return job.SetResult(job.Args.OrderID) }

func oldVersion(ctx context.Context, pool *pgxpool.Pool, cfg jobs.Config) error {
	return jobs.Run(ctx, pool, cfg, formerName.Handle(send))
}

func newVersion(ctx context.Context, pool *pgxpool.Pool, cfg jobs.Config) error {
	return jobs.Run(ctx, pool, cfg, SendReceipt.Handle(send), formerName.Handle(send))
}

func TestOldWorkersLeaveTheNewNameAndNewWorkersTakeBoth(t *testing.T) {
	t.Parallel()
	pool, ctx, untilEmpty := testdb.New(t), t.Context(), jobs.Config{UntilEmpty: true}
	enqueue := func(kind jobs.Kind[Receipt], order int, opts ...jobs.Option) {
		_, err := kind.Enqueue(ctx, pool, Receipt{order}, opts...)
		require.NoError(t, err)
	}
	standing := func() []string {
		return testdb.Get[[]string](t, pool, "SELECT array(SELECT concat_ws(' ', state, attempt, result) FROM fenceq.jobs ORDER BY id)")
	}

	enqueue(SendReceipt, 1, jobs.Unique("order 1"))
	enqueue(formerName, 1, jobs.Unique("order 1")) // no duplicate: a key belongs to a kind
	require.NoError(t, oldVersion(ctx, pool, untilEmpty))
	assert.Equal(t, []string{"pending 0", "done 1 1"}, standing())

	enqueue(formerName, 2)
	require.NoError(t, newVersion(ctx, pool, untilEmpty))
	assert.Equal(t, []string{"done 1 1", "done 1 1", "done 1 2"}, standing())
}

func TestAScheduleTakesTheNewNameAndKeepsItsNextTick(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	const nextTick = "SELECT next_tick FROM fenceq.schedules WHERE kind = $1"
	require.NoError(t, formerName.Schedule(t.Context(), pool, "receipts", jobs.Every(time.Hour), Receipt{}))
	before := testdb.Get[time.Time](t, pool, nextTick, formerName.Name())
	require.NoError(t, SendReceipt.Schedule(t.Context(), pool, "receipts", jobs.Every(time.Hour), Receipt{}))
	assert.Equal(t, before, testdb.Get[time.Time](t, pool, nextTick, SendReceipt.Name()))
}
