-- Firing schedules. A scheduler is any process that reads due_schedules, works out the ticks of a
-- cron expression, and calls advance_schedule. There is no leader: every change to a schedule gives
-- it a new revision, and only a call with the current revision has any effect.

CREATE VIEW fenceq.due_schedule_row AS
SELECT s.name, s.revision, s.cron, s.time_zone, s.due_at, now()::timestamptz AS clock
FROM fenceq.timetable s
WHERE false;
COMMENT ON VIEW fenceq.due_schedule_row IS
  'Always empty. Names the columns that due_schedules returns.';
COMMENT ON COLUMN fenceq.due_schedule_row.clock IS
  'The database''s time. A scheduler uses no other.';
SELECT fenceq.copy_comments('fenceq.due_schedule_row', 'fenceq.timetable');

CREATE FUNCTION fenceq.due_schedules(within interval = '0') RETURNS SETOF fenceq.due_schedule_row
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  clock timestamptz := clock_timestamp();
  as_worker text[] := fenceq.allowed_queues('worker');
  as_operator text[] := fenceq.allowed_queues('operator');
  every_queue boolean := as_worker IS NULL OR as_operator IS NULL;
BEGIN
  PERFORM fenceq.check_delay('within', within);

  RETURN QUERY
  SELECT s.name, s.revision, s.cron, s.time_zone, s.due_at, clock
  FROM fenceq.timetable s
  WHERE NOT s.paused AND s.error IS NULL
    AND s.due_at <= clock + coalesce(within, '0')
    AND (every_queue OR s.queue = ANY (as_worker || as_operator))
  ORDER BY s.due_at LIMIT 1000;
END $$;
COMMENT ON FUNCTION fenceq.due_schedules IS
  'Up to 1,000 schedules of the caller''s queues that need advance_schedule now, or will within '
  'that time, earliest first. Changes nothing.';
SELECT fenceq.publish('{worker,operator}', 'due_schedules');

-- A tick may have to wait for its unique_key. lock_timeout keeps that wait from holding up the
-- scheduler's other schedules.
CREATE FUNCTION fenceq.advance_schedule(
  name text, revision bigint, tick timestamptz = NULL, next_tick timestamptz = NULL,
  error text = NULL)
RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '1s'
AS $$
#variable_conflict use_variable
DECLARE
  schedule fenceq.timetable;
  access text;
  clock timestamptz;
BEGIN
  PERFORM fenceq.check_name('name', name);
  PERFORM fenceq.check_that(revision IS NOT NULL, 'revision must not be NULL');

  SELECT * INTO schedule FROM fenceq.timetable s
  WHERE s.name = name AND s.revision = revision AND NOT s.paused AND s.error IS NULL
  FOR UPDATE SKIP LOCKED;
  IF NOT FOUND THEN
    RETURN 'stale';
  END IF;
  access := fenceq.scheduler_access(schedule.queue);
  PERFORM fenceq.check_access(access, schedule.queue);
  clock := clock_timestamp();

  IF schedule.every IS NOT NULL THEN
    PERFORM fenceq.check_that(num_nonnulls(tick, next_tick, error) = 0,
                              'an interval takes no tick, next_tick or error');
    tick := date_bin(schedule.every, clock, schedule.due_at);
    next_tick := tick + schedule.every;
  ELSIF error IS NOT NULL THEN
    UPDATE fenceq.timetable s
    SET error = fenceq.cut_error(error), next_tick = NULL, revision = fenceq.next_revision(revision)
    WHERE s.name = name;
    RETURN 'rejected';
  ELSE
    PERFORM fenceq.check_that(next_tick < '9999-12-31 00:00Z',
                              'a cron schedule needs next_tick, before the year 10000, or error');
    PERFORM fenceq.check_that(tick IS NULL OR tick >= schedule.due_at,
                              'tick must not be before due_at');
  END IF;

  -- The call is early, or the scheduler has slept past its own next_tick. In that case it must
  -- read again, so that all the missed ticks make one job.
  IF schedule.due_at > clock OR tick > clock OR next_tick <= clock THEN
    RETURN 'stale';
  END IF;

  -- This tick fired early, while the clock was ahead, and the schedule has since been repaired.
  IF schedule.cron IS NOT NULL AND tick = schedule.last_tick THEN
    tick := NULL;
  END IF;

  IF tick IS NOT NULL THEN
    schedule.last_job_id := fenceq.add_scheduled_job(schedule, tick, access);
    schedule.last_tick := tick;
  END IF;
  UPDATE fenceq.timetable s
  SET next_tick = next_tick, due_at = next_tick, revision = fenceq.next_revision(revision),
      last_tick = schedule.last_tick, last_job_id = schedule.last_job_id
  WHERE s.name = name;
  RETURN CASE WHEN tick IS NULL THEN 'planned' ELSE 'fired' END;
END $$;
COMMENT ON FUNCTION fenceq.advance_schedule IS
  'Moves on a schedule that due_schedules gave. For cron, pass the latest tick from due_at to '
  'clock, if there is one, and the first after clock; or the error that kept you from them. For '
  'an interval pass neither. Returns fired (the tick has its job), planned, rejected, or stale: '
  'nothing was done, because the schedule has changed, is locked or is not due.';
SELECT fenceq.publish('{worker,operator}', 'advance_schedule');
