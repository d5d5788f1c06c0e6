// Package workflow gives the handler of an ordinary job steps that happen once, and
// waits that hold no slot, lease or memory.
//
// The handler runs again from the top after each wait, failure or crash. A step that is
// saved then returns its stored result, and does not run again. Steps are matched by name,
// so each needs its own, and their order does not matter.
//
//	func fulfil(ctx context.Context, job *jobs.Job[Order]) error {
//		receipt, err := workflow.Call(ctx, job, "charge", func(ctx context.Context, key string) (Receipt, error) {
//			return bank.Charge(ctx, key, job.Args.Cents)
//		})
//		if err != nil {
//			return err
//		}
//		decision, err := Approved.Await(ctx, job, "approval", 72*time.Hour)
//		…
//	}
//
// # Steps
//
// [Write] is for writes to the queue's database, which happen exactly once. [Call] is for
// effects elsewhere. A step that fails is not saved. Return its error, and the retry resumes
// there. Each saved step gives the job its attempts back; see [LastTry].
//
// # Waits
//
// [Sleep] waits for a time, [Signal.Await] for a message, and [AwaitChildren] for the jobs
// that were enqueued with [jobs.ChildOf]. A wait that is not over at once returns
// [ErrSuspended], which the handler passes on like any other error.
//
// # Goroutines and batches
//
// A job may make several calls of [Call] at once. Its other steps run alone.
//
// In a handler from [jobs.Kind.HandleBatch], each job has steps and waits of its own. Give a
// step's error to [jobs.Batch.Fail], also ErrSuspended: returned, it would fail the other jobs.
package workflow
