-- Firing the schedules that are due, for fire_schedules and maintain.

CREATE FUNCTION fenceq.scheduler_queues() RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
  as_worker text[] := fenceq.allowed_queues('worker');
  as_operator text[] := fenceq.allowed_queues('operator');
BEGIN
  IF as_worker IS NULL OR as_operator IS NULL THEN
    RETURN NULL;
  END IF;
  RETURN as_worker || as_operator;
END $$;
COMMENT ON FUNCTION fenceq.scheduler_queues IS
  'Internal. The queues whose schedules the caller may fire. NULL for all.';

CREATE FUNCTION fenceq.reject_schedule(name text, error text) RETURNS text
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
BEGIN
  UPDATE fenceq.timetable s
  SET error = fenceq.cut_error(error), next_tick = NULL, revision = fenceq.next_revision(s.revision)
  WHERE s.name = name;
  RETURN 'rejected';
END $$;
COMMENT ON FUNCTION fenceq.reject_schedule IS
  'Internal. Stops a locked schedule until it is set again. Returns rejected.';

CREATE FUNCTION fenceq.move_schedule(
  schedule fenceq.timetable, tick timestamptz, next_tick timestamptz)
RETURNS text
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  added record;
BEGIN
  -- This tick fired early, while the clock was ahead, and the schedule has since been repaired.
  IF schedule.cron IS NOT NULL AND tick = schedule.last_tick THEN
    tick := NULL;
  END IF;

  IF tick IS NOT NULL THEN
    added := fenceq.add_scheduled_job(schedule, tick, fenceq.scheduler_access(schedule.queue));
    schedule.last_job_id := added.job_id;
    schedule.skipped_ticks := CASE WHEN added.duplicate THEN schedule.skipped_ticks + 1 ELSE 0 END;
    schedule.last_tick := tick;
  END IF;
  UPDATE fenceq.timetable s
  SET next_tick = next_tick, due_at = next_tick, revision = fenceq.next_revision(s.revision),
      last_tick = schedule.last_tick, last_job_id = schedule.last_job_id,
      skipped_ticks = schedule.skipped_ticks
  WHERE s.name = schedule.name;
  RETURN CASE WHEN tick IS NULL THEN 'planned' ELSE 'fired' END;
END $$;
COMMENT ON FUNCTION fenceq.move_schedule IS
  'Internal. Adds the job of a locked schedule''s tick, if there is a tick, and stores the next. '
  'Returns fired or planned.';

CREATE FUNCTION fenceq.fire_schedule(schedule fenceq.timetable, clock timestamptz) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
  tick timestamptz;
  next_tick timestamptz;
BEGIN
  IF schedule.every IS NOT NULL THEN
    tick := date_bin(schedule.every, clock, schedule.due_at);
    RETURN fenceq.move_schedule(schedule, tick, tick + schedule.every);
  END IF;

  BEGIN
    SELECT * INTO tick, next_tick
    FROM fenceq.plan_cron(schedule.cron, schedule.time_zone, schedule.due_at, clock);
  EXCEPTION WHEN invalid_parameter_value THEN
    -- Schema 18 stored any expression, and a restore may lead to a server that lacks the zone.
    RAISE WARNING 'fenceq: schedule "%" is stopped until it is set again: %', schedule.name, SQLERRM;
    RETURN fenceq.reject_schedule(schedule.name, SQLERRM);
  END;
  RETURN fenceq.move_schedule(schedule, tick, next_tick);
EXCEPTION
  WHEN lock_not_available THEN
    RETURN 'left';
  WHEN OTHERS THEN
    RAISE WARNING 'fenceq: cannot fire schedule "%": %', schedule.name, SQLERRM;
    RETURN 'left';
END $$;
COMMENT ON FUNCTION fenceq.fire_schedule IS
  'Internal. Moves on a schedule that is due and locked. Returns fired, planned, rejected, or left '
  'if it stays due for a later call.';

-- A tick may need a unique key that an open transaction is taking. lock_timeout outlasts the brief
-- waits of any insert, but once it has run out, the rest of the batch hardly waits at all.
CREATE FUNCTION fenceq.fire_due_schedules(
  queues text[], clock timestamptz, OUT fired bigint, OUT rejected bigint, OUT more boolean)
LANGUAGE plpgsql SET lock_timeout = '100ms' AS $$
DECLARE
  schedule fenceq.timetable;
  verdict text;
  started timestamptz;
  spent interval := interval '0';
  tried int := 0;
  moved int := 0;
BEGIN
  fired := 0;
  rejected := 0;
  more := false;
  FOR schedule IN
    SELECT * FROM fenceq.timetable s
    WHERE NOT s.paused AND s.error IS NULL AND s.due_at <= clock
      AND (queues IS NULL OR s.queue = ANY (queues))
    ORDER BY s.due_at LIMIT 1000 FOR UPDATE SKIP LOCKED
  LOOP
    started := clock_timestamp();
    verdict := fenceq.fire_schedule(schedule, clock);
    tried := tried + 1;
    IF verdict = 'left' THEN
      -- It comes first in the next call too, so its time is not counted.
      PERFORM set_config('lock_timeout', '1ms', true);
    ELSE
      moved := moved + 1;
      spent := spent + (clock_timestamp() - started);
      fired := fired + (verdict = 'fired')::int;
      rejected := rejected + (verdict = 'rejected')::int;
    END IF;
    more := moved > 0 AND (tried = 1000 OR spent >= '1 second' OR fenceq.out_of_time());
    EXIT WHEN more;
  END LOOP;
END $$;
COMMENT ON FUNCTION fenceq.fire_due_schedules IS
  'Internal. Fires the due schedules of those queues, or of all for NULL: up to 1,000, or a '
  'second''s worth. more is true if it was cut short.';
