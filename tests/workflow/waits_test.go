package workflow_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/internal/worker"
	"github.com/fenceq/fenceq/jobs"
	"github.com/fenceq/fenceq/jobs/jobstest"
	"github.com/fenceq/fenceq/jobs/workflow"
)

func TestAWorkerResumesEachSortOfWaitAtNoCostAndLogsNothing(t *testing.T) {
	pool := newDatabase(t)
	id := enqueue(t, pool, jobs.MaxAttempts(1))
	var log strings.Builder
	cfg := jobs.Config{Concurrency: 1, Poll: never, Logger: slog.New(slog.NewTextHandler(&log, nil))}
	outcomes := start(t, pool, cfg, child.Handle(func(context.Context, *job) error { return nil }), flow.Handle(func(ctx context.Context, j *job) error {
		said, err := answer.Await(ctx, j, "answer", 0)
		if err != nil {
			return err
		}
		_, err = workflow.Write(ctx, j, "child", func(tx pgx.Tx) (int64, error) { return child.Enqueue(ctx, tx, 0, jobs.ChildOf(j.ID)) })
		if err != nil {
			return err
		}
		if _, err := workflow.AwaitChildren(ctx, j, "children", 0); err != nil {
			return err
		}
		if err := workflow.Sleep(ctx, j, "nap", 50*time.Millisecond); err != nil {
			return err
		}
		return j.SetResult(said)
	}))
	assert.Equal(t, jobs.Outcome{Status: "suspended"}, receive(t, outcomes))
	assert.Equal(t, "waiting", state(t, pool, id))
	jobstest.Signal(t, pool, answer, id, "yes")
	for done := 0; done < 2; { // the child, and then the workflow
		if out := receive(t, outcomes); out.Status != "suspended" {
			require.Equal(t, jobs.Outcome{Status: "done"}, out)
			done++
		}
	}

	var said string
	require.NoError(t, jobs.Wait(t.Context(), pool, id, &said))
	assert.Equal(t, "yes", said)
	assert.Empty(t, log.String())
}

func TestAHandlerThatSwallowsItsSuspensionCanDoNothingMore(t *testing.T) {
	pool := newDatabase(t)
	for _, returned := range []error{nil, jobs.Permanent(errBroken)} {
		id := enqueue(t, pool)
		out := attempt(t, pool, id, "suspended", func(ctx context.Context, j *job) error {
			assert.ErrorIs(t, workflow.Sleep(ctx, j, "nap", never), workflow.ErrSuspended)
			assert.ErrorIs(t, context.Cause(ctx), workflow.ErrSuspended)

			ctx = context.WithoutCancel(ctx)
			effect := func(tx pgx.Tx) error { _, err := insert(ctx, tx, "late"); return err }
			_, writeErr := write(ctx, j, "write")
			_, callErr := workflow.Call(ctx, j, "call", func(context.Context, string) (any, error) {
				t.Error("a call was made after the suspension")
				return nil, nil
			})
			for _, err := range []error{writeErr, callErr, workflow.Sleep(ctx, j, "again", 0), j.Checkpoint(ctx, 1, effect), j.Finish(ctx, effect)} {
				assert.ErrorIs(t, err, workflow.ErrSuspended)
			}
			return returned
		})
		if returned != nil {
			assert.Equal(t, returned, out.Err)
		}
		assert.Equal(t, "waiting", state(t, pool, id))
	}
	assert.Empty(t, effects(t, pool))
}

func TestAHandlerThatSuspendsItsJobThroughSQLHasNotLostIt(t *testing.T) {
	pool := newDatabase(t)
	id := enqueue(t, pool)
	out := attempt(t, pool, id, "released", func(ctx context.Context, j *job) error {
		_, err := pool.Exec(ctx, "SELECT fenceq.await_signal($1, $2, 'wait', 'answer')", j.ID, j.Epoch())
		return err
	})
	assert.Equal(t, jobs.Outcome{Status: "released"}, out)
	assert.Equal(t, "waiting", state(t, pool, id))
}

func TestARenewalCancelsAHandlerThatHasSuspendedItsJobThroughSQL(t *testing.T) {
	pool := newDatabase(t)
	id := enqueue(t, pool)
	claim, err := db.New(pool).ClaimJob(t.Context(), db.ClaimJobParams{Owner: "test", Lease: new(never), JobID: &id})
	require.NoError(t, err)
	testdb.Exec(t, pool, "SELECT fenceq.await_signal($1, $2, 'wait', 'answer')", id, claim.Epoch)
	handler := worker.HandlerOf(flow.Handle(func(ctx context.Context, _ *job) error {
		<-ctx.Done()
		return nil
	}))
	// On a slow machine the worker can give the lease up before its renewal is answered.
	for lease := 200 * time.Millisecond; ; lease *= 2 {
		out, err := worker.RunOnce(t.Context(), pool, handler, claim, worker.Once{Lease: lease})
		require.NoError(t, err)
		if !strings.Contains(fmt.Sprint(out.Err), "could not be renewed in time") {
			assert.Equal(t, worker.Outcome{Status: "released"}, out)
			return
		}
	}
}

func TestEarlySignalsAreTakenInOrderAndOnce(t *testing.T) {
	pool := newDatabase(t)
	id := enqueue(t, pool)
	for _, send := range []struct {
		key, payload string
		sent         bool
	}{{"1", "first", true}, {"1", "repeat", false}, {"2", "second", true}} {
		sent, err := answer.SendOnce(t.Context(), pool, id, send.key, send.payload)
		require.NoError(t, err)
		assert.Equal(t, send.sent, sent)
	}
	_, err := answer.Send(t.Context(), pool, id, "\x00")
	assert.ErrorContains(t, err, "NUL")

	var heard []string
	handler := func(ctx context.Context, j *job) error {
		heard = nil
		for _, step := range []string{"1", "2", "3"} {
			said, err := answer.Await(ctx, j, step, never)
			if err != nil {
				return err
			}
			heard = append(heard, said)
		}
		return nil
	}
	attempt(t, pool, id, "suspended", handler)
	jobstest.Signal(t, pool, answer, id, "third")
	attempt(t, pool, id, "done", handler)
	assert.Equal(t, []string{"first", "second", "third"}, heard)
}

func TestAPayloadOfTheWrongTypeFailsItsWaitUntilThatIsRenamed(t *testing.T) {
	pool := newDatabase(t)
	id := enqueue(t, pool)
	testdb.Exec(t, pool, "SELECT fenceq.send_signal($1, 'answer', '7')", id)
	jobstest.Signal(t, pool, answer, id, "yes")
	awaitAs := func(step string) func(context.Context, *job) error {
		return func(ctx context.Context, j *job) error {
			_, err := answer.Await(ctx, j, step, 0)
			return err
		}
	}
	for range 2 {
		assert.ErrorContains(t, attempt(t, pool, id, "retry", awaitAs("first")).Err, "decode its result into string")
	}
	attempt(t, pool, id, "done", awaitAs("second"))
}

func TestATimeoutStandsInAReplayThoughTheSignalHasCome(t *testing.T) {
	pool := newDatabase(t)
	id := enqueue(t, pool)
	handler := func(ctx context.Context, j *job) error {
		_, err := answer.Await(ctx, j, "answer", never)
		return err
	}
	attempt(t, pool, id, "suspended", handler)
	jobstest.ExpireWait(t, pool, id)
	assert.ErrorIs(t, attempt(t, pool, id, "retry", handler).Err, workflow.ErrTimeout)
	jobstest.Signal(t, pool, answer, id, "late")
	assert.ErrorIs(t, attempt(t, pool, id, "retry", handler).Err, workflow.ErrTimeout)
}

func TestAWaitKeepsItsDeadlineUntilNewCodeDropsIt(t *testing.T) {
	pool := newDatabase(t)
	id := enqueue(t, pool)
	drain := func(fn func(context.Context, *job) error) string {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		require.NoError(t, jobs.Run(ctx, pool, jobs.Config{UntilEmpty: true}, flow.Handle(fn)))
		require.NoError(t, ctx.Err(), "a waiting job must not keep the worker")
		return state(t, pool, id)
	}
	assert.Equal(t, "waiting", drain(func(ctx context.Context, j *job) error { return workflow.Sleep(ctx, j, "nap", never) }))
	testdb.Exec(t, pool, "SELECT fenceq.retry_job($1)", id)
	assert.Equal(t, "waiting", drain(func(ctx context.Context, j *job) error { return workflow.Sleep(ctx, j, "nap", 0) }))
	testdb.Exec(t, pool, "SELECT fenceq.retry_job($1)", id)
	assert.Equal(t, "done", drain(func(context.Context, *job) error { return nil }))
}

func TestATimeThatHasPassedDoesNotSuspend(t *testing.T) {
	pool := newDatabase(t)
	attempt(t, pool, enqueue(t, pool), "done", func(ctx context.Context, j *job) error {
		_, err := answer.Await(ctx, j, "answer", -time.Second)
		assert.ErrorIs(t, err, workflow.ErrTimeout)
		return workflow.Sleep(ctx, j, "nap", -time.Second)
	})
}

func TestAWaitThatIsRefusedFailsTheAttempt(t *testing.T) {
	pool := newDatabase(t)
	out := attempt(t, pool, enqueue(t, pool), "retry", func(ctx context.Context, j *job) error {
		_, err := workflow.NewSignal[int]("").Await(ctx, j, "answer", 0)
		return err
	})
	assert.ErrorContains(t, out.Err, "signal")
}

func TestEveryWayToEnqueueMakesChildrenThatAreCounted(t *testing.T) {
	pool := newDatabase(t)
	id := enqueue(t, pool)
	var counts workflow.Progress
	handler := func(ctx context.Context, j *job) error {
		assert.Zero(t, j.ParentID)
		_, err := workflow.Write(ctx, j, "children", func(tx pgx.Tx) (any, error) {
			mine := jobs.ChildOf(j.ID)
			_, single := child.Enqueue(ctx, tx, 1, mine)
			_, alike := jobs.EnqueueMany(ctx, tx, []jobs.Request{child.Request(2, mine), child.Request(3, mine)})
			_, mixed := jobs.EnqueueMany(ctx, tx, []jobs.Request{child.Request(4, mine), child.Request(5, jobs.ChildOf(j.ParentID))})
			return nil, errors.Join(single, alike, mixed)
		})
		if err == nil {
			counts, err = workflow.AwaitChildren(ctx, j, "wait", never)
		}
		return err
	}
	attempt(t, pool, id, "suspended", handler)
	runChild(t, pool, 1, id, nil)
	runChild(t, pool, 2, id, errBroken)
	runChild(t, pool, 5, 0, nil)
	testdb.Exec(t, pool, "SELECT fenceq.cancel_job($1)", jobstest.RequireEnqueued(t, pool, child, 3).ID)

	jobstest.ExpireWait(t, pool, id)
	atTimeout := workflow.Progress{Unfinished: 1, Done: 1, Failed: 1, Cancelled: 1}
	assert.ErrorIs(t, attempt(t, pool, id, "retry", handler).Err, workflow.ErrTimeout)
	assert.Equal(t, atTimeout, counts)

	runChild(t, pool, 4, id, nil)
	attempt(t, pool, id, "retry", handler)
	assert.Equal(t, atTimeout, counts)
	now, err := workflow.GetProgress(t.Context(), pool, id)
	require.NoError(t, err)
	assert.Equal(t, workflow.Progress{Done: 2, Failed: 1, Cancelled: 1}, now)

	assert.ErrorContains(t, child.Schedule(t.Context(), pool, "children", jobs.Every(never), 0, jobs.ChildOf(id)), "ChildOf")
}

func runChild(t *testing.T, pool *pgxpool.Pool, args int, parentID int64, result error) {
	enqueued := jobstest.RequireEnqueued(t, pool, child, args)
	out := jobstest.Run(t, pool, child.Handle(func(_ context.Context, j *job) error {
		assert.Equal(t, parentID, j.ParentID)
		assert.True(t, enqueued.CreatedAt.Equal(j.EnqueuedAt))
		return result
	}), enqueued.ID)
	require.Equal(t, result, out.Err)
}

func TestEachJobOfABatchHasItsOwnStepsAndWaits(t *testing.T) {
	pool := newDatabase(t)
	answered, unanswered := enqueue(t, pool), enqueue(t, pool)
	jobstest.Signal(t, pool, answer, answered, "yes")
	handler := flow.HandleBatch(2, never, func(ctx context.Context, batch *jobs.Batch[int]) error {
		for _, j := range batch.Jobs {
			_, err := write(ctx, j, "a")
			if err == nil {
				_, err = answer.Await(ctx, j, "answer", 0)
			}
			batch.Fail(j, err)
		}
		return batch.Finish(ctx, nil)
	})
	assert.Equal(t, []jobs.Outcome{{Status: "suspended"}, {Status: "done"}}, jobstest.RunBatch(t, pool, handler, unanswered, answered))
	jobstest.Signal(t, pool, answer, unanswered, "yes")
	assert.Equal(t, []jobs.Outcome{{Status: "done"}}, jobstest.RunBatch(t, pool, handler, unanswered))
	assert.Equal(t, []string{"a", "a"}, effects(t, pool))
}
