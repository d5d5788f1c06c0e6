package runtime_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/localpg"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
)

func manyQueues(n int) map[string]int {
	queues := map[string]int{}
	for i := range n {
		queues[fmt.Sprint("q", i)] = 0
	}
	return queues
}

func sessions(t *testing.T, pool *pgxpool.Pool, name string) int {
	return testdb.Get[int](t, pool, "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = $1", name)
}

func TestAWorkerOnManyQueuesUsesFewConnections(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	testdb.Exec(t, pool, "SELECT fenceq.enqueue_job('work', jsonb_build_object('N', i), queue => 'q' || i % 150) FROM generate_series(1, 900) i")
	var open, peak atomic.Int64
	counted := testdb.Open(t, urlOf(pool), func(cfg *pgxpool.Config) {
		cfg.AfterConnect = func(context.Context, *pgx.Conn) error {
			peak.Store(max(peak.Load(), open.Add(1)))
			return nil
		}
		cfg.BeforeClose = func(*pgx.Conn) { open.Add(-1) }
	})
	start(t, counted, jobs.Config{Queues: manyQueues(150)}, work.Handle(func(_ context.Context, j *job) error {
		if j.Args.N%2 == 0 {
			return jobs.Permanent(assert.AnError)
		}
		return nil
	}))
	testdb.Eventually(t, "all jobs end", func() bool { return count(t, pool, "finished_at IS NOT NULL") == 900 })
	assert.LessOrEqual(t, peak.Load(), int64(10))
	testdb.Eventually(t, "two connections are left", func() bool { return sessions(t, pool, "fenceq worker") == 2 })
}

func TestManyIdleQueuesArePolledInOneCall(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	claims, _ := spyOn(t, pool, "claim_jobs")
	bounced := testdb.Open(t, testdb.PgBouncer(t, urlOf(pool))+"&default_query_exec_mode=cache_describe",
		func(cfg *pgxpool.Config) { cfg.ConnConfig.Tracer = claims })
	w := start(t, bounced, jobs.Config{Queues: manyQueues(150), Poll: 50 * time.Millisecond}, work.Handle(succeed))
	testdb.Eventually(t, "a claim for each queue", func() bool { return claims.calls.Load() >= 150 })
	for i := range 10 { // nothing listens, so each takes a poll
		enqueue(t, pool, jobs.Queue(fmt.Sprint("q", i)))
		w.expect("done")
	}
	assert.Less(t, claims.calls.Load(), int64(450))
}

func TestFortyIdleWorkersFitTheDefaultMaxConnections(t *testing.T) {
	t.Parallel()
	server := testdb.OwnServer(t, localpg.Options{Settings: map[string]string{"max_connections": "100"}})
	pool := testdb.Open(t, server.URL())
	named := testdb.Open(t, server.URL()+"&application_name=billing")
	// On a slow machine the first calls overlap, and their extra connections may fill the server for some seconds.
	patient := jobs.Config{WaitForDatabase: time.Hour}
	for i := range 40 {
		start(t, named, patient, work.Handle(func(ctx context.Context, j *job) error { return j.Finish(ctx, nil) }))
		testdb.Eventually(t, "the worker starts", func() bool { return testdb.Get[int](t, pool, "SELECT count(*) FROM fenceq.workers") == i+1 })
	}
	testdb.Eventually(t, "two connections each", func() bool { return sessions(t, pool, "billing") == 80 })
	require.NoError(t, jobs.Wait(t.Context(), pool, enqueue(t, pool), nil))
}

func TestDependenciesInsideFinishNeedNoSecondConnectionOfThePool(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	enqueueN(t, pool, 10, jobs.DependsOn(enqueue(t, pool)))
	single := testdb.Open(t, urlOf(pool), func(cfg *pgxpool.Config) { cfg.MaxConns = 1 })
	drain(t, single, jobs.Config{}, work.Handle(func(ctx context.Context, j *job) error {
		return j.Finish(ctx, func(pgx.Tx) error {
			found, err := j.Dependencies(ctx)
			if j.ID > 1 && len(found) != 1 {
				return errors.Join(err, assert.AnError)
			}
			return err
		})
	}))
	assert.Equal(t, 11, count(t, pool, "state = 'done' AND attempt = 1"))
}
