-- name: SetSchedule :exec
-- SetSchedule creates or replaces a schedule. Give either Cron or Every. Nil is the default.
SELECT fenceq.set_schedule(
  name => sqlc.arg(name)::text,
  kind => sqlc.arg(kind)::text,
  cron => sqlc.narg(cron)::text,
  time_zone => sqlc.narg(time_zone)::text,
  every => sqlc.narg(every)::interval,
  args => sqlc.narg(args)::jsonb,
  queue => sqlc.narg(queue)::text,
  priority => sqlc.narg(priority)::int,
  max_attempts => sqlc.narg(max_attempts)::int,
  metadata => sqlc.narg(metadata)::jsonb,
  unique_key => sqlc.narg(unique_key)::text,
  unique_while => sqlc.narg(unique_while)::text,
  concurrency_key => sqlc.narg(concurrency_key)::text
);

-- name: DeleteSchedule :one
-- DeleteSchedule deletes a schedule. It returns false if there is none of that name.
SELECT fenceq.delete_schedule(name => sqlc.arg(name)::text)::boolean AS found;

-- name: PauseSchedule :one
-- PauseSchedule stops a schedule from firing. It returns false if there is none of that name.
SELECT fenceq.pause_schedule(name => sqlc.arg(name)::text)::boolean AS found;

-- name: ResumeSchedule :one
-- ResumeSchedule ends a pause, and skips the ticks that fell in it. It returns false if there is none of that name.
SELECT fenceq.resume_schedule(name => sqlc.arg(name)::text)::boolean AS found;

-- name: RunSchedule :one
-- RunSchedule adds a schedule's job now. It returns pgx.ErrNoRows if there is none of that name.
SELECT * FROM fenceq.run_schedule(name => sqlc.arg(name)::text);

-- name: ListSchedules :many
-- ListSchedules returns the schedules by name.
SELECT * FROM fenceq.schedules ORDER BY name;

-- name: FireSchedules :one
-- FireSchedules fires the due schedules of the caller's queues. It returns how long the caller may sleep
-- before it calls again, which is at most AtMost.
SELECT least(fenceq.fire_schedules(), sqlc.arg(at_most)::interval)::interval AS sleep;

-- name: DueSchedules :many
-- DueSchedules returns the schedules that need AdvanceSchedule now, or will within that time.
SELECT * FROM fenceq.due_schedules(within => sqlc.arg(within)::interval);

-- name: AdvanceSchedule :one
-- AdvanceSchedule moves a due schedule on if it still has that revision. It returns fired, planned, rejected or stale.
SELECT fenceq.advance_schedule(
  name => sqlc.arg(name)::text,
  revision => sqlc.arg(revision)::bigint,
  tick => sqlc.narg(tick)::timestamptz,
  next_tick => sqlc.narg(next_tick)::timestamptz,
  error => sqlc.narg(error)::text
)::text AS verdict;
