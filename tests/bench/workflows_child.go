package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fenceq/fenceq/jobs"
	"github.com/fenceq/fenceq/jobs/workflow"
)

// This file has fenceq's client for each flow.

func newFlowClient(c fenceqClient) client {
	switch c.Flow {
	case stepsFlow:
		return stepsClient{c}
	case parentFlow:
		return parentClient{c}
	case signalFlow:
		return &signalClient{fenceqClient: c}
	}
	return c
}

// noWrite is for a job that h only has to count.
func noWrite() error { return nil }

type stepsClient struct{ fenceqClient }

func (c stepsClient) work(ctx context.Context, h handler) error {
	each := benchKind.Handle(func(ctx context.Context, job *jobs.Job[payload]) error {
		for step := range stepsEach {
			_, err := workflow.Write(ctx, job, fmt.Sprint("step ", step), func(tx pgx.Tx) (int, error) {
				_, err := tx.Exec(ctx, insertEffect, job.ID)
				return step, err
			})
			if err != nil {
				return err
			}
		}
		return h(noWrite)
	})
	if c.Sharing == groupCommit {
		each = each.WithGroupCommit()
	}
	return jobs.Run(ctx, c.pool, jobs.Config{Concurrency: c.Concurrency}, each)
}

type parentClient struct{ fenceqClient }

// work outlasts ctx until the parent has resumed, since the drain is over with the last child.
func (c parentClient) work(ctx context.Context, h handler) error {
	working, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	resumed := make(chan struct{}, 1)
	context.AfterFunc(ctx, func() {
		select {
		case <-resumed:
		case <-time.After(15 * time.Second):
		}
		stop()
	})
	parent := jobs.Define[payload]("parent").Handle(func(ctx context.Context, job *jobs.Job[payload]) error {
		_, err := workflow.AwaitChildren(ctx, job, "children", 0)
		if err == nil {
			resumed <- struct{}{}
		}
		return err
	})
	return jobs.Run(working, c.pool, jobs.Config{Concurrency: c.Concurrency}, c.handler(h), parent)
}

var proceedSignal = workflow.NewSignal[payload]("proceed")

// A signalClient starts a job by sending the signal that it waits for.
type signalClient struct {
	fenceqClient
	lastID int64
}

func (c *signalClient) enqueue(ctx context.Context) error {
	c.lastID++
	sent, err := proceedSignal.Send(ctx, c.pool, c.lastID, args)
	if err == nil && !sent {
		err = errors.New("no job is left to signal")
	}
	return err
}

func (c *signalClient) work(ctx context.Context, h handler) error {
	return jobs.Run(ctx, c.pool, jobs.Config{Concurrency: c.Concurrency}, benchKind.Handle(func(ctx context.Context, job *jobs.Job[payload]) error {
		if _, err := proceedSignal.Await(ctx, job, "wait", 0); err != nil {
			return err
		}
		return h(noWrite)
	}))
}
