-- name: ClaimJob :one
-- ClaimJob claims the next job that may run, or the one with JobID. It returns pgx.ErrNoRows if there is none.
SELECT * FROM fenceq.claim_job(
  owner => sqlc.arg(owner)::text,
  queue => sqlc.narg(queue)::text,
  lease => sqlc.narg(lease)::interval,
  kinds => sqlc.narg(kinds)::text[],
  job_id => sqlc.narg(job_id)::bigint
);

-- name: ClaimJobs :many
-- ClaimJobs claims up to MaxJobs jobs and returns them in order.
SELECT * FROM fenceq.claim_jobs(
  owner => sqlc.arg(owner)::text,
  queue => sqlc.narg(queue)::text,
  lease => sqlc.narg(lease)::interval,
  kinds => sqlc.narg(kinds)::text[],
  max_jobs => sqlc.narg(max_jobs)::int,
  after_priority => sqlc.narg(after_priority)::int,
  after_run_at => sqlc.narg(after_run_at)::timestamptz,
  after_id => sqlc.narg(after_id)::bigint,
  max_suspects => sqlc.narg(max_suspects)::int
);

-- name: RenewJob :one
-- RenewJob extends a live lease and returns its deadline.
SELECT fenceq.renew_job(
  job_id => sqlc.arg(job_id)::bigint, epoch => sqlc.arg(epoch)::bigint, lease => sqlc.narg(lease)::interval
)::timestamptz AS lease_until;

-- name: RenewJobs :many
-- RenewJobs extends many leases and returns a verdict for each, in input order.
SELECT * FROM fenceq.renew_jobs(job_ids => sqlc.arg(job_ids)::bigint[], epochs => sqlc.arg(epochs)::bigint[]);

-- name: CheckpointJob :one
-- CheckpointJob stores progress, renews the lease and returns its deadline.
SELECT fenceq.checkpoint_job(
  job_id => sqlc.arg(job_id)::bigint, epoch => sqlc.arg(epoch)::bigint, checkpoint => sqlc.arg(checkpoint)::jsonb
)::timestamptz AS lease_until;

-- name: CheckpointJobs :many
-- CheckpointJobs stores many checkpoints, renews their leases and returns a verdict for each, in input order.
SELECT * FROM fenceq.checkpoint_jobs(
  job_ids => sqlc.arg(job_ids)::bigint[], epochs => sqlc.arg(epochs)::bigint[], checkpoints => sqlc.arg(checkpoints)::jsonb[]
);

-- name: MarkFenced :exec
-- MarkFenced lets the transaction write to guarded tables after a batch call that refused some of its jobs.
-- Call it only if all that follows is written for the accepted ones.
SELECT set_config('fenceq.fenced', 'on', true);

-- name: FinishJob :one
-- FinishJob ends the job as done. Call it first in the transaction that writes the job's effect.
SELECT fenceq.finish_job(
  job_id => sqlc.arg(job_id)::bigint, epoch => sqlc.arg(epoch)::bigint, result => sqlc.narg(result)::jsonb
)::bigint AS job_id;

-- name: FinishJobs :many
-- FinishJobs ends many jobs as done and returns a verdict for each, in input order.
SELECT * FROM fenceq.finish_jobs(
  job_ids => sqlc.arg(job_ids)::bigint[], epochs => sqlc.arg(epochs)::bigint[], results => sqlc.narg(results)::jsonb[]
);

-- name: FailJob :one
-- FailJob ends the attempt as failed and returns the job's new state.
SELECT fenceq.fail_job(
  job_id => sqlc.arg(job_id)::bigint, epoch => sqlc.arg(epoch)::bigint,
  error => sqlc.arg(error)::text,
  retry_in => sqlc.narg(retry_in)::interval,
  permanent => sqlc.arg(permanent)::boolean
)::text AS state;

-- name: ReleaseJob :exec
-- ReleaseJob hands the job back, due after Delay, at no cost in attempts.
SELECT fenceq.release_job(
  job_id => sqlc.arg(job_id)::bigint, epoch => sqlc.arg(epoch)::bigint, delay => sqlc.arg(delay)::interval
);

-- name: CheckJob :one
-- CheckJob waits out any open write by the claim and says how the claim stands.
SELECT * FROM fenceq.check_job(job_id => sqlc.arg(job_id)::bigint, epoch => sqlc.arg(epoch)::bigint);

-- name: NextDue :one
-- NextDue says when an idle worker should claim again, and how far off that is on the database's clock.
-- DueIn stops at a century, as a Duration overflows within three. It returns pgx.ErrNoRows if nothing is in sight.
SELECT due::timestamptz AS due_at, least(due - clock_timestamp(), '36500 days')::interval AS due_in
FROM fenceq.next_due(queue => sqlc.narg(queue)::text, kinds => sqlc.narg(kinds)::text[]) AS due
WHERE due IS NOT NULL;

-- name: QueueBusy :one
-- QueueBusy says whether any job of those kinds is due or running.
SELECT fenceq.queue_busy(queue => sqlc.narg(queue)::text, kinds => sqlc.narg(kinds)::text[])::boolean AS busy;

-- name: DependencyResults :many
-- DependencyResults returns the state and result of each job that this one depends on.
SELECT * FROM fenceq.dependency_results(job_id => sqlc.arg(job_id)::bigint);

-- name: BeginDelivery :one
-- BeginDelivery records that this attempt is about to send. Commit it before sending.
SELECT * FROM fenceq.begin_delivery(job_id => sqlc.arg(job_id)::bigint, epoch => sqlc.arg(epoch)::bigint);

-- name: AbortDelivery :exec
-- AbortDelivery records that this attempt certainly did not arrive.
SELECT fenceq.abort_delivery(job_id => sqlc.arg(job_id)::bigint, epoch => sqlc.arg(epoch)::bigint);

-- name: HoldDelivery :exec
-- HoldDelivery holds the job as uncertain until an operator resolves it.
SELECT fenceq.hold_delivery(
  job_id => sqlc.arg(job_id)::bigint, epoch => sqlc.arg(epoch)::bigint, reason => sqlc.arg(reason)::text
);
