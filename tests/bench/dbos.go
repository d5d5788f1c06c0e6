package main

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"strconv"
	"time"

	"github.com/dbos-inc/dbos-transact-golang/dbos"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"
)

// DBOS takes part only in the workload steps. Its workflows have numbers as their ids.
var dbosSystem = system{
	name:       "dbos",
	title:      "DBOS",
	unfinished: dbosWorkflows + " WHERE status IN ('ENQUEUED', 'PENDING') AND id > $1",
	done:       dbosWorkflows + " WHERE status = 'SUCCESS' AND id > $1",
}

const (
	dbosWorkflows = "(SELECT workflow_uuid::bigint AS id, status FROM dbos.workflow_status) AS w"
	dbosName      = "bench"               // of the application, the queue and the workflow
	dbosPoll      = 10 * time.Millisecond // its default of a second would leave most slots idle
)

type dbosClient struct {
	order
	dbos   dbos.Context
	source *dbos.DataSource
	lastID int
}

func newDBOS(o order, pool *pgxpool.Pool) (client, error) {
	ctx, err := dbos.NewContext(context.Background(), dbos.Config{
		AppName: dbosName, ApplicationVersion: "1", SystemDBPool: pool,
		Logger: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})),
	})
	if err != nil {
		return nil, err
	}
	// On DBOS's own pool, a step and its record are one transaction. On another they would be two.
	source, err := dbos.NewDataSource(ctx, pool)
	return &dbosClient{order: o, dbos: ctx, source: source}, err
}

// migrate has nothing left to do after NewContext.
func (c *dbosClient) migrate(context.Context) error { return nil }

func (c *dbosClient) enqueue(ctx context.Context) error { return c.enqueueMany(ctx, 1) }

func (c *dbosClient) enqueueMany(_ context.Context, n int) error {
	var tasks errgroup.Group
	tasks.SetLimit(poolSize)
	for range n {
		c.lastID++
		id := dbos.WithEnqueueWorkflowID(strconv.Itoa(c.lastID))
		tasks.Go(func() error {
			_, err := dbos.Enqueue[int](c.dbos, dbosName, dbosName, args, id)
			return err
		})
	}
	return tasks.Wait()
}

func (c *dbosClient) work(ctx context.Context, h handler) error {
	dbos.RegisterWorkflow(c.dbos, func(ctx dbos.Context, _ payload) (int, error) {
		if err := c.steps(ctx); err != nil {
			return 0, err
		}
		return 0, h(noWrite)
	}, dbos.WithWorkflowName(dbosName))
	_, err := dbos.RegisterQueue(c.dbos, dbosName, dbos.WithWorkerConcurrency(c.Concurrency), dbos.WithQueueBasePollingInterval(dbosPoll))
	if err != nil {
		return err
	}
	if err = dbos.Launch(c.dbos); err == nil {
		<-ctx.Done()
	}
	return errors.Join(err, dbos.Shutdown(c.dbos, time.Minute))
}

func (c *dbosClient) steps(ctx dbos.Context) error {
	text, err := dbos.GetWorkflowID(ctx)
	if err != nil {
		return err
	}
	id, err := strconv.ParseInt(text, 10, 64)
	for step := 0; step < stepsEach && err == nil; step++ {
		_, err = dbos.RunAsTransaction(ctx, c.source, func(ctx context.Context, tx dbos.Tx) (int, error) {
			_, err := tx.Exec(ctx, insertEffect, id)
			return step, err
		})
	}
	return err
}
