package main

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

type workload struct {
	name    string
	systems int     // how many of the systems, from the first, take part
	peer    *system // one more that takes part, or nil
	fixture *fixture
	run     func(*trial, context.Context) error
	once    bool // one run, whatever -runs says
}

// takers lists fenceq last, next to the workloads that vary its run.
func (w workload) takers() []system {
	takers := slices.Clone(systems[:w.systems])
	if w.peer != nil {
		takers = append(takers, *w.peer)
	}
	slices.Reverse(takers)
	return takers
}

const (
	backlog   = 200_000
	fairJobs  = 50_000
	writeJobs = 20_000
	groupJobs = 50_000
	batchJobs = 100_000
)

// guardSuffix ends the name of a workload's twin, which has the guard on effects.
const guardSuffix = "-guard"

var (
	drain100     = drain{jobs: backlog, concurrency: 100}
	writeEach    = drain{jobs: writeJobs, concurrency: 100, write: true}
	writeGroups  = drain{jobs: groupJobs, concurrency: 100, write: true, sharing: groupCommit}
	writeBatches = drain{jobs: batchJobs, concurrency: 100, write: true, sharing: batchHandler}
)

// Workloads that are compared with each other are neighbours.
var workloads = []workload{
	{name: "py-write", peer: &pythonSystem, fixture: few, run: writeEach.run},
	{name: "write", systems: 2, fixture: few, run: writeEach.run},
	{name: "ts-write", peer: &typescriptSystem, fixture: few, run: writeEach.run},
	{name: "write" + guardSuffix, systems: 1, fixture: few, run: guarded(writeEach.run)},
	{name: "group", systems: 1, fixture: forGroups, run: writeGroups.run},
	{name: "group" + guardSuffix, systems: 1, fixture: forGroups, run: guarded(writeGroups.run)},
	{name: "batch", systems: 1, fixture: forBatches, run: writeBatches.run},
	{name: "batch" + guardSuffix, systems: 1, fixture: forBatches, run: guarded(writeBatches.run)},
	{name: "plain", systems: 1, fixture: plainTable, run: plainScript.run},
	{name: "pgbench", systems: 1, fixture: filled, run: fenceqScript.run},
	{name: "pgbench" + guardSuffix, systems: 1, fixture: filled, run: guarded(fenceqScript.run)},
	{name: "steps", systems: 1, peer: &dbosSystem, fixture: forSteps, run: steps(stepJobs, "")},
	{name: "group-steps", systems: 1, fixture: forGroupSteps, run: steps(groupStepJobs, groupCommit)},
	{name: "ts-drain2000", peer: &typescriptSystem, fixture: installed, run: (*trial).wholeLife},
	{name: "drain2000", systems: 3, fixture: installed, run: (*trial).wholeLife},
	{name: "backlog", systems: 1, fixture: tenfold, run: drain{jobs: 10 * backlog, concurrency: 2000, stopAfter: backlog}.run},
	{name: "ts-drain100", peer: &typescriptSystem, fixture: filled, run: drain100.run},
	{name: "drain100", systems: 3, fixture: filled, run: drain100.run},
	{name: "py-drain100", peer: &pythonSystem, fixture: filled, run: drain100.run},
	{name: "beside", systems: 1, fixture: besideLimits, run: drain100.run},
	{name: "crowded", systems: 1, fixture: crowded, run: drain100.run},
	{name: "waiting", systems: 1, fixture: amongWaiting, run: drain100.run},
	{name: "children", systems: 1, fixture: family, run: (*trial).children},
	{name: "snapshot", systems: 3, fixture: filled, run: (*trial).underOldSnapshot},
	{name: "four", systems: 3, fixture: filled, run: drain{jobs: backlog, concurrency: 100, processes: 4}.run},
	{name: "mixed", systems: 2, fixture: installed, run: (*trial).mixedBulk},
	{name: "single", systems: 3, fixture: installed, run: (*trial).singleEnqueues},
	{name: "latency", systems: 3, fixture: installed, run: (*trial).latency},
	{name: "signal", systems: 1, fixture: forSignals, run: (*trial).signalLatency},
	{name: "keys", systems: 1, fixture: keyed, run: drain{jobs: fairJobs, concurrency: 100}.run},
	{name: "fair", systems: 1, fixture: tenants, run: drain{jobs: fairJobs, concurrency: 100}.run},
	{name: "hotkey", systems: 1, fixture: hotKey, run: drain{jobs: fairJobs, concurrency: 100, hold: keyLimit}.run},
	{name: "busykey", systems: 1, fixture: hotKey, run: drain{jobs: fairJobs, concurrency: 100, hold: keyLimit, holdFor: 10 * time.Millisecond}.run},
	{name: "prune", systems: 1, fixture: installed, run: (*trial).prune},
	{name: "stale", systems: 3, fixture: installed, run: (*trial).staleWorker, once: true},
	{name: "steady", systems: 1, fixture: installed, run: (*trial).steadyState, once: true},
}

// guarded runs a workload with the guard on effects, once that has refused a write without a fence.
func guarded(run func(*trial, context.Context) error) func(*trial, context.Context) error {
	return func(t *trial, ctx context.Context) error {
		err := t.exec(ctx, `CREATE TRIGGER fenced AFTER INSERT OR UPDATE OR DELETE ON effects
			FOR EACH STATEMENT EXECUTE FUNCTION fenceq.require_fence()`)
		if err != nil {
			return err
		}
		err = t.exec(ctx, insertEffect, 0)
		if refusal, ok := errors.AsType[*pgconn.PgError](err); !ok || refusal.Code != "QF003" {
			return errors.Join(errors.New("the guard did not refuse a write without a fence"), err)
		}
		return run(t, ctx)
	}
}

// wholeLife enqueues in bulk and then drains, which also gives a job's WAL.
func (t *trial) wholeLife(ctx context.Context) error {
	n := t.scaled(backlog)
	walSince, err := t.meterWAL(ctx)
	if err != nil {
		return err
	}
	_, elapsed, err := t.perform(ctx, order{Role: "bulk", Jobs: n})
	if err != nil {
		return err
	}
	wal, err := walSince()
	if err != nil {
		return err
	}
	t.Figures[bulkRate] = float64(n) / elapsed.Seconds()
	t.Figures[walBytes] = wal / float64(n)
	err = errors.Join(t.expect(ctx, n, t.system.unfinished, 0), t.exec(ctx, "VACUUM ANALYZE"), t.exec(ctx, "CHECKPOINT"))
	if err != nil {
		return err
	}
	return drain{jobs: backlog, concurrency: 2000}.run(t, ctx)
}

func (t *trial) underOldSnapshot(ctx context.Context) error {
	holder, err := pgx.Connect(ctx, t.url)
	if err != nil {
		return err
	}
	defer func() { _ = holder.Close(ctx) }()
	if _, err := holder.Exec(ctx, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM effects"); err != nil {
		return err
	}
	if err := drain100.run(t, ctx); err != nil {
		return err
	}
	return t.expect(ctx, 1, "pg_stat_activity WHERE pid = $1 AND backend_xmin IS NOT NULL", holder.PgConn().PID())
}

func (t *trial) mixedBulk(ctx context.Context) error {
	n := t.scaled(backlog)
	_, elapsed, err := t.perform(ctx, order{Role: "bulk", Jobs: n, Mixed: true})
	if err != nil {
		return err
	}
	t.Figures[bulkRate] = float64(n) / elapsed.Seconds()
	return t.expect(ctx, n, t.system.unfinished, 0)
}

func (t *trial) singleEnqueues(ctx context.Context) error {
	e, elapsed, err := t.perform(ctx, order{Role: "single", Duration: t.scaledTime(3 * time.Second)})
	if err != nil {
		return err
	}
	t.Figures[rate] = float64(e.Jobs) / elapsed.Seconds()
	return t.expect(ctx, e.Jobs, t.system.unfinished, 0)
}

func (t *trial) latency(ctx context.Context) error {
	const warmUp = 20
	n := warmUp + t.scaled(1500)
	e, _, err := t.perform(ctx, order{Role: "latency", Jobs: n, Concurrency: 100})
	if err != nil {
		return err
	}
	millis := slices.Sorted(slices.Values(e.Millis[warmUp:]))
	percentile := func(p float64) float64 { return millis[int(math.Ceil(p*float64(len(millis))))-1] }
	t.Figures[p50], t.Figures[p99] = percentile(0.5), percentile(0.99)
	if t.system.done != "" {
		return t.expect(ctx, n, t.system.done, 0)
	}
	return t.expect(ctx, 0, t.system.unfinished, 0)
}

func (t *trial) prune(ctx context.Context) error {
	n := t.scaled(backlog)
	err := errors.Join(t.addEndedJobs(ctx, n), t.exec(ctx, "SELECT fenceq.set_retention('default', 'done', '0')"),
		t.exec(ctx, "CHECKPOINT"), t.exec(ctx, "SET ROLE "+appRole))
	start := time.Now()
	for more := 1; more > 0 && err == nil; {
		more, err = t.count(ctx, "fenceq.maintain() WHERE count > 0")
	}
	t.Figures[rate] = float64(n) / time.Since(start).Seconds()
	return errors.Join(err, t.exec(ctx, "RESET ROLE"), t.expect(ctx, 0, t.system.done, 0))
}
