package runtime_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
)

// A spy counts the finished calls of one function, through the pool's tracer.
type spy struct {
	function string
	calls    atomic.Int64
	resumed  atomic.Bool // a call has passed a scan position
}

func spyOn(t *testing.T, pool *pgxpool.Pool, function string) (*spy, *pgxpool.Pool) {
	s := &spy{function: "fenceq." + function + "("}
	return s, testdb.Open(t, urlOf(pool), func(cfg *pgxpool.Config) { cfg.ConnConfig.Tracer = s })
}

func (s *spy) TraceQueryStart(ctx context.Context, _ *pgx.Conn, data pgx.TraceQueryStartData) context.Context {
	for _, arg := range data.Args {
		if at, ok := arg.(*time.Time); ok && at != nil {
			s.resumed.Store(true)
		}
	}
	return context.WithValue(ctx, s, strings.Contains(data.SQL, s.function))
}

func (s *spy) TraceQueryEnd(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryEndData) {
	if ctx.Value(s) == true {
		s.calls.Add(1)
	}
}

func TestEachQueueClaimsNoMoreThanItCanStart(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	for _, queue := range []string{"a", "b", "other"} {
		enqueueN(t, pool, 20, jobs.Queue(queue))
	}
	running := newGate(t)
	w := start(t, pool, jobs.Config{Concurrency: 3, Queues: map[string]int{"a": 0, "b": 5}, UntilEmpty: true},
		work.Handle(func(context.Context, *job) error { running.pass(); return nil }))
	for range 8 {
		receive(t, running.reached)
	}
	assert.Equal(t, 3, count(t, pool, "queue = 'a' AND state = 'running'"))
	assert.Equal(t, 5, count(t, pool, "queue = 'b' AND state = 'running'"))
	running.open()
	w.wait()
	assert.Equal(t, 40, count(t, pool, "state = 'done' AND attempt = 1"))
	assert.Equal(t, 20, count(t, pool, "queue = 'other' AND attempt = 0"))
}

func TestAWorkerLeavesKindsItDoesNotKnowAlone(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	testdb.Exec(t, pool, "SELECT fenceq.enqueue_job('newer') FROM generate_series(1, 2)")
	testdb.Exec(t, pool, "SELECT fenceq.expire_lease(job_id) FROM fenceq.claim_job('dead')")
	id := enqueue(t, pool)
	drain(t, pool, jobs.Config{}, work.Handle(succeed))
	assert.Equal(t, "done 1", standing(t, pool, id))
	assert.Equal(t, 1, testdb.Get[int](t, pool, "SELECT sum(attempt) FROM fenceq.jobs WHERE kind = 'newer' AND finished_at IS NULL"))

	enqueue(t, pool)
	drain(t, pool, jobs.Config{}, work.Handle(succeed), jobs.HandleAny(func(_ context.Context, j *jobs.Job[json.RawMessage]) error {
		return j.SetResult(j.Kind)
	}))
	assert.Equal(t, 2, count(t, pool, `state = 'done' AND result = '"newer"'`))
	assert.Equal(t, 2, count(t, pool, "state = 'done' AND result IS NULL"))
}

func TestJobsStartInOrderOfPriority(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	want := []int64{0, enqueue(t, pool), enqueue(t, pool), enqueue(t, pool, jobs.Priority(1))}
	want[0] = enqueue(t, pool, jobs.Priority(-1))
	var order []int64
	drain(t, pool, jobs.Config{Concurrency: 1}, work.Handle(func(_ context.Context, j *job) error {
		order = append(order, j.ID)
		return nil
	}))
	assert.Equal(t, want, order)
}

func TestAJobBehindTheScanPositionIsFoundWhileTheQueueIsBusy(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	enqueueN(t, pool, 4)
	urgent := jobs.Define[task]("urgent", jobs.Priority(-5))
	ran := make(chan struct{})
	claims, spied := spyOn(t, pool, "claim_jobs")
	var sent atomic.Bool
	start(t, spied, jobs.Config{Concurrency: 1, Poll: never},
		work.Handle(func(ctx context.Context, _ *job) (err error) {
			if claims.resumed.Load() && !sent.Swap(true) {
				_, err = urgent.Enqueue(ctx, pool, task{})
			}
			_, next := work.Enqueue(ctx, pool, task{}) // so that no claim comes back short
			return errors.Join(err, next)
		}),
		urgent.Handle(func(context.Context, *job) error { close(ran); return nil }))
	receive(t, ran)
}

func TestASleepingWorkerIsWokenWithoutPolling(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	queue := strings.Repeat("€", 85) // the longest name
	asleep, spied := spyOn(t, pool, "next_due")
	w := start(t, spied, jobs.Config{Poll: never, Lease: never, Queues: map[string]int{queue: 1}}, work.Handle(succeed))
	for priority := range 10 {
		testdb.Eventually(t, "an empty claim", func() bool { return asleep.calls.Load() > int64(priority) })
		enqueue(t, pool, jobs.Queue(queue), jobs.Priority(-priority)) // each lies behind the scan position
		w.expect("done")
	}
}

func TestADelayedJobStartsOnTimeWithoutPollingOrSpinning(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	claims, spied := spyOn(t, pool, "claim_jobs")
	id := enqueue(t, pool, jobs.After(2*time.Second))
	start(t, spied, jobs.Config{Poll: never}, work.Handle(succeed)).expect("done")
	assert.True(t, column[bool](t, pool, id, "finished_at >= created_at + interval '1.9 s'"))
	assert.Less(t, claims.calls.Load(), int64(25))
}

func TestAnExpiredJobWhoseRowIsLockedCausesNoBusyLoop(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	id := enqueue(t, pool)
	testdb.Exec(t, pool, "SELECT fenceq.claim_job('dead')")
	testdb.Exec(t, pool, "SELECT fenceq.expire_lease($1)", id)
	claims, spied := spyOn(t, pool, "claim_jobs")
	var w *worker
	require.NoError(t, pgx.BeginFunc(t.Context(), pool, func(tx pgx.Tx) error {
		_, err := tx.Exec(t.Context(), "SELECT fenceq.cancel_job($1)", id)
		require.NoError(t, err)
		began := time.Now()
		w = start(t, spied, jobs.Config{Poll: never}, work.Handle(succeed))
		testdb.Eventually(t, "a dozen claims", func() bool { return claims.calls.Load() >= 12 })
		assert.Greater(t, time.Since(began), 300*time.Millisecond)
		_, _ = tx.Exec(t.Context(), "ROLLBACK") // which notifies nobody
		return nil
	}))
	w.expect("done")
}

func TestQuickJobsAreClaimedAndFinishedInBatches(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	for _, function := range []string{"claim_jobs", "finish_jobs"} {
		enqueueN(t, pool, 3000)
		calls, spied := spyOn(t, pool, function)
		drain(t, spied, jobs.Config{Concurrency: 100}, work.Handle(succeed))
		assert.Less(t, calls.calls.Load(), int64(3000/10), function)
	}
	assert.Equal(t, 6000, count(t, pool, "state = 'done' AND attempt = 1"))
}

func TestUntilEmptyWaitsForAnotherWorkersJobButNotForADelayedOne(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	id := enqueue(t, pool)
	enqueue(t, pool, jobs.After(never))
	testdb.Exec(t, pool, "SELECT fenceq.claim_job('other', lease => '1 hour')")
	asked, spied := spyOn(t, pool, "queue_busy")
	w := start(t, spied, jobs.Config{UntilEmpty: true, Poll: 10 * time.Millisecond}, work.Handle(succeed))
	testdb.Eventually(t, "a second look", func() bool { return asked.calls.Load() > 1 })
	testdb.Exec(t, pool, "SELECT fenceq.expire_lease($1)", id)
	w.wait()
	assert.Equal(t, "done 2", standing(t, pool, id))
}

func TestBehindPgBouncerEverythingWorksByPollingAlone(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"cache_describe", "exec"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			pool := withEffects(t)
			bounced := testdb.Open(t, testdb.PgBouncer(t, urlOf(pool), "default_pool_size = 3")+"&default_query_exec_mode="+mode)
			w := start(t, bounced, jobs.Config{Poll: 50 * time.Millisecond}, work.Handle(func(ctx context.Context, j *job) error {
				if j.Args.N == 0 && j.Attempt == 1 {
					return jobs.RetryAfter(0, errors.New("once"))
				}
				err := errors.Join(j.SetResult(j.Args), j.Checkpoint(ctx, j.Args, nil))
				if j.Args.N%2 == 0 {
					return errors.Join(err, j.Finish(ctx, effect(ctx, j)))
				}
				return err
			}))
			w.awaitLog("polling instead of LISTEN")
			added := enqueueN(t, bounced, 40)
			last, err := work.Enqueue(t.Context(), bounced, task{N: 99}, jobs.After(time.Millisecond), jobs.DependsOn(added[0].ID, added[39].ID))
			require.NoError(t, err)
			require.NoError(t, jobs.Wait(t.Context(), bounced, last, nil))
			testdb.Eventually(t, "all jobs end", func() bool { return count(t, pool, "state = 'done' AND result = args") == 41 })
			assert.Len(t, effects(t, pool), 20)
			assert.NotContains(t, w.logs(), "cannot")
		})
	}
}

func TestAFinishThatFreesAJobIsFollowedByAClaimEvenWithoutLISTEN(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	bounced := testdb.Open(t, testdb.PgBouncer(t, urlOf(pool))+"&default_query_exec_mode=cache_describe")
	id := enqueue(t, pool)
	for range 5 {
		id = enqueue(t, pool, jobs.DependsOn(id))
	}
	drain(t, bounced, jobs.Config{Poll: never, Lease: never}, work.Handle(succeed))
	assert.Equal(t, "done 1", standing(t, pool, id))
}

func TestSlotsComeFreeAheadOfSlowFinishesUpToABound(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	enqueueN(t, pool, 50)
	var w *worker
	require.NoError(t, pgx.BeginFunc(t.Context(), pool, func(tx pgx.Tx) error {
		_, err := tx.Exec(t.Context(), "LOCK fenceq.ended_job IN SHARE MODE")
		w = start(t, pool, jobs.Config{Concurrency: 2, Lease: never, UntilEmpty: true}, work.Handle(succeed))
		testdb.Eventually(t, "a backlog", func() bool { return count(t, pool, "state = 'running'") >= 16 })
		outlast(t, pool, 200*time.Millisecond) // time to overshoot
		assert.Equal(t, 16, count(t, pool, "state = 'running'"))
		return err
	}))
	w.wait()
	assert.Equal(t, 50, count(t, pool, "state = 'done' AND attempt = 1"))
}

func TestAWorkerPrunesEndedJobsByItself(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	enqueueN(t, pool, 100)
	drain(t, pool, jobs.Config{Concurrency: 100}, work.Handle(succeed))
	testdb.Exec(t, pool, "SELECT fenceq.set_retention('default', 'done', '0')")
	start(t, pool, jobs.Config{}, work.Handle(succeed))
	testdb.Eventually(t, "pruning", func() bool { return count(t, pool, "true") == 0 })
}

func TestDelaysAndLeasesFollowTheDatabasesClock(t *testing.T) {
	t.Parallel()
	for _, skew := range []string{"10 min", "-10 min"} {
		t.Run(skew, func(t *testing.T) {
			t.Parallel()
			pool := testdb.New(t)
			for _, clock := range []string{"clock_timestamp", "statement_timestamp", "now"} { // in this database only
				testdb.Exec(t, pool, fmt.Sprintf(`ALTER FUNCTION pg_catalog.%[1]s RENAME TO true_%[1]s;
					CREATE FUNCTION pg_catalog.%[1]s() RETURNS timestamptz LANGUAGE sql RETURN true_%[1]s() + interval '%[2]s'`, clock, skew))
			}
			claims, spied := spyOn(t, pool, "claim_jobs")
			before := testdb.Get[time.Time](t, pool, "SELECT clock_timestamp()")
			require.Greater(t, time.Since(before).Abs(), 5*time.Minute)
			id := enqueue(t, pool, jobs.After(time.Second))
			start(t, spied, jobs.Config{Poll: never, Lease: shortLease}, work.Handle(func(ctx context.Context, j *job) error {
				assert.WithinRange(t, testdb.Get[time.Time](t, pool, "SELECT clock_timestamp()"), before.Add(time.Second), before.Add(patience))
				assert.Less(t, j.Waited, patience)
				outlast(t, pool, shortLease)
				return ctx.Err()
			})).expect("done")
			assert.Equal(t, "done 1", standing(t, pool, id))
			assert.Less(t, claims.calls.Load(), int64(40))
		})
	}
}

func TestBlockedQueuesDoNotStopTheOthers(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	change, err := testdb.Connect(t, urlOf(pool)).Begin(t.Context())
	require.NoError(t, err)
	queues := map[string]int{"free": 1}
	for _, queue := range []string{"a", "b", "c", "d"} { // as many as a worker has claims at once
		queues[queue] = 1
		enqueue(t, pool, jobs.Queue(queue))
		testdb.Exec(t, change, "SELECT fenceq.set_queue_limits($1, ordered => true)", queue)
	}
	w := start(t, pool, jobs.Config{Queues: queues, Lease: never}, work.Handle(func(ctx context.Context, j *job) error {
		return j.Finish(ctx, func(tx pgx.Tx) error {
			assert.Equal(t, "1h", testdb.Get[string](t, tx, "SHOW lock_timeout"), "a handler still gets the lease")
			return nil
		})
	}))
	const waiting = `SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'`
	testdb.Eventually(t, "four blocked claims", func() bool { return testdb.Get[int](t, pool, waiting) == 4 })

	id := enqueue(t, pool, jobs.Queue("free"))
	w.expect("done")
	assert.Equal(t, "done 1", standing(t, pool, id))
	w.awaitLog("55P03")

	require.NoError(t, change.Rollback(t.Context()))
	for range 4 {
		w.expect("done")
	}
}
