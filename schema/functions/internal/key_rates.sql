-- max_starts_per_key. As for a whole queue, a log of recent claims makes the rate exact.

CREATE FUNCTION fenceq.key_hash(queue text, key text) RETURNS bytea LANGUAGE sql STABLE
RETURN sha256(convert_to(queue, getdatabaseencoding()) || '\x00'::bytea
              || convert_to(key, getdatabaseencoding()));
COMMENT ON FUNCTION fenceq.key_hash IS 'Internal. The name of a queue''s key in key_start.';

CREATE FUNCTION fenceq.key_starts(key_hash bytea) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
BEGIN
  RETURN coalesce((SELECT s.starts_before + s.starts FROM fenceq.key_start s
                   WHERE s.key_hash = key_hash
                   ORDER BY s.started_at DESC, s.starts_before DESC LIMIT 1), 0);
END $$;
COMMENT ON FUNCTION fenceq.key_starts IS 'Internal. The running total of the key''s starts.';

CREATE FUNCTION fenceq.key_rate_room(
  q fenceq.queue_rules, key text, OUT room bigint, OUT opens_at timestamptz)
LANGUAGE plpgsql STABLE AS $$
DECLARE
  clock timestamptz := clock_timestamp();
  hash bytea := fenceq.key_hash(q.name, key);
BEGIN
  -- The oldest claim that still counts says how many jobs have started since.
  SELECT q.max_starts_per_key - (fenceq.key_starts(hash) - s.starts_before), s.started_at + q.per
  INTO room, opens_at
  FROM fenceq.key_start s WHERE s.key_hash = hash AND s.started_at > clock - q.per
  ORDER BY s.started_at, s.starts_before LIMIT 1;
  IF NOT FOUND THEN
    room := q.max_starts_per_key;
    opens_at := clock + q.per;
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.key_rate_room IS
  'Internal. How many more jobs of the key may start now and, once they have, when the next may.';

CREATE FUNCTION fenceq.record_key_starts(q fenceq.queue_rules, jobs tid[], clock timestamptz)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO fenceq.key_start (queue, key_hash, started_at, starts_before, starts)
  SELECT q.name, k.hash, clock, fenceq.key_starts(k.hash), k.starts
  FROM (SELECT fenceq.key_hash(q.name, j.key) AS hash, count(*) AS starts
        FROM (SELECT l.concurrency_key AS key FROM fenceq.live_job l
              WHERE l.ctid = ANY (jobs) OFFSET 0) j
        WHERE j.key IS NOT NULL GROUP BY j.key) k;
  PERFORM fenceq.forget_key_starts(q.name, clock - q.per, cardinality(jobs) + 100);
END $$;
COMMENT ON FUNCTION fenceq.record_key_starts IS
  'Internal. Notes the keys of the jobs that a claim starts.';

CREATE FUNCTION fenceq.forget_key_starts(queue text, before timestamptz, max_rows int) RETURNS int
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  outdated tid[] := ARRAY(
    SELECT s.ctid FROM fenceq.key_start s WHERE s.queue = queue AND s.started_at <= before
    ORDER BY s.started_at LIMIT max_rows FOR UPDATE SKIP LOCKED);
BEGIN
  DELETE FROM fenceq.key_start s WHERE s.ctid = ANY (outdated);
  RETURN cardinality(outdated);
END $$;
COMMENT ON FUNCTION fenceq.forget_key_starts IS
  'Internal. Deletes the oldest of the queue''s starts up to that time, and returns how many.';

CREATE FUNCTION fenceq.prune_key_starts() RETURNS fenceq.task_row
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  budget CONSTANT int := 10000;
  clock timestamptz := clock_timestamp();
  mark fenceq.bookmark;
  per interval;
  pruned bigint := 0;
BEGIN
  mark.task := 'prune_key_starts';
  mark.queue := (
    SELECT min(s.queue) FROM fenceq.key_start s
    WHERE s.queue >= coalesce((SELECT b.queue FROM fenceq.bookmark b WHERE b.task = mark.task), ''));
  FOR queues IN 1 .. 1000 LOOP
    EXIT WHEN mark.queue IS NULL;
    per := (SELECT q.per FROM fenceq.queue_rules q
            WHERE q.name = mark.queue AND q.max_starts_per_key IS NOT NULL);
    pruned := pruned + fenceq.forget_key_starts(
      mark.queue, coalesce(clock - per, clock), (budget - pruned)::int);
    EXIT WHEN pruned = budget;
    mark.queue := (SELECT min(s.queue) FROM fenceq.key_start s WHERE s.queue > mark.queue);
    EXIT WHEN fenceq.out_of_time();
  END LOOP;
  RETURN (mark.task, pruned, fenceq.save_bookmark(mark));
END $$;
COMMENT ON FUNCTION fenceq.prune_key_starts IS
  'Internal. The task of maintain that deletes the starts which no rate counts any more.';
