package runtime_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
)

func TestAStaleAttemptCommitsNothingHoweverItEnds(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(context.Context, *job) error{
		"Finish":         func(ctx context.Context, j *job) error { return j.Finish(ctx, effect(ctx, j)) },
		"Checkpoint":     func(ctx context.Context, j *job) error { return j.Checkpoint(ctx, 1, effect(ctx, j)) },
		"batched finish": func(context.Context, *job) error { return nil },
		"failure":        func(context.Context, *job) error { return jobs.Permanent(errors.New("late")) },
		"snooze":         func(context.Context, *job) error { return jobs.Snooze(0) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pool := withEffects(t)
			id := enqueue(t, pool)
			frozen := newGate(t)
			handler := work.Handle(func(ctx context.Context, j *job) error {
				assert.NoError(t, j.SetResult(j.Attempt))
				if j.Attempt == 1 {
					frozen.pass()
					return end(ctx, j)
				}
				return j.Finish(ctx, effect(ctx, j))
			})
			cfg := jobs.Config{Concurrency: 1, Lease: never, Owner: "same name"}
			stale := start(t, pool, cfg, handler)
			receive(t, frozen.reached)
			testdb.Unannounced(t, pool, "SELECT fenceq.expire_lease($1)", id)
			drain(t, pool, cfg, handler).expect("done")

			frozen.open()
			out := stale.expect("lost")
			assert.ErrorIs(t, out.Err, jobs.ErrLeaseLost)
			assert.True(t, out.Refused)
			assert.Equal(t, []int{2}, effects(t, pool))
			assert.Equal(t, "done 2", column[string](t, pool, id, "state || ' ' || result"))
		})
	}
}

func TestAFailedFinishCommitsNothingAndFailsTheAttempt(t *testing.T) {
	t.Parallel()
	pool := withEffects(t)
	testdb.Exec(t, pool, "CREATE TABLE once (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
	bodies := []func(context.Context, *job, pgx.Tx) error{
		func(context.Context, *job, pgx.Tx) error { return errors.New("no") },
		func(context.Context, *job, pgx.Tx) error { panic("no") },
		func(ctx context.Context, _ *job, tx pgx.Tx) error { return tx.Rollback(ctx) },
		func(ctx context.Context, j *job, _ pgx.Tx) error { return j.Checkpoint(ctx, 1, nil) },
		func(ctx context.Context, _ *job, tx pgx.Tx) error {
			_, _ = tx.Exec(ctx, "SELECT 1/0")
			return nil
		},
		func(ctx context.Context, _ *job, tx pgx.Tx) error {
			_, err := tx.Exec(ctx, "INSERT INTO once VALUES (1), (1)") // fails at COMMIT
			return err
		},
	}
	enqueueN(t, pool, len(bodies), jobs.MaxAttempts(1))
	var calls atomic.Int64
	drain(t, pool, jobs.Config{}, work.Handle(func(ctx context.Context, j *job) error {
		assert.Error(t, j.Finish(ctx, func(tx pgx.Tx) error {
			calls.Add(1)
			return errors.Join(effect(ctx, j)(tx), bodies[j.Args.N](ctx, j, tx))
		}))
		return nil // the mistake that must not finish the job without its writes
	}))
	assert.Equal(t, len(bodies), count(t, pool, "state = 'failed'"))
	assert.EqualValues(t, len(bodies), calls.Load(), "none of these is worth a retry")
	assert.Empty(t, effects(t, pool))
}

func TestAFinishStandsWhateverTheHandlerDoesNext(t *testing.T) {
	t.Parallel()
	pool := withEffects(t)
	id := enqueue(t, pool)
	w := drain(t, pool, jobs.Config{}, work.Handle(func(ctx context.Context, j *job) error {
		assert.NoError(t, j.Finish(ctx, effect(ctx, j)))
		assert.Error(t, j.SetResult(1))
		return j.Finish(ctx, effect(ctx, j))
	}))
	assert.ErrorContains(t, w.expect("done").Err, "already ended")
	assert.Equal(t, "done 1", standing(t, pool, id))
	assert.Equal(t, []int{1}, effects(t, pool))
}

func TestTheNextAttemptResumesFromTheLastCommittedCheckpoint(t *testing.T) {
	t.Parallel()
	pool := withEffects(t)
	enqueue(t, pool)
	var epochs []int64
	w := drain(t, pool, jobs.Config{Concurrency: 1}, work.Handle(func(ctx context.Context, j *job) error {
		epochs = append(epochs, j.Epoch())
		var state task
		found, err := j.LastCheckpoint(&state)
		assert.NoError(t, err)
		if j.Attempt == 2 {
			assert.Equal(t, task{N: 2}, state)
			return nil
		}
		assert.False(t, found)
		assert.NoError(t, j.Checkpoint(ctx, task{N: 1}, nil))
		assert.NoError(t, j.Checkpoint(ctx, task{N: 2}, effect(ctx, j)))
		return j.Checkpoint(ctx, task{N: 3}, func(tx pgx.Tx) error { return errors.Join(effect(ctx, j)(tx), errors.New("no")) })
	}).WithBackoff(atOnce))
	assert.Len(t, w.outcomes, 2)
	assert.Equal(t, []int{1}, effects(t, pool))
	assert.Greater(t, epochs[1], epochs[0])
}

func TestSerializationFailuresAndDeadlocksAreRetriedWithinTheAttempt(t *testing.T) {
	t.Parallel()
	pool := withEffects(t)
	enqueue(t, pool)
	codes := []string{"40001", "40P01"}
	drain(t, pool, jobs.Config{}, work.Handle(func(ctx context.Context, j *job) error {
		return j.Finish(ctx, func(tx pgx.Tx) error {
			err := effect(ctx, j)(tx)
			if len(codes) > 0 {
				_, err = tx.Exec(ctx, fmt.Sprintf("DO $$BEGIN RAISE SQLSTATE '%s'; END$$", codes[0]))
				codes = codes[1:]
			}
			return err
		})
	})).expect("done")
	assert.Empty(t, codes)
	assert.Equal(t, []int{1}, effects(t, pool))
}

func withIsolation(t *testing.T, pool *pgxpool.Pool, level string) *pgxpool.Pool {
	testdb.Exec(t, pool, fmt.Sprintf("ALTER DATABASE %s SET default_transaction_isolation = '%s'", pool.Config().ConnConfig.Database, level))
	return testdb.Open(t, urlOf(pool))
}

func TestARenewalThatRacesAWriteUnderRepeatableReadIsNoLostLease(t *testing.T) {
	t.Parallel()
	pool := withEffects(t)
	id := enqueue(t, pool)
	epoch, renewing := make(chan int64, 1), newGate(t)
	w := start(t, withIsolation(t, pool, "repeatable read"), jobs.Config{}, work.Handle(func(ctx context.Context, j *job) error {
		epoch <- j.Epoch()
		renewing.pass()
		return j.Checkpoint(ctx, 1, effect(ctx, j))
	}))
	require.NoError(t, pgx.BeginFunc(t.Context(), pool, func(tx pgx.Tx) error {
		_, err := tx.Exec(t.Context(), "SELECT fenceq.renew_job($1, $2)", id, receive(t, epoch))
		renewing.open()
		testdb.WaitBlocked(t, pool, 0) // the checkpoint has its snapshot
		return err
	}))
	assert.False(t, w.expect("done").Refused)
	assert.Equal(t, []int{1}, effects(t, pool))
}

func TestEightWorkersFinishEachJobOnceUnderSerializable(t *testing.T) {
	t.Parallel()
	pool := withEffects(t)
	enqueueN(t, pool, 1000)
	strict := withIsolation(t, pool, "serializable")
	var runs atomic.Int64
	var workers []*worker
	for range 8 {
		workers = append(workers, start(t, strict, jobs.Config{Concurrency: 2, UntilEmpty: true},
			work.Handle(func(ctx context.Context, j *job) error {
				if runs.Add(1); j.Args.N%4 > 0 {
					return nil
				}
				return j.Finish(ctx, effect(ctx, j))
			})))
	}
	for _, w := range workers {
		w.wait()
	}
	assert.EqualValues(t, 1000, runs.Load())
	assert.Equal(t, 1000, count(t, pool, "state = 'done' AND attempt = 1"))
	assert.Len(t, effects(t, pool), 250)
}

// Claims from a limited queue need READ COMMITTED.
func TestALimitedQueueWorksUnderSerializableWithOrWithoutAPooler(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	testdb.Exec(t, pool, "SELECT fenceq.set_queue_limits('default', max_running => 2)")
	direct := withIsolation(t, pool, "serializable")
	bounced := testdb.Open(t, testdb.PgBouncer(t, urlOf(pool))+"&default_query_exec_mode=cache_describe")
	for i, strict := range []*pgxpool.Pool{direct, bounced} {
		enqueueN(t, pool, 10)
		assert.NotContains(t, drain(t, strict, jobs.Config{}, work.Handle(succeed)).logs(), "cannot")
		assert.Equal(t, 10*(i+1), count(t, pool, "state = 'done'"))
		assert.Equal(t, "serializable", testdb.Get[string](t, strict, "SHOW transaction_isolation"))
	}
}

func TestABusyRowDelaysOnlyItsOwnFinish(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	added := enqueueN(t, pool, 2)
	epoch, locked := make(chan int64, 1), newGate(t)
	w := start(t, pool, jobs.Config{Concurrency: 1, Lease: never}, work.Handle(func(_ context.Context, j *job) error {
		if j.Args.N == 0 {
			epoch <- j.Epoch()
			locked.pass()
		}
		return nil
	}))
	require.NoError(t, pgx.BeginFunc(t.Context(), pool, func(tx pgx.Tx) error {
		_, err := tx.Exec(t.Context(), "SELECT fenceq.renew_job($1, $2)", added[0].ID, receive(t, epoch))
		locked.open()
		w.expect("done")
		assert.Equal(t, "running 1", standing(t, pool, added[0].ID))
		return err
	}))
	w.expect("done")
	assert.Equal(t, 2, count(t, pool, "state = 'done' AND attempt = 1"))
}
