-- Whose turn it is in an ordered queue. Any number of keys can have jobs parked behind one that
-- waits for a retry, so claims cannot look at them all. A key with parked jobs is either listed in
-- watched_key, or has a job that is marked blocks_key, whose end lists it again.

CREATE FUNCTION fenceq.watch_keys(queue text, keys text[]) RETURNS void
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
BEGIN
  INSERT INTO fenceq.watched_key (queue, concurrency_key)
  SELECT queue, key FROM unnest(keys) key
  WHERE (SELECT true FROM fenceq.watched_key w
         WHERE w.queue = queue AND w.concurrency_key = key LIMIT 1) IS NULL;
END $$;
COMMENT ON FUNCTION fenceq.watch_keys IS
  'Internal. For a claim that has its turn: lists those of the keys that are not listed.';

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

CREATE FUNCTION fenceq.idle_watched_keys(queue text)
RETURNS TABLE (watch tid, first tid, parked boolean)
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
DECLARE
  running jsonb := fenceq.running_by_key(queue, '{}');
BEGIN
  RETURN QUERY
  SELECT w.place, f.place, f.parked IS TRUE
  FROM (SELECT w.ctid AS place, w.concurrency_key AS key FROM fenceq.watched_key w
        WHERE w.queue = queue AND running -> w.concurrency_key IS NULL LIMIT 1000) w
  LEFT JOIN LATERAL (SELECT j.ctid AS place, j.parked FROM fenceq.live_job j
                     WHERE j.id = fenceq.first_of_key(queue, w.key) OFFSET 0) f ON true;
END $$;
COMMENT ON FUNCTION fenceq.idle_watched_keys IS
  'Internal. Up to 1,000 rows of watched_key whose keys have no running job, each with the first '
  'job of its key, if any.';

CREATE FUNCTION fenceq.check_watched_keys(q fenceq.queue_rules) RETURNS tid[]
LANGUAGE plpgsql AS $$
DECLARE
  key record;
  parked tid[] := '{}'::tid[];
BEGIN
  FOR key IN SELECT * FROM fenceq.idle_watched_keys(q.name) LOOP
    IF key.parked AND fenceq.uses_turns(q) THEN
      PERFORM fenceq.add_turns(ARRAY[key.first]);
    ELSIF key.parked THEN
      parked := parked || key.first;
      CONTINUE;
    END IF;
    -- The write makes an end at this moment either come first or see the mark, at any isolation.
    UPDATE fenceq.live_job j SET blocks_key = true
    WHERE j.ctid = (SELECT l.ctid FROM fenceq.live_job l WHERE l.ctid = key.first
                    FOR UPDATE SKIP LOCKED);
    IF FOUND OR key.first IS NULL THEN
      DELETE FROM fenceq.watched_key w WHERE w.ctid = key.watch;
    END IF;
  END LOOP;
  RETURN ARRAY(SELECT DISTINCT unnest(parked));
END $$;
COMMENT ON FUNCTION fenceq.check_watched_keys IS
  'Internal. Returns the parked jobs whose turn has come, or lists them in key_turn if the queue '
  'uses that. Stops watching the other idle keys, until their first jobs end.';
