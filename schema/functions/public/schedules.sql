-- Jobs that recur: setting, pausing and reading schedules. scheduler.sql has what fires them.
--
-- In these functions a bare name is an argument or a variable, and a column is written s.name.

CREATE FUNCTION fenceq.set_schedule(
  name text, kind text, cron text = NULL, time_zone text = NULL, every interval = NULL,
  args jsonb = '{}', queue text = 'default', priority int = 0, max_attempts int = 20,
  metadata jsonb = '{}', unique_key text = NULL, unique_while text = 'unfinished',
  concurrency_key text = NULL)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
  given fenceq.new_job;
  job fenceq.new_job;
BEGIN
  given.kind := kind;
  given.args := args;
  given.queue := queue;
  given.priority := priority;
  given.max_attempts := max_attempts;
  given.metadata := metadata;
  given.unique_key := unique_key;
  given.unique_while := unique_while;
  given.concurrency_key := concurrency_key;
  SELECT * INTO job FROM fenceq.with_defaults(given);

  PERFORM fenceq.check_name('name', name);
  PERFORM fenceq.check_access('operator', job.queue);
  PERFORM fenceq.check_timing(cron, time_zone, every);
  -- Whatever insert_jobs would refuse is refused now, and not at the first tick.
  PERFORM fenceq.check_spec(given);
  PERFORM fenceq.check_size('metadata', job.metadata || fenceq.tick_metadata(name, now()));

  IF cron IS NOT NULL THEN
    time_zone := coalesce(time_zone, 'UTC');
  ELSE
    -- In seconds, so that a day is 24 hours in every session's time zone.
    every := make_interval(secs => extract(epoch FROM every));
  END IF;
  PERFORM fenceq.store_schedule(name, cron, time_zone, every, job);
END $$;
COMMENT ON FUNCTION fenceq.set_schedule IS
  'Creates or replaces a schedule, with either cron (read in time_zone, by default UTC) or every. '
  'The other arguments are those of enqueue_job. If the timing is unchanged the schedule keeps '
  'its next tick, unless that is later than the timing gives. A pause always stays.';
SELECT fenceq.publish('{operator}', 'set_schedule');

CREATE FUNCTION fenceq.delete_schedule(name text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
  IF NOT fenceq.lock_schedule(name) THEN
    RETURN false;
  END IF;
  PERFORM fenceq.record_schedule_action('delete_schedule', name);
  DELETE FROM fenceq.timetable s WHERE s.name = name;
  RETURN true;
END $$;
COMMENT ON FUNCTION fenceq.delete_schedule IS
  'Deletes a schedule, and leaves the jobs that it has added. False if there is no such schedule.';
SELECT fenceq.publish('{operator}', 'delete_schedule');

CREATE FUNCTION fenceq.pause_schedule(name text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
  IF NOT fenceq.lock_schedule(name) THEN
    RETURN false;
  END IF;
  UPDATE fenceq.timetable s
  SET paused = true, revision = fenceq.next_revision(s.revision)
  WHERE s.name = name;
  PERFORM fenceq.record_schedule_action('pause_schedule', name);
  RETURN true;
END $$;
COMMENT ON FUNCTION fenceq.pause_schedule IS
  'Stops a schedule from firing. False if there is no such schedule.';
SELECT fenceq.publish('{operator}', 'pause_schedule');

CREATE FUNCTION fenceq.resume_schedule(name text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
  schedule record;
  clock timestamptz;
  first_tick timestamptz;
BEGIN
  IF NOT fenceq.lock_schedule(name) THEN
    RETURN false;
  END IF;
  SELECT s.paused, s.every, s.due_at INTO schedule FROM fenceq.timetable s WHERE s.name = name;
  clock := clock_timestamp();

  -- Skip the ticks that fell in the pause. For cron first_tick is NULL: a scheduler works it out.
  IF schedule.paused AND schedule.due_at <= clock THEN
    first_tick := date_bin(schedule.every, clock, schedule.due_at) + schedule.every;
    UPDATE fenceq.timetable s
    SET next_tick = first_tick, due_at = coalesce(first_tick, clock)
    WHERE s.name = name;
  END IF;

  UPDATE fenceq.timetable s
  SET paused = false, revision = fenceq.next_revision(s.revision)
  WHERE s.name = name;
  PERFORM fenceq.record_schedule_action('resume_schedule', name);
  RETURN true;
END $$;
COMMENT ON FUNCTION fenceq.resume_schedule IS
  'Ends a pause. The ticks that fell in it are skipped, and an interval keeps its phase. False if '
  'there is no such schedule.';
SELECT fenceq.publish('{operator}', 'resume_schedule');

CREATE FUNCTION fenceq.run_schedule(name text) RETURNS SETOF fenceq.enqueued_row
LANGUAGE plpgsql SECURITY DEFINER ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
  schedule fenceq.timetable;
  added fenceq.enqueued_row;
BEGIN
  IF NOT fenceq.lock_schedule(name) THEN
    RETURN;
  END IF;
  SELECT * INTO schedule FROM fenceq.timetable s WHERE s.name = name;
  SELECT a.job_id, a.duplicate INTO added.job_id, added.duplicate
  FROM fenceq.add_scheduled_job(schedule, clock_timestamp(), 'operator') a;
  IF NOT added.duplicate THEN
    PERFORM fenceq.record_action('run_schedule', schedule.queue, added.job_id, name);
  END IF;
  RETURN NEXT added;
END $$;
COMMENT ON FUNCTION fenceq.run_schedule IS
  'Adds the schedule''s job now, also during a pause, unless its unique key is held. Its ticks stay '
  'as they are. No row if there is no such schedule.';
SELECT fenceq.publish('{operator}', 'run_schedule');

-- Payloads are hidden as in the view jobs: see views.sql.
CREATE VIEW fenceq.schedules AS
SELECT s.name, s.cron, s.time_zone, s.every, s.paused, s.next_tick, s.last_tick, s.last_job_id,
       (CASE WHEN r.readable THEN s.error
             WHEN s.error IS NOT NULL THEN 'it was rejected; the reason needs reader access' END)::text AS error,
       s.queue, s.kind,
       (CASE WHEN r.readable THEN s.args END)::jsonb AS args,
       (CASE WHEN r.readable THEN s.metadata END)::jsonb AS metadata,
       s.priority, s.max_attempts,
       (CASE WHEN r.readable THEN s.unique_key END)::text AS unique_key,
       s.unique_while,
       (CASE WHEN r.readable THEN s.concurrency_key END)::text AS concurrency_key,
       s.skipped_ticks
FROM fenceq.timetable s, LATERAL (
  SELECT (SELECT reads_all FROM fenceq.caller_sight)
           OR s.queue = ANY ((SELECT reads FROM fenceq.caller_sight)::text[]) AS readable
) r
WHERE (SELECT sees_all FROM fenceq.caller_sight)
   OR s.queue = ANY ((SELECT sees FROM fenceq.caller_sight)::text[]);
COMMENT ON VIEW fenceq.schedules IS
  'The schedules of the caller''s queues. For a monitor, args, metadata and the keys are NULL, and '
  'error says only that there is one.';
SELECT fenceq.copy_comments('fenceq.schedules', 'fenceq.timetable');
SELECT fenceq.publish('{monitor,reader,operator}', 'schedules');
