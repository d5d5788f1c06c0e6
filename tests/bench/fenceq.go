package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fenceq/fenceq/jobs"
	"github.com/fenceq/fenceq/schema"
)

var (
	benchKind = jobs.Define[payload]("bench")
	holdKind  = jobs.Define[payload]("hold") // the hot key's
)

const jobsPerBatch = 50

type fenceqClient struct {
	order
	pool *pgxpool.Pool
}

func (c fenceqClient) migrate(ctx context.Context) error { return schema.Migrate(ctx, c.pool) }

func (c fenceqClient) enqueue(ctx context.Context) error {
	_, err := benchKind.Enqueue(ctx, c.pool, args)
	return err
}

func (c fenceqClient) enqueueMany(ctx context.Context, n int) error {
	batch := make([]jobs.Request, n)
	for i := range batch {
		if c.Mixed {
			batch[i] = benchKind.Request(args, jobs.Priority(1+i%2))
		} else {
			batch[i] = benchKind.Request(args)
		}
	}
	_, err := jobs.EnqueueMany(ctx, c.pool, batch)
	return err
}

// handler runs the benchmark's jobs in the way that the order asks for.
func (c fenceqClient) handler(h handler) jobs.Handler {
	if c.Sharing == batchHandler {
		return benchKind.HandleBatch(jobsPerBatch, 10*time.Millisecond, func(ctx context.Context, batch *jobs.Batch[payload]) error {
			err := writeBatch(context.WithoutCancel(ctx), batch)
			for range batch.Jobs {
				_ = h(func() error { return err }) // h counts jobs, and each one's write is the batch's
			}
			return err
		})
	}
	each := benchKind.Handle(func(ctx context.Context, job *jobs.Job[payload]) error {
		return h(func() error {
			ctx := context.WithoutCancel(ctx)
			return job.Finish(ctx, func(tx pgx.Tx) error {
				_, err := tx.Exec(ctx, insertEffect, job.ID)
				return err
			})
		})
	})
	if c.Sharing == groupCommit {
		return each.WithGroupCommit()
	}
	return each
}

func writeBatch(ctx context.Context, batch *jobs.Batch[payload]) error {
	return batch.Finish(ctx, func(tx pgx.Tx, accepted []*jobs.Job[payload]) error {
		ids := make([]int64, len(accepted))
		for i, job := range accepted {
			ids[i] = job.ID
		}
		_, err := tx.Exec(ctx, "INSERT INTO effects (job_id) SELECT unnest($1::bigint[])", ids)
		return err
	})
}

func (c fenceqClient) work(ctx context.Context, h handler) error {
	handlers := []jobs.Handler{c.handler(h)}
	var held atomic.Int64
	if c.Hold > 0 {
		handlers = append(handlers, holdKind.Handle(func(context.Context, *jobs.Job[payload]) error {
			if ctx.Err() == nil {
				held.Add(1)
			}
			if c.HoldFor > 0 {
				time.Sleep(c.HoldFor)
				return nil
			}
			<-ctx.Done()
			return jobs.Snooze(0)
		}))
	}
	config := jobs.Config{Concurrency: c.Concurrency + c.Hold, Lease: c.Lease}
	if c.Sharing == batchHandler {
		config.Concurrency /= jobsPerBatch // it counts batches, and the order counts jobs
	}
	err := jobs.Run(ctx, c.pool, config, handlers...)
	if n := int(held.Load()); err == nil && (n < c.Hold || n > c.Hold && c.HoldFor == 0) {
		err = fmt.Errorf("%d jobs of the hot key ran, and its limit is %d", n, c.Hold)
	}
	return err
}
