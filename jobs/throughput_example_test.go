package jobs_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fenceq/fenceq/jobs"
)

func ExampleHandler_WithGroupCommit() {
	ctx, pool := connect()
	defer pool.Close()
	for order := range 3 {
		_, err := RenderInvoice.Enqueue(ctx, pool, Invoice{OrderID: order})
		check(err)
	}

	handler := RenderInvoice.Handle(render).WithGroupCommit()
	err := jobs.Run(ctx, pool, jobs.Config{Concurrency: 100, UntilEmpty: true}, handler)
	check(err)

	fmt.Println(invoices(ctx, pool))
	// Output: [invoice-0.pdf invoice-1.pdf invoice-2.pdf]
}

func renderAll(ctx context.Context, batch *jobs.Batch[Invoice]) error {
	for _, job := range batch.Jobs { // slow work, such as a call of a bulk API, goes here
		if job.Args.OrderID == 0 {
			batch.Fail(job, jobs.Permanent(errors.New("no such order")))
		}
	}
	return batch.Finish(ctx, func(tx pgx.Tx, accepted []*jobs.Job[Invoice]) error {
		var orders []int
		for _, job := range accepted {
			orders = append(orders, job.Args.OrderID)
		}
		_, err := tx.Exec(ctx, "INSERT INTO invoices SELECT id, id || '.pdf' FROM unnest($1::int[]) id", orders)
		return err
	})
}

func ExampleKind_HandleBatch() {
	ctx, pool := connect()
	defer pool.Close()
	for order := range 3 {
		_, err := RenderInvoice.Enqueue(ctx, pool, Invoice{OrderID: order})
		check(err)
	}

	handler := RenderInvoice.HandleBatch(200, 50*time.Millisecond, renderAll)
	check(jobs.Run(ctx, pool, jobs.Config{UntilEmpty: true}, handler))

	fmt.Println(invoices(ctx, pool))
	// Output: [1.pdf 2.pdf]
}
