-- Checking, locking and storing a schedule, and adding the job of one of its ticks.

CREATE FUNCTION fenceq.check_timing(cron text, time_zone text, every interval) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  PERFORM fenceq.check_that(num_nonnulls(cron, every) = 1, 'give either cron or every');

  IF cron IS NOT NULL THEN
    PERFORM fenceq.check_name('cron', cron);
    PERFORM fenceq.parse_cron(cron);
    IF time_zone <> 'UTC' THEN -- pg_timezone_names is slow to read
      PERFORM fenceq.check_that(
        EXISTS (SELECT FROM pg_catalog.pg_timezone_names z WHERE z.name = time_zone),
        format('time_zone is %L; it must be a name such as Europe/Berlin', left(time_zone, 255)));
    END IF;
    RETURN true;
  END IF;

  PERFORM fenceq.check_that(time_zone IS NULL, 'time_zone goes with cron; an interval has none');
  PERFORM fenceq.check_that(date_trunc('month', every) = '0',
                            'every must not count months or years, whose length varies; use cron');
  PERFORM fenceq.check_that(every >= '1 second',
                            format('every is %s; it must be at least 1 second', every));
  IF every > '3660 days' THEN
    PERFORM fenceq.refuse('54000', format('every is %s; the limit is 3660 days', every));
  END IF;
  RETURN true;
END $$;
COMMENT ON FUNCTION fenceq.check_timing IS
  'Internal. True, or raises unless these say when to fire.';

CREATE FUNCTION fenceq.next_revision(revision bigint) RETURNS bigint
LANGUAGE sql
RETURN greatest(revision + 1, (extract(epoch FROM clock_timestamp()) * 1000000)::bigint);
COMMENT ON FUNCTION fenceq.next_revision IS
  'Internal. Like an epoch, a revision follows the clock, so a schedule that is deleted and set '
  'again repeats none.';

CREATE FUNCTION fenceq.lock_schedule(name text) RETURNS boolean
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  queue text;
BEGIN
  PERFORM fenceq.check_name('name', name);

  SELECT s.queue INTO queue FROM fenceq.timetable s WHERE s.name = name FOR UPDATE;
  IF NOT FOUND THEN
    RETURN false;
  END IF;
  PERFORM fenceq.check_access('operator', queue);
  RETURN true;
END $$;
COMMENT ON FUNCTION fenceq.lock_schedule IS
  'Internal. Waits for a schedule''s row on behalf of an operator of its queue. False if there is '
  'no such schedule.';

-- A scheduler may have given a wrong next_tick, or the clock may have been ahead for a while.
CREATE FUNCTION fenceq.next_tick_is_late(s fenceq.timetable, clock timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
  IF s.every IS NOT NULL THEN
    RETURN s.due_at > clock + s.every;
  END IF;
  RETURN s.due_at > fenceq.next_cron_tick(fenceq.parse_cron(s.cron), s.time_zone, clock);
END $$;
COMMENT ON FUNCTION fenceq.next_tick_is_late IS
  'Internal. Whether the schedule is waiting for a later time than its timing gives.';

CREATE FUNCTION fenceq.schedule_settings(name text) RETURNS text
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
BEGIN
  RETURN (SELECT (s.cron, s.time_zone, s.every, s.queue, s.kind, s.args, s.metadata, s.priority,
                  s.max_attempts, s.unique_key, s.unique_while, s.concurrency_key, s.error)::text
          FROM fenceq.timetable s WHERE s.name = name FOR UPDATE);
END $$;
COMMENT ON FUNCTION fenceq.schedule_settings IS
  'Internal. Locks the schedule, and returns all that set_schedule can change of it, for comparing.';

-- For cron, next_tick is NULL and the schedule is due at once, so that a scheduler reads it.
CREATE FUNCTION fenceq.store_schedule(
  name text, cron text, time_zone text, every interval, job fenceq.new_job)
RETURNS void
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  clock timestamptz := clock_timestamp();
  before text := fenceq.schedule_settings(name);
BEGIN
  -- Add the row if there is none. This loops because another call may add or delete it meanwhile.
  WHILE NOT fenceq.lock_schedule(name) LOOP
    INSERT INTO fenceq.timetable (
      name, cron, time_zone, every, next_tick, due_at,
      queue, kind, args, metadata, priority, max_attempts, revision)
    VALUES (
      name, cron, time_zone, every, clock + every, coalesce(clock + every, clock),
      job.queue, job.kind, job.args, job.metadata, job.priority, job.max_attempts, 0)
    ON CONFLICT DO NOTHING;
  END LOOP;

  -- The ticks start afresh only if the timing is new, or the schedule needs repair.
  clock := clock_timestamp();
  UPDATE fenceq.timetable s
  SET cron = cron, time_zone = time_zone, every = every, error = NULL,
      next_tick = clock + every, due_at = coalesce(clock + every, clock)
  WHERE s.name = name AND CASE
    WHEN (s.cron, s.time_zone, s.every) IS DISTINCT FROM (cron, time_zone, every) THEN true
    ELSE s.error IS NOT NULL OR fenceq.next_tick_is_late(s, clock)
  END;

  UPDATE fenceq.timetable s
  SET queue = job.queue, kind = job.kind, args = job.args, metadata = job.metadata,
      priority = job.priority, max_attempts = job.max_attempts, unique_key = job.unique_key,
      unique_while = job.unique_while, concurrency_key = job.concurrency_key,
      revision = fenceq.next_revision(s.revision)
  WHERE s.name = name;

  -- Workers set their schedules at every start, which is worth no record.
  IF before IS DISTINCT FROM fenceq.schedule_settings(name) THEN
    PERFORM fenceq.record_schedule_action('set_schedule', name, jsonb_build_object(
      'kind', job.kind, 'cron', cron, 'time_zone', time_zone, 'every', every));
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.store_schedule IS
  'Internal. Creates or replaces a schedule from arguments that set_schedule has checked.';

CREATE FUNCTION fenceq.scheduler_access(queue text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  as_operator text[] := fenceq.allowed_queues('operator');
BEGIN
  IF as_operator IS NULL OR queue = ANY (as_operator) THEN
    RETURN 'operator';
  END IF;
  RETURN 'worker';
END $$;
COMMENT ON FUNCTION fenceq.scheduler_access IS
  'Internal. The access to check before a schedule of that queue fires: operator if the caller '
  'has it, and else worker.';

CREATE FUNCTION fenceq.tick_metadata(name text, tick timestamptz) RETURNS jsonb
LANGUAGE sql STABLE
RETURN jsonb_build_object(
  'fenceq_schedule', name,
  'fenceq_tick', to_char(tick AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"'));
COMMENT ON FUNCTION fenceq.tick_metadata IS
  'Internal. What a schedule adds to the metadata of its jobs.';

CREATE FUNCTION fenceq.add_scheduled_job(
  schedule fenceq.timetable, tick timestamptz, access text, OUT job_id bigint, OUT duplicate boolean)
LANGUAGE plpgsql AS $$
DECLARE
  job fenceq.new_job;
BEGIN
  job.kind := schedule.kind;
  job.args := schedule.args;
  job.queue := schedule.queue;
  job.priority := schedule.priority;
  job.max_attempts := schedule.max_attempts;
  job.metadata := schedule.metadata || fenceq.tick_metadata(schedule.name, tick);
  job.unique_key := schedule.unique_key;
  job.unique_while := schedule.unique_while;
  job.concurrency_key := schedule.concurrency_key;
  SELECT i.holders[1], i.holders[1] <> i.job_ids[1] INTO job_id, duplicate
  FROM fenceq.insert_jobs(ARRAY[job], access) i;
END $$;
COMMENT ON FUNCTION fenceq.add_scheduled_job IS
  'Internal. Adds the job of one tick. Returns its id, or that of the job that holds its unique '
  'key.';
