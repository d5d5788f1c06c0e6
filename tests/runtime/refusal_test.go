package runtime_test

import (
	"context"
	"encoding/json"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
)

const notUTF8 = "men\xfc.pdf"

func TestAnIgnoredRefusalNeverEndsAsDone(t *testing.T) {
	t.Parallel()
	pool := withEffects(t)
	conn := openSQL(t, sqlDrivers[0], urlOf(pool))
	duringCheckpoint := func(ctx context.Context, j *job, finish func() error) {
		assert.NoError(t, j.Checkpoint(ctx, 1, func(pgx.Tx) error {
			assert.Error(t, finish())
			return nil
		}))
	}
	mistakes := []struct {
		cause string
		make  func(context.Context, *job)
	}{
		{"in flight", func(ctx context.Context, j *job) {
			duringCheckpoint(ctx, j, func() error { return j.Finish(ctx, effect(ctx, j)) })
		}},
		{"in flight", func(ctx context.Context, j *job) {
			duringCheckpoint(ctx, j, func() error { return j.FinishSQL(ctx, conn, nil) })
		}},
		{"unsupported type", func(_ context.Context, j *job) { assert.Error(t, j.SetResult(make(chan int))) }},
		{"UTF-8", func(ctx context.Context, j *job) {
			assert.Error(t, j.SetResult(notUTF8))
			assert.Error(t, j.Finish(ctx, effect(ctx, j)))
		}},
		{"before Finish", func(ctx context.Context, j *job) {
			assert.Error(t, j.Finish(ctx, func(tx pgx.Tx) error {
				assert.Error(t, j.SetResult(1))
				return effect(ctx, j)(tx)
			}))
		}},
	}
	added := enqueueN(t, pool, len(mistakes), jobs.MaxAttempts(1))
	drain(t, pool, jobs.Config{}, work.Handle(func(ctx context.Context, j *job) error {
		mistakes[j.Args.N].make(ctx, j)
		return nil
	}))
	for i, mistake := range mistakes {
		require.Equal(t, "failed 1", standing(t, pool, added[i].ID), i)
		assert.Contains(t, column[string](t, pool, added[i].ID, "last_error"), mistake.cause)
	}
	assert.Empty(t, effects(t, pool))
}

func TestALaterSuccessMakesUpForARefusal(t *testing.T) {
	t.Parallel()
	pool := withEffects(t)
	enqueue(t, pool)
	w := drain(t, pool, jobs.Config{}, work.Handle(func(ctx context.Context, j *job) error {
		assert.ErrorContains(t, j.Checkpoint(ctx, notUTF8, nil), "UTF-8")
		assert.Error(t, j.Checkpoint(ctx, 1, func(pgx.Tx) error { return j.Finish(ctx, nil) }))
		assert.Error(t, j.SetResult(notUTF8))
		assert.NoError(t, j.SetResult("menü.pdf"))
		return j.Finish(ctx, effect(ctx, j))
	}))
	assert.NoError(t, w.expect("done").Err)
	assert.Equal(t, []int{1}, effects(t, pool))
}

func TestInvalidUTF8IsRefusedWithoutAbortingTheTransaction(t *testing.T) {
	t.Parallel()
	ctx, pool := t.Context(), testdb.New(t)
	anything := jobs.Define[any]("anything")
	require.NoError(t, pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		for _, args := range []any{
			notUTF8, map[string]int{notUTF8: 1}, &struct{ Files []any }{[]any{1, notUTF8}}, json.RawMessage(`"` + notUTF8 + `"`),
		} {
			_, err := anything.Enqueue(ctx, tx, args)
			assert.ErrorContains(t, err, "args: a string is not valid UTF-8")
			_, err = jobs.EnqueueMany(ctx, tx, []jobs.Request{anything.Request(1, jobs.Metadata(map[string]any{"a": args}))})
			assert.ErrorContains(t, err, "metadata: a string is not valid UTF-8")
		}
		for _, args := range []any{"\uFFFD", `\ufffd`, []any{json.RawMessage(`"\ufffd"`), []byte(notUTF8)}} {
			_, err := anything.Enqueue(ctx, tx, args)
			assert.NoError(t, err)
		}
		return nil
	}))
	assert.Equal(t, 3, count(t, pool, "true"))
}

func TestANegativeDelayMeansNow(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	enqueueN(t, pool, 2, jobs.After(-time.Second))
	enqueue(t, pool, jobs.After(-time.Nanosecond))
	var snoozed bool
	drain(t, pool, jobs.Config{Concurrency: 1}, work.Handle(func(_ context.Context, j *job) error {
		if !snoozed {
			snoozed = true
			return jobs.Snooze(-time.Second)
		}
		if j.Attempt == 1 {
			return jobs.RetryAfter(-time.Second, assert.AnError)
		}
		return nil
	}))
	assert.Equal(t, 3, count(t, pool, "state = 'done' AND attempt = 2"))
}
