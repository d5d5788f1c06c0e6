-- name: CancelJob :one
-- CancelJob ends a job as cancelled. It returns false if the job had ended.
SELECT (cardinality(fenceq.cancel_jobs(
  job_ids => ARRAY[sqlc.arg(job_id)::bigint], revisions => ARRAY[sqlc.narg(revision)::text]
)) > 0)::boolean AS cancelled;

-- name: RetryJob :one
-- RetryJob makes a pending job due now, and gives a failed or cancelled one fresh attempts.
SELECT fenceq.retry_job(
  job_id => sqlc.arg(job_id)::bigint, keep_checkpoint => sqlc.narg(keep_checkpoint)::boolean,
  revision => sqlc.narg(revision)::text
)::boolean AS retried;

-- name: UpdateJob :one
-- UpdateJob gives a job another queue, priority or due time. It returns false if the job is running or has ended.
SELECT fenceq.update_job(
  job_id => sqlc.arg(job_id)::bigint, queue => sqlc.narg(queue)::text, priority => sqlc.narg(priority)::int,
  run_at => sqlc.narg(run_at)::timestamptz, revision => sqlc.narg(revision)::text
)::boolean AS updated;

-- name: DeleteJob :one
-- DeleteJob erases an ended job with everything that is stored about it. It returns false if the job has not ended.
SELECT fenceq.delete_job(job_id => sqlc.arg(job_id)::bigint, revision => sqlc.narg(revision)::text)::boolean AS deleted;

-- name: ExpireLease :one
-- ExpireLease moves a running job's deadline into the past. It returns false if the job is not running.
SELECT fenceq.expire_lease(job_id => sqlc.arg(job_id)::bigint, revision => sqlc.narg(revision)::text)::boolean AS expired;

-- name: ResolveDelivery :one
-- ResolveDelivery ends an uncertain job as done, or has it sent again. It returns false if the job is not uncertain.
SELECT fenceq.resolve_delivery(
  job_id => sqlc.arg(job_id)::bigint, delivered => sqlc.arg(delivered)::boolean, revision => sqlc.narg(revision)::text
)::boolean AS resolved;

-- name: PauseQueue :exec
-- PauseQueue stops all claims on a queue.
SELECT fenceq.pause_queue(queue => sqlc.arg(queue)::text);

-- name: ResumeQueue :exec
-- ResumeQueue ends a pause.
SELECT fenceq.resume_queue(queue => sqlc.arg(queue)::text);

-- name: SetQueueLimits :exec
-- SetQueueLimits replaces all of a queue's limits. Nil is no limit.
SELECT fenceq.set_queue_limits(
  queue => sqlc.arg(queue)::text,
  max_running => sqlc.narg(max_running)::int,
  max_running_per_key => sqlc.narg(max_running_per_key)::int,
  max_starts => sqlc.narg(max_starts)::int,
  per => sqlc.narg(per)::interval,
  ordered => sqlc.arg(ordered)::boolean,
  fair => sqlc.arg(fair)::boolean,
  max_starts_per_key => sqlc.narg(max_starts_per_key)::int
);

-- name: UpdateQueueLimits :exec
-- UpdateQueueLimits changes the limits that are not nil, and keeps the others. A limit of 0 is removed.
SELECT fenceq.update_queue_limits(
  queue => sqlc.arg(queue)::text,
  max_running => sqlc.narg(max_running)::int,
  max_running_per_key => sqlc.narg(max_running_per_key)::int,
  max_starts => sqlc.narg(max_starts)::int,
  per => sqlc.narg(per)::interval,
  ordered => sqlc.narg(ordered)::boolean,
  fair => sqlc.narg(fair)::boolean,
  max_starts_per_key => sqlc.narg(max_starts_per_key)::int
);

-- name: SetRetention :exec
-- SetRetention sets how long a queue keeps jobs that ended in that state. A nil Keep restores the default.
SELECT fenceq.set_retention(queue => sqlc.arg(queue)::text, state => sqlc.arg(state)::text, keep => sqlc.narg(keep)::interval);

-- name: Maintain :many
-- Maintain does one bounded batch of housekeeping and says how much.
SELECT * FROM fenceq.maintain();

-- name: GrantAccess :exec
-- GrantAccess gives a role one kind of access. Nil Queues is every queue. Grantee is spelled as in SQL.
SELECT fenceq.grant_access(
  grantee => sqlc.arg(grantee)::text::regrole, access => sqlc.arg(access)::text, queues => sqlc.narg(queues)::text[]
);

-- name: RevokeAccess :exec
-- RevokeAccess takes one kind of access from a role. Grantee is spelled as in SQL.
SELECT fenceq.revoke_access(grantee => sqlc.arg(grantee)::text::regrole, access => sqlc.arg(access)::text);

-- name: HoldsAccess :one
-- HoldsAccess says whether a role was itself given one kind of access. Only the owner may ask.
SELECT EXISTS (
  SELECT FROM fenceq.held_access a
  WHERE a.grantee = sqlc.arg(grantee)::text::regrole::oid AND a.access = sqlc.arg(access)::text
)::boolean AS held;
