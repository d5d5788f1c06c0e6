package runtime_test

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
)

// enqueuers are the ways to add a job, which must agree.
var enqueuers = map[string]func(context.Context, db.DBTX, jobs.Kind[task], ...jobs.Option) (int64, error){
	"Enqueue": func(ctx context.Context, conn db.DBTX, k jobs.Kind[task], opts ...jobs.Option) (int64, error) {
		return k.Enqueue(ctx, conn, task{N: 7}, opts...)
	},
	"EnqueueMany": func(ctx context.Context, conn db.DBTX, k jobs.Kind[task], opts ...jobs.Option) (int64, error) {
		added, err := jobs.EnqueueMany(ctx, conn, []jobs.Request{k.Request(task{N: 7}, opts...)})
		if err != nil {
			return 0, err
		}
		return added[0].ID, nil
	},
	"EnqueueManyKinds": func(ctx context.Context, conn db.DBTX, k jobs.Kind[task], opts ...jobs.Option) (int64, error) {
		added, err := jobs.EnqueueMany(ctx, conn, []jobs.Request{jobs.Define[task]("other").Request(task{}), k.Request(task{N: 7}, opts...)})
		if err != nil {
			return 0, err
		}
		return added[1].ID, nil
	},
}

func TestOptionsReachTheJobAndOverrideTheKindsDefaults(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	type traceKey struct{}
	ctx := context.WithValue(t.Context(), traceKey{}, "t-1")
	kind := jobs.Define[task]("work", jobs.Queue("mail"), jobs.Priority(5), jobs.MaxAttempts(3), jobs.After(1000*time.Hour),
		jobs.Metadata(map[string]any{"a": 1, "b": 1}),
		jobs.MetadataFrom(func(ctx context.Context) map[string]any { return map[string]any{"trace": ctx.Value(traceKey{})} }))
	const summary = "concat_ws(' ', queue, priority, max_attempts, unique_key, concurrency_key, args, metadata)"
	at := time.Date(2100, 1, 2, 3, 4, 5, 6000, time.FixedZone("", 7200))

	for driver, conn := range connections(t, pool) {
		for name, add := range enqueuers {
			key := driver + name
			id, err := add(ctx, conn, kind, jobs.Queue("sms"), jobs.Priority(0), jobs.At(at), jobs.Unique(key),
				jobs.UniqueWhile("retained"), jobs.ConcurrencyKey("tenant"), jobs.Metadata(map[string]any{"b": 2}))
			require.NoError(t, err, key)
			assert.Equal(t, `sms 0 3 `+key+` tenant {"N": 7} {"a": 1, "b": 2, "trace": "t-1"}`, column[string](t, pool, id, summary))
			assert.True(t, at.Equal(column[time.Time](t, pool, id, "run_at")), key)

			testdb.Exec(t, pool, "SELECT fenceq.cancel_job($1)", id)
			again, err := add(ctx, conn, kind, jobs.Unique(key), jobs.UniqueWhile("retained"))
			require.NoError(t, err, key)
			assert.Equal(t, id, again, "%s: a retained key outlives its job", key)

			id, err = add(ctx, conn, kind, jobs.At(at), jobs.ConcurrencyKey("tenant"))
			require.NoError(t, err, key)
			assert.Equal(t, "tenant", column[string](t, pool, id, "concurrency_key"), key)
			assert.True(t, at.Equal(column[time.Time](t, pool, id, "run_at")), key)

			id, err = add(ctx, conn, kind)
			require.NoError(t, err, key)
			assert.Equal(t, `mail 5 3 {"N": 7} {"a": 1, "b": 1, "trace": "t-1"}`, column[string](t, pool, id, summary))
			assert.InDelta(t, 1000*3600, column[float64](t, pool, id, "extract(epoch FROM run_at - created_at)::float8"), 60, key)

			child, err := add(ctx, conn, work, jobs.DependsOn(id), jobs.RunRegardless())
			require.NoError(t, err, key)
			assert.Equal(t, "waiting 0", standing(t, pool, child), key)
			testdb.Exec(t, pool, "SELECT fenceq.cancel_job($1)", id)
			assert.Equal(t, "pending 0", standing(t, pool, child), key)
		}
	}
}

func TestBadJobsAreRefusedWithTheCause(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	for cause, opt := range map[string]jobs.Option{
		"priority":     jobs.Priority(1 << 32),
		"max_attempts": jobs.MaxAttempts(0),
		"unique_key":   jobs.Unique(""),
		"UTF":          jobs.Unique("\xff"),
		"unique_while": jobs.UniqueWhile("forever"),
		"queue":        jobs.Queue(strings.Repeat("q", 256)),
		"NUL":          jobs.Metadata(map[string]any{"a": "\x00"}),
		"metadata":     jobs.Metadata(map[string]any{"a": make(chan int)}),
	} {
		for name, add := range enqueuers {
			_, err := add(t.Context(), pool, work, opt)
			assert.ErrorContains(t, err, cause, name)
		}
	}
	_, err := jobs.EnqueueMany(t.Context(), pool, make([]jobs.Request, 1))
	assert.ErrorContains(t, err, "Kind.Request")
	assert.Zero(t, count(t, pool, "true"))
}

func TestArgsWithNULAreRefusedWithoutAbortingTheTransaction(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	text := jobs.Define[string]("text")
	require.NoError(t, pgx.BeginFunc(t.Context(), pool, func(tx pgx.Tx) error {
		_, err := text.Enqueue(t.Context(), tx, "a\\\x00")
		assert.ErrorContains(t, err, "args holds NUL")
		_, err = text.Enqueue(t.Context(), tx, `the six characters \u0000`)
		return err
	}))
	assert.Equal(t, 1, count(t, pool, "true"))
}

func TestAJobExistsOnlyIfItsTransactionCommits(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	undo := errors.New("undo")
	for _, add := range enqueuers {
		require.ErrorIs(t, pgx.BeginFunc(t.Context(), pool, func(tx pgx.Tx) error {
			_, err := add(t.Context(), tx, work)
			require.NoError(t, err)
			return undo
		}), undo)
	}
	assert.Zero(t, count(t, pool, "true"))
}

func TestEnqueueManyIsAllOrNothingAndFlagsDuplicatesAtAnyCount(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	requests := make([]jobs.Request, 10_002)
	for i := range requests {
		requests[i] = work.Request(task{N: i})
	}
	requests[10_001] = work.Request(task{}, jobs.Priority(101))
	for driver, conn := range connections(t, pool) {
		_, err := jobs.EnqueueMany(t.Context(), conn, requests)
		require.ErrorContains(t, err, "priority", driver)
		require.Zero(t, count(t, pool, "true"), driver)
	}

	requests[0] = work.Request(task{}, jobs.Unique("k"))
	requests[10_001] = requests[0]
	added, err := jobs.EnqueueMany(t.Context(), pool, requests)
	require.NoError(t, err)
	require.Len(t, added, 10_002)
	assert.False(t, added[0].Duplicate)
	assert.Equal(t, jobs.Enqueued{ID: added[0].ID, Duplicate: true}, added[10_001])
	assert.Equal(t, 10_000, column[int](t, pool, added[10_000].ID, "(args->>'N')::int"))
	assert.Equal(t, 10_001, count(t, pool, "true"))

	added, err = jobs.EnqueueMany(t.Context(), pool, nil)
	require.NoError(t, err)
	assert.Empty(t, added)
}

func TestEnqueueManyLooksAtEachOfRequestsThatSeemAlike(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	n := 0
	counted := jobs.Define[any]("counted", jobs.MetadataFrom(func(context.Context) map[string]any {
		n++
		return map[string]any{"n": n}
	}))
	added, err := jobs.EnqueueMany(t.Context(), pool, []jobs.Request{counted.Request(1), counted.Request(2)})
	require.NoError(t, err)
	assert.Equal(t, `{"n": 2}`, column[string](t, pool, added[1].ID, "metadata::text"))

	plain := jobs.Define[any]("plain")
	_, err = jobs.EnqueueMany(t.Context(), pool, []jobs.Request{plain.Request(1), plain.Request("\x00")})
	assert.ErrorContains(t, err, "request 1 (plain): a string in args holds NUL")
}

func TestLargeIntegersAndNilArgsComeBackAsTheyWent(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	list := jobs.Define[[]int64]("list")
	for _, want := range [][]int64{{9007199254740993}, nil} {
		single, err := list.Enqueue(t.Context(), pool, want)
		require.NoError(t, err)
		bulk, err := jobs.EnqueueMany(t.Context(), pool, []jobs.Request{list.Request(want)})
		require.NoError(t, err)
		unlike, err := jobs.EnqueueMany(t.Context(), pool, []jobs.Request{list.Request(want, jobs.RunRegardless())})
		require.NoError(t, err)
		w := drain(t, pool, jobs.Config{}, list.Handle(func(_ context.Context, j *jobs.Job[[]int64]) error {
			return j.SetResult(j.Args)
		}))
		for _, id := range []int64{single, bulk[0].ID, unlike[0].ID} {
			w.expect("done")
			var got []int64
			require.NoError(t, jobs.Wait(t.Context(), pool, id, &got))
			assert.Equal(t, want, got)
		}
	}
}

func TestWaitTellsHowTheJobEnded(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	ids := enqueueN(t, pool, 3)
	testdb.Exec(t, pool, "SELECT fenceq.cancel_job($1)", ids[2].ID)

	brief, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, jobs.Wait(brief, pool, ids[0].ID, nil), context.DeadlineExceeded)

	start(t, pool, jobs.Config{}, work.Handle(func(_ context.Context, j *job) error {
		if j.Args.N == 1 {
			return jobs.Permanent(errors.New("no such customer"))
		}
		return j.SetResult(map[string]int{"N": 42})
	}))
	for driver, conn := range connections(t, pool) {
		var result task
		require.NoError(t, jobs.Wait(t.Context(), conn, ids[0].ID, &result), driver)
		assert.Equal(t, 42, result.N)
		err := jobs.Wait(t.Context(), conn, ids[1].ID, nil)
		assert.ErrorIs(t, err, jobs.ErrJobFailed)
		assert.ErrorContains(t, err, "no such customer")
		assert.ErrorIs(t, jobs.Wait(t.Context(), conn, ids[2].ID, nil), jobs.ErrJobFailed)
		assert.ErrorIs(t, jobs.Wait(t.Context(), conn, 999, nil), pgx.ErrNoRows)
	}
}

func TestAJobReadsTheResultsOfItsDependencies(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	parts := enqueueN(t, pool, 3)
	sum := jobs.Define[task]("sum", jobs.Queue("sums"))
	id, err := sum.Enqueue(t.Context(), pool, task{}, jobs.DependsOn(parts[0].ID, parts[1].ID), jobs.DependsOn(parts[2].ID))
	require.NoError(t, err)

	drain(t, pool, jobs.Config{},
		work.Handle(func(_ context.Context, j *job) error { return j.SetResult(10 + j.Args.N) }),
		sum.Handle(func(ctx context.Context, j *job) error {
			deps, err := j.Dependencies(ctx)
			total := 0
			for _, dep := range deps {
				var n int
				err = errors.Join(err, json.Unmarshal(dep.Result, &n))
				total += n
			}
			return errors.Join(err, j.SetResult(total))
		}))
	assert.Equal(t, "33", column[string](t, pool, id, "result::text"))
}
