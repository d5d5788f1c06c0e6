-- Limits on each concurrency key, and ordered queues. A claim that meets a job whose key has no
-- room parks it, so that it is moved once and not stepped over by every claim.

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
                                        AND j.id = min(j.id) OVER key
                                        AND j.id = fenceq.first_of_key(q.name, j.concurrency_key)
                    ELSE coalesce((running -> j.concurrency_key)::int, 0) + row_number() OVER key
                         <= q.max_running_per_key
               END AS has_room
        FROM fenceq.live_job j WHERE j.ctid = ANY (scan.locked)
        WINDOW key AS (PARTITION BY j.concurrency_key ORDER BY j.priority, j.run_at, j.id
                       ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)) c;
  scan.picked := scan.picked || admitted;
  IF blocked IS NULL THEN
    RETURN;
  END IF;

  keys := fenceq.park_jobs(blocked);
  scan.chores := scan.chores + cardinality(blocked);
  scan.full_keys := scan.full_keys || (
    SELECT jsonb_object_agg(key, CASE WHEN q.ordered THEN fenceq.first_of_key(q.name, key) ELSE 0 END)
    FROM unnest(keys) key);
  IF q.ordered THEN
    PERFORM fenceq.watch_keys(q.name, keys);
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.admit_by_key IS
  'Internal. Picks those of the locked jobs whose keys have room, and parks the others.';

CREATE FUNCTION fenceq.next_parked(queue text, INOUT kind text, INOUT key text)
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
BEGIN
  SELECT j.kind, j.concurrency_key INTO kind, key FROM fenceq.live_job j
  WHERE j.queue = queue AND j.parked AND (j.kind, j.concurrency_key) > (kind, key)
  ORDER BY 1, 2 LIMIT 1;
END $$;
COMMENT ON FUNCTION fenceq.next_parked IS
  'Internal. The next kind and key that have parked jobs, for one index probe. NULL after the last.';

CREATE FUNCTION fenceq.parked_with_room(q fenceq.queue_setting, kinds text[]) RETURNS tid[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
  enough CONSTANT int := 1000;
  pair record := fenceq.next_parked(q.name, '', '');
  running jsonb;
  room int;
  jobs tid[] := '{}'::tid[];
BEGIN
  WHILE pair.key IS NOT NULL AND cardinality(jobs) < enough LOOP
    IF pair.kind <> ALL (kinds) THEN
      -- On to the caller's next kind, past all the others.
      pair := fenceq.next_parked(
        q.name, (SELECT min(k COLLATE "C") FROM unnest(kinds) k WHERE k COLLATE "C" > pair.kind), '');
      CONTINUE;
    END IF;
    running := coalesce(running, fenceq.running_by_key(q.name, '{}'), '{}');
    room := q.max_running_per_key - coalesce((running -> pair.key)::int, 0);
    IF room > 0 THEN
      jobs := jobs || ARRAY(
        SELECT j.ctid FROM fenceq.live_job j
        WHERE j.queue = q.name AND j.parked AND j.kind = pair.kind AND j.concurrency_key = pair.key
        ORDER BY j.priority, j.run_at, j.id LIMIT least(room, enough));
    END IF;
    pair := fenceq.next_parked(q.name, pair.kind, pair.key);
  END LOOP;
  RETURN jobs;
END $$;
COMMENT ON FUNCTION fenceq.parked_with_room IS
  'Internal. Some of the parked jobs of those kinds that max_running_per_key has room for now.';
