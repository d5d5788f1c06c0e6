package together_test

import (
	"context"
	"encoding/json"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/fenceq/fenceq/internal/testkit/faultproxy"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
	"github.com/fenceq/fenceq/jobs/jobstest"
	"github.com/fenceq/fenceq/jobs/telemetry"
)

func finish(ctx context.Context, b *batch) error {
	return b.Finish(ctx, func(tx pgx.Tx, accepted []*job) error { return insert(ctx, tx, accepted...) })
}

func finishAfter(g *gate) func(context.Context, *batch) error {
	return func(ctx context.Context, b *batch) error {
		g.pass()
		return finish(ctx, b)
	}
}

func numbered(b *batch, n int) *job {
	return b.Jobs[slices.IndexFunc(b.Jobs, func(j *job) bool { return j.Args == n })]
}

func TestABatchTakesOneSlotAndOtherKindsKeepTheirConcurrency(t *testing.T) {
	pool := newDatabase(t)
	testdb.Exec(t, pool, "SELECT fenceq.enqueue_job('other', '-1') FROM generate_series(1, 3)")
	enqueue(t, pool, "default", 1, 2, 3, 4, 5, 6)
	other := newGate(t)
	w := start(t, pool, jobs.Config{Concurrency: 1}, work.HandleBatch(3, never, finish),
		jobs.Define[int]("other").Handle(func(context.Context, *job) error { other.pass(); return nil }))
	w.expect("done", 1, 2, 3, 4, 5, 6)
	requireDoneOnce(t, pool, 1, 2, 3, 4, 5, 6)
	assert.Equal(t, 2, transactions(t, pool))
	receive(t, other.reached)
	assert.Equal(t, 1, testdb.Get[int](t, pool, "SELECT count(*) FROM fenceq.jobs WHERE state = 'running'"))
}

func TestOneMoreBatchFillsWhileTheOthersRun(t *testing.T) {
	pool := newDatabase(t)
	enqueue(t, pool, "default", 1, 2, 3, 4, 5, 6)
	g := newGate(t)
	w := start(t, pool, jobs.Config{Concurrency: 1}, work.HandleBatch(2, never, finishAfter(g)))
	receive(t, g.reached)
	assert.Equal(t, 4, testdb.Get[int](t, pool, "SELECT count(*) FROM fenceq.jobs WHERE state = 'running'"))
	assert.Empty(t, g.reached)
	g.open()
	w.expect("done", 1, 2, 3, 4, 5, 6)
}

func TestABatchThatIsNotFullStartsAfterItsWait(t *testing.T) {
	pool := newDatabase(t)
	w := start(t, pool, jobs.Config{}, work.HandleBatch(100, 20*time.Millisecond, finish),
		jobs.HandleAny(func(context.Context, *jobs.Job[json.RawMessage]) error { return assert.AnError }))
	enqueue(t, pool, "default", 1, 2)
	w.expect("done", 1, 2)
	requireDoneOnce(t, pool, 1, 2)
}

func TestABatchThatIsFillingLeavesHandleAnyItsSlots(t *testing.T) {
	pool := newDatabase(t)
	g := newGate(t)
	enqueue(t, pool, "default", 1, 2, 3, 4)
	w := start(t, pool, jobs.Config{Concurrency: 1}, work.HandleBatch(2, never, finishAfter(g)),
		jobs.HandleAny(func(context.Context, *jobs.Job[json.RawMessage]) error { return nil }))
	awaitRunning := func(n int) {
		testdb.Eventually(t, "the jobs are claimed", func() bool {
			return testdb.Get[int](t, pool, "SELECT count(*) FROM fenceq.jobs WHERE state = 'running'") == n
		})
	}
	awaitRunning(4)
	enqueue(t, pool, "default", 5) // the batch handler is full, so the claim for every kind brings it
	awaitRunning(5)
	g.open()
	testdb.Exec(t, pool, "SELECT fenceq.enqueue_job('other', '-1')")
	w.expect("done", -1)
}

func TestEachJobOfABatchHasItsOwnOutcomeAndSpan(t *testing.T) {
	pool := newDatabase(t)
	enqueue(t, pool, "default", 1, 2, 3, 4, 5, 6, 7, 8, 9)
	testdb.Exec(t, pool, `SELECT fenceq.enqueue_job('work', '"text"')`)
	spans := tracetest.NewSpanRecorder()
	traces := telemetry.Traces(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)))
	w := start(t, pool, jobs.Config{Middleware: []jobs.Middleware{traces}}, work.HandleBatch(10, never, func(ctx context.Context, b *batch) error {
		assert.Len(t, b.Jobs, 9)
		b.Fail(numbered(b, 2), assert.AnError)
		b.Fail(numbered(b, 3), jobs.Permanent(assert.AnError))
		b.Fail(numbered(b, 4), jobs.Snooze(never))
		assert.NoError(t, numbered(b, 5).SetResult("\x00"))
		assert.NoError(t, numbered(b, 6).SetResult("six"))
		assert.NoError(t, numbered(b, 7).Finish(ctx, func(tx pgx.Tx) error { return insert(ctx, tx, numbered(b, 7)) }))
		assert.NoError(t, numbered(b, 9).Checkpoint(ctx, 1, nil))
		return b.Finish(ctx, func(tx pgx.Tx, accepted []*job) error {
			b.Fail(numbered(b, 8), assert.AnError)
			return insert(ctx, tx, accepted...)
		})
	}))
	assert.NoError(t, w.expect("done", 1, 6, 7, 9).Err)
	assert.ErrorIs(t, w.expect("retry", 2, 8).Err, assert.AnError)
	assert.ErrorContains(t, w.expect("retry", "text").Err, "decode args")
	assert.ErrorContains(t, w.expect("failed", 3, 5).Err, "the result cannot be stored")
	w.expect("released", 4)
	requireDoneOnce(t, pool, 1, 6, 7, 9)
	assert.Equal(t, "six", testdb.Get[string](t, pool, "SELECT result->>0 FROM fenceq.jobs WHERE args = '6'"))
	w.stop()
	assert.Len(t, spans.Ended(), 10)
}

func TestWhatABatchHandlerReturnsCountsForAllItsJobs(t *testing.T) {
	for name, c := range map[string]struct {
		fn     func(context.Context, *batch) error
		status string
	}{
		"nil":   {func(context.Context, *batch) error { return nil }, "done"},
		"error": {func(context.Context, *batch) error { return assert.AnError }, "retry"},
		"panic in Finish": {func(ctx context.Context, b *batch) error {
			return b.Finish(ctx, func(pgx.Tx, []*job) error { panic("oops") })
		}, "retry"},
		"ignored error of Finish": {func(ctx context.Context, b *batch) error {
			_ = b.Finish(ctx, func(tx pgx.Tx, _ []*job) error { return exec(ctx, tx, "INSERT INTO effects (once) VALUES (1), (1)") })
			return nil
		}, "retry"},
	} {
		t.Run(name, func(t *testing.T) {
			pool := newDatabase(t)
			enqueue(t, pool, "default", 1, 2)
			start(t, pool, jobs.Config{}, work.HandleBatch(2, never, c.fn)).expect(c.status, 1, 2)
			assert.Empty(t, effects(t, pool))
		})
	}
}

func TestAStaleJobIsLeftOutOfItsBatchAndALockedOneFollows(t *testing.T) {
	pool := newDatabase(t)
	enqueue(t, pool, "default", 1, 2, 3, 4)
	g := newGate(t)
	w := start(t, pool, jobs.Config{}, work.HandleBatch(4, never, finishAfter(g)))
	receive(t, g.reached)
	cancel(t, pool, 2)
	unlock := lockRow(t, pool, 3)
	g.open()
	testdb.Eventually(t, "the others commit", func() bool { return slices.Equal(effects(t, pool), []int{1, 4}) })
	unlock()
	assert.NoError(t, w.expect("done", 1, 3, 4).Err)
	assert.True(t, w.expect("lost", 2).Refused)
	requireDoneOnce(t, pool, 1, 3, 4)
}

func TestAJobWhoseCheckpointTheDatabaseHasLostIsLeftOut(t *testing.T) {
	pool := newDatabase(t)
	enqueue(t, pool, "default", 1, 2, 3)
	w := start(t, pool, jobs.Config{}, work.HandleBatch(3, never, func(ctx context.Context, b *batch) error {
		for _, j := range b.Jobs {
			assert.NoError(t, j.Checkpoint(ctx, j.Args, nil))
		}
		_, err := pool.Exec(ctx, "UPDATE fenceq.live_job SET checkpoint = NULL WHERE args = '2'") // as a failover can
		assert.NoError(t, err)
		return finish(ctx, b)
	}))
	w.expect("done", 1, 3)
	assert.ErrorContains(t, w.expect("lost", 2).Err, "no longer has this attempt's last checkpoint")
	requireDoneOnce(t, pool, 1, 3)
}

func TestALostCommitOfABatchLeavesEachEffectOnce(t *testing.T) {
	for _, lost := range []string{"reply", "request"} {
		t.Run(lost, func(t *testing.T) {
			pool := newDatabase(t)
			proxy := faultproxy.Start(t, urlOf(pool))
			enqueue(t, pool, "default", 1, 2, 3)
			var sprung <-chan struct{}
			if lost == "reply" {
				sprung = proxy.LoseReply(faultproxy.CommitReply)
			} else {
				sprung = proxy.LoseRequest(faultproxy.CommitRequest)
			}
			w := start(t, testdb.Open(t, proxy.URL), jobs.Config{}, work.HandleBatch(3, never, finish))
			assert.NoError(t, w.expect("done", 1, 2, 3).Err)
			receive(t, sprung)
			requireDoneOnce(t, pool, 1, 2, 3)
		})
	}
}

func TestLeasesAreRenewedWhileABatchFillsAndRuns(t *testing.T) {
	pool := newDatabase(t)
	g := newGate(t)
	w := start(t, pool, jobs.Config{Lease: 3 * time.Second}, work.HandleBatch(2, never, finishAfter(g)))
	outlastLeases := func() {
		testdb.Eventually(t, "a lease has passed", func() bool {
			return testdb.Get[bool](t, pool, "SELECT bool_and(coalesce(started_at < now() - interval '3 s', false)) FROM fenceq.jobs")
		})
	}
	enqueue(t, pool, "default", 1)
	outlastLeases()
	enqueue(t, pool, "default", 2)
	outlastLeases()
	g.open()
	w.expect("done", 1, 2)
	requireDoneOnce(t, pool, 1, 2)
}

func awaitContext(g *gate) func(context.Context, *batch) error {
	return func(ctx context.Context, _ *batch) error {
		g.reached <- struct{}{}
		<-ctx.Done()
		return context.Cause(ctx)
	}
}

func TestABatchTimesOut(t *testing.T) {
	pool := newDatabase(t)
	enqueue(t, pool, "default", 1, 2)
	w := start(t, pool, jobs.Config{}, work.HandleBatch(3, 200*time.Millisecond, awaitContext(newGate(t))).WithTimeout(time.Millisecond))
	assert.ErrorContains(t, w.expect("retry", 1, 2).Err, "timed out after 1ms")
}

func TestABatchIsCancelledWhenAllItsLeasesAreLost(t *testing.T) {
	pool := newDatabase(t)
	enqueue(t, pool, "default", 1, 2)
	g := newGate(t)
	w := start(t, pool, jobs.Config{Lease: 3 * time.Second}, work.HandleBatch(2, never, func(ctx context.Context, b *batch) error {
		assert.ErrorIs(t, awaitContext(g)(ctx, b), jobs.ErrLeaseLost)
		assert.ErrorIs(t, finish(ctx, b), jobs.ErrLeaseLost)
		return nil
	}))
	receive(t, g.reached)
	cancel(t, pool, 1)
	cancel(t, pool, 2)
	assert.ErrorIs(t, w.expect("lost", 1, 2).Err, jobs.ErrLeaseLost)
}

func TestADrainRunsTheBatchThatIsFillingAndHandsBackOneThatOutlastsIt(t *testing.T) {
	for status, grace := range map[string]time.Duration{"done": never, "released": -1} {
		t.Run(status, func(t *testing.T) {
			pool := newDatabase(t)
			enqueue(t, pool, "default", 1, 2)
			g := newGate(t)
			handler := work.HandleBatch(3, never, finish)
			if status == "released" {
				handler = work.HandleBatch(2, never, awaitContext(g))
			}
			w := start(t, pool, jobs.Config{Grace: grace}, handler)
			testdb.Eventually(t, "both are claimed", func() bool {
				return testdb.Get[bool](t, pool, "SELECT bool_and(state = 'running') FROM fenceq.jobs")
			})
			if status == "released" {
				receive(t, g.reached)
			}
			w.stop()
			w.expect(status, 1, 2)
		})
	}
}

func TestMiddlewareCanKeepAJobFromItsBatch(t *testing.T) {
	pool := newDatabase(t)
	enqueue(t, pool, "default", 1, 2, 3)
	refuse := func(ctx context.Context, j *jobs.Job[json.RawMessage], next func(context.Context) error) error {
		if string(j.Args) == "2" {
			return assert.AnError
		}
		return next(ctx)
	}
	w := start(t, pool, jobs.Config{Middleware: []jobs.Middleware{refuse}}, work.HandleBatch(3, 0, finish))
	w.expect("retry", 2)
	w.expect("done", 1, 3)
	requireDoneOnce(t, pool, 1, 3)
}

func TestTheTestHelpersRunBatchHandlers(t *testing.T) {
	pool := newDatabase(t)
	enqueue(t, pool, "default", 1, 2, 3, 4)
	ids := testdb.Get[[]int64](t, pool, "SELECT array(SELECT id FROM fenceq.jobs ORDER BY args)")
	var staleErr atomic.Value
	handler := work.HandleBatch(100, never, func(ctx context.Context, b *batch) error {
		if len(b.Jobs) == 3 {
			b.Fail(numbered(b, 2), assert.AnError)
		}
		err := finish(ctx, b)
		if err != nil {
			staleErr.Store(err)
		}
		return err
	})
	outcomes := jobstest.RunBatch(t, pool, handler, ids[:3]...)
	assert.Equal(t, []jobs.Outcome{{Status: "done"}, {Status: "retry", Err: assert.AnError}, {Status: "done"}}, outcomes)
	assert.Equal(t, "done", jobstest.Run(t, pool, handler, ids[1]).Status)
	takeover := jobstest.RunStale(t, pool, handler, ids[3])
	assert.Equal(t, "done", takeover.Successor.Status)
	assert.True(t, takeover.Stale.Refused)
	assert.ErrorIs(t, staleErr.Load().(error), jobs.ErrLeaseLost)
	assert.Equal(t, []int{1, 2, 3, 4}, effects(t, pool))
}

func TestRunRefusesABatchSizeOrWaitOutOfRange(t *testing.T) {
	pool := newDatabase(t)
	require.ErrorContains(t, jobs.Run(t.Context(), pool, jobs.Config{}, work.HandleBatch(0, 0, finish)), "from 1 to 10000")
	require.ErrorContains(t, jobs.Run(t.Context(), pool, jobs.Config{}, work.HandleBatch(1, -1, finish)), "must not be negative")
}
