-- The waits of a workflow, and what ends them. Each await_ function passes the fence. It either
-- saves its answer as a step, or suspends the job, which ends the claim at no cost in attempts.

CREATE VIEW fenceq.await_row AS SELECT ''::text AS status, NULL::jsonb AS result WHERE false;
COMMENT ON VIEW fenceq.await_row IS
  'Always empty. Names the columns that await_timer, await_signal and await_children return.';
COMMENT ON COLUMN fenceq.await_row.status IS
  'done or timed_out, which a replay gets again; or suspended: stop, the job will be claimed anew.';
COMMENT ON COLUMN fenceq.await_row.result IS 'The signal''s payload, or the counts of get_progress.';

CREATE FUNCTION fenceq.await_timer(job_id bigint, epoch bigint, step text, duration interval)
RETURNS SETOF fenceq.await_row
LANGUAGE plpgsql SECURITY DEFINER ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM fenceq.check_that(duration IS NOT NULL, 'duration must not be NULL'),
          fenceq.check_delay('duration', duration);
  RETURN NEXT fenceq.await(job_id, epoch, step, 'timer', NULL, duration);
END $$;
COMMENT ON FUNCTION fenceq.await_timer IS
  'Waits until duration after the step''s first call. Raises QF001 if the lease is lost.';
SELECT fenceq.publish('{worker}', 'await_timer');

CREATE FUNCTION fenceq.await_signal(
  job_id bigint, epoch bigint, step text, signal text, timeout interval = NULL)
RETURNS SETOF fenceq.await_row
LANGUAGE plpgsql SECURITY DEFINER ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM fenceq.check_name('signal', signal), fenceq.check_delay('timeout', timeout);
  RETURN NEXT fenceq.await(job_id, epoch, step, 'signal', signal, timeout);
END $$;
COMMENT ON FUNCTION fenceq.await_signal IS
  'Takes the oldest unread signal of that name, or waits for one until timeout after the step''s '
  'first call. Raises QF001 if the lease is lost.';
SELECT fenceq.publish('{worker}', 'await_signal');

CREATE FUNCTION fenceq.await_children(
  job_id bigint, epoch bigint, step text, timeout interval = NULL)
RETURNS SETOF fenceq.await_row
LANGUAGE plpgsql SECURITY DEFINER ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM fenceq.check_delay('timeout', timeout);
  RETURN NEXT fenceq.await(job_id, epoch, step, 'children', NULL, timeout);
END $$;
COMMENT ON FUNCTION fenceq.await_children IS
  'Waits until the job has no unfinished child, or until timeout after the step''s first call. '
  'Raises QF001 if the lease is lost.';
SELECT fenceq.publish('{worker}', 'await_children');

CREATE FUNCTION fenceq.send_signal(
  job_id bigint, signal text, payload jsonb = NULL, unique_key text = NULL)
RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
  job record;
BEGIN
  PERFORM fenceq.check_that(job_id IS NOT NULL, 'job_id must not be NULL'),
          fenceq.check_name('signal', signal),
          fenceq.check_size('payload', payload),
          unique_key IS NULL OR fenceq.check_name('unique_key', unique_key);
  -- The job's row is not locked, so an open sender costs the job nothing. See notices.sql.
  SELECT j.queue, j.finished_at INTO job FROM fenceq.any_job j WHERE j.id = job_id;
  IF NOT FOUND THEN
    RETURN false;
  END IF;
  PERFORM fenceq.check_access('producer', job.queue);
  IF job.finished_at IS NOT NULL THEN
    RETURN false;
  END IF;

  IF unique_key IS NOT NULL THEN
    INSERT INTO fenceq.signal_key VALUES (job_id, unique_key) ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
      RETURN false;
    END IF;
  END IF;
  IF (SELECT count(*) FROM fenceq.unread_signal s WHERE s.job_id = job_id) >= 10000 THEN
    RAISE program_limit_exceeded USING
      MESSAGE = format('job %s has reached the limit of 10000 unread signals', job_id);
  END IF;
  INSERT INTO fenceq.unread_signal (job_id, signal, payload, sent_at)
  VALUES (job_id, signal, payload, clock_timestamp());
  PERFORM fenceq.leave_notice(job_id);
  RETURN true;
END $$;
COMMENT ON FUNCTION fenceq.send_signal IS
  'Sends the job a signal, in the caller''s transaction. It is kept until a wait takes it. False if '
  'the job has ended or is unknown, or has had a signal with that unique_key.';
SELECT fenceq.publish('{producer}', 'send_signal');

CREATE VIEW fenceq.progress_row AS
SELECT 0::bigint AS unfinished, 0::bigint AS done, 0::bigint AS failed, 0::bigint AS cancelled
WHERE false;
COMMENT ON VIEW fenceq.progress_row IS 'Always empty. Names the columns that get_progress returns.';
COMMENT ON COLUMN fenceq.progress_row.unfinished IS 'Children that have not ended.';
COMMENT ON COLUMN fenceq.progress_row.done IS 'Children that are done.';
COMMENT ON COLUMN fenceq.progress_row.failed IS 'Children that have failed for good.';
COMMENT ON COLUMN fenceq.progress_row.cancelled IS 'Children that were cancelled.';

CREATE FUNCTION fenceq.get_progress(job_id bigint) RETURNS SETOF fenceq.progress_row
LANGUAGE plpgsql STABLE SECURITY DEFINER ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  job_queue text := (SELECT j.queue FROM fenceq.any_job j WHERE j.id = job_id LIMIT 1);
BEGIN
  PERFORM fenceq.check_that(job_id IS NOT NULL, 'job_id must not be NULL');
  IF job_queue IS NULL THEN
    RETURN;
  END IF;
  IF NOT EXISTS (SELECT FROM fenceq.caller_grant a
                 WHERE a.queue IS NULL OR a.queue = job_queue COLLATE "C") THEN
    PERFORM fenceq.check_access('monitor', job_queue); -- raises, and names the least access that helps
  END IF;
  RETURN NEXT fenceq.progress_of(job_id);
END $$;
COMMENT ON FUNCTION fenceq.get_progress IS
  'Counts the job''s children by state, pruned ones too. No row if the job is unknown or pruned.';
SELECT fenceq.publish('{producer,worker,monitor,reader,operator}', 'get_progress');
