package worker

import (
	"context"
	"maps"
	"math"
	"runtime/debug"
	"slices"
	"time"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/pgerr"
	"github.com/fenceq/fenceq/internal/retry"
)

const (
	reportEvery   = 10 * time.Second
	reportTimeout = 3 * time.Second
	lastReport    = time.Second // how long reports may hold up the end of Run
)

// reportItself keeps the worker's row in the view workers until the drain has ended.
func (w *worker) reportItself() {
	// The stop does not interrupt a report, which could then commit after the last one.
	ctx, cancel := context.WithCancel(w.values)
	defer cancel()
	go func() {
		<-w.ctx.Done()
		retry.Sleep(ctx, lastReport)
		cancel()
	}()

	arg := db.ReportWorkerParams{
		Worker: w.cfg.Owner, Instance: &w.instance,
		Queues: slices.Collect(maps.Keys(w.byName)), Kinds: w.handlers.kinds,
	}
	if w.cfg.Version != "" {
		arg.Version = &w.cfg.Version
	}
	w.report(ctx, arg)
	for retry.Sleep(w.claiming, reportEvery) {
		w.report(ctx, arg)
	}
	arg.Stopped = true
	for w.ctx.Err() == nil && w.runningJobs() > 0 {
		w.report(ctx, arg)
		retry.Sleep(w.ctx, reportEvery)
	}
	<-w.ctx.Done()
	w.report(ctx, arg)
}

// report adds the load, and only logs a failure: no work depends on it.
func (w *worker) report(ctx context.Context, arg db.ReportWorkerParams) {
	var concurrency int64
	for _, q := range w.queues {
		concurrency += q.places.limit.Load()
	}
	arg.Concurrency = new(int32(min(concurrency, math.MaxInt32)))

	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	err := w.conns.callForChore(ctx, func(ctx context.Context, q *db.Queries) error {
		arg.Running = new(w.runningJobs())
		return q.ReportWorker(ctx, arg)
	})
	if err != nil && w.ctx.Err() == nil {
		w.conns.failures.Failed("report this worker", pgerr.Explain(err))
	}
}

// runningJobs counts the attempts whose handlers have not returned.
func (w *worker) runningJobs() (n int32) {
	for _, a := range w.attempts.all() {
		a.mu.Lock()
		if !a.phase.handlerOver() {
			n++
		}
		a.mu.Unlock()
	}
	return n
}

// buildVersion is the version that go build gave the program's main module, or "".
func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return ""
}
