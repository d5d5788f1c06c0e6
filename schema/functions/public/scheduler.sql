-- Firing schedules. A scheduler is any process that calls fire_schedules or maintain. There is no
-- leader: a schedule's row is locked while it fires.
--
-- A scheduler may instead read due_schedules, work out the ticks itself, and call advance_schedule.
-- Every change to a schedule gives it a new revision, and only a call with the current revision has
-- any effect.

CREATE FUNCTION fenceq.fire_schedules() RETURNS interval
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  queues text[] := fenceq.scheduler_queues();
  clock timestamptz := clock_timestamp();
  wake_at timestamptz;
BEGIN
  IF (fenceq.fire_due_schedules(queues, clock)).more THEN
    RETURN interval '0';
  END IF;

  SELECT s.due_at INTO wake_at FROM fenceq.timetable s
  WHERE NOT s.paused AND s.error IS NULL AND s.due_at > clock
    AND (queues IS NULL OR s.queue = ANY (queues))
  ORDER BY s.due_at LIMIT 1;

  -- One that is still due is in another's hands, or could not fire. Look again soon, not at once.
  PERFORM FROM fenceq.timetable s
  WHERE NOT s.paused AND s.error IS NULL AND s.due_at <= clock
    AND (queues IS NULL OR s.queue = ANY (queues))
  ORDER BY s.due_at LIMIT 1;
  IF FOUND THEN
    wake_at := least(wake_at, clock_timestamp() + interval '500 ms');
  END IF;

  IF wake_at IS NULL THEN
    RETURN NULL;
  END IF;
  RETURN greatest(wake_at - clock_timestamp(), '0');
END $$;
COMMENT ON FUNCTION fenceq.fire_schedules IS
  'Fires a batch of the schedules that are due in the caller''s queues. Returns '
  'how long the caller may sleep before it calls again: 0 if more are due, and NULL if no schedule '
  'has a tick to come. Writes nothing if nothing is due.';
SELECT fenceq.publish('{worker,operator}', 'fire_schedules');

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
  queues text[] := fenceq.scheduler_queues();
BEGIN
  PERFORM fenceq.check_delay('within', within);

  RETURN QUERY
  SELECT s.name, s.revision, s.cron, s.time_zone, s.due_at, clock
  FROM fenceq.timetable s
  WHERE NOT s.paused AND s.error IS NULL
    AND s.due_at <= clock + coalesce(within, '0')
    AND (queues IS NULL OR s.queue = ANY (queues))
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
  PERFORM fenceq.check_access(fenceq.scheduler_access(schedule.queue), schedule.queue);
  clock := clock_timestamp();

  IF schedule.every IS NOT NULL THEN
    PERFORM fenceq.check_that(num_nonnulls(tick, next_tick, error) = 0,
                              'an interval takes no tick, next_tick or error');
    tick := date_bin(schedule.every, clock, schedule.due_at);
    next_tick := tick + schedule.every;
  ELSIF error IS NOT NULL THEN
    RETURN fenceq.reject_schedule(name, error);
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
  RETURN fenceq.move_schedule(schedule, tick, next_tick);
END $$;
COMMENT ON FUNCTION fenceq.advance_schedule IS
  'Moves on a schedule that due_schedules gave. For cron, pass the latest tick from due_at to '
  'clock, if there is one, and the first after clock; or the error that kept you from them. For '
  'an interval pass neither. Returns fired (the tick has its job), planned, rejected, or stale: '
  'nothing was done, because the schedule has changed, is locked or is not due.';
SELECT fenceq.publish('{worker,operator}', 'advance_schedule');
