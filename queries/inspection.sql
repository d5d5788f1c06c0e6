-- name: FindJobs :one
-- FindJobs returns the ids of one page of matching jobs, newest first. The page may be short or
-- empty before the end: pass NextCursor as After until it is nil.
SELECT * FROM fenceq.find_jobs(
  queue => sqlc.narg(queue)::text, state => sqlc.narg(state)::text, kind => sqlc.narg(kind)::text,
  max_jobs => sqlc.narg(max_jobs)::int, after => sqlc.narg(after)::text,
  tag => sqlc.narg(tag)::text, unique_key => sqlc.narg(unique_key)::text,
  concurrency_key => sqlc.narg(concurrency_key)::text, search => sqlc.narg(search)::text,
  error_pattern => sqlc.narg(error_pattern)::text, parent_id => sqlc.narg(parent_id)::bigint
);

-- name: GetJobs :many
-- GetJobs returns those of the jobs that exist and that the caller may see, in the order given.
SELECT * FROM fenceq.jobs WHERE id = ANY (sqlc.arg(job_ids)::bigint[]) ORDER BY array_position(sqlc.arg(job_ids)::bigint[], id);

-- name: ExplainJob :many
-- ExplainJob returns each reason why a job is not running, or why it cannot be retried.
SELECT * FROM fenceq.explain_job(job_id => sqlc.arg(job_id)::bigint);

-- name: QueueActivity :many
-- QueueActivity counts jobs done, failed attempts and takeovers for each queue and bucket of time.
SELECT * FROM fenceq.queue_activity(
  bucket => sqlc.narg(bucket)::interval, buckets => sqlc.narg(buckets)::int, queue => sqlc.narg(queue)::text,
  until => sqlc.narg(until)::timestamptz
);

-- name: GetRetention :one
-- GetRetention returns how long a queue keeps jobs that ended in that state.
SELECT fenceq.get_retention(queue => sqlc.arg(queue)::text, state => sqlc.arg(state)::text)::interval AS keep;

-- name: Diagnose :many
-- Diagnose returns what is wrong with the queues or the database, and what to do about it.
SELECT * FROM fenceq.diagnose(patience => sqlc.narg(patience)::interval);
