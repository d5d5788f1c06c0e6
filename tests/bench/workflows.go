package main

import (
	"context"
	"errors"
	"fmt"
)

// This file is the parent's side of the workflow workloads.

// A flow is a handler that uses workflows, in place of the benchmark's plain one.
type flow string

const (
	stepsFlow  flow = "steps"  // each job has stepsEach steps, which insert a row each
	parentFlow flow = "parent" // plain jobs, and one that waits for them as its children
	signalFlow flow = "signal" // each job waits for a signal
)

const (
	stepsEach      = 5
	stepJobs       = 5_000
	groupStepJobs  = 15_000
	childJobs      = 100_000
	waitingJobs    = 1_000_000
	parentResumeMS = "resume-ms"
)

var (
	forSteps      = &fixture{"steps", installed, enqueued(stepJobs)}
	forGroupSteps = &fixture{"groupsteps", installed, enqueued(groupStepJobs)}
	family        = &fixture{"family", installed, (*trial).addFamily}
	amongWaiting  = &fixture{"waiting", installed, (*trial).addWaiting}
	forSignals    = &fixture{"signals", installed, (*trial).addSignalled}
)

// steps drains n workflows, and demands that each step of each one that is done has written once.
func steps(n int, s sharing) func(*trial, context.Context) error {
	return func(t *trial, ctx context.Context) error {
		t.flow = stepsFlow
		if err := (drain{jobs: n, concurrency: 100, sharing: s}).run(t, ctx); err != nil {
			return err
		}
		const rowsEach = "SELECT job_id FROM effects GROUP BY job_id HAVING count(*)"
		return errors.Join(
			t.expect(ctx, 0, "(SELECT id FROM "+t.system.done+" EXCEPT "+rowsEach+" = $2) AS wrong", 0, stepsEach),
			t.expect(ctx, 0, "("+rowsEach+" > $1) AS wrong", stepsEach))
	}
}

// children drains the children of one parent, and times the end of the parent's wait.
func (t *trial) children(ctx context.Context) error {
	t.flow = parentFlow
	if err := (drain{jobs: childJobs, concurrency: 100}).run(t, ctx); err != nil || t.Cut {
		return err
	}
	var millis float64
	err := t.conn.QueryRow(ctx, `
		SELECT 1000 * extract(epoch FROM saved_at - (SELECT max(finished_at) FROM fenceq.jobs WHERE id <> s.job_id))
		FROM fenceq.steps s WHERE (result->'done')::int = $1`, t.scaled(childJobs)).Scan(&millis)
	if err != nil {
		return fmt.Errorf("looking for the parent's count of its children: %w", err)
	}
	t.Figures[parentResumeMS] = millis
	return nil
}

func (t *trial) signalLatency(ctx context.Context) error {
	t.flow = signalFlow
	return t.latency(ctx)
}

func (t *trial) addFamily(ctx context.Context) error {
	if err := t.enqueueWith(ctx, 1, "'kind', 'parent'"); err != nil {
		return err
	}
	if err := t.enqueueWith(ctx, t.scaled(childJobs), "'kind', 'bench', 'parent_id', 1"); err != nil {
		return err
	}
	err := t.expect(ctx, 1, `fenceq.claim_job('earlier', job_id => 1) AS c,
		fenceq.await_children(c.job_id, c.epoch, 'children') AS a WHERE a.status = 'suspended'`)
	return errors.Join(err, t.catchUp(ctx))
}

// addWaiting puts the plain backlog behind suspended jobs of its own queue and kind.
func (t *trial) addWaiting(ctx context.Context) error {
	half := t.scaled(waitingJobs / 2)
	if err := t.addSuspended(ctx, half, "await_timer(c.job_id, c.epoch, 'nap', '3 days')"); err != nil {
		return err
	}
	if err := t.addSuspended(ctx, half, awaitSignal); err != nil {
		return err
	}
	return enqueued(backlog)(t, ctx)
}

// addSignalled adds more jobs than latency will time. Their ids start at 1.
func (t *trial) addSignalled(ctx context.Context) error {
	return t.addSuspended(ctx, 100+t.scaled(2000), awaitSignal)
}

const awaitSignal = "await_signal(c.job_id, c.epoch, 'wait', 'proceed')"

// addSuspended takes n new jobs as far as a wait, in the SQL API. In that call, c is the claim.
func (t *trial) addSuspended(ctx context.Context, n int, await string) error {
	const batch = 1000
	for left := n; left > 0; left -= batch {
		if err := t.enqueueWith(ctx, min(left, batch), "'kind', 'bench'"); err != nil {
			return err
		}
		err := t.expect(ctx, min(left, batch), "fenceq.claim_jobs('earlier', lease => '1 h', max_jobs => $1) AS c, fenceq."+
			await+" AS a WHERE a.status = 'suspended'", batch)
		if err != nil {
			return err
		}
	}
	return t.catchUp(ctx)
}

// catchUp does the housekeeping that a running worker would have done while the waits began.
func (t *trial) catchUp(ctx context.Context) (err error) {
	for more := 1; more > 0 && err == nil; {
		more, err = t.count(ctx, "fenceq.maintain() WHERE more")
	}
	return err
}
