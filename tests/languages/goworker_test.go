package languages_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fenceq/fenceq/jobs"
)

type batch struct {
	ID     int64
	Folder string
	Parts  int
}

// goWorker is the Go runtime, set up to behave like the other workers of this suite.
func goWorker() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	lease, _ := time.ParseDuration(os.Getenv("LEASE_SECONDS") + "s")
	poll, _ := time.ParseDuration(os.Getenv("POLL_SECONDS") + "s")
	report := func(ctx context.Context, job *jobs.Job[json.RawMessage], next func(context.Context) error) error {
		job.OnEnd(func(o jobs.Outcome) {
			if o.Status == "lost" {
				log.Printf("job %d: lease lost: %v", job.ID, o.Err)
			}
		})
		return next(ctx)
	}
	config := jobs.Config{Concurrency: 1, Lease: lease, Poll: poll, Grace: -1, Version: "0.0.0", Middleware: []jobs.Middleware{report}}
	if err := jobs.Run(ctx, pool, config, jobs.Define[batch]("import_batch").Handle(importBatch)); err != nil {
		log.Fatal(err)
	}
}

func importBatch(ctx context.Context, job *jobs.Job[batch]) error {
	var part int
	if _, err := job.LastCheckpoint(&part); err != nil {
		return err
	}
	for ; part < job.Args.Parts; part++ {
		amount, err := awaitAmount(ctx, filepath.Join(job.Args.Folder, strconv.Itoa(part)))
		if err != nil {
			return err
		}
		if err := job.Checkpoint(ctx, part+1, func(tx pgx.Tx) error {
			_, err := tx.Exec(ctx, "INSERT INTO batch_parts VALUES ($1, $2, $3)", job.Args.ID, part, amount)
			return err
		}); err != nil {
			return err
		}
	}
	amount, err := awaitAmount(ctx, filepath.Join(job.Args.Folder, "total"))
	if err != nil {
		return err
	}
	return job.Finish(ctx, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, "INSERT INTO batch_totals VALUES ($1, $2)", job.Args.ID, amount)
		return err
	})
}

func awaitAmount(ctx context.Context, file string) (int64, error) {
	text, err := os.ReadFile(file)
	for ; errors.Is(err, fs.ErrNotExist); text, err = os.ReadFile(file) {
		select {
		case <-ctx.Done():
			return 0, context.Cause(ctx)
		case <-time.After(50 * time.Millisecond):
		}
	}
	if err != nil {
		return 0, err
	}
	amount, err := strconv.ParseInt(string(text), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("not an amount: %s", text)
	}
	return amount, nil
}
