// Package workflow_test checks package workflow against a real server.
package workflow_test

import (
	"context"
	"encoding/json"
	"log/slog"
	"os"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/internal/worker"
	"github.com/fenceq/fenceq/jobs"
	"github.com/fenceq/fenceq/jobs/jobstest"
	"github.com/fenceq/fenceq/jobs/workflow"
)

func TestMain(m *testing.M) {
	if url := os.Getenv(processEnv); url != "" {
		runProcess(url, os.Args[1])
		return
	}
	worker.MaxGroupWait = never
	testdb.Main(m)
}

const (
	patience = time.Minute
	never    = time.Hour // a wait or a lease that no test outlasts
)

type job = jobs.Job[int]

var (
	flow   = jobs.Define[int]("flow")
	child  = jobs.Define[int]("child", jobs.MaxAttempts(1))
	answer = workflow.NewSignal[string]("answer")
)

// newDatabase has a guarded table for effects, without a unique key.
func newDatabase(t *testing.T) *pgxpool.Pool {
	t.Parallel()
	pool := testdb.New(t)
	testdb.Exec(t, pool, `
		CREATE TABLE effects (id serial, step text, xid xid8 DEFAULT pg_current_xact_id());
		CREATE TRIGGER fenced AFTER INSERT ON effects FOR EACH STATEMENT EXECUTE FUNCTION fenceq.require_fence()`)
	return pool
}

func urlOf(pool *pgxpool.Pool) string { return pool.Config().ConnString() }

func enqueue(t *testing.T, pool *pgxpool.Pool, opts ...jobs.Option) int64 {
	id, err := flow.Enqueue(t.Context(), pool, 0, opts...)
	require.NoError(t, err)
	return id
}

const insertEffect = "INSERT INTO effects (step) VALUES ($1) RETURNING id"

func insert(ctx context.Context, tx pgx.Tx, step string) (id int, err error) {
	err = tx.QueryRow(ctx, insertEffect, step).Scan(&id)
	return id, err
}

// write is a step that adds an effect with its name, and returns that row's id.
func write(ctx context.Context, j *job, step string) (int, error) {
	return workflow.Write(ctx, j, step, func(tx pgx.Tx) (int, error) { return insert(ctx, tx, step) })
}

func effects(t *testing.T, pool *pgxpool.Pool) []string {
	return testdb.Get[[]string](t, pool, "SELECT array(SELECT step FROM effects ORDER BY step)")
}

func savedSteps(t *testing.T, pool *pgxpool.Pool) []string {
	return testdb.Get[[]string](t, pool, "SELECT array(SELECT step FROM fenceq.steps ORDER BY step)")
}

func state(t *testing.T, pool *pgxpool.Pool, id int64) string {
	return testdb.Get[string](t, pool, "SELECT state FROM fenceq.jobs WHERE id = $1", id)
}

// attempt makes one attempt at a job, which must end with that status.
func attempt(t *testing.T, pool *pgxpool.Pool, id int64, status string, fn func(context.Context, *job) error) jobs.Outcome {
	t.Helper()
	out := jobstest.Run(t, pool, flow.Handle(fn), id)
	require.Equal(t, status, out.Status, "%v", out.Err)
	return out
}

// start runs a worker until the test ends, and reports the outcomes of its attempts.
func start(t *testing.T, pool *pgxpool.Pool, cfg jobs.Config, handlers ...jobs.Handler) <-chan jobs.Outcome {
	outcomes := make(chan jobs.Outcome, 1000)
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
	}
	cfg.Lease, cfg.Grace = never, -1
	cfg.Middleware = []jobs.Middleware{func(ctx context.Context, j *jobs.Job[json.RawMessage], next func(context.Context) error) error {
		j.OnEnd(func(out jobs.Outcome) { outcomes <- out })
		return next(ctx)
	}}
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		assert.NoError(t, jobs.Run(t.Context(), pool, cfg, handlers...))
	}()
	t.Cleanup(func() { receive(t, stopped) })
	return outcomes
}

// statuses counts the next n outcomes.
func statuses(t *testing.T, outcomes <-chan jobs.Outcome, n int) map[string]int {
	t.Helper()
	counts := map[string]int{}
	for range n {
		counts[receive(t, outcomes).Status]++
	}
	return counts
}

func receive[T any](t *testing.T, ch <-chan T) T {
	t.Helper()
	select {
	case v := <-ch:
		return v
	case <-time.After(patience):
		require.FailNow(t, "nothing happened")
		panic("unreachable")
	}
}
