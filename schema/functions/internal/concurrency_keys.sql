-- Limits on each concurrency key, and ordered queues. A claim that meets a job whose key has no
-- room parks it, so that it is moved once and not stepped over by every claim.

CREATE FUNCTION fenceq.key_limit(q fenceq.queue_rules) RETURNS int LANGUAGE sql IMMUTABLE
RETURN CASE WHEN q.ordered THEN 1 ELSE q.max_running_per_key END;
COMMENT ON FUNCTION fenceq.key_limit IS
  'Internal. How many jobs with one concurrency key may run at once. NULL is no limit.';

CREATE FUNCTION fenceq.limits_keys(q fenceq.queue_rules) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN num_nonnulls(fenceq.key_limit(q), q.max_starts_per_key) > 0;
COMMENT ON FUNCTION fenceq.limits_keys IS 'Internal. Whether a job''s key can hold it back.';

CREATE FUNCTION fenceq.count_by_key(jobs tid[]) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (
    SELECT jsonb_object_agg(k.concurrency_key, k.jobs)
    FROM (SELECT j.concurrency_key, count(*) AS jobs
          FROM (SELECT l.concurrency_key FROM fenceq.live_job l WHERE l.ctid = ANY (jobs) OFFSET 0) j
          WHERE j.concurrency_key IS NOT NULL GROUP BY 1) k);
END $$;
COMMENT ON FUNCTION fenceq.count_by_key IS
  'Internal. An object that gives the number of these jobs for each concurrency key, or NULL.';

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

CREATE FUNCTION fenceq.admit_by_key(INOUT scan fenceq.line_scan, q fenceq.queue_rules)
LANGUAGE plpgsql AS $$
DECLARE
  running jsonb;
  picked jsonb;
  admitted tid[];
  blocked tid[];
BEGIN
  IF fenceq.key_limit(q) IS NOT NULL THEN
    running := fenceq.running_by_key(q.name, scan.picked);
  END IF;
  IF q.max_starts_per_key IS NOT NULL THEN
    picked := fenceq.count_by_key(scan.picked);
  END IF;
  WITH placed AS (
    SELECT j.ctid AS job, j.priority, j.run_at, j.id, j.concurrency_key AS key,
           CASE WHEN q.ordered THEN 1 ELSE row_number() OVER key END AS place,
           min(j.id) OVER key AS oldest
    FROM fenceq.live_job j WHERE j.ctid = ANY (scan.locked)
    WINDOW key AS (PARTITION BY j.concurrency_key ORDER BY j.priority, j.run_at, j.id
                   ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)
  ), judged AS MATERIALIZED (
    SELECT p.*,
           CASE WHEN p.key IS NULL THEN true
                WHEN coalesce((running -> p.key)::int, 0) + p.place > fenceq.key_limit(q) THEN false
                WHEN q.ordered AND (p.id <> p.oldest OR p.id <> fenceq.first_of_key(q.name, p.key))
                  THEN false
                WHEN q.max_starts_per_key IS NULL THEN true
                WHEN p.place > q.max_starts_per_key THEN false
                ELSE coalesce((picked -> p.key)::int, 0) + p.place
                     <= (fenceq.key_rate_room(q, p.key)).room
           END AS has_room
    FROM placed p)
  SELECT array_agg(c.job ORDER BY c.priority, c.run_at, c.id) FILTER (WHERE c.has_room),
         array_agg(c.job) FILTER (WHERE NOT c.has_room)
  INTO admitted, blocked FROM judged c;
  scan.picked := scan.picked || admitted;
  IF blocked IS NOT NULL THEN
    scan := fenceq.park_by_key(scan, q, blocked);
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.admit_by_key IS
  'Internal. Picks those of the locked jobs whose keys have room, and parks the others.';

CREATE FUNCTION fenceq.park_by_key(INOUT scan fenceq.line_scan, q fenceq.queue_rules, jobs tid[])
LANGUAGE plpgsql AS $$
DECLARE
  keys text[];
BEGIN
  IF q.ordered OR fenceq.uses_turns(q) THEN
    -- Refuses a claim whose snapshot misses these jobs, since it might take their keys off a list.
    UPDATE fenceq.queue_setting s SET starts = s.starts WHERE s.name = q.name;
  END IF;
  IF fenceq.uses_turns(q) THEN
    PERFORM fenceq.add_turns(jobs);
  END IF;
  keys := fenceq.park_jobs(jobs);
  scan.chores := scan.chores + cardinality(jobs);
  scan.full_keys := scan.full_keys || (
    SELECT jsonb_object_agg(coalesce(key, ''),
                            coalesce(CASE WHEN q.ordered THEN fenceq.first_of_key(q.name, key) END, 0))
    FROM unnest(keys) key);
  IF q.ordered THEN
    PERFORM fenceq.watch_keys(q.name, array_remove(keys, NULL));
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.park_by_key IS
  'Internal. Parks locked jobs, and lists their keys where later claims of such a queue look.';

CREATE FUNCTION fenceq.next_parked(queue text, INOUT kind text, INOUT key text)
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
BEGIN
  -- In two probes, so as not to step over the jobs without a key that a fair queue has parked.
  IF kind <> '' THEN
    SELECT j.concurrency_key INTO key FROM fenceq.live_job j
    WHERE j.queue = queue AND j.parked AND j.kind = kind AND j.concurrency_key > key
    ORDER BY j.concurrency_key, j.priority, j.run_at, j.id LIMIT 1;
  ELSE
    key := NULL;
  END IF;
  WHILE key IS NULL AND kind IS NOT NULL LOOP
    SELECT j.kind, j.concurrency_key INTO kind, key FROM fenceq.live_job j
    WHERE j.queue = queue AND j.parked AND j.kind > kind
    ORDER BY 1, 2 LIMIT 1;
  END LOOP;
END $$;
COMMENT ON FUNCTION fenceq.next_parked IS
  'Internal. The next kind and key that have parked jobs. NULL after the last.';

CREATE FUNCTION fenceq.parked_with_room(q fenceq.queue_rules, kinds text[]) RETURNS tid[]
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
