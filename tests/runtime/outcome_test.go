package runtime_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
)

type brokenError struct{ text string }

func (e *brokenError) Error() string { return e.text }

func TestWhatAHandlerReturnsDecidesTheJobsFate(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	oops := errors.New("oops")
	cases := []struct {
		name     string
		end      func() error
		standing string
		hours    float64
		text     string
	}{
		{"nil", func() error { return nil }, "done 1", 0, ""},
		{"error", func() error { return oops }, "pending 1", 1, "oops"},
		{"permanent", func() error { return fmt.Errorf("a: %w", jobs.Permanent(oops)) }, "failed 1", 0, "a: oops"},
		{"permanent inside a delay", func() error { return jobs.RetryAfter(never, jobs.Permanent(oops)) }, "failed 1", 0, "oops"},
		{"permanent nil", func() error { return jobs.Permanent(nil) }, "done 1", 0, ""},
		{"retry after", func() error { return jobs.RetryAfter(5*time.Hour, oops) }, "pending 1", 5, "oops"},
		{"snooze", func() error { return jobs.Snooze(3 * time.Hour) }, "pending 0", 3, ""},
		{"panic", func() error { panic("boom") }, "pending 1", 1, "panic: boom"},
		{"goexit", func() error { runtime.Goexit(); return nil }, "pending 1", 1, "Goexit"},
		{"nil pointer as error", func() error { return (*brokenError)(nil) }, "pending 1", 1, "<nil>"},
		{"NUL and 0xFF", func() error { return errors.New("a\x00b\xffc") }, "pending 1", 1, "a\uFFFDb\uFFFDc"},
		{"multibyte at the cut", func() error { return errors.New(strings.Repeat("€", 20_000)) }, "pending 1", 1, "€€€"},
	}
	added := enqueueN(t, pool, len(cases))
	drain(t, pool, jobs.Config{}, work.
		Handle(func(_ context.Context, j *job) error { return cases[j.Args.N].end() }).
		WithBackoff(func(attempt int) time.Duration { return time.Duration(attempt) * time.Hour }))

	for i, c := range cases {
		id := added[i].ID
		assert.Equal(t, c.standing, standing(t, pool, id), c.name)
		assert.InDelta(t, c.hours, column[float64](t, pool, id, "extract(epoch FROM run_at - now())::float8 / 3600"), 0.1, c.name)
		assert.Contains(t, column[string](t, pool, id, "coalesce(last_error, '')"), c.text, c.name)
	}
}

func TestAFailingJobIsRetriedUntilItsAttemptsRunOut(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	id := enqueue(t, pool, jobs.MaxAttempts(2))
	w := start(t, pool, jobs.Config{Poll: never}, work.Handle(func(_ context.Context, j *job) error {
		return fmt.Errorf("try %d of %d", j.Attempt, j.MaxAttempts)
	}))
	w.expect("retry")
	w.expect("failed")
	assert.Equal(t, "failed: try 2 of 2", column[string](t, pool, id, "state || ': ' || last_error"))
}

func TestSnoozingUsesNoAttempt(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	id := enqueue(t, pool, jobs.MaxAttempts(1))
	runs := 0
	drain(t, pool, jobs.Config{Concurrency: 1}, work.Handle(func(context.Context, *job) error {
		if runs++; runs < 10 {
			return jobs.Snooze(0)
		}
		return nil
	}))
	assert.Equal(t, "done 1", standing(t, pool, id))
	assert.Equal(t, 10, runs)
}

func TestArgsThatDoNotDecodeAreARecordedFailure(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	id := testdb.Get[int64](t, pool, `SELECT fenceq.enqueue_job('work', '{"N": "seven"}', max_attempts => 1)`)
	deep := testdb.Get[int64](t, pool, `SELECT fenceq.enqueue_job('work', (repeat('[', 10001) || repeat(']', 10001))::jsonb, max_attempts => 1)`)
	neighbour := enqueue(t, pool)
	drain(t, pool, jobs.Config{Lease: never}, work.Handle(succeed))
	assert.Contains(t, column[string](t, pool, id, "state || ': ' || last_error"), "failed: decode args")
	assert.Contains(t, column[string](t, pool, deep, "state || ': ' || last_error"), "failed: decode args")
	assert.Equal(t, "done 1", standing(t, pool, neighbour))
}

func TestOneBadResultFailsOnlyItsOwnJob(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	added := enqueueN(t, pool, 50)
	drain(t, pool, jobs.Config{Concurrency: 50}, work.Handle(func(ctx context.Context, j *job) error {
		switch j.Args.N {
		case 10:
			return j.SetResult("a\x00b")
		case 20:
			return j.SetResult(strings.Repeat("x", 1<<20+1))
		case 30:
			return errors.Join(j.SetResult("a\x00b"), j.Finish(ctx, nil))
		case 40:
			return nil
		}
		return j.SetResult(j.Args.N)
	}))
	assert.Equal(t, 47, count(t, pool, "state = 'done' AND (result = args->'N' OR args->>'N' = '40' AND result IS NULL)"))
	for _, n := range []int{10, 20, 30} {
		assert.Equal(t, "failed 1", standing(t, pool, added[n].ID))
		assert.Contains(t, column[string](t, pool, added[n].ID, "last_error"), "the result cannot be stored")
	}
}

func TestATimeoutEndsTheHandlersContextAndFailsTheAttempt(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	id := enqueue(t, pool, jobs.MaxAttempts(1))
	out := drain(t, pool, jobs.Config{}, work.Handle(func(ctx context.Context, _ *job) error {
		<-ctx.Done()
		return ctx.Err()
	}).WithTimeout(20*time.Millisecond)).expect("failed")
	assert.ErrorIs(t, out.Err, context.DeadlineExceeded)
	assert.Contains(t, column[string](t, pool, id, "last_error"), "timed out after 20ms")
}

func TestMiddlewareNestsSeesTheJobAndMayChangeTheError(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	anHourAgo := testdb.Get[time.Time](t, pool, "SELECT now() - interval '1 hour'")
	enqueue(t, pool, jobs.At(anHourAgo), jobs.Metadata(map[string]any{"trace": "t-1"}))
	type key struct{}
	var calls []string
	outer := func(ctx context.Context, j *jobs.Job[json.RawMessage], next func(context.Context) error) error {
		calls = append(calls, fmt.Sprintf("outer %s %s %d %s", j.Kind, j.Queue, j.Attempt, j.Metadata))
		assert.InDelta(t, 1, j.Waited.Hours(), 0.1)
		j.OnEnd(func(jobs.Outcome) { panic("survived") })
		return jobs.Permanent(next(context.WithValue(ctx, key{}, "from outer")))
	}
	inner := func(ctx context.Context, _ *jobs.Job[json.RawMessage], next func(context.Context) error) error {
		calls = append(calls, "inner")
		return next(ctx)
	}
	w := drain(t, pool, jobs.Config{Middleware: []jobs.Middleware{outer, inner}}, work.Handle(func(ctx context.Context, _ *job) error {
		return fmt.Errorf("%v", ctx.Value(key{}))
	}))
	require.EqualError(t, w.expect("failed").Err, "from outer")
	assert.Equal(t, []string{`outer work default 1 {"trace": "t-1"}`, "inner"}, calls)
	assert.Contains(t, w.logs(), "survived")
}

func TestAJobMadeByHandExplainsItself(t *testing.T) {
	t.Parallel()
	j := &job{Args: task{N: 1}}
	assert.ErrorContains(t, j.Finish(t.Context(), nil), "jobstest")
	assert.ErrorContains(t, j.Checkpoint(t.Context(), 1, nil), "jobstest")
	assert.ErrorContains(t, j.SetResult(1), "jobstest")
}
