CREATE FUNCTION fenceq.set_schedule(
  name text, kind text, cron text = NULL, time_zone text = NULL, every interval = NULL, args jsonb = '{}',
  queue text = 'default', priority int = 0, max_attempts int = 20, metadata jsonb = '{}',
  unique_key text = NULL, unique_while text = 'unfinished', concurrency_key text = NULL)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
  clock timestamptz := clock_timestamp();
  options fenceq.job_spec;
BEGIN
  SELECT coalesce(args, '{}'), coalesce(queue, 'default'), coalesce(priority, 0), coalesce(max_attempts, 20),
         coalesce(metadata, '{}'), unique_key, unique_while, concurrency_key
  INTO args, queue, priority, max_attempts, metadata, options.unique_key, options.unique_while, options.concurrency_key;
  -- All that add_jobs would refuse is refused now, and not at the first tick.
  PERFORM fenceq.check_name('name', name), fenceq.check_access('operator', queue), fenceq.check_timing(cron, time_zone, every),
          fenceq.check_name('kind', kind), fenceq.check_size('args', args), fenceq.check_options(options),
          fenceq.check_that(jsonb_typeof(metadata) = 'object', 'metadata must be a JSON object'),
          fenceq.check_size('metadata', metadata || fenceq.tick_metadata(name, clock)),
          fenceq.check_that(priority BETWEEN -100 AND 100, 'priority must be from -100 to 100'),
          fenceq.check_that(max_attempts >= 1, 'max_attempts must be at least 1'),
          max_attempts <= 1000000 OR fenceq.refuse('54000', 'max_attempts is over the limit of 1000000');
  time_zone := CASE WHEN cron IS NOT NULL THEN coalesce(time_zone, 'UTC') END;
  unique_while := CASE WHEN unique_key IS NOT NULL THEN coalesce(unique_while, 'unfinished') END;
  every := make_interval(secs => extract(epoch FROM every)); -- a day is 24 hours in every session's zone

  WHILE NOT fenceq.lock_schedule(name) LOOP
    INSERT INTO fenceq.timetable (name, cron, time_zone, every, next_tick, due_at, queue, kind, args, metadata, priority, max_attempts, revision)
    VALUES (name, cron, time_zone, every, clock + every, coalesce(clock + every, clock), queue, kind, args, metadata, priority, max_attempts, 0)
    ON CONFLICT DO NOTHING;
  END LOOP;
  clock := clock_timestamp();
  UPDATE fenceq.timetable s
  SET cron = cron, time_zone = time_zone, every = every, error = NULL, next_tick = clock + every, due_at = coalesce(clock + every, clock)
  WHERE s.name = name AND ((s.cron, s.time_zone, s.every) IS DISTINCT FROM (cron, time_zone, every) OR s.error IS NOT NULL);
  UPDATE fenceq.timetable s
  SET queue = queue, kind = kind, args = args, metadata = metadata, priority = priority, max_attempts = max_attempts,
      unique_key = unique_key, unique_while = unique_while, concurrency_key = concurrency_key, revision = fenceq.next_revision(s.revision)
  WHERE s.name = name;
END $$;
COMMENT ON FUNCTION fenceq.set_schedule IS 'Creates or replaces a schedule, with either cron (read in time_zone, by default UTC) or every. The other arguments are those of enqueue_job. If the timing is unchanged the schedule keeps its next tick, and a pause always stays.';
SELECT fenceq.publish('{operator}', 'set_schedule');

CREATE FUNCTION fenceq.delete_schedule(name text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
  IF NOT fenceq.lock_schedule(name) THEN
    RETURN false;
  END IF;
  DELETE FROM fenceq.timetable s WHERE s.name = name;
  RETURN true;
END $$;
COMMENT ON FUNCTION fenceq.delete_schedule IS 'Deletes a schedule, and leaves the jobs that it has added. False if there is no such schedule.';
SELECT fenceq.publish('{operator}', 'delete_schedule');

CREATE FUNCTION fenceq.pause_schedule(name text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
  IF NOT fenceq.lock_schedule(name) THEN
    RETURN false;
  END IF;
  UPDATE fenceq.timetable s SET paused = true, revision = fenceq.next_revision(s.revision) WHERE s.name = name;
  RETURN true;
END $$;
COMMENT ON FUNCTION fenceq.pause_schedule IS 'Stops a schedule from firing. False if there is no such schedule.';
SELECT fenceq.publish('{operator}', 'pause_schedule');

CREATE FUNCTION fenceq.resume_schedule(name text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
  clock timestamptz;
BEGIN
  IF NOT fenceq.lock_schedule(name) THEN
    RETURN false;
  END IF;
  clock := clock_timestamp();
  UPDATE fenceq.timetable s
  SET next_tick = date_bin(s.every, clock, s.due_at) + s.every, due_at = coalesce(date_bin(s.every, clock, s.due_at) + s.every, clock)
  WHERE s.name = name AND s.paused AND s.due_at <= clock;
  UPDATE fenceq.timetable s SET paused = false, revision = fenceq.next_revision(s.revision) WHERE s.name = name;
  RETURN true;
END $$;
COMMENT ON FUNCTION fenceq.resume_schedule IS 'Ends a pause. The ticks that fell in it are skipped, and an interval keeps its phase. False if there is no such schedule.';
SELECT fenceq.publish('{operator}', 'resume_schedule');

CREATE VIEW fenceq.due_schedule_row AS
SELECT s.name, s.revision, s.cron, s.time_zone, s.due_at, now()::timestamptz AS clock FROM fenceq.timetable s WHERE false;
COMMENT ON VIEW fenceq.due_schedule_row IS 'Always empty. Names the columns that due_schedules returns.';
COMMENT ON COLUMN fenceq.due_schedule_row.clock IS 'The database''s time. A scheduler uses no other.';
SELECT fenceq.copy_comments('fenceq.due_schedule_row', 'fenceq.timetable');

CREATE FUNCTION fenceq.due_schedules(within interval = '0') RETURNS SETOF fenceq.due_schedule_row
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  clock timestamptz := clock_timestamp();
  worked text[] := fenceq.allowed_queues('worker');
  operated text[] := fenceq.allowed_queues('operator');
BEGIN
  PERFORM fenceq.check_delay('within', within);
  RETURN QUERY SELECT s.name, s.revision, s.cron, s.time_zone, s.due_at, clock FROM fenceq.timetable s
  WHERE NOT s.paused AND s.error IS NULL AND s.due_at <= clock + coalesce(within, '0')
    AND (worked IS NULL OR operated IS NULL OR s.queue = ANY (worked || operated))
  ORDER BY s.due_at LIMIT 1000;
END $$;
COMMENT ON FUNCTION fenceq.due_schedules IS 'Up to 1,000 schedules of the caller''s queues that need advance_schedule now, or will within that time, earliest first. Changes nothing.';
SELECT fenceq.publish('{worker,operator}', 'due_schedules');

CREATE FUNCTION fenceq.advance_schedule(
  name text, revision bigint, tick timestamptz = NULL, next_tick timestamptz = NULL, error text = NULL)
RETURNS text LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '1s' AS $$
#variable_conflict use_variable
DECLARE
  due fenceq.timetable;
  access text;
  clock timestamptz;
  job bigint;
BEGIN
  PERFORM fenceq.check_name('name', name), fenceq.check_that(revision IS NOT NULL, 'revision must not be NULL');
  SELECT * INTO due FROM fenceq.timetable s
  WHERE s.name = name AND s.revision = revision AND NOT s.paused AND s.error IS NULL FOR UPDATE SKIP LOCKED;
  IF NOT FOUND THEN
    RETURN 'stale';
  END IF;
  access := CASE WHEN due.queue <> ALL (fenceq.allowed_queues('operator')) THEN 'worker' ELSE 'operator' END;
  PERFORM fenceq.check_access(access, due.queue);
  clock := clock_timestamp();

  IF due.every IS NOT NULL THEN
    PERFORM fenceq.check_that(num_nonnulls(tick, next_tick, error) = 0, 'an interval takes no tick, next_tick or error');
    tick := date_bin(due.every, clock, due.due_at);
    next_tick := tick + due.every;
  ELSIF error IS NOT NULL THEN
    UPDATE fenceq.timetable s SET error = fenceq.cut_error(error), next_tick = NULL, revision = fenceq.next_revision(revision)
    WHERE s.name = name;
    RETURN 'rejected';
  ELSE
    PERFORM fenceq.check_that(next_tick < '9999-12-31 00:00Z', 'a cron schedule needs next_tick, before the year 10000, or error'),
            fenceq.check_that(tick IS NULL OR tick >= due.due_at, 'tick must not be before due_at');
  END IF;
  -- A scheduler that slept past its own next_tick reads again, so that missed ticks make one job.
  IF due.due_at > clock OR tick > clock OR next_tick <= clock THEN
    RETURN 'stale';
  END IF;

  IF tick IS NOT NULL THEN -- lock_timeout keeps a wait for unique_key from holding up the other schedules
    job := (fenceq.add_jobs(ARRAY[(due.kind, due.args, due.queue, NULL, due.priority, due.max_attempts, due.unique_key,
                                   due.metadata || fenceq.tick_metadata(name, tick), due.unique_while, due.concurrency_key,
                                   NULL, NULL, NULL)::fenceq.job_spec], access)).holders[1];
  END IF;
  UPDATE fenceq.timetable s
  SET next_tick = next_tick, due_at = next_tick, last_tick = coalesce(tick, s.last_tick), last_job_id = coalesce(job, s.last_job_id),
      revision = fenceq.next_revision(revision)
  WHERE s.name = name;
  RETURN CASE WHEN tick IS NULL THEN 'planned' ELSE 'fired' END;
END $$;
COMMENT ON FUNCTION fenceq.advance_schedule IS 'Moves on a schedule that due_schedules gave. For cron, pass the latest tick from due_at to clock, if there is one, and the first after clock; or the error that kept you from them. For an interval pass neither. Returns fired (the tick has its job), planned, rejected, or stale: nothing was done, because the schedule has changed, is locked or is not due.';
SELECT fenceq.publish('{worker,operator}', 'advance_schedule');

CREATE VIEW fenceq.schedules AS
SELECT s.name, s.cron, s.time_zone, s.every, s.paused, s.next_tick, s.last_tick, s.last_job_id, s.error, s.queue, s.kind,
       (CASE WHEN r.readable THEN s.args END)::jsonb AS args,
       (CASE WHEN r.readable THEN s.metadata END)::jsonb AS metadata,
       s.priority, s.max_attempts,
       (CASE WHEN r.readable THEN s.unique_key END)::text AS unique_key, s.unique_while,
       (CASE WHEN r.readable THEN s.concurrency_key END)::text AS concurrency_key
FROM fenceq.timetable s,
     LATERAL (SELECT (SELECT reads_all FROM fenceq.caller_sight) OR s.queue = ANY ((SELECT reads FROM fenceq.caller_sight)::text[]) AS readable) r
WHERE (SELECT sees_all FROM fenceq.caller_sight) OR s.queue = ANY ((SELECT sees FROM fenceq.caller_sight)::text[]);

COMMENT ON VIEW fenceq.schedules IS 'The schedules of the caller''s queues. For a monitor, args, metadata and the keys are NULL.';
SELECT fenceq.copy_comments('fenceq.schedules', 'fenceq.timetable');
SELECT fenceq.publish('{monitor,reader,operator}', 'schedules');
