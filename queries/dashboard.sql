-- name: DescribeSession :one
-- DescribeSession returns the database's name and time, and whether the role is an operator of any queue.
SELECT current_database()::text AS database, statement_timestamp()::timestamptz AS clock,
       has_function_privilege('fenceq.cancel_job(bigint)', 'EXECUTE')::boolean AS operator;

-- name: PreviewJobs :many
-- PreviewJobs is GetJobs with only the beginning of args and of the last error.
SELECT id, queue, kind, state, attempt, max_attempts, run_at, started_at, lease_until, finished_at,
       coalesce(left(args::text, 160), '')::text AS args, coalesce(left(last_error, 160), '')::text AS last_error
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
