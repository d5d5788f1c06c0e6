-- Limits on a whole queue. Claims on a limited queue take turns. Its running jobs are hidden until
-- their leases end, and each claim counts them afresh, so there is no counter to repair.

CREATE FUNCTION fenceq.enter_queue(queue text) RETURNS fenceq.queue_setting
LANGUAGE plpgsql AS $$
DECLARE
  q fenceq.queue_setting;
BEGIN
  -- set_queue_limits takes the same lock, exclusively.
  PERFORM fenceq.check_access('worker', queue),
          pg_advisory_xact_lock_shared(1717920769, hashtext(queue));
  IF current_setting('transaction_isolation') <> 'read committed' THEN
    -- Raises 40001 if the settings are newer than the caller's snapshot.
    INSERT INTO fenceq.queue_setting (name) VALUES (queue) ON CONFLICT DO NOTHING;
  END IF;
  SELECT * INTO q FROM fenceq.queue_setting s WHERE s.name = queue;
  q.name := queue;
  IF q.limited OR q.changed THEN
    SELECT * INTO q FROM fenceq.queue_setting s WHERE s.name = queue FOR UPDATE;
    IF q.changed THEN
      q := fenceq.apply_new_limits(q);
    END IF;
  END IF;
  RETURN q;
END $$;
COMMENT ON FUNCTION fenceq.enter_queue IS
  'Internal. Returns the queue''s settings, whose limits cannot change until the transaction ends. '
  'On a limited queue it first waits for its turn.';

CREATE FUNCTION fenceq.apply_new_limits(INOUT q fenceq.queue_setting)
LANGUAGE plpgsql AS $$
DECLARE
  running tid[] := ARRAY(SELECT j.ctid FROM fenceq.live_job j
                         WHERE q.limited AND fenceq.in_line(j, q.name) AND j.state = 'running');
  locked tid[] := fenceq.try_lock(running);
BEGIN
  PERFORM fenceq.hide_leases(locked);
  q.changed := cardinality(locked) < cardinality(running);
  q.paused := q.paused OR q.changed;

  IF fenceq.key_limit(q) IS NULL THEN
    PERFORM fenceq.return_to_line(
      ARRAY(SELECT j.ctid FROM fenceq.live_job j WHERE j.queue = q.name AND j.parked));
    q.changed := q.changed
              OR EXISTS (SELECT FROM fenceq.live_job j WHERE j.queue = q.name AND j.parked);
  END IF;
  DELETE FROM fenceq.watched_key w WHERE w.queue = q.name;
  IF q.ordered THEN
    INSERT INTO fenceq.watched_key (queue, concurrency_key)
    SELECT DISTINCT j.queue, j.concurrency_key FROM fenceq.live_job j
    WHERE j.queue = q.name AND j.parked;
  END IF;
  UPDATE fenceq.queue_setting s SET changed = q.changed WHERE s.name = q.name;
END $$;
COMMENT ON FUNCTION fenceq.apply_new_limits IS
  'Internal. Brings jobs that were claimed or parked under earlier limits under the new ones. If a '
  'running job cannot be counted yet, because its row is held, this claim sees the queue as paused.';

CREATE FUNCTION fenceq.queue_room(q fenceq.queue_setting, OUT room bigint, OUT opens_at timestamptz)
LANGUAGE plpgsql AS $$
DECLARE
  since timestamptz := clock_timestamp() - q.per;
  starts_left bigint;
  frees_at timestamptz;
BEGIN
  IF q.max_running IS NOT NULL THEN
    SELECT q.max_running - count(*), min(j.hidden_until) INTO room, frees_at
    FROM fenceq.live_job j WHERE j.queue = q.name AND j.hidden_until < 'infinity';
    IF room <= 0 THEN
      opens_at := frees_at;
    END IF;
  END IF;
  IF q.max_starts IS NOT NULL THEN
    -- The oldest claim that still counts says how many jobs have started since.
    SELECT q.max_starts - (q.starts - s.starts_before), s.started_at + q.per
    INTO starts_left, frees_at
    FROM fenceq.queue_start s WHERE s.queue = q.name AND s.started_at > since
    ORDER BY s.started_at, s.starts_before LIMIT 1;
    room := least(room, coalesce(starts_left, q.max_starts));
    IF starts_left <= 0 THEN
      opens_at := greatest(opens_at, frees_at);
    END IF;
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.queue_room IS
  'Internal. How many more jobs max_running and max_starts let start now (NULL is any number) and, '
  'if none, when time alone may change that.';

CREATE FUNCTION fenceq.record_starts(q fenceq.queue_setting, starts int, clock timestamptz)
RETURNS void LANGUAGE plpgsql AS $$
#variable_conflict use_variable
BEGIN
  -- Above READ COMMITTED, this write is what refuses a claim whose snapshot misses ours.
  UPDATE fenceq.queue_setting s SET starts = s.starts + starts WHERE s.name = q.name;
  IF q.max_starts IS NOT NULL THEN
    DELETE FROM fenceq.queue_start s WHERE s.queue = q.name AND s.started_at <= clock - q.per;
    INSERT INTO fenceq.queue_start VALUES (q.name, clock, q.starts);
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.record_starts IS
  'Internal. Notes that a claim on a limited queue has started that many jobs.';
