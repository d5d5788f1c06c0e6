-- Bringing the jobs that were claimed or parked under a queue's earlier limits under its new ones.
-- Each claim does a share, until queue_setting.changed is false. limit_change keeps their place.

CREATE FUNCTION fenceq.apply_new_limits(INOUT q fenceq.queue_rules)
LANGUAGE plpgsql AS $$
DECLARE
  progress fenceq.limit_change;
  done boolean;
BEGIN
  INSERT INTO fenceq.limit_change (queue) VALUES (q.name) ON CONFLICT DO NOTHING;
  SELECT * INTO progress FROM fenceq.limit_change c WHERE c.queue = q.name;
  IF q.limited AND NOT progress.counted THEN
    IF NOT fenceq.count_running_jobs(progress) THEN
      q.paused := true;
      RETURN;
    END IF;
  END IF;

  IF NOT fenceq.undo_old_limits(q) THEN
    RETURN;
  END IF;
  done := true;
  IF q.ordered OR fenceq.uses_turns(q) THEN
    done := fenceq.list_parked_keys(q, progress);
  END IF;
  IF done THEN
    q.changed := false;
    UPDATE fenceq.queue_setting s SET changed = false WHERE s.name = q.name;
    DELETE FROM fenceq.limit_change c WHERE c.queue = q.name;
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.apply_new_limits IS
  'Internal. Does one share. Until the limits count every running job, claims see the queue as '
  'paused.';

CREATE FUNCTION fenceq.count_running_jobs(progress fenceq.limit_change) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  max_read CONSTANT int := 250000;
  max_running CONSTANT int := 5000;
  running tid[] := '{}'::tid[];
  locked tid[];
  job record;
  more boolean := false;
BEGIN
  -- On a plain queue a running job stays in the line, and no index tells it from the others.
  FOR job IN
    SELECT * FROM (
      SELECT j.ctid AS place, j.state, hashtext(j.kind) AS kind_hash, j.priority, j.run_at, j.id,
             row_number() OVER (ORDER BY hashtext(j.kind), j.priority, j.run_at, j.id
                                ROWS UNBOUNDED PRECEDING) AS n
      FROM fenceq.live_job j
      WHERE fenceq.in_line(j, progress.queue)
        AND (hashtext(j.kind), j.priority, j.run_at, j.id)
            > (progress.kind_hash, progress.priority, progress.run_at, progress.job_id)
      LIMIT max_read) l
    WHERE l.state = 'running' OR l.n = max_read
  LOOP
    IF job.state = 'running' THEN
      running := running || job.place;
    END IF;
    more := job.n = max_read OR cardinality(running) = max_running;
    EXIT WHEN more;
  END LOOP;

  locked := fenceq.try_lock(running);
  PERFORM fenceq.hide_leases(locked);
  IF cardinality(locked) < cardinality(running) THEN
    RETURN false; -- The next claim reads this stretch again.
  ELSIF more THEN
    UPDATE fenceq.limit_change c
    SET kind_hash = job.kind_hash, priority = job.priority, run_at = job.run_at, job_id = job.id
    WHERE c.queue = progress.queue;
    RETURN false;
  END IF;
  UPDATE fenceq.limit_change c SET counted = true WHERE c.queue = progress.queue;
  RETURN true;
END $$;
COMMENT ON FUNCTION fenceq.count_running_jobs IS
  'Internal. Hides the running jobs in the next stretch of the line, which makes limits count them. '
  'True at the end of the line.';

CREATE FUNCTION fenceq.list_parked_keys(q fenceq.queue_rules, progress fenceq.limit_change)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  pair record;
BEGIN
  SELECT progress.kind, progress.concurrency_key AS key INTO pair;
  FOR i IN 1 .. 1000 LOOP
    pair := fenceq.next_parked(q.name, pair.kind, pair.key);
    IF pair.key IS NULL THEN
      RETURN true;
    END IF;
    IF q.ordered THEN
      PERFORM fenceq.watch_keys(q.name, ARRAY[pair.key]);
    END IF;
    IF fenceq.uses_turns(q) THEN
      PERFORM fenceq.reset_turns(q.name, pair.kind, pair.key);
    END IF;
  END LOOP;
  UPDATE fenceq.limit_change c SET kind = pair.kind, concurrency_key = pair.key
  WHERE c.queue = q.name;
  RETURN false;
END $$;
COMMENT ON FUNCTION fenceq.list_parked_keys IS
  'Internal. Lists the next keys with parked jobs in watched_key or key_turn. True once all are.';

CREATE FUNCTION fenceq.reset_turns(queue text, kind text, key text) RETURNS void
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  priority int := -101;
BEGIN
  LOOP
    SELECT j.priority INTO priority FROM fenceq.live_job j
    WHERE j.parked AND j.queue = queue AND j.kind = kind AND j.concurrency_key = key
      AND j.priority > priority
    ORDER BY j.priority LIMIT 1;
    EXIT WHEN NOT FOUND;
    INSERT INTO fenceq.key_turn AS t (queue, kind, priority, concurrency_key, due_at)
    VALUES (queue, kind, priority, key, clock_timestamp())
    ON CONFLICT ON CONSTRAINT key_turn_pkey DO UPDATE SET due_at = excluded.due_at
    WHERE t.due_at > excluded.due_at;
  END LOOP;
END $$;
COMMENT ON FUNCTION fenceq.reset_turns IS
  'Internal. Gives the parked jobs of that kind and key their turns, with no wait for an old rate.';

CREATE FUNCTION fenceq.undo_old_limits(q fenceq.queue_rules) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  done boolean := true;
  stale tid[];
BEGIN
  IF NOT q.fair THEN
    -- Only a fair queue parks jobs that have no key. Their turns say where they are.
    stale := ARRAY(
      SELECT p.job
      FROM fenceq.key_turn t, fenceq.jobs_of_turn(t.queue, t.kind, '', t.priority, false, 2500, '{}') p
      WHERE t.concurrency_key = '' AND t.queue = q.name LIMIT 2500);
    PERFORM fenceq.return_to_line(stale);
    IF stale <> '{}' THEN
      RETURN false;
    END IF;
  END IF;
  IF NOT fenceq.uses_turns(q) THEN
    DELETE FROM fenceq.key_turn t WHERE t.ctid = ANY (ARRAY(
      SELECT o.ctid FROM fenceq.key_turn o WHERE fenceq.is_turn_in(o, q.name) ORDER BY o.kind LIMIT 2500));
    done := NOT fenceq.has_turns(q.name);
  END IF;
  IF NOT q.ordered THEN
    DELETE FROM fenceq.watched_key w WHERE w.ctid = ANY (ARRAY(
      SELECT o.ctid FROM fenceq.watched_key o WHERE o.queue = q.name LIMIT 1000));
    done := done AND NOT EXISTS (SELECT FROM fenceq.watched_key w WHERE w.queue = q.name);
  END IF;
  IF NOT q.fair AND NOT fenceq.limits_keys(q) THEN
    PERFORM fenceq.return_to_line(ARRAY(
      SELECT j.ctid FROM fenceq.live_job j WHERE j.queue = q.name AND j.parked
      LIMIT 2500 FOR UPDATE SKIP LOCKED));
    done := done AND NOT EXISTS (SELECT FROM fenceq.live_job j WHERE j.queue = q.name AND j.parked);
  END IF;
  RETURN done;
END $$;
COMMENT ON FUNCTION fenceq.undo_old_limits IS
  'Internal. Drops some of the lists of keys that the new limits do not use, and returns some of '
  'the jobs that they would not have parked to the line. True once none is left.';
