CREATE FUNCTION fenceq.key_limit(q fenceq.queue_setting) RETURNS int LANGUAGE sql IMMUTABLE
RETURN CASE WHEN q.ordered THEN 1 ELSE q.max_running_per_key END;
COMMENT ON FUNCTION fenceq.key_limit IS 'Internal. How many jobs with one concurrency key may run at once. NULL is no limit.';

CREATE FUNCTION fenceq.return_to_line(jobs tid[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  -- A row that has changed since the caller read it has another ctid, and is left alone.
  UPDATE fenceq.live_job j SET hidden_until = NULL, parked = NULL
  WHERE j.ctid = ANY (ARRAY(SELECT l.ctid FROM fenceq.live_job l WHERE l.ctid = ANY (jobs) FOR UPDATE SKIP LOCKED));
END $$;
COMMENT ON FUNCTION fenceq.return_to_line IS 'Internal. Puts those of the rows that nobody holds back where claims find them.';

CREATE FUNCTION fenceq.apply_new_limits(q fenceq.queue_setting) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  running tid[] := ARRAY(SELECT j.ctid FROM fenceq.live_job j
                         WHERE q.limited AND fenceq.in_line(j, q.name) AND j.state = 'running');
  counted int;
BEGIN
  UPDATE fenceq.live_job j SET hidden_until = j.lease_until
  WHERE j.ctid = ANY (ARRAY(SELECT l.ctid FROM fenceq.live_job l WHERE l.ctid = ANY (running) FOR UPDATE SKIP LOCKED));
  GET DIAGNOSTICS counted = ROW_COUNT;
  IF fenceq.key_limit(q) IS NULL THEN
    PERFORM fenceq.return_to_line(ARRAY(SELECT j.ctid FROM fenceq.live_job j WHERE j.queue = q.name AND j.parked));
  END IF;
  DELETE FROM fenceq.watched_key w WHERE w.queue = q.name;
  INSERT INTO fenceq.watched_key
  SELECT DISTINCT j.queue, j.concurrency_key FROM fenceq.live_job j WHERE q.ordered AND j.queue = q.name AND j.parked;
  UPDATE fenceq.queue_setting s
  SET changed = counted < cardinality(running)
             OR fenceq.key_limit(q) IS NULL AND EXISTS (SELECT FROM fenceq.live_job j WHERE j.queue = q.name AND j.parked)
  WHERE s.name = q.name;
  RETURN counted = cardinality(running);
END $$;
COMMENT ON FUNCTION fenceq.apply_new_limits IS 'Internal. Brings jobs that were claimed or parked under earlier limits under the new ones. False if a running job could not be counted yet, because its row is held.';

CREATE FUNCTION fenceq.enter_queue(queue text, from_head boolean) RETURNS fenceq.queue_setting
LANGUAGE plpgsql AS $$
DECLARE
  q fenceq.queue_setting;
  clock timestamptz;
  expired tid[];
BEGIN
  PERFORM fenceq.check_access('worker', queue), pg_advisory_xact_lock_shared(1717920769, hashtext(queue));
  IF current_setting('transaction_isolation') <> 'read committed' THEN
    -- Raises 40001 if the settings are newer than the caller's snapshot.
    INSERT INTO fenceq.queue_setting (name) VALUES (queue) ON CONFLICT DO NOTHING;
  END IF;
  SELECT * INTO q FROM fenceq.queue_setting s WHERE s.name = queue;
  q.name := queue;
  IF q.limited OR q.changed THEN
    SELECT * INTO q FROM fenceq.queue_setting s WHERE s.name = queue FOR UPDATE;
    IF q.changed THEN
      q.paused := NOT fenceq.apply_new_limits(q) OR q.paused;
    END IF;
  END IF;
  -- A job whose lease is over goes back to its place. One whose row is held
  -- stays aside, and counts as running: the holder may be committing a renewal.
  IF from_head OR q.limited THEN
    clock := clock_timestamp();
    expired := ARRAY(SELECT j.ctid FROM fenceq.live_job j WHERE j.queue = q.name AND j.hidden_until <= clock);
    IF expired <> '{}' THEN
      PERFORM fenceq.return_to_line(expired);
    END IF;
  END IF;
  RETURN q;
END $$;
COMMENT ON FUNCTION fenceq.enter_queue IS 'Internal. Every claim starts here. Returns the queue''s settings, whose limits cannot change until the transaction ends. On a limited queue it first waits for its turn.';

CREATE FUNCTION fenceq.queue_room(q fenceq.queue_setting, OUT room bigint, OUT opens_at timestamptz)
LANGUAGE plpgsql AS $$
DECLARE
  since timestamptz := clock_timestamp() - q.per;
  free bigint;
  frees_at timestamptz;
BEGIN
  IF q.max_running IS NOT NULL THEN
    SELECT q.max_running - count(*), min(j.hidden_until) INTO room, frees_at
    FROM fenceq.live_job j WHERE j.queue = q.name AND j.hidden_until < 'infinity';
    opens_at := CASE WHEN room <= 0 THEN frees_at END;
  END IF;
  IF q.max_starts IS NOT NULL THEN
    SELECT q.max_starts - (q.starts - s.starts_before), s.started_at + q.per INTO free, frees_at
    FROM fenceq.queue_start s WHERE s.queue = q.name AND s.started_at > since ORDER BY s.started_at, s.starts_before LIMIT 1;
    room := least(room, coalesce(free, q.max_starts));
    opens_at := greatest(opens_at, CASE WHEN free <= 0 THEN frees_at END);
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.queue_room IS 'Internal. How many more jobs max_running and max_starts let start now (NULL is any number) and, if none, when time alone may change that.';

CREATE FUNCTION fenceq.record_starts(q fenceq.queue_setting, starts int, clock timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
BEGIN
  -- Above READ COMMITTED, this write is what refuses a claim whose snapshot misses ours.
  UPDATE fenceq.queue_setting s SET starts = s.starts + starts WHERE s.name = q.name;
  IF q.max_starts IS NOT NULL THEN
    DELETE FROM fenceq.queue_start s WHERE s.queue = q.name AND s.started_at <= clock - q.per;
    INSERT INTO fenceq.queue_start VALUES (q.name, clock, q.starts);
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.record_starts IS 'Internal. Notes that a claim on a limited queue has started that many jobs.';

CREATE FUNCTION fenceq.running_by_key(queue text, picked tid[]) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
BEGIN
  RETURN (
    SELECT jsonb_object_agg(k.concurrency_key, k.jobs)
    FROM (SELECT r.concurrency_key, count(*) AS jobs
          FROM (SELECT j.concurrency_key FROM fenceq.live_job j WHERE j.queue = queue AND j.hidden_until < 'infinity'
                UNION ALL
                SELECT j.concurrency_key FROM fenceq.live_job j WHERE j.ctid = ANY (picked) OFFSET 0) r
          WHERE r.concurrency_key IS NOT NULL GROUP BY 1) k);
END $$;
COMMENT ON FUNCTION fenceq.running_by_key IS 'Internal. An object that gives, for each concurrency key of a limited queue, its jobs that run or are picked to.';

CREATE FUNCTION fenceq.first_of_key(queue text, concurrency_key text) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
BEGIN
  -- Ordering by queue leaves the planner no index but live_job_key_order.
  RETURN (SELECT CASE WHEN j.queue = queue THEN j.id END FROM fenceq.live_job j
          WHERE j.concurrency_key = concurrency_key AND j.queue >= queue ORDER BY j.queue, j.id LIMIT 1);
END $$;
COMMENT ON FUNCTION fenceq.first_of_key IS 'Internal. The oldest job with that key that has not ended: in an ordered queue, the only one that may run.';

CREATE FUNCTION fenceq.admit_by_key(q fenceq.queue_setting, jobs tid[], picked tid[]) RETURNS tid[]
LANGUAGE plpgsql AS $$
DECLARE
  running jsonb := fenceq.running_by_key(q.name, picked);
  admitted tid[];
  blocked tid[];
BEGIN
  IF NOT q.ordered AND running IS NOT NULL THEN
    -- The jobs of a key that is full already need no ranking. Their ctids change, so the next query misses them.
    UPDATE fenceq.live_job j SET parked = true, hidden_until = 'infinity'
    WHERE j.ctid = ANY (jobs) AND (running -> j.concurrency_key)::int >= q.max_running_per_key;
  END IF;
  SELECT coalesce(array_agg(c.job ORDER BY c.priority, c.run_at, c.id) FILTER (WHERE c.ok), '{}'), array_agg(c.job) FILTER (WHERE NOT c.ok)
  INTO admitted, blocked
  FROM (SELECT j.ctid AS job, j.priority, j.run_at, j.id, CASE
          WHEN j.concurrency_key IS NULL THEN true
          WHEN q.ordered THEN running -> j.concurrency_key IS NULL AND j.id = fenceq.first_of_key(q.name, j.concurrency_key)
          ELSE coalesce((running -> j.concurrency_key)::int, 0)
               + row_number() OVER (PARTITION BY j.concurrency_key ORDER BY j.priority, j.run_at, j.id)
               <= q.max_running_per_key END AS ok
        FROM fenceq.live_job j WHERE j.ctid = ANY (jobs)) c;
  -- A blocked job is moved once, and not stepped over by every claim.
  IF blocked IS NOT NULL THEN
    WITH moved AS (
      UPDATE fenceq.live_job j SET parked = true, hidden_until = 'infinity' WHERE j.ctid = ANY (blocked) RETURNING j.concurrency_key)
    INSERT INTO fenceq.watched_key
    SELECT q.name, m.key FROM (SELECT DISTINCT concurrency_key AS key FROM moved) m
    WHERE q.ordered AND (SELECT true FROM fenceq.watched_key w WHERE w.queue = q.name AND w.concurrency_key = m.key LIMIT 1) IS NULL;
  END IF;
  RETURN admitted;
END $$;
COMMENT ON FUNCTION fenceq.admit_by_key IS 'Internal. Returns those of the locked jobs whose key has room beside the picked ones, and parks the others.';

CREATE FUNCTION fenceq.unwatch_keys(q fenceq.queue_setting) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  watched record;
BEGIN
  FOR watched IN
    SELECT w.ctid, fenceq.first_of_key(q.name, w.concurrency_key) AS first FROM fenceq.watched_key w WHERE w.queue = q.name
  LOOP
    -- The write makes an end at this moment either come first or see the mark, at any isolation level.
    UPDATE fenceq.live_job j SET awaited = true, blocks_key = true
    WHERE j.ctid = (SELECT l.ctid FROM fenceq.live_job l
                    WHERE l.id = watched.first AND l.state <> 'running' AND l.parked IS NULL FOR UPDATE SKIP LOCKED);
    IF FOUND OR watched.first IS NULL THEN
      DELETE FROM fenceq.watched_key w WHERE w.ctid = watched.ctid;
    END IF;
  END LOOP;
END $$;
COMMENT ON FUNCTION fenceq.unwatch_keys IS 'Internal. Stops watching the keys that have no job left, and those whose first job is neither running nor parked, until that job ends.';

CREATE FUNCTION fenceq.parked_with_room(q fenceq.queue_setting, kinds text[]) RETURNS tid[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
  running jsonb;
  lane record;
  room int;
  jobs tid[] := '{}'::tid[];
BEGIN
  IF q.ordered THEN
    running := fenceq.running_by_key(q.name, '{}');
    RETURN ARRAY(
      SELECT h.job FROM (SELECT DISTINCT w.concurrency_key AS key FROM fenceq.watched_key w WHERE w.queue = q.name) w, LATERAL (
        SELECT j.ctid AS job, j.parked, j.kind FROM fenceq.live_job j WHERE j.id = fenceq.first_of_key(q.name, w.key) OFFSET 0) h
      WHERE running -> w.key IS NULL AND h.parked AND (kinds IS NULL OR h.kind = ANY (kinds)));
  END IF;
  -- One probe for each kind and key that has parked jobs, however many it has.
  FOR lane IN
    WITH RECURSIVE lanes AS (
      (SELECT j.kind, j.concurrency_key FROM fenceq.live_job j WHERE j.queue = q.name AND j.parked ORDER BY 1, 2 LIMIT 1)
      UNION ALL
      SELECT n.* FROM lanes l, LATERAL (
        SELECT j.kind, j.concurrency_key FROM fenceq.live_job j
        WHERE j.queue = q.name AND j.parked AND (j.kind, j.concurrency_key) > (l.kind, l.concurrency_key)
        ORDER BY 1, 2 LIMIT 1) n)
    SELECT l.kind, l.concurrency_key AS key FROM lanes l WHERE kinds IS NULL OR l.kind = ANY (kinds)
  LOOP
    running := coalesce(running, fenceq.running_by_key(q.name, '{}'), '{}');
    room := fenceq.key_limit(q) - coalesce((running -> lane.key)::int, 0);
    CONTINUE WHEN room <= 0;
    jobs := jobs || ARRAY(SELECT j.ctid FROM fenceq.live_job j
                          WHERE j.queue = q.name AND j.parked AND j.kind = lane.kind AND j.concurrency_key = lane.key
                          ORDER BY j.priority, j.run_at, j.id LIMIT room);
  END LOOP;
  RETURN jobs;
END $$;
COMMENT ON FUNCTION fenceq.parked_with_room IS 'Internal. The parked jobs of those kinds that their keys have room for now.';
