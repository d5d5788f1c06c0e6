-- name: EnqueueJob :one
-- EnqueueJob adds a job and returns its id, or the id of the job that holds its unique key.
SELECT fenceq.enqueue_job(
  kind => sqlc.arg(kind)::text,
  args => sqlc.narg(args)::jsonb,
  queue => sqlc.narg(queue)::text,
  run_at => sqlc.narg(run_at)::timestamptz,
  priority => sqlc.narg(priority)::int,
  max_attempts => sqlc.narg(max_attempts)::int,
  unique_key => sqlc.narg(unique_key)::text,
  metadata => sqlc.narg(metadata)::jsonb,
  unique_while => sqlc.narg(unique_while)::text,
  concurrency_key => sqlc.narg(concurrency_key)::text,
  depends_on => sqlc.narg(depends_on)::bigint[],
  delay => sqlc.narg(delay)::interval,
  run_regardless => sqlc.narg(run_regardless)::boolean,
  parent_id => sqlc.narg(parent_id)::bigint,
  on_duplicate => sqlc.narg(on_duplicate)::text,
  max_delay => sqlc.narg(max_delay)::interval,
  start_by => sqlc.narg(start_by)::timestamptz,
  tags => sqlc.narg(tags)::text[]
)::bigint AS job_id;

-- name: EnqueueOn :one
-- EnqueueOn is EnqueueJob on the node of a Citus cluster that has the rows of that distribution key.
SELECT fenceq.enqueue_on(
  key => sqlc.arg(key)::text,
  kind => sqlc.arg(kind)::text,
  args => sqlc.narg(args)::jsonb,
  queue => sqlc.narg(queue)::text,
  run_at => sqlc.narg(run_at)::timestamptz,
  priority => sqlc.narg(priority)::int,
  max_attempts => sqlc.narg(max_attempts)::int,
  unique_key => sqlc.narg(unique_key)::text,
  metadata => sqlc.narg(metadata)::jsonb,
  unique_while => sqlc.narg(unique_while)::text,
  concurrency_key => sqlc.narg(concurrency_key)::text,
  depends_on => sqlc.narg(depends_on)::bigint[],
  delay => sqlc.narg(delay)::interval,
  run_regardless => sqlc.narg(run_regardless)::boolean,
  parent_id => sqlc.narg(parent_id)::bigint,
  on_duplicate => sqlc.narg(on_duplicate)::text,
  max_delay => sqlc.narg(max_delay)::interval,
  start_by => sqlc.narg(start_by)::timestamptz,
  tags => sqlc.narg(tags)::text[]
)::bigint AS job_id;

-- name: EnqueueJobs :many
-- EnqueueJobs adds the jobs of a JSON array, all or none, and returns a row for each in input order.
SELECT * FROM fenceq.enqueue_jobs(jobs => sqlc.arg(jobs)::jsonb);

-- name: EnqueueEach :one
-- EnqueueEach adds a job for each element of the JSON array Args, all or none, and returns their ids in that order.
SELECT fenceq.enqueue_each(
  kind => sqlc.arg(kind)::text,
  args => sqlc.arg(args)::jsonb,
  queue => sqlc.narg(queue)::text,
  run_at => sqlc.narg(run_at)::timestamptz,
  priority => sqlc.narg(priority)::int,
  max_attempts => sqlc.narg(max_attempts)::int,
  metadata => sqlc.narg(metadata)::jsonb,
  concurrency_key => sqlc.narg(concurrency_key)::text,
  delay => sqlc.narg(delay)::interval,
  parent_id => sqlc.narg(parent_id)::bigint
)::bigint[] AS job_ids;

-- name: GetJob :one
-- GetJob reads a live or ended job. It returns pgx.ErrNoRows if there is none.
SELECT * FROM fenceq.get_job(job_id => sqlc.arg(job_id)::bigint);

-- name: SchemaVersion :one
-- SchemaVersion returns the number of the newest migration that has been applied.
SELECT coalesce(fenceq.schema_version(), 0)::bigint AS version;
