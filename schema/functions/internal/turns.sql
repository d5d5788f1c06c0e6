-- Turns: how claims find the parked jobs of a queue that is fair or has a rate for each key. There
-- any number of keys can have parked jobs, so key_turn lists them in the order in which they are
-- served. A key that has been served goes to the back, and one that is out of starts waits for them.
--
-- Its rows change only under take_turn, the lock on the whole queue, so nothing here races.

CREATE FUNCTION fenceq.uses_turns(q fenceq.queue_rules) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN (q.fair OR q.max_starts_per_key IS NOT NULL) IS TRUE;
COMMENT ON FUNCTION fenceq.uses_turns IS 'Internal. Whether the queue lists its keys in key_turn.';

CREATE FUNCTION fenceq.is_turn_in(turn fenceq.key_turn, queue text) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN (turn).queue = queue COLLATE "C" AND isfinite((turn).due_at);
COMMENT ON FUNCTION fenceq.is_turn_in IS
  'Internal. Whether the turn is in that queue, in the form that key_turn_order answers.';

CREATE FUNCTION fenceq.has_turns(queue text) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
BEGIN
  RETURN (SELECT min(t.kind) FROM fenceq.key_turn t WHERE fenceq.is_turn_in(t, queue)) IS NOT NULL;
END $$;
COMMENT ON FUNCTION fenceq.has_turns IS 'Internal. Whether key_turn has a row of the queue.';

CREATE FUNCTION fenceq.add_turns(jobs tid[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO fenceq.key_turn (queue, kind, priority, concurrency_key, due_at)
  SELECT k.queue, k.kind, k.priority, k.key, clock_timestamp()
  FROM (SELECT j.queue, j.kind, j.priority, coalesce(j.concurrency_key, '') AS key
        FROM fenceq.live_job j WHERE j.ctid = ANY (jobs)
        GROUP BY 1, 2, 3, 4 ORDER BY min(j.run_at), min(j.id)) k
  ON CONFLICT DO NOTHING;
END $$;
COMMENT ON FUNCTION fenceq.add_turns IS
  'Internal. Lists the keys of these jobs at the back, unless they are listed.';

CREATE FUNCTION fenceq.keys_with_turns(queue text, kinds text[], priority int) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
BEGIN
  RETURN (
    SELECT coalesce(jsonb_object_agg(k.concurrency_key, 0), '{}')
    FROM (SELECT n.* FROM fenceq.turn_lines(queue, kinds) l, LATERAL (
            SELECT t.concurrency_key FROM fenceq.key_turn t
            WHERE fenceq.is_turn_in(t, queue) AND t.kind = l.kind AND t.priority = l.priority
            ORDER BY t.due_at LIMIT 1000) n
          WHERE l.priority = priority LIMIT 1000) k);
END $$;
COMMENT ON FUNCTION fenceq.keys_with_turns IS
  'Internal. Up to 1,000 of the keys that are listed for that priority, in the form of full_keys.';

CREATE FUNCTION fenceq.turn_lines(queue text, kinds text[]) RETURNS TABLE (kind text, priority int)
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
BEGIN
  kind := '';
  priority := 0;
  LOOP
    SELECT t.kind, t.priority INTO kind, priority FROM fenceq.key_turn t
    WHERE fenceq.is_turn_in(t, queue) AND (t.kind, t.priority) > (kind COLLATE "C", priority)
    ORDER BY t.kind, t.priority LIMIT 1;
    EXIT WHEN NOT FOUND;
    IF kinds IS NULL OR kind COLLATE "C" = ANY (kinds) THEN
      RETURN NEXT;
    ELSE
      -- On to the caller's next kind, past all the others.
      kind := (SELECT min(k COLLATE "C") FROM unnest(kinds) k WHERE k COLLATE "C" > kind);
      priority := -101;
    END IF;
  END LOOP;
END $$;
COMMENT ON FUNCTION fenceq.turn_lines IS
  'Internal. Each of those kinds and each priority that have turns, for one index probe each.';

-- It is one SELECT so that PostgreSQL inlines it. Only one of the three parts runs for a key.
CREATE FUNCTION fenceq.jobs_of_turn(
  queue text, kind text, key text, priority int, ordered boolean, want bigint, taken tid[])
RETURNS TABLE (job tid, run_at timestamptz, id bigint) LANGUAGE sql STABLE
BEGIN ATOMIC
  (SELECT j.ctid, j.run_at, j.id FROM fenceq.live_job j
   WHERE NOT ordered AND j.parked AND j.queue = jobs_of_turn.queue AND j.kind = jobs_of_turn.kind
     AND j.concurrency_key = key AND j.priority = jobs_of_turn.priority
     AND j.ctid <> ALL (taken)
   ORDER BY j.run_at, j.id LIMIT want)
  UNION ALL
  (SELECT j.ctid, j.run_at, j.id FROM fenceq.live_job j
   WHERE key = '' AND j.parked AND j.queue = jobs_of_turn.queue AND j.kind = jobs_of_turn.kind
     AND j.concurrency_key IS NULL AND j.priority = jobs_of_turn.priority
     AND j.ctid <> ALL (taken)
   ORDER BY j.concurrency_key, j.priority, j.run_at, j.id LIMIT want)
  UNION ALL
  SELECT f.place, f.run_at, f.id
  FROM (SELECT j.ctid AS place, j.* FROM fenceq.live_job j
        WHERE ordered AND j.id = fenceq.first_of_key(jobs_of_turn.queue, key) OFFSET 0) f
  WHERE f.parked AND f.kind = jobs_of_turn.kind AND f.priority = jobs_of_turn.priority
    AND f.place <> ALL (taken);
END;
COMMENT ON FUNCTION fenceq.jobs_of_turn IS
  'Internal. The next parked jobs that a row of key_turn stands for, less those that are taken.';

CREATE FUNCTION fenceq.has_running_room(q fenceq.queue_rules, running jsonb, key text)
RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN ((running -> key)::int >= fenceq.key_limit(q)) IS NOT TRUE;
COMMENT ON FUNCTION fenceq.has_running_room IS
  'Internal. Whether one more job of the key may run, given the answer of running_by_key.';

CREATE FUNCTION fenceq.take_turns(q fenceq.queue_rules, kinds text[], room int) RETURNS tid[]
LANGUAGE plpgsql AS $$
DECLARE
  line record;
  running jsonb;
  keys text[];
  round record;
  picked tid[] := '{}'::tid[];
  held tid[] := '{}'::tid[];
  fruitless int := 0; -- keys that gave no job
BEGIN
  FOR line IN
    SELECT l.priority, array_agg(l.kind) AS kinds FROM fenceq.turn_lines(q.name, kinds) l
    GROUP BY l.priority ORDER BY l.priority
  LOOP
    LOOP
      IF running IS NULL AND fenceq.key_limit(q) IS NOT NULL THEN
        running := coalesce(fenceq.running_by_key(q.name, picked), '{}');
      END IF;
      keys := fenceq.next_keys(q, line.kinds, line.priority, running, room - cardinality(picked));
      EXIT WHEN keys = '{}';
      round := fenceq.serve_keys(q, line.kinds, line.priority, keys, running,
                                 (room - cardinality(picked)) / cardinality(keys), picked, held);
      IF round.locked <> '{}' THEN
        picked := picked || round.locked;
        running := NULL;
      END IF;
      held := held || round.skipped;
      -- A round has a cost of its own.
      fruitless := fruitless + CASE WHEN round.locked = '{}' THEN greatest(cardinality(keys), 10)
                                    ELSE greatest(cardinality(keys) - cardinality(round.locked), 0) END;
      IF cardinality(picked) >= room OR fruitless >= 1000 OR fenceq.out_of_time() THEN
        RETURN picked;
      END IF;
    END LOOP;
  END LOOP;
  RETURN picked;
END $$;
COMMENT ON FUNCTION fenceq.take_turns IS
  'Internal. Locks up to room parked jobs that may start, going round the keys of each priority. '
  'The caller must start each or return it to the line.';

CREATE FUNCTION fenceq.next_keys(
  q fenceq.queue_rules, kinds text[], priority int, running jsonb, want int)
RETURNS text[] LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  clock timestamptz := clock_timestamp();
BEGIN
  RETURN ARRAY(
    SELECT n.concurrency_key FROM unnest(kinds) kind_name, LATERAL (
      SELECT t.concurrency_key, t.due_at FROM fenceq.key_turn t
      WHERE fenceq.is_turn_in(t, q.name) AND t.kind = kind_name AND t.priority = priority
        AND t.due_at <= clock AND fenceq.has_running_room(q, running, t.concurrency_key)
      ORDER BY t.due_at LIMIT want) n
    GROUP BY n.concurrency_key ORDER BY min(n.due_at) LIMIT want);
END $$;
COMMENT ON FUNCTION fenceq.next_keys IS
  'Internal. The keys whose turn is next. One that is full of running jobs keeps its place.';

CREATE FUNCTION fenceq.serve_keys(
  q fenceq.queue_rules, kinds text[], priority int, keys text[], running jsonb, share int,
  picked tid[], held tid[], OUT locked tid[], OUT skipped tid[])
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  taken tid[] := picked || held;
  picked_by_key jsonb;
  offered tid[];
  not_before timestamptz[];
  dropped text[];
BEGIN
  IF q.max_starts_per_key IS NOT NULL THEN
    picked_by_key := fenceq.count_by_key(picked);
  END IF;
  WITH key AS MATERIALIZED (
    SELECT k.name, k.n, r.room, r.opens_at,
           r.room - coalesce((picked_by_key -> k.name)::int, 0) AS starts_left,
           CASE WHEN k.name <> ''
                THEN fenceq.key_limit(q) - coalesce((running -> k.name)::int, 0) END AS slots_left
    FROM unnest(keys) WITH ORDINALITY k (name, n)
    LEFT JOIN LATERAL (SELECT * FROM fenceq.key_rate_room(q, k.name)
                       WHERE q.max_starts_per_key IS NOT NULL AND k.name <> '' OFFSET 0) r ON true
  ), offer AS MATERIALIZED (
    SELECT k.*, ARRAY(
      SELECT p.job
      FROM fenceq.key_turn t,
           fenceq.jobs_of_turn(t.queue, t.kind, t.concurrency_key, t.priority, q.ordered, k.want, taken) p
      WHERE t.concurrency_key = k.name AND t.queue = q.name AND t.priority = priority
        AND array_position(kinds, t.kind COLLATE "default") IS NOT NULL
      ORDER BY p.run_at, p.id LIMIT k.want) AS jobs
    FROM (SELECT *, greatest(least(share, starts_left, slots_left), 0) AS want FROM key) k)
  SELECT ARRAY(SELECT unnest(o.jobs) FROM offer o),
         array_agg(CASE WHEN o.room <= 0 THEN o.opens_at
                        -- Look again soon: the jobs that would use up its starts may not start
                        -- after all, and those that other transactions hold may come free.
                        WHEN o.starts_left <= cardinality(o.jobs) OR o.jobs = '{}'
                          THEN least(o.opens_at, clock_timestamp() + '100 ms')
                   END ORDER BY o.n)
  INTO offered, not_before FROM offer o;

  locked := fenceq.try_lock(offered);
  IF cardinality(locked) < cardinality(offered) THEN
    skipped := ARRAY(SELECT unnest(offered) EXCEPT SELECT unnest(locked));
    PERFORM fenceq.mark_skipped(skipped);
  END IF;
  picked := picked || locked;
  WITH turn AS MATERIALIZED (
    SELECT t.*, greatest(clock_timestamp(), k.not_before) AS due_at
    FROM unnest(keys, not_before) k (name, not_before), LATERAL (
      SELECT t.ctid AS place,
             (SELECT true FROM fenceq.jobs_of_turn(t.queue, t.kind, t.concurrency_key, t.priority,
                                                   q.ordered, 1, picked) LIMIT 1) AS has_more
      FROM fenceq.key_turn t
      WHERE t.concurrency_key = k.name AND t.queue = q.name AND t.priority = priority
        AND array_position(kinds, t.kind COLLATE "default") IS NOT NULL
      OFFSET 0) t
  ), moved AS (
    UPDATE fenceq.key_turn t SET due_at = u.due_at FROM turn u WHERE t.ctid = u.place AND u.has_more
  ), emptied AS (
    DELETE FROM fenceq.key_turn t
    WHERE t.ctid = ANY (ARRAY(SELECT u.place FROM turn u WHERE u.has_more IS NULL))
    RETURNING t.concurrency_key)
  SELECT array_agg(e.concurrency_key) INTO dropped FROM emptied e;

  -- A key that gave no job may have a new first one, which was retried or moved here, and whose
  -- end would not list the key again.
  IF q.ordered THEN
    PERFORM fenceq.watch_keys(q.name, ARRAY(
      SELECT unnest(dropped) EXCEPT SELECT ''
      EXCEPT SELECT j.concurrency_key FROM fenceq.live_job j WHERE j.ctid = ANY (locked)));
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.serve_keys IS
  'Internal. One round: locks up to share jobs of each key, as far as its limits allow, and sends '
  'it to the back. Also returns the jobs that another transaction holds.';

CREATE FUNCTION fenceq.next_turn_at(q fenceq.queue_rules, kinds text[]) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
DECLARE
  running jsonb := CASE WHEN fenceq.key_limit(q) IS NOT NULL THEN fenceq.running_by_key(q.name, '{}') END;
BEGIN
  RETURN (
    SELECT min(n.due_at) FROM fenceq.turn_lines(q.name, kinds) l, LATERAL (
      SELECT t.due_at FROM fenceq.key_turn t
      WHERE fenceq.is_turn_in(t, q.name) AND t.kind = l.kind AND t.priority = l.priority
        AND fenceq.has_running_room(q, running, t.concurrency_key)
      ORDER BY t.due_at LIMIT 1) n);
END $$;
COMMENT ON FUNCTION fenceq.next_turn_at IS
  'Internal. When next_keys will next find a key of those kinds, unless a job ends first.';
