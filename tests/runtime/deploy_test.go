package runtime_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/faultproxy"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
	"github.com/fenceq/fenceq/jobs/probe"
	"github.com/fenceq/fenceq/schema"
)

// answer is a probe's status and text, as in "200 ok".
func answer(handler http.Handler) string {
	response := httptest.NewRecorder()
	handler.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/", nil))
	return fmt.Sprint(response.Code, " ", strings.TrimSpace(response.Body.String()))
}

func awaitAnswer(t *testing.T, handler http.Handler, want string) {
	t.Helper()
	testdb.Eventually(t, "the answer "+want, func() bool { return answer(handler) == want })
}

func TestReadinessFollowsTheDatabaseAndLivenessDoesNot(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	proxy := faultproxy.Start(t, urlOf(pool))
	var control jobs.Control
	ready, live := probe.Readiness(&control), probe.Liveness(&control)
	assert.Equal(t, "503 the worker has not started", answer(ready))
	assert.Equal(t, "200 ok", answer(live))

	g := newGate(t)
	w := start(t, testdb.Open(t, proxy.URL), jobs.Config{Control: &control, Grace: never, Lease: never},
		work.Handle(func(context.Context, *job) error { g.pass(); return nil }))
	awaitAnswer(t, ready, "200 ok")
	for _, outage := range []func(){proxy.Refuse, proxy.Stall} {
		outage()
		awaitAnswer(t, ready, "503 the database does not answer")
		assert.Equal(t, "200 ok", answer(live))
		proxy.Heal()
		awaitAnswer(t, ready, "200 ok")
	}

	enqueue(t, pool)
	receive(t, g.reached)
	w.cancel()
	assert.Equal(t, "503 the worker is stopping", answer(ready))
	assert.Equal(t, "200 ok", answer(live))
	g.open()
	w.wait()
	assert.Equal(t, "503 the worker has stopped", answer(ready))
	assert.Equal(t, "503 the worker has stopped", answer(live))
}

func TestAWorkerOnAReadOnlyDatabaseIsNotReady(t *testing.T) {
	t.Parallel()
	readOnly := testdb.Open(t, urlOf(testdb.New(t))+"&default_transaction_read_only=on")
	var control jobs.Control
	start(t, readOnly, jobs.Config{Control: &control}, work.Handle(succeed))
	awaitAnswer(t, probe.Readiness(&control), "503 the database is read-only")
}

func TestAControlServesOneRunAtATime(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	cfg := jobs.Config{Control: new(jobs.Control)}
	for range 2 {
		w := start(t, pool, cfg, work.Handle(succeed))
		awaitAnswer(t, probe.Readiness(cfg.Control), "200 ok")
		require.ErrorContains(t, jobs.Run(t.Context(), pool, cfg, work.Handle(succeed)), "in use")
		assert.Equal(t, "200 ok", answer(probe.Liveness(cfg.Control)))
		w.stop()
	}
}

func TestAWorkerWaitsForTheServerTheMigrationAndItsAccess(t *testing.T) {
	t.Parallel()
	pool := testdb.Empty(t)
	role, url := testdb.Role(t, urlOf(pool))
	proxy := faultproxy.Start(t, url)
	proxy.Refuse()
	checks := &spy{function: "fenceq.schema_version("}
	var control jobs.Control
	w := start(t, testdb.Open(t, proxy.URL, func(cfg *pgxpool.Config) { cfg.ConnConfig.Tracer = checks }),
		jobs.Config{WaitForDatabase: never, Control: &control}, work.Handle(succeed))
	stillWaits := func() {
		t.Helper()
		before := checks.calls.Load()
		testdb.Eventually(t, "two more tries", func() bool { return checks.calls.Load() >= before+2 })
		assert.Equal(t, "503 the worker has not started", answer(probe.Readiness(&control)))
		assert.Equal(t, "200 ok", answer(probe.Liveness(&control)))
	}
	w.awaitLog("cannot start; will try again")
	proxy.Heal()
	stillWaits()
	require.NoError(t, schema.Migrate(t.Context(), pool))
	stillWaits()
	testdb.Exec(t, pool, "SELECT fenceq.grant_access($1::text::regrole, 'worker', '{default}')", role)
	enqueue(t, pool)
	w.expect("done")
	assert.NoError(t, control.Ready())
}

func TestTheWaitForTheDatabaseEnds(t *testing.T) {
	t.Parallel()
	empty, handler := testdb.Empty(t), work.Handle(succeed)
	t.Run("at its limit", func(t *testing.T) {
		w := start(t, empty, jobs.Config{WaitForDatabase: 5 * time.Second}, handler)
		receive(t, w.done)
		assert.ErrorContains(t, w.err, "run `fenceq migrate`")
		assert.ErrorContains(t, w.err, "gave up after 5s")
	})
	t.Run("with the context", func(t *testing.T) {
		w := start(t, empty, jobs.Config{WaitForDatabase: never}, handler)
		w.awaitLog("cannot start")
		w.stop()
	})
	t.Run("at a wrong password", func(t *testing.T) {
		wrong := testdb.Open(t, urlOf(empty), func(cfg *pgxpool.Config) { cfg.ConnConfig.Password = "mistyped" })
		w := start(t, wrong, jobs.Config{WaitForDatabase: never}, handler)
		receive(t, w.done)
		assert.ErrorContains(t, w.err, "password authentication failed")
	})
}

// A crowd is handlers that return when the test lets them, one at a time.
type crowd struct {
	entered chan int // how many were inside then
	leave   chan struct{}

	mu     sync.Mutex
	inside int
}

func newCrowd() *crowd { return &crowd{entered: make(chan int, 100), leave: make(chan struct{})} }

func (c *crowd) add(n int) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.inside += n
	return c.inside
}

func (c *crowd) join(ctx context.Context) error {
	c.entered <- c.add(1)
	defer c.add(-1)
	select {
	case <-c.leave:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func TestConcurrencyChangesWhileTheWorkerRuns(t *testing.T) {
	t.Parallel()
	for name, handler := range map[string]func(*crowd) jobs.Handler{
		"single jobs": func(c *crowd) jobs.Handler {
			return work.Handle(func(ctx context.Context, _ *job) error { return c.join(ctx) })
		},
		"batches": func(c *crowd) jobs.Handler {
			return work.HandleBatch(1, 0, func(ctx context.Context, _ *jobs.Batch[task]) error { return c.join(ctx) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pool := testdb.New(t)
			enqueueN(t, pool, 20)
			var control jobs.Control
			c := newCrowd()
			w := start(t, pool, jobs.Config{Concurrency: 1, Control: &control}, handler(c))
			assert.Equal(t, 1, receive(t, c.entered))

			require.NoError(t, control.SetConcurrency("default", 4))
			assert.ElementsMatch(t, []int{2, 3, 4}, []int{receive(t, c.entered), receive(t, c.entered), receive(t, c.entered)})

			require.NoError(t, control.SetConcurrency("default", 1))
			for range 4 {
				c.leave <- struct{}{}
				w.expect("done") // so it was not cancelled
			}
			for range 16 {
				require.Equal(t, 1, receive(t, c.entered))
				c.leave <- struct{}{}
				w.expect("done")
			}
		})
	}
}

func TestAConcurrencyOfZeroClaimsNothingUntilItIsRaised(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	var control jobs.Control
	require.NoError(t, control.SetConcurrency("a", 0))
	held := enqueue(t, pool, jobs.Queue("a"))
	w := start(t, pool, jobs.Config{Queues: map[string]int{"a": 5, "b": 5}, Control: &control}, work.Handle(succeed))
	for range 3 {
		enqueue(t, pool, jobs.Queue("b"))
		w.expect("done")
	}
	assert.Equal(t, "pending 0", standing(t, pool, held))
	require.NoError(t, control.SetConcurrency("a", 1))
	w.expect("done")
	assert.Equal(t, "done 1", standing(t, pool, held))

	assert.ErrorContains(t, control.SetConcurrency("c", 1), `queue "c", and this worker's queues are ["a" "b"]`)
	assert.ErrorContains(t, control.SetConcurrency("a", -1), "must not be negative")
	w.stop()
	assert.ErrorContains(t, jobs.Run(t.Context(), pool, jobs.Config{Control: &control, UntilEmpty: true}, work.Handle(succeed)), `names queue "a"`)
}

func TestAHandlersLoggerNamesTheJob(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	id := enqueue(t, pool)
	w := drain(t, pool, jobs.Config{}, work.Handle(func(_ context.Context, j *job) error {
		j.Logger().Info("hello", "n", 7)
		return nil
	}))
	assert.Contains(t, w.logs(), fmt.Sprintf("msg=hello job_id=%d kind=work queue=default attempt=1 n=7", id))
}
