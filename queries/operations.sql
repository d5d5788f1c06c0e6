-- name: ReportWorker :exec
-- ReportWorker lists a worker in the view workers. Call it every 10 seconds. Nil Kinds is every kind.
SELECT fenceq.report_worker(
  worker => sqlc.arg(worker)::text, queues => sqlc.narg(queues)::text[], kinds => sqlc.narg(kinds)::text[],
  version => sqlc.narg(version)::text, running => sqlc.narg(running)::int, concurrency => sqlc.narg(concurrency)::int,
  instance => sqlc.narg(instance)::text, stopped => sqlc.arg(stopped)::boolean
);

-- name: ListWorkers :many
-- ListWorkers returns the workers that have reported in the last hour: the live ones, the silent, and then the stopped.
SELECT * FROM fenceq.workers ORDER BY state, worker, started_at;

-- name: SetActor :exec
-- SetActor names the person in the record of what the transaction does as an operator.
SELECT set_config('fenceq.actor', sqlc.arg(actor)::text, true);

-- name: ListActions :many
-- ListActions returns what operators have done, newest first: in one queue or, if Queue is nil, in all.
SELECT * FROM fenceq.operator_actions
WHERE sqlc.narg(queue)::text IS NULL OR queue = sqlc.narg(queue)::text
ORDER BY at DESC LIMIT sqlc.arg(max_actions)::int;

-- name: ListJobActions :many
-- ListJobActions returns what operators have done to a job, newest first.
SELECT * FROM fenceq.operator_actions WHERE job_id = sqlc.arg(job_id)::bigint ORDER BY at DESC LIMIT sqlc.arg(max_actions)::int;

-- name: GroupDeadLetters :many
-- GroupDeadLetters returns the newest failed jobs by queue, kind and error, the largest group first.
SELECT * FROM fenceq.group_dead_letters(queue => sqlc.narg(queue)::text);

-- name: DismissJob :one
-- DismissJob cancels a failed job. It returns false if the job is not failed.
SELECT fenceq.dismiss_job(job_id => sqlc.arg(job_id)::bigint, revision => sqlc.narg(revision)::text)::boolean AS dismissed;

-- name: GetDependents :one
-- GetDependents counts the jobs that a cancel of this one would cancel, and lists those that its end has cancelled.
SELECT * FROM fenceq.get_dependents(job_id => sqlc.arg(job_id)::bigint);

-- name: GetDelivery :one
-- GetDelivery returns the idempotency key of a job that has begun a delivery, or else pgx.ErrNoRows.
SELECT * FROM fenceq.get_delivery(job_id => sqlc.arg(job_id)::bigint);

-- name: HasAccess :one
-- HasAccess says whether the caller has that kind of access to a queue.
SELECT fenceq.has_access(access => sqlc.arg(access)::text, queue => sqlc.arg(queue)::text)::boolean AS allowed;
