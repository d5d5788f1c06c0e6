package chaos_test

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fenceq/fenceq/jobs"
)

const (
	backlogQueue = "backlog"
	deadOwner    = "dead" // holds the claims of a mass expiry, which are no takeovers
)

// A doomed job has its only attempt claimed by a worker that does not exist.
var doomed = jobs.Define[args]("doomed", jobs.MaxAttempts(1), jobs.Queue(backlogQueue))

// addBacklogs adds what could stall a queue, beside the faults. A step that a fault breaks is repeated.
func (r *run) addBacklogs(ctx context.Context) (complete bool) {
	for _, step := range []func(context.Context) error{r.keepProducerOpen, r.expireInMass, r.fanOut} {
		var err error
		if !poll(ctx, 50*time.Millisecond, func() bool { err = step(ctx); return err == nil }) {
			r.t.Logf("a backlog was not added: %v", err)
			return false
		}
	}
	return true
}

// addTicks adds n ticks that depend on the parents.
func (r *run) addTicks(ctx context.Context, tx pgx.Tx, n int, parents []int64, opts ...jobs.Option) (ids []int64, err error) {
	kind := jobs.Define[args](tick.Name(), append(opts, jobs.MaxAttempts(1000), jobs.Queue(backlogQueue), jobs.DependsOn(parents...))...)
	requests := make([]jobs.Request, n)
	for i := range requests {
		requests[i] = kind.Request(args{N: r.lastN.Add(1), Parents: parents})
	}
	added, err := jobs.EnqueueMany(ctx, tx, requests)
	for _, job := range added {
		ids = append(ids, job.ID)
	}
	return ids, err
}

// fanOut adds a job with plan.backlog dependents.
func (r *run) fanOut(ctx context.Context) error {
	return pgx.BeginFunc(ctx, r.pool, func(tx pgx.Tx) error {
		parent, err := r.addTicks(ctx, tx, 1, nil)
		if err == nil {
			_, err = r.addTicks(ctx, tx, r.plan.backlog, parent)
		}
		return err
	})
}

// expireInMass leaves plan.backlog last attempts to run out of lease, ahead of some fresh jobs.
func (r *run) expireInMass(ctx context.Context) error {
	return pgx.BeginFunc(ctx, r.pool, func(tx pgx.Tx) error {
		requests := make([]jobs.Request, r.plan.backlog)
		for i := range requests {
			requests[i] = doomed.Request(args{N: r.lastN.Add(1)})
		}
		if _, err := jobs.EnqueueMany(ctx, tx, requests); err != nil {
			return err
		}
		// Only this transaction's jobs have this kind and are pending.
		for left := r.plan.backlog; left > 0; {
			claimed, err := tx.Exec(ctx, `SELECT FROM fenceq.claim_jobs($1, $2, '5 s', ARRAY[$3], max_jobs => $4)`,
				deadOwner, backlogQueue, doomed.Name(), min(left, 10_000))
			if err != nil {
				return err
			}
			left -= int(claimed.RowsAffected())
		}
		_, err := r.addTicks(ctx, tx, 50, nil)
		return err
	})
}

// keepProducerOpen enqueues a dependent of a job that waits for some parts, and
// commits only when the parts are done.
func (r *run) keepProducerOpen(ctx context.Context) error {
	var parts, sum []int64
	err := pgx.BeginFunc(ctx, r.pool, func(tx pgx.Tx) (err error) {
		if parts, err = r.addTicks(ctx, tx, 10, nil, jobs.After(time.Second)); err == nil {
			sum, err = r.addTicks(ctx, tx, 1, parts)
		}
		return err
	})
	if err != nil {
		return err
	}
	partsLeft := func() int { return r.count(`SELECT count(*) FROM fenceq.live_job WHERE id = ANY ($1)`, parts) }
	return pgx.BeginFunc(ctx, r.pool, func(tx pgx.Tx) error {
		if _, err := r.addTicks(ctx, tx, 1, sum); err != nil {
			return err
		}
		if partsLeft() <= 0 {
			return errors.New("the parts ended before the producer was open")
		}
		poll(ctx, 50*time.Millisecond, func() bool { return partsLeft() == 0 })
		return ctx.Err()
	})
}
