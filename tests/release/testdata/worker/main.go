// Command worker is a program written against the release. It works the queues that its
// arguments name, until SIGTERM. Its fenced write is take_effect of app.sql.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fenceq/fenceq/jobs"
	"github.com/fenceq/fenceq/jobs/delivery"
)

type job = jobs.Job[json.RawMessage]

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	config := jobs.Config{Owner: os.Getenv("OWNER"), Concurrency: 4, Queues: map[string]int{}}
	for _, queue := range os.Args[1:] {
		config.Queues[queue] = 0
	}
	err = jobs.Run(ctx, pool, config, jobs.HandleAny(handle))
	if err != nil {
		log.Fatal(err)
	}
}

// handle takes a different path through the fence for each kind.
func handle(ctx context.Context, j *job) error {
	var progress string
	resumed, err := j.LastCheckpoint(&progress)
	if err != nil {
		return err
	}
	switch j.Kind {
	case "fail once":
		if j.Attempt == 1 {
			return jobs.RetryAfter(time.Millisecond, errors.New("as planned"))
		}
	case "snooze once":
		if !resumed {
			if err := j.Checkpoint(ctx, "snoozed", func(pgx.Tx) error { return nil }); err != nil {
				return err
			}
			return jobs.Snooze(time.Millisecond)
		}
	case "resume":
		if progress != "half" {
			return jobs.Permanent(errors.New("the checkpoint is gone"))
		}
	case "batched":
		return nil
	case "send":
		return delivery.Hold(func(context.Context, *job, string) error { return nil })(ctx, j)
	case "send in doubt":
		return delivery.Hold(func(context.Context, *job, string) error { return errors.New("as planned") })(ctx, j)
	}
	return j.Finish(ctx, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, "SELECT public.take_effect($1, $2, $3, $4)", j.ID, j.Kind, j.Queue, j.Args)
		return err
	})
}
