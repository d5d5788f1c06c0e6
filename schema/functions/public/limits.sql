-- What holds a queue back: a pause, and limits on running jobs, on starts and on order.

CREATE FUNCTION fenceq.pause_queue(queue text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM fenceq.check_access('operator', queue);
  PERFORM fenceq.take_turn(queue);
  INSERT INTO fenceq.queue_setting (name, paused) VALUES (queue, true)
  ON CONFLICT (name) DO UPDATE SET paused = true;
  PERFORM fenceq.record_action('pause_queue', queue);
END $$;
COMMENT ON FUNCTION fenceq.pause_queue IS
  'Stops all claims on the queue, those by id too. Running jobs go on, and jobs can still be '
  'enqueued.';
SELECT fenceq.publish('{operator}', 'pause_queue');

CREATE FUNCTION fenceq.resume_queue(queue text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM fenceq.check_access('operator', queue);
  PERFORM fenceq.take_turn(queue);
  UPDATE fenceq.queue_setting q SET paused = false WHERE q.name = queue;
  PERFORM fenceq.wake(queue), fenceq.record_action('resume_queue', queue);
END $$;
COMMENT ON FUNCTION fenceq.resume_queue IS 'Ends a pause, and wakes the queue''s workers.';
SELECT fenceq.publish('{operator}', 'resume_queue');

CREATE FUNCTION fenceq.set_queue_limits(
  queue text, max_running int = NULL, max_running_per_key int = NULL, max_starts int = NULL,
  per interval = NULL, ordered boolean = false, fair boolean = false, max_starts_per_key int = NULL)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
  may_have_jobs boolean;
BEGIN
  ordered := coalesce(ordered, false);
  fair := coalesce(fair, false);
  PERFORM fenceq.check_access('operator', queue),
          fenceq.check_that(coalesce(max_running, 1) >= 1, 'max_running must be at least 1'),
          fenceq.check_that(coalesce(max_running_per_key, 1) >= 1,
                            'max_running_per_key must be at least 1'),
          fenceq.check_that(coalesce(max_starts, 1) >= 1, 'max_starts must be at least 1'),
          fenceq.check_that(coalesce(max_starts_per_key, 1) >= 1,
                            'max_starts_per_key must be at least 1'),
          fenceq.check_that(max_starts_per_key IS NULL OR per IS NOT NULL,
                            'max_starts_per_key and per must be given together'),
          fenceq.check_that(max_starts_per_key IS NOT NULL OR (max_starts IS NULL) = (per IS NULL),
                            'max_starts and per must be given together'),
          fenceq.check_that(per IS NULL OR per > '0', 'per must be positive'),
          fenceq.check_delay('per', per),
          fenceq.check_that(NOT ordered OR coalesce(max_running_per_key, 1) = 1,
                            'max_running_per_key must be 1 or NULL in an ordered queue');
  -- Waits for the claims that began under the old limits: see pick_jobs.
  PERFORM pg_advisory_xact_lock(1717920769, hashtext(queue));
  may_have_jobs := current_setting('transaction_isolation') <> 'read committed'
    OR EXISTS (SELECT FROM fenceq.live_job j WHERE fenceq.in_line(j, queue))
    OR EXISTS (SELECT FROM fenceq.live_job j WHERE j.queue = queue AND j.hidden_until IS NOT NULL);
  DELETE FROM fenceq.limit_change c WHERE c.queue = queue;
  INSERT INTO fenceq.queue_setting (name) VALUES (queue) ON CONFLICT DO NOTHING;
  UPDATE fenceq.queue_setting q
  SET max_running = max_running, max_running_per_key = max_running_per_key,
      max_starts = max_starts, per = per, ordered = ordered,
      changed = may_have_jobs OR fenceq.has_turns(queue),
      limited = ordered OR fair OR num_nonnulls(max_running, max_running_per_key, per) > 0
  WHERE q.name = queue;
  DELETE FROM fenceq.key_setting k WHERE k.queue = queue;
  IF fair OR max_starts_per_key IS NOT NULL THEN
    INSERT INTO fenceq.key_setting VALUES (queue, fair, max_starts_per_key);
  END IF;
  PERFORM fenceq.wake(queue);
  PERFORM fenceq.record_action('set_queue_limits', queue, detail => jsonb_build_object(
    'max_running', max_running, 'max_running_per_key', max_running_per_key, 'max_starts', max_starts,
    'max_starts_per_key', max_starts_per_key, 'per', per,
    'ordered', nullif(ordered, false), 'fair', nullif(fair, false)));
END $$;
COMMENT ON FUNCTION fenceq.set_queue_limits IS
  'Replaces all of a queue''s limits. NULL is no limit. Jobs that are running count against the '
  'new limits, and are not stopped.';
SELECT fenceq.publish('{operator}', 'set_queue_limits');

CREATE FUNCTION fenceq.update_queue_limits(
  queue text, max_running int = NULL, max_running_per_key int = NULL, max_starts int = NULL,
  per interval = NULL, ordered boolean = NULL, fair boolean = NULL, max_starts_per_key int = NULL)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  old fenceq.queue_rules;
BEGIN
  PERFORM fenceq.check_access('operator', queue);
  -- The lock of set_queue_limits, taken before the old limits are read.
  PERFORM pg_advisory_xact_lock(1717920769, hashtext(queue));
  SELECT * INTO old FROM fenceq.queue_rules q WHERE q.name = queue;
  max_starts := nullif(coalesce(max_starts, old.max_starts), 0);
  max_starts_per_key := nullif(coalesce(max_starts_per_key, old.max_starts_per_key), 0);
  IF per IS NULL AND num_nonnulls(max_starts, max_starts_per_key) > 0 THEN
    per := old.per;
  END IF;
  PERFORM fenceq.set_queue_limits(
    queue, nullif(coalesce(max_running, old.max_running), 0),
    nullif(coalesce(max_running_per_key, old.max_running_per_key), 0), max_starts, per,
    coalesce(ordered, old.ordered), coalesce(fair, old.fair), max_starts_per_key);
END $$;
COMMENT ON FUNCTION fenceq.update_queue_limits IS
  'Changes the limits that are given, and keeps the others. A limit of 0 is removed.';
SELECT fenceq.publish('{operator}', 'update_queue_limits');
