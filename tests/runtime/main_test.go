// Package runtime_test checks package jobs against a real server.
package runtime_test

import (
	"context"
	"encoding/json"
	"flag"
	"log/slog"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
)

func TestMain(m *testing.M) {
	if url := os.Getenv(poisonURL); url != "" {
		poisonedWorker(url)
		return
	}
	_ = flag.Set("test.parallel", "8") // most of these tests wait for leases
	testdb.Main(m)
}

const (
	patience = time.Minute
	// shortLease is for tests that must outlast leases and still keep theirs on a loaded machine.
	shortLease = 2 * time.Second
	// never is a poll interval or lease that no test outlasts.
	never = time.Hour
)

type task struct{ N int }

type job = jobs.Job[task]

var work = jobs.Define[task]("work")

func succeed(context.Context, *job) error { return nil }

// A worker is a jobs.Run in the background.
type worker struct {
	t        *testing.T
	outcomes chan jobs.Outcome
	cancel   context.CancelFunc
	done     chan struct{}
	err      error

	mu  sync.Mutex
	log strings.Builder
}

func start(t *testing.T, pool *pgxpool.Pool, cfg jobs.Config, handlers ...jobs.Handler) *worker {
	w := &worker{t: t, outcomes: make(chan jobs.Outcome, 1<<15), done: make(chan struct{})}
	cfg.Logger = slog.New(slog.NewTextHandler(w, nil))
	if cfg.Grace == 0 {
		cfg.Grace = -1
	}
	cfg.Middleware = append(cfg.Middleware,
		func(ctx context.Context, job *jobs.Job[json.RawMessage], next func(context.Context) error) error {
			job.OnEnd(func(out jobs.Outcome) { w.outcomes <- out })
			return next(ctx)
		})
	ctx, cancel := context.WithCancel(context.Background())
	w.cancel = cancel
	go func() {
		defer close(w.done)
		w.err = jobs.Run(ctx, pool, cfg, handlers...)
	}()
	t.Cleanup(func() {
		cancel()
		receive(t, w.done)
		if t.Failed() {
			t.Logf("Run returned %v and logged:\n%s", w.err, w.logs())
		}
	})
	return w
}

// drain works until the queues are empty.
func drain(t *testing.T, pool *pgxpool.Pool, cfg jobs.Config, handlers ...jobs.Handler) *worker {
	t.Helper()
	cfg.UntilEmpty = true
	w := start(t, pool, cfg, handlers...)
	w.wait()
	return w
}

func (w *worker) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.Write(p)
}

func (w *worker) logs() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.String()
}

func (w *worker) wait() {
	w.t.Helper()
	receive(w.t, w.done)
	require.NoError(w.t, w.err)
}

func (w *worker) stop() {
	w.t.Helper()
	w.cancel()
	w.wait()
}

// expect returns the next outcome, which must have that status.
func (w *worker) expect(status string) jobs.Outcome {
	w.t.Helper()
	out := receive(w.t, w.outcomes)
	require.Equal(w.t, status, out.Status, "error: %v", out.Err)
	return out
}

// A gate stops a handler until the test opens it.
type gate struct{ reached, opened chan struct{} }

func newGate(t *testing.T) *gate {
	g := &gate{reached: make(chan struct{}, 1000), opened: make(chan struct{})}
	context.AfterFunc(t.Context(), g.open)
	return g
}

func (g *gate) pass() {
	g.reached <- struct{}{}
	<-g.opened
}

var gateMu sync.Mutex

func (g *gate) open() {
	gateMu.Lock()
	defer gateMu.Unlock()
	select {
	case <-g.opened:
	default:
		close(g.opened)
	}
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

func enqueue(t *testing.T, pool *pgxpool.Pool, opts ...jobs.Option) int64 {
	t.Helper()
	id, err := work.Enqueue(t.Context(), pool, task{}, opts...)
	require.NoError(t, err)
	return id
}

// enqueueN adds tasks numbered from 0.
func enqueueN(t *testing.T, pool *pgxpool.Pool, n int, opts ...jobs.Option) []jobs.Enqueued {
	t.Helper()
	requests := make([]jobs.Request, n)
	for i := range requests {
		requests[i] = work.Request(task{N: i}, opts...)
	}
	added, err := jobs.EnqueueMany(t.Context(), pool, requests)
	require.NoError(t, err)
	return added
}

// column reads an expression over the job's row of the jobs view.
func column[T any](t *testing.T, pool *pgxpool.Pool, id int64, expr string) T {
	t.Helper()
	return testdb.Get[T](t, pool, "SELECT "+expr+" FROM fenceq.jobs WHERE id = $1", id)
}

// standing is a job's state and attempt, as in "done 1".
func standing(t *testing.T, pool *pgxpool.Pool, id int64) string {
	t.Helper()
	return column[string](t, pool, id, "state || ' ' || attempt")
}

func count(t *testing.T, pool *pgxpool.Pool, where string) int {
	t.Helper()
	return testdb.Get[int](t, pool, "SELECT count(*) FROM fenceq.jobs WHERE "+where)
}

// withEffects returns a database with a table for handlers to write to.
func withEffects(t *testing.T) *pgxpool.Pool {
	pool := testdb.New(t)
	testdb.Exec(t, pool, "CREATE TABLE effects (job_id bigint, attempt int)")
	return pool
}

func effect(ctx context.Context, j *job) func(pgx.Tx) error {
	return func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, "INSERT INTO effects VALUES ($1, $2)", j.ID, j.Attempt)
		return err
	}
}

// effects lists the attempts whose writes were committed.
func effects(t *testing.T, pool *pgxpool.Pool) []int {
	t.Helper()
	return testdb.Get[[]int](t, pool, "SELECT array(SELECT attempt FROM effects ORDER BY 1)")
}

func urlOf(pool *pgxpool.Pool) string { return pool.Config().ConnString() }

// outlast waits until the database's clock has moved on by d.
func outlast(t *testing.T, pool *pgxpool.Pool, d time.Duration) {
	t.Helper()
	testdb.Exec(t, pool, "SELECT pg_sleep($1)", d.Seconds())
}

func atOnce(int) time.Duration { return 0 }

func (w *worker) awaitLog(text string) {
	w.t.Helper()
	testdb.Eventually(w.t, "a log line with "+text, func() bool { return strings.Contains(w.logs(), text) })
}
