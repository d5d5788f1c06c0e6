-- name: DescribeSession :one
-- DescribeSession returns the database's name and time, and whether the role is an operator of any queue.
SELECT current_database()::text AS database, statement_timestamp()::timestamptz AS clock,
       has_function_privilege('fenceq.cancel_job(bigint)', 'EXECUTE')::boolean AS operator;

-- name: PreviewJobs :many
-- PreviewJobs is GetJobs with only the beginning of args and of the last error.
SELECT id, queue, kind, state, attempt, max_attempts, run_at, started_at, lease_until, finished_at,
       coalesce(left(args::text, 160), '')::text AS args, coalesce(left(last_error, 160), '')::text AS last_error,
       revision
FROM fenceq.jobs WHERE id = ANY (sqlc.arg(job_ids)::bigint[]) ORDER BY array_position(sqlc.arg(job_ids)::bigint[], id);

-- name: LatestAttempts :many
-- LatestAttempts returns the last of a job's claims that are over, newest first.
SELECT * FROM fenceq.attempts WHERE job_id = sqlc.arg(job_id)::bigint ORDER BY epoch DESC LIMIT sqlc.arg(max_attempts)::int;

-- name: PreviewSteps :many
-- PreviewSteps is ListSteps with only the first MaxLength characters of each result.
SELECT s.position, s.step, s.status, s.saved_at,
       coalesce(left(s.result::text, sqlc.arg(max_length)::int), '')::text AS result
FROM (SELECT * FROM fenceq.steps WHERE job_id = sqlc.arg(job_id)::bigint ORDER BY position DESC LIMIT sqlc.arg(max_steps)::int) s
ORDER BY s.position DESC;

-- name: OperatedQueues :many
-- OperatedQueues returns those of the queues on which the caller is an operator.
SELECT q::text AS queue FROM (SELECT DISTINCT unnest(sqlc.arg(queues)::text[]) AS q) named
WHERE fenceq.has_access('operator', q);

-- name: CountDependents :one
-- CountDependents is GetDependents with a count of the cancelled jobs that the caller may retry.
SELECT d.waiting, d.more,
       (SELECT count(*) FROM fenceq.jobs j
        WHERE j.id = ANY (d.cancelled_ids) AND fenceq.has_access('operator', j.queue))::bigint AS cancelled
FROM fenceq.get_dependents(job_id => sqlc.arg(job_id)::bigint) d;

-- name: RetryDependents :one
-- RetryDependents retries the jobs that CountDependents counts as cancelled, and returns how many came back.
SELECT count(*) FROM (
  SELECT fenceq.retry_job(job_id => j.id, revision => j.revision)::boolean AS retried
  FROM fenceq.jobs j
  WHERE j.id = ANY ((SELECT d.cancelled_ids FROM fenceq.get_dependents(job_id => sqlc.arg(job_id)::bigint) d)::bigint[])
    AND j.state = 'cancelled' AND fenceq.has_access('operator', j.queue)
  ORDER BY j.id
) c WHERE c.retried;
