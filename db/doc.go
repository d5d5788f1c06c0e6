// Package db calls fenceq's SQL functions from Go, through generated methods.
//
// Use it to operate a queue, or to write a worker that runs its own loop. For a
// ready worker that claims, renews and retries, use package jobs.
//
// [New] takes a pgx pool, connection or transaction. A method's arguments come in
// a struct, in which nil stands for the function's default. A method that returns
// one row returns pgx.ErrNoRows when there is none.
//
// # Enqueue
//
// [Queries.EnqueueJob] adds a job, and [Queries.EnqueueJobs] and
// [Queries.EnqueueEach] add many. In a transaction, the jobs exist if and only
// if it commits.
//
// # Work
//
// [Queries.ClaimJob] returns a [Claim]: a job, leased to you, and an epoch that
// names this attempt. Commit the claim before you start the work. Pass its JobID
// and Epoch to every later call:
//
//   - [Queries.RenewJob] extends the lease. Call it every third of the lease.
//   - [Queries.CheckpointJob] stores progress for a later attempt.
//   - [Queries.FinishJob] ends the job as done.
//   - [Queries.FailJob] ends the attempt as failed, and says whether a retry follows.
//   - [Queries.ReleaseJob] hands the job back at no cost in attempts.
//
// Call FinishJob first in the transaction that writes the job's effect. If the
// job is no longer yours, the call fails and that transaction cannot commit. This
// check is the fence. The example shows it at work.
//
// # When the fence refuses
//
// [IsLeaseLost] recognises the refusal. Drop the work: the job is not yours.
//
// If the reply to COMMIT is lost, [Queries.CheckJob] says what happened. You can
// also repeat the transaction: if the first one did commit, FinishJob fails with
// an error that [IsAlreadyFinished] recognises.
//
// [Queries.FinishJobs] and [Queries.RenewJobs] serve many claims in one call. They
// do not fail for a lost lease, so write only for jobs with [VerdictAccepted].
//
// # Inspect and operate
//
// [Queries.GetJob], [Queries.FindJobs], [Queries.ListAttempts] and
// [Queries.ListQueues] read. [Queries.CancelJob], [Queries.RetryJob],
// [Queries.PauseQueue], [Queries.SetQueueLimits] and [Queries.SetSchedule] steer.
//
// Workers of package jobs also fire schedules and prune ended jobs. If you run
// none, run the command "fenceq maintain".
package db
