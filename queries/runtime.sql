-- name: PrepareSession :one
-- PrepareSession is for package jobs. If Pid, as the connection reported it, is the server's own, no pooler is in
-- between, and the session is set to READ COMMITTED. It returns the session's default isolation level.
SELECT (pg_backend_pid() = sqlc.arg(pid)::bigint)::boolean AS direct,
       (CASE WHEN pg_backend_pid() = sqlc.arg(pid)::bigint
             THEN set_config('default_transaction_isolation', 'read committed', false)
             ELSE current_setting('default_transaction_isolation') END)::text AS isolation;

-- name: ClaimJobsPromptly :many
-- ClaimJobsPromptly is ClaimJobs for package jobs. It first lowers lock_timeout to a second for the rest of the
-- transaction, unless it is lower. That is done within an argument, so that it precedes the claim in one statement.
SELECT * FROM fenceq.claim_jobs(
  owner => CASE WHEN set_config(
    'lock_timeout',
    CASE WHEN current_setting('lock_timeout')::interval BETWEEN '1 ms' AND '1 s'
         THEN current_setting('lock_timeout') ELSE '1s' END,
    true) IS NOT NULL THEN sqlc.arg(owner)::text END,
  queue => sqlc.narg(queue)::text,
  lease => sqlc.narg(lease)::interval,
  kinds => sqlc.narg(kinds)::text[],
  max_jobs => sqlc.narg(max_jobs)::int,
  after_priority => sqlc.narg(after_priority)::int,
  after_run_at => sqlc.narg(after_run_at)::timestamptz,
  after_id => sqlc.narg(after_id)::bigint,
  max_suspects => sqlc.narg(max_suspects)::int
);

-- name: StoreCheckpoint :exec
-- StoreCheckpoint is CheckpointJob without the deadline, which pgx cannot read as text under every DateStyle.
SELECT fenceq.checkpoint_job(
  job_id => sqlc.arg(job_id)::bigint, epoch => sqlc.arg(epoch)::bigint, checkpoint => sqlc.arg(checkpoint)::jsonb
);

-- name: CheckCheckpoint :one
-- CheckCheckpoint is CheckJob for a checkpoint whose COMMIT got no reply: it says which of two values is stored.
SELECT c.verdict,
       (c.checkpoint IS NOT DISTINCT FROM sqlc.narg(before)::jsonb)::boolean AS is_before,
       (c.checkpoint IS NOT DISTINCT FROM sqlc.arg(after)::jsonb)::boolean AS is_after
FROM fenceq.check_job(job_id => sqlc.arg(job_id)::bigint, epoch => sqlc.arg(epoch)::bigint) AS c;

-- name: GetJobResult :one
-- GetJobResult is GetJob for polling: it leaves out the args. It returns pgx.ErrNoRows if there is no such job.
SELECT j.state, j.result, coalesce(j.last_error, '')::text AS last_error
FROM fenceq.get_job(job_id => sqlc.arg(job_id)::bigint) AS j;

-- name: QueuesDue :many
-- QueuesDue is NextDue for many idle queues at once: it names those that are worth a claim within that time.
SELECT q.name::text FROM unnest(sqlc.arg(queues)::text[]) AS q (name)
WHERE fenceq.next_due(queue => q.name, kinds => sqlc.narg(kinds)::text[]) <= clock_timestamp() + sqlc.arg(within)::interval;

-- name: StoreCheckpoints :many
-- StoreCheckpoints is to CheckpointJobs what StoreCheckpoint is to CheckpointJob. It returns the verdicts.
SELECT c.verdict FROM fenceq.checkpoint_jobs(
  job_ids => sqlc.arg(job_ids)::bigint[], epochs => sqlc.arg(epochs)::bigint[], checkpoints => sqlc.arg(checkpoints)::jsonb[]
) AS c;

-- name: StoreStep :exec
-- StoreStep is to SaveStep what StoreCheckpoint is to CheckpointJob.
SELECT fenceq.save_step(
  job_id => sqlc.arg(job_id)::bigint, epoch => sqlc.arg(epoch)::bigint, step => sqlc.arg(step)::text,
  result => sqlc.narg(result)::jsonb, saved_before => sqlc.arg(saved_before)::int
);

-- name: StoreSteps :many
-- StoreSteps is to SaveSteps what StoreCheckpoint is to CheckpointJob. It returns the verdicts.
SELECT s.verdict FROM fenceq.save_steps(
  job_ids => sqlc.arg(job_ids)::bigint[], epochs => sqlc.arg(epochs)::bigint[], steps => sqlc.arg(steps)::text[],
  results => sqlc.arg(results)::jsonb[], saved_before => sqlc.arg(saved_before)::int[]
) AS s;

-- name: SetStepResults :exec
-- SetStepResults sets the results of steps that this transaction has saved.
SELECT fenceq.set_step_results(
  job_ids => sqlc.arg(job_ids)::bigint[], steps => sqlc.arg(steps)::text[], results => sqlc.arg(results)::jsonb[]
);

-- name: SetStepResult :exec
-- SetStepResult is SetStepResults for one step. It takes no arrays, so it works with database/sql too.
SELECT fenceq.set_step_results(
  job_ids => ARRAY[sqlc.arg(job_id)::bigint], steps => ARRAY[sqlc.arg(step)::text], results => ARRAY[sqlc.arg(result)::jsonb]
);

-- name: StepKey :one
-- StepKey returns the idempotency key of a step of a claimed job.
SELECT fenceq.step_key(job_id => sqlc.arg(job_id)::bigint, epoch => sqlc.arg(epoch)::bigint, step => sqlc.arg(step)::text)::text AS key;

-- name: FindRewound :one
-- FindRewound returns the ids of the claimed jobs that have another checkpoint or fewer steps than the given ones.
SELECT fenceq.find_rewound(
  job_ids => sqlc.arg(job_ids)::bigint[], epochs => sqlc.arg(epochs)::bigint[],
  checkpoints => sqlc.arg(checkpoints)::jsonb[], steps => sqlc.arg(steps)::int[]
)::bigint[] AS job_ids;

-- name: IsRewound :one
-- IsRewound is to FindRewound what SetStepResult is to SetStepResults.
SELECT (cardinality(fenceq.find_rewound(
  job_ids => ARRAY[sqlc.arg(job_id)::bigint], epochs => ARRAY[sqlc.arg(epoch)::bigint],
  checkpoints => ARRAY[sqlc.narg(checkpoint)::jsonb], steps => ARRAY[sqlc.arg(steps)::int]
)) > 0)::boolean AS rewound;
