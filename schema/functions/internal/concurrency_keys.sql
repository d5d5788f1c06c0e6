-- Limits on each concurrency key, and ordered queues. A claim that meets a job whose key has no
-- room parks it, so that it is moved once and not stepped over by every claim.
--
-- In an ordered queue any number of keys can have jobs parked behind one that waits for a retry,
-- so claims cannot look at them all. A key with parked jobs is either listed in watched_key, or
-- has a job that is marked blocks_key, whose end lists it again.

CREATE FUNCTION fenceq.key_limit(q fenceq.queue_setting) RETURNS int LANGUAGE sql IMMUTABLE
RETURN CASE WHEN q.ordered THEN 1 ELSE q.max_running_per_key END;
COMMENT ON FUNCTION fenceq.key_limit IS
  'Internal. How many jobs with one concurrency key may run at once. NULL is no limit.';

CREATE FUNCTION fenceq.running_by_key(queue text, picked tid[]) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
BEGIN
  RETURN (
    WITH running AS MATERIALIZED (
      SELECT j.concurrency_key FROM fenceq.live_job j
      WHERE j.queue = queue AND j.hidden_until < 'infinity'
      UNION ALL
      SELECT j.concurrency_key FROM fenceq.live_job j WHERE j.ctid = ANY (picked))
    SELECT jsonb_object_agg(k.concurrency_key, k.jobs)
    FROM (SELECT r.concurrency_key, count(*) AS jobs FROM running r
          WHERE r.concurrency_key IS NOT NULL GROUP BY 1) k);
END $$;
COMMENT ON FUNCTION fenceq.running_by_key IS
  'Internal. An object that gives, for each concurrency key of a limited queue, the number of its '
  'jobs that run or are picked to. NULL if there are none.';

CREATE FUNCTION fenceq.first_of_key(queue text, concurrency_key text) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
BEGIN
  -- Ordering by queue leaves the planner no index but live_job_key_order.
  RETURN (SELECT CASE WHEN j.queue = queue THEN j.id END FROM fenceq.live_job j
          WHERE j.concurrency_key = concurrency_key AND j.queue >= queue
          ORDER BY j.queue, j.id LIMIT 1);
END $$;
COMMENT ON FUNCTION fenceq.first_of_key IS
  'Internal. The oldest job with that key that has not ended: in an ordered queue, the only one '
  'that may run.';

CREATE FUNCTION fenceq.admit_by_key(INOUT scan fenceq.line_scan, q fenceq.queue_setting)
LANGUAGE plpgsql AS $$
DECLARE
  running jsonb := fenceq.running_by_key(q.name, scan.picked);
  admitted tid[];
  blocked tid[];
  keys text[];
BEGIN
  SELECT array_agg(c.job ORDER BY c.priority, c.run_at, c.id) FILTER (WHERE c.has_room),
         array_agg(c.job) FILTER (WHERE NOT c.has_room)
  INTO admitted, blocked
  FROM (SELECT j.ctid AS job, j.priority, j.run_at, j.id,
               CASE WHEN j.concurrency_key IS NULL THEN true
                    WHEN q.ordered THEN running -> j.concurrency_key IS NULL
                                        AND j.id = fenceq.first_of_key(q.name, j.concurrency_key)
                    ELSE coalesce((running -> j.concurrency_key)::int, 0) + row_number() OVER key
                         <= q.max_running_per_key
               END AS has_room
        FROM fenceq.live_job j WHERE j.ctid = ANY (scan.locked)
        WINDOW key AS (PARTITION BY j.concurrency_key ORDER BY j.priority, j.run_at, j.id)) c;
  scan.picked := scan.picked || admitted;
  IF blocked IS NULL THEN
    RETURN;
  END IF;

  keys := fenceq.park_jobs(blocked);
  scan.parked := scan.parked + cardinality(blocked);
  IF q.ordered THEN
    INSERT INTO fenceq.watched_key (queue, concurrency_key)
    SELECT q.name, key FROM unnest(keys) key
    WHERE (SELECT true FROM fenceq.watched_key w
           WHERE w.queue = q.name AND w.concurrency_key = key LIMIT 1) IS NULL;
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.admit_by_key IS
  'Internal. Picks those of the locked jobs whose keys have room, and parks the others.';

CREATE FUNCTION fenceq.parked_with_room(q fenceq.queue_setting, kinds text[]) RETURNS tid[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
  running jsonb;
  parked_for record;
  room int;
  jobs tid[] := '{}'::tid[];
BEGIN
  IF q.ordered THEN
    RETURN fenceq.parked_whose_turn_it_is(q.name, kinds);
  END IF;
  -- One index probe for each kind and key that has parked jobs, however many it has.
  FOR parked_for IN
    WITH RECURSIVE pairs AS (
      (SELECT j.kind, j.concurrency_key FROM fenceq.live_job j
       WHERE j.queue = q.name AND j.parked ORDER BY 1, 2 LIMIT 1)
      UNION ALL
      SELECT n.* FROM pairs p, LATERAL (
        SELECT j.kind, j.concurrency_key FROM fenceq.live_job j
        WHERE j.queue = q.name AND j.parked
          AND (j.kind, j.concurrency_key) > (p.kind, p.concurrency_key)
        ORDER BY 1, 2 LIMIT 1) n)
    SELECT p.kind, p.concurrency_key AS key FROM pairs p WHERE kinds IS NULL OR p.kind = ANY (kinds)
  LOOP
    running := coalesce(running, fenceq.running_by_key(q.name, '{}'), '{}');
    room := fenceq.key_limit(q) - coalesce((running -> parked_for.key)::int, 0);
    CONTINUE WHEN room <= 0;
    jobs := jobs || ARRAY(
      SELECT j.ctid FROM fenceq.live_job j
      WHERE j.queue = q.name AND j.parked
        AND j.kind = parked_for.kind AND j.concurrency_key = parked_for.key
      ORDER BY j.priority, j.run_at, j.id LIMIT room);
  END LOOP;
  RETURN jobs;
END $$;
COMMENT ON FUNCTION fenceq.parked_with_room IS
  'Internal. The parked jobs of those kinds that their keys have room for now.';

CREATE FUNCTION fenceq.parked_whose_turn_it_is(queue text, kinds text[]) RETURNS tid[]
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
DECLARE
  running jsonb := fenceq.running_by_key(queue, '{}');
BEGIN
  RETURN ARRAY(
    SELECT first.job
    FROM (SELECT DISTINCT w.concurrency_key AS key FROM fenceq.watched_key w
          WHERE w.queue = queue) w,
         LATERAL (SELECT j.ctid AS job, j.parked, j.kind FROM fenceq.live_job j
                  WHERE j.id = fenceq.first_of_key(queue, w.key) OFFSET 0) first
    WHERE running -> w.key IS NULL AND first.parked
      AND (kinds IS NULL OR first.kind = ANY (kinds)));
END $$;
COMMENT ON FUNCTION fenceq.parked_whose_turn_it_is IS
  'Internal. parked_with_room for an ordered queue, where it looks only at the watched keys.';

CREATE FUNCTION fenceq.unwatch_keys(q fenceq.queue_setting) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  watched record;
BEGIN
  FOR watched IN
    SELECT w.ctid, fenceq.first_of_key(q.name, w.concurrency_key) AS first
    FROM fenceq.watched_key w WHERE w.queue = q.name
  LOOP
    -- The write makes an end at this moment either come first or see the mark, at any isolation.
    UPDATE fenceq.live_job j SET blocks_key = true
    WHERE j.ctid = (SELECT l.ctid FROM fenceq.live_job l
                    WHERE l.id = watched.first AND l.state <> 'running' AND l.parked IS NULL
                    FOR UPDATE SKIP LOCKED);
    IF FOUND OR watched.first IS NULL THEN
      DELETE FROM fenceq.watched_key w WHERE w.ctid = watched.ctid;
    END IF;
  END LOOP;
END $$;
COMMENT ON FUNCTION fenceq.unwatch_keys IS
  'Internal. Stops watching the keys that have no job left, and those whose first job is neither '
  'running nor parked, until that job ends.';

CREATE FUNCTION fenceq.watch_keys_of(ended bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  -- watched_key has no unique index, so that no insert waits for another.
  INSERT INTO fenceq.watched_key (queue, concurrency_key)
  SELECT j.queue, j.concurrency_key
  FROM unnest(ended) i, LATERAL (SELECT * FROM fenceq.ended_job e WHERE e.id = i OFFSET 0) j
  WHERE (SELECT q.ordered FROM fenceq.queue_setting q WHERE q.name = j.queue);
END $$;
COMMENT ON FUNCTION fenceq.watch_keys_of IS
  'Internal. Has claims look again at the keys that these ended jobs were blocking.';
