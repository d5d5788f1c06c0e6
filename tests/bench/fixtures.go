package main

import (
	"context"
	"errors"
	"fmt"
)

// keyLimit is max_running_per_key wherever a queue has limits.
const keyLimit = 5

var (
	installed = &fixture{name: "installed", fill: (*trial).install}
	few       = &fixture{"few", installed, enqueued(writeJobs)}
	filled    = &fixture{"filled", installed, enqueued(backlog)}

	// The rest are for fenceq alone.
	forGroups    = &fixture{"groups", installed, enqueued(groupJobs)}
	forBatches   = &fixture{"batches", installed, enqueued(batchJobs)}
	plainTable   = &fixture{"plain", installed, (*trial).addPlainTable}
	tenfold      = &fixture{"tenfold", filled, enqueued(9 * backlog)}
	crowded      = &fixture{"crowded", installed, (*trial).crowd}
	besideLimits = &fixture{"beside", installed, (*trial).addLimitedQueue}
	keyed        = &fixture{"keyed", installed, withHotKey(0)}
	hotKey       = &fixture{"hot", installed, withHotKey(100_000)}
)

func (t *trial) install(ctx context.Context) error {
	if _, _, err := t.perform(ctx, order{Role: "migrate"}); err != nil {
		return err
	}
	if err := t.exec(ctx, "CREATE TABLE effects (job_id bigint NOT NULL)"); err != nil || !t.system.granted {
		return err
	}
	return errors.Join(
		t.exec(ctx, "GRANT INSERT ON effects TO "+appRole),
		t.exec(ctx, "SELECT fenceq.grant_access($1::text::regrole, access) FROM unnest('{producer,worker}'::text[]) AS access", appRole))
}

// enqueued adds plain jobs through the system's bulk API.
func enqueued(n int) func(*trial, context.Context) error {
	return func(t *trial, ctx context.Context) error {
		_, _, err := t.perform(ctx, order{Role: "bulk", Jobs: t.scaled(n)})
		return err
	}
}

// enqueueWith adds n jobs through fenceq's SQL API. Fields are more arguments
// to jsonb_build_object, in which i is the job's number.
func (t *trial) enqueueWith(ctx context.Context, n int, fields string) error {
	for first := 1; first <= n; first += batchSize {
		err := t.exec(ctx, `SELECT count(*) FROM fenceq.enqueue_jobs((
			SELECT jsonb_agg(jsonb_build_object('args', $3::jsonb, `+fields+`)) FROM generate_series($1::int, $2::int) AS i))`,
			first, min(n, first+batchSize-1), args)
		if err != nil {
			return err
		}
	}
	return nil
}

func (t *trial) limitKeys(ctx context.Context, queue string) error {
	return t.exec(ctx, "SELECT fenceq.set_queue_limits($1, max_running_per_key => $2)", queue, keyLimit)
}

// withHotKey gives one key n jobs, ahead of 1,000 other keys'
// jobs. Nothing is claimed yet, so the drain pays whatever it costs to get past them.
func withHotKey(n int) func(*trial, context.Context) error {
	return func(t *trial, ctx context.Context) error {
		if err := t.limitKeys(ctx, "default"); err != nil {
			return err
		}
		if n > 0 {
			if err := t.enqueueWith(ctx, t.scaled(n)+keyLimit, "'kind', 'hold', 'concurrency_key', 'hot'"); err != nil {
				return err
			}
		}
		return t.enqueueWith(ctx, t.scaled(fairJobs), "'kind', 'bench', 'concurrency_key', 'key' || i % 1000")
	}
}

// addLimitedQueue puts the plain backlog beside a queue with limits, in which
// some jobs run and each of the others has a job that depends on it.
func (t *trial) addLimitedQueue(ctx context.Context) error {
	n := t.scaled(10_000)
	if err := t.limitKeys(ctx, "limited"); err != nil {
		return err
	}
	if err := t.enqueueWith(ctx, n, "'kind', 'bench', 'queue', 'limited', 'concurrency_key', 'key' || i % 100"); err != nil {
		return err
	}
	if err := t.exec(ctx, `
		SELECT count(*) FROM fenceq.enqueue_jobs((
			SELECT jsonb_agg(jsonb_build_object('kind', kind, 'args', args, 'queue', queue, 'depends_on', ARRAY[id])) FROM fenceq.jobs));
		SELECT count(*) FROM fenceq.claim_jobs('elsewhere', 'limited', lease => '24 h')`); err != nil {
		return err
	}
	if err := t.expect(ctx, n, "fenceq.jobs WHERE state = 'waiting'"); err != nil {
		return err
	}
	return enqueued(backlog)(t, ctx)
}

// crowd puts the plain backlog behind ended, long-running and future jobs in the same queue.
func (t *trial) crowd(ctx context.Context) error {
	if err := t.addEndedJobs(ctx, t.scaled(2_000_000)); err != nil {
		return fmt.Errorf("adding ended jobs: %w", err)
	}
	running := t.scaled(10_000)
	if err := t.enqueueWith(ctx, running, "'kind', 'bench'"); err != nil {
		return err
	}
	err := t.expect(ctx, running, "fenceq.claim_jobs('elsewhere', lease => '24 h', max_jobs => $1) AS c, fenceq.renew_job(c.job_id, c.epoch)", running)
	if err != nil {
		return err
	}
	if err := t.enqueueWith(ctx, t.scaled(1_000_000), "'kind', 'bench', 'priority', -1, 'run_at', now() + interval '1 day' + i * interval '1 s'"); err != nil {
		return err
	}
	return enqueued(backlog)(t, ctx)
}

// addEndedJobs takes n jobs through their whole life in the SQL API.
func (t *trial) addEndedJobs(ctx context.Context, n int) error {
	for left := n; left > 0; left -= batchSize {
		if err := t.enqueueWith(ctx, min(left, batchSize), "'kind', 'bench'"); err != nil {
			return err
		}
		var ids, epochs []int64
		err := t.conn.QueryRow(ctx, "SELECT array_agg(job_id), array_agg(epoch) FROM fenceq.claim_jobs('earlier', max_jobs => $1)", batchSize).Scan(&ids, &epochs)
		if err != nil {
			return err
		}
		if err := t.expect(ctx, min(left, batchSize), "fenceq.finish_jobs($1, $2) WHERE verdict = 'accepted'", ids, epochs); err != nil {
			return err
		}
	}
	return nil
}
