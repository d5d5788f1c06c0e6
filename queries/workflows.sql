-- name: SaveStep :one
-- SaveStep saves a step, renews the lease and returns its deadline. Call it first in the transaction that writes the step's effect.
SELECT fenceq.save_step(
  job_id => sqlc.arg(job_id)::bigint, epoch => sqlc.arg(epoch)::bigint, step => sqlc.arg(step)::text,
  result => sqlc.narg(result)::jsonb, saved_before => sqlc.narg(saved_before)::int
)::timestamptz AS lease_until;

-- name: SaveSteps :many
-- SaveSteps saves one step each of many jobs and returns a verdict for each, in input order.
SELECT * FROM fenceq.save_steps(
  job_ids => sqlc.arg(job_ids)::bigint[], epochs => sqlc.arg(epochs)::bigint[], steps => sqlc.arg(steps)::text[],
  results => sqlc.narg(results)::jsonb[], saved_before => sqlc.narg(saved_before)::int[]
);

-- name: GetSteps :many
-- GetSteps returns the steps that a claimed job has saved, in order.
SELECT * FROM fenceq.get_steps(job_id => sqlc.arg(job_id)::bigint, epoch => sqlc.arg(epoch)::bigint);

-- name: AwaitTimer :one
-- AwaitTimer answers done once Duration has passed since the step's first call, and until then suspends the job.
SELECT * FROM fenceq.await_timer(
  job_id => sqlc.arg(job_id)::bigint, epoch => sqlc.arg(epoch)::bigint, step => sqlc.arg(step)::text,
  duration => sqlc.arg(duration)::interval
);

-- name: AwaitSignal :one
-- AwaitSignal takes the oldest unread signal of that name, times out, or suspends the job.
SELECT * FROM fenceq.await_signal(
  job_id => sqlc.arg(job_id)::bigint, epoch => sqlc.arg(epoch)::bigint, step => sqlc.arg(step)::text,
  signal => sqlc.arg(signal)::text, timeout => sqlc.narg(timeout)::interval
);

-- name: AwaitChildren :one
-- AwaitChildren answers done if the job has no unfinished child, times out, or suspends the job.
SELECT * FROM fenceq.await_children(
  job_id => sqlc.arg(job_id)::bigint, epoch => sqlc.arg(epoch)::bigint, step => sqlc.arg(step)::text,
  timeout => sqlc.narg(timeout)::interval
);

-- name: SendSignal :one
-- SendSignal sends a job a signal. It returns false if the job has ended, or has had a signal with that UniqueKey.
SELECT fenceq.send_signal(
  job_id => sqlc.arg(job_id)::bigint, signal => sqlc.arg(signal)::text,
  payload => sqlc.narg(payload)::jsonb, unique_key => sqlc.narg(unique_key)::text
)::boolean AS sent;

-- name: GetProgress :one
-- GetProgress counts a job's children. It returns pgx.ErrNoRows if there is no such job.
SELECT * FROM fenceq.get_progress(job_id => sqlc.arg(job_id)::bigint);

-- name: ExpireWait :one
-- ExpireWait makes the timer or timeout of a suspended job run out now. It returns false if it has neither.
SELECT fenceq.expire_wait(job_id => sqlc.arg(job_id)::bigint)::boolean AS expired;

-- name: ListSteps :many
-- ListSteps returns the last MaxSteps steps that a job has saved, newest first.
SELECT * FROM fenceq.steps WHERE job_id = sqlc.arg(job_id)::bigint ORDER BY position DESC LIMIT sqlc.arg(max_steps)::int;
