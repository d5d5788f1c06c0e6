CREATE FUNCTION fenceq.next_revision(revision bigint) RETURNS bigint LANGUAGE sql
RETURN greatest(revision + 1, (extract(epoch FROM clock_timestamp()) * 1000000)::bigint);
COMMENT ON FUNCTION fenceq.next_revision IS 'Internal. Like an epoch, a revision follows the clock, so a schedule that is deleted and set again repeats none.';

CREATE FUNCTION fenceq.tick_metadata(name text, tick timestamptz) RETURNS jsonb LANGUAGE sql STABLE
RETURN jsonb_build_object('fenceq_schedule', name, 'fenceq_tick', to_char(tick AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"'));
COMMENT ON FUNCTION fenceq.tick_metadata IS 'Internal. What a schedule adds to the metadata of its jobs.';

CREATE FUNCTION fenceq.lock_schedule(name text) RETURNS boolean
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  queue text;
BEGIN
  PERFORM fenceq.check_name('name', name);
  SELECT s.queue INTO queue FROM fenceq.timetable s WHERE s.name = name FOR UPDATE;
  RETURN CASE WHEN FOUND THEN fenceq.check_access('operator', queue) ELSE false END;
END $$;
COMMENT ON FUNCTION fenceq.lock_schedule IS 'Internal. Waits for a schedule''s row on behalf of an operator of its queue. False if there is no such schedule.';

CREATE FUNCTION fenceq.check_timing(cron text, time_zone text, every interval) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  PERFORM fenceq.check_that((cron IS NULL) <> (every IS NULL), 'give either cron or every');
  IF cron IS NOT NULL THEN
    RETURN fenceq.check_name('cron', cron) AND (time_zone IS NULL OR time_zone = 'UTC' OR fenceq.check_that(
      EXISTS (SELECT FROM pg_catalog.pg_timezone_names z WHERE z.name = time_zone),
      format('time_zone is %L; it must be a name such as Europe/Berlin', left(time_zone, 255))));
  END IF;
  RETURN fenceq.check_that(time_zone IS NULL, 'time_zone goes with cron; an interval has none')
     AND fenceq.check_that(date_trunc('month', every) = '0', 'every must not count months or years, whose length varies; use cron')
     AND fenceq.check_that(every >= '1 second', format('every is %s; it must be at least 1 second', every))
     AND (every <= '3660 days' OR fenceq.refuse('54000', format('every is %s; the limit is 3660 days', every)));
END $$;
COMMENT ON FUNCTION fenceq.check_timing IS 'Internal. True, or raises unless these say when to fire. The syntax of cron is left to schedulers.';
