-- name: RetryJobs :many
-- RetryJobs calls retry_job on those of the jobs that are in State, or on all if it is nil, and returns
-- the ids of those it retried. A job comes after those that it depends on.
SELECT c.id FROM (
  SELECT j.id, fenceq.retry_job(job_id => j.id, keep_checkpoint => sqlc.narg(keep_checkpoint)::boolean)::boolean AS changed
  FROM fenceq.jobs j WHERE j.id = ANY (sqlc.arg(job_ids)::bigint[]) AND j.state = coalesce(sqlc.narg(state)::text, j.state)
  ORDER BY j.id
) c WHERE c.changed;

-- name: CancelJobs :many
-- CancelJobs cancels those of the jobs that are in State, or all if it is nil, and returns the ids
-- of those it cancelled, highest first. State may also be expired.
SELECT id::bigint FROM unnest(fenceq.cancel_jobs(job_ids => ARRAY(
  SELECT j.id FROM fenceq.jobs j WHERE j.id = ANY (sqlc.arg(job_ids)::bigint[])
    AND (j.state = coalesce(sqlc.narg(state)::text, j.state) OR sqlc.narg(state)::text = 'expired' AND j.lease_until <= statement_timestamp())
))) AS id ORDER BY 1 DESC;

-- name: UpdateJobs :many
-- UpdateJobs calls update_job on those of the jobs that are in State, or on all if it is nil, and returns
-- the ids of those it changed. Delay stands in for RunAt, and counts on the database's clock.
SELECT c.id FROM (
  SELECT j.id, fenceq.update_job(
    job_id => j.id, queue => sqlc.narg(queue)::text, priority => sqlc.narg(priority)::int,
    run_at => coalesce(sqlc.narg(run_at)::timestamptz, statement_timestamp() + sqlc.narg(delay)::interval)
  )::boolean AS changed
  FROM fenceq.jobs j WHERE j.id = ANY (sqlc.arg(job_ids)::bigint[]) AND j.state = coalesce(sqlc.narg(state)::text, j.state)
  ORDER BY j.id
) c WHERE c.changed;

-- name: DeleteJobs :many
-- DeleteJobs calls delete_job on those of the jobs that are in State, or on all if it is nil, and returns
-- the ids of those it erased, highest first.
SELECT c.id FROM (
  SELECT j.id, fenceq.delete_job(job_id => j.id)::boolean AS changed
  FROM fenceq.jobs j WHERE j.id = ANY (sqlc.arg(job_ids)::bigint[]) AND j.state = coalesce(sqlc.narg(state)::text, j.state)
  ORDER BY j.id DESC
) c WHERE c.changed;

-- name: GetJobStates :many
-- GetJobStates is GetJobs for the states alone, in the order of the ids. It reads no payload.
SELECT id, state FROM fenceq.jobs WHERE id = ANY (sqlc.arg(job_ids)::bigint[]) ORDER BY id;

-- name: SetLockTimeout :exec
-- SetLockTimeout bounds each wait for a lock until the transaction ends. Zero is no bound.
SELECT set_config('lock_timeout', sqlc.arg(milliseconds)::bigint::text, true);
