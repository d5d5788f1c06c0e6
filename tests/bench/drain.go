package main

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// A drain works off the newest jobs in the database, and times that.
type drain struct {
	jobs, concurrency int
	processes         int  // 0 is 1
	write             bool // each job writes a row as it finishes
	sharing           sharing
	hold              int // as in order
	holdFor           time.Duration
	stopAfter         int // if set, leave the rest of the jobs
}

func (d drain) run(t *trial, ctx context.Context) error {
	d.jobs = t.scaled(d.jobs)
	if d.stopAfter > 0 {
		d.stopAfter = t.scaled(d.stopAfter)
	}
	// Older jobs are the fixture's background.
	var after int64
	err := t.conn.QueryRow(ctx, "SELECT id - 1 FROM "+t.system.unfinished+" ORDER BY id DESC OFFSET $2 LIMIT 1", 0, d.jobs-1).Scan(&after)
	if err != nil {
		return fmt.Errorf("looking for %d jobs to drain: %w", d.jobs, err)
	}
	savePlans, err := t.explainPlans(ctx)
	if err != nil {
		return err
	}
	workers := make(group, max(1, d.processes))
	for i := range workers {
		if workers[i], err = t.spawn(ctx, order{Role: "work", Concurrency: d.concurrency, Write: d.write, Sharing: d.sharing, Hold: d.hold, HoldFor: d.holdFor}); err != nil {
			return err
		}
	}

	walSince, err := t.meterWAL(ctx)
	if err != nil {
		return err
	}
	serverCPU, workerCPU := cpuSeconds(t.pid), workers.sum(cpuSeconds)
	finished, elapsed, err := d.time(t, ctx, workers, after)
	if err != nil {
		return err
	}
	n := float64(finished)
	t.Figures[rate] = n / elapsed.Seconds()
	t.Figures[serverMicros] = (cpuSeconds(t.pid) - serverCPU) * 1e6 / n
	t.Figures[workerMicros] = (workers.sum(cpuSeconds) - workerCPU) * 1e6 / n
	t.Figures[memory] = workers.sum(peakMB)
	t.Cut = finished < d.jobs && d.stopAfter == 0
	wal, err := walSince()
	if err != nil {
		return err
	}
	t.Figures[walBytes] += wal / n
	if err := workers.stop(); err != nil {
		return err
	}
	return errors.Join(savePlans(), d.check(t, ctx, workers.handled(), after))
}

// time starts the workers, and says how many finishes had committed after how
// long. It asks the database nothing until the last handler has returned.
func (d drain) time(t *trial, ctx context.Context, workers group, after int64) (int, time.Duration, error) {
	start := time.Now()
	if err := workers.proceed(); err != nil {
		return 0, 0, err
	}
	for {
		time.Sleep(5 * time.Millisecond)
		// A query sees the database as it was when it began, so its own time is not counted.
		handled, elapsed := workers.handled(), time.Since(start)
		late := elapsed > t.limit || d.stopAfter > 0 && handled >= d.stopAfter || ctx.Err() != nil
		if handled < d.jobs && !late {
			continue
		}
		left, err := t.count(ctx, t.system.unfinished, after)
		switch {
		case err != nil:
			return 0, 0, err
		case left == 0 || late && left < d.jobs:
			return d.jobs - left, elapsed, nil
		case late:
			return 0, 0, errors.New("no job finished within the limit")
		}
	}
}

// check demands that every job is either unfinished or done, and that each one
// that is done ran once.
func (d drain) check(t *trial, ctx context.Context, handled int, after int64) error {
	left, err := t.count(ctx, t.system.unfinished, after)
	if err != nil {
		return err
	}
	done := d.jobs - left
	// A worker that was stopped early may hand back a job whose handler had begun.
	if handled < done || left == 0 && handled != done {
		return fmt.Errorf("%d handlers ran for %d finished jobs", handled, done)
	}
	if t.system.done != "" {
		err = t.expect(ctx, done, t.system.done, after)
	}
	if d.write {
		err = errors.Join(err, t.expectOneEffectEach(ctx, done, t.system.done, after))
	}
	return err
}

// expectOneEffectEach demands one row in effects for each of the n jobs that are done, and no other row.
func (t *trial) expectOneEffectEach(ctx context.Context, n int, done string, after int64) error {
	return errors.Join(
		t.expect(ctx, n, "effects"),
		t.expect(ctx, n, "(SELECT job_id FROM effects INTERSECT SELECT id FROM "+done+") AS matched", after))
}
