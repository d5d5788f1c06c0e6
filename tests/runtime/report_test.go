package runtime_test

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
)

// awaitReports waits until the view workers shows this, with a line for each worker.
func awaitReports(t *testing.T, pool *pgxpool.Pool, want string) {
	t.Helper()
	testdb.Eventually(t, "the reports "+want, func() bool {
		return want == testdb.Get[string](t, pool, `
			SELECT coalesce(string_agg(
			  format('%s %s %s %s %s/%s %s', worker, queues, kinds, version, running, concurrency, state), E'\n'
			  ORDER BY state), '')
			FROM fenceq.workers`)
	})
}

func TestAWorkerReportsItselfFromItsStartToItsEnd(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	var control jobs.Control
	g := newGate(t)
	cfg := jobs.Config{Owner: "w", Version: "v7", Queues: map[string]int{"a": 2, "b": 3}, Control: &control, Grace: never}
	w := start(t, pool, cfg, work.Handle(func(context.Context, *job) error { g.pass(); return nil }))
	awaitReports(t, pool, "w {a,b} {work} v7 0/5 live")

	enqueue(t, pool, jobs.Queue("a"))
	assert.NoError(t, control.SetConcurrency("b", 1))
	awaitReports(t, pool, "w {a,b} {work} v7 1/3 live")

	w.cancel()
	awaitReports(t, pool, "w {a,b} {work} v7 1/3 stopped")
	g.open()
	w.wait()
	assert.Zero(t, testdb.Get[int](t, pool, "SELECT running FROM fenceq.workers"))
}

func TestWorkersWithOneLabelAreListedApart(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	cfg := jobs.Config{Owner: "w", Version: "v7"}
	start(t, pool, cfg, work.Handle(succeed))
	drain(t, pool, cfg, work.Handle(succeed))
	awaitReports(t, pool, "w {default} {work} v7 0/10 live\nw {default} {work} v7 0/10 stopped")
}

func TestAReportThatFailsOrHangsHarmsNoWork(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]string{
		"fails": "ALTER TABLE fenceq.worker_report ADD CHECK (false)",
		"hangs": "BEGIN; LOCK fenceq.worker_report",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pool := testdb.New(t)
			testdb.Exec(t, testdb.Connect(t, urlOf(pool)), fault)
			var control jobs.Control
			w := start(t, pool, jobs.Config{Control: &control}, work.Handle(succeed))
			w.awaitLog("cannot report this worker")
			enqueue(t, pool)
			w.expect("done")
			assert.NoError(t, control.Ready())
			w.stop()
		})
	}
}
