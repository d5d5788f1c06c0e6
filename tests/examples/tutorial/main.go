// Command tutorial is the worker of docs/tutorial.md.
package main

import (
	"context"
	"log"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fenceq/fenceq/jobs"
)

type order struct {
	ID int `json:"order"`
}

var invoice = jobs.Define[order]("invoice")

func writeInvoice(ctx context.Context, job *jobs.Job[order]) error {
	// Slow work goes here. No transaction is open, and the lease is renewed for you.
	return job.Finish(ctx, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, "INSERT INTO invoices VALUES ($1, 'Go')", job.Args.ID)
		return err
	})
}

func main() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	err = jobs.Run(ctx, pool, jobs.Config{UntilEmpty: true}, invoice.Handle(writeInvoice))
	pool.Close()
	if err != nil {
		log.Fatal(err)
	}
}
