// Package jobs runs fenceq's jobs in Go. It holds no rule of its own: the
// database decides who owns a job, and refuses the writes of anyone else.
//
// # Enqueue
//
// [Define] names a kind of job and the type of its args. [Kind.Enqueue] adds one
// on a pool, or inside your transaction, and [EnqueueMany] adds any number at
// once. Each [Option] can also be a kind's default. [Wait] returns a job's result.
//
//	var RenderInvoice = jobs.Define[Invoice]("render_invoice")
//
//	id, err := RenderInvoice.Enqueue(ctx, tx, Invoice{OrderID: 7}, jobs.After(time.Minute))
//
// # Work
//
// [Run] claims jobs, calls their handlers and renews their leases until its
// context ends. The zero [Config] works.
//
//	err := jobs.Run(ctx, pool, jobs.Config{Concurrency: 50}, RenderInvoice.Handle(render))
//
// A handler returns nil when the job is done, or an error to have it retried.
// [Permanent], [RetryAfter] and [Snooze] choose another end.
//
// # Write behind the fence
//
// A handler can run more than once, and a frozen one can wake after its job has
// gone to another worker. So make its writes in [Job.Finish]: they commit with
// the finish, for one attempt only.
//
//	func render(ctx context.Context, job *jobs.Job[Invoice]) error {
//		pdf, err := build(ctx, job.Args) // no transaction is open
//		if err != nil {
//			return err
//		}
//		return job.Finish(ctx, func(tx pgx.Tx) error {
//			return store.New(tx).SaveInvoice(ctx, pdf)
//		})
//	}
//
// [Job.Checkpoint] does the same for each step of a long job. A lost lease
// cancels the handler's context, with a cause that wraps [ErrLeaseLost].
//
// Many jobs can share one such transaction: see [Handler.WithGroupCommit] and [Kind.HandleBatch].
//
// # Other needs
//
// With database/sql, use [SQL], [Job.FinishSQL] and [Job.CheckpointSQL].
// A [Control] tells how a running worker stands, and changes its concurrency.
// [Middleware] is the one extension point. To cancel, retry, pause or limit,
// call the SQL functions through package db.
//
// [Kind.Schedule] makes a job recur. Package workflow gives a handler steps and
// waits, package jobstest tests handlers, and package telemetry reports them to OpenTelemetry.
package jobs
