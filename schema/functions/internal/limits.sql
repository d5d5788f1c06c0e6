-- Limits on a whole queue. Claims on a limited queue take turns. Its running jobs are hidden until
-- their leases end, and each claim counts them afresh, so there is no counter to repair.

CREATE VIEW fenceq.queue_rules AS
SELECT s.name, s.paused, s.max_running, s.max_running_per_key, s.max_starts, s.per, s.ordered,
       s.limited, s.starts, s.changed, (k.fair IS TRUE)::boolean AS fair, k.max_starts_per_key
FROM fenceq.queue_setting s LEFT JOIN fenceq.key_setting k ON k.queue = s.name;
COMMENT ON VIEW fenceq.queue_rules IS 'Private. All the settings of each queue that has any.';
SELECT fenceq.copy_comments('fenceq.queue_rules', 'fenceq.queue_setting', 'fenceq.key_setting');

-- Not a row lock, which would make a writer of every claim, an empty one too.
CREATE FUNCTION fenceq.take_turn(queue text) RETURNS void LANGUAGE sql
RETURN pg_advisory_xact_lock(1717920771, hashtext(queue COLLATE "C"));
COMMENT ON FUNCTION fenceq.take_turn IS
  'Internal. Waits until no claim on that limited queue, and no pause or resume, is uncommitted. So '
  'a claim that has its turn never waits for the queue''s row.';

CREATE FUNCTION fenceq.enter_queue(queue text) RETURNS fenceq.queue_rules
LANGUAGE plpgsql AS $$
DECLARE
  old_snapshot boolean := current_setting('transaction_isolation') <> 'read committed';
  q fenceq.queue_rules;
BEGIN
  IF old_snapshot THEN
    -- Raises 40001 if the settings are newer than the caller's snapshot.
    INSERT INTO fenceq.queue_setting (name) VALUES (queue) ON CONFLICT DO NOTHING;
  END IF;
  SELECT * INTO q FROM fenceq.queue_rules s WHERE s.name = queue;
  q.name := queue;
  IF q.limited OR q.changed THEN
    PERFORM fenceq.take_turn(queue);
    IF old_snapshot THEN
      -- Raises 40001 if the snapshot misses a claim.
      PERFORM FROM fenceq.queue_setting s WHERE s.name = queue FOR UPDATE;
    END IF;
    SELECT * INTO q FROM fenceq.queue_rules s WHERE s.name = queue;
    IF q.changed THEN
      q := fenceq.apply_new_limits(q);
    END IF;
  END IF;
  RETURN q;
END $$;
COMMENT ON FUNCTION fenceq.enter_queue IS
  'Internal. Returns the queue''s settings. On a limited queue it first waits for its turn.';

CREATE FUNCTION fenceq.queue_room(q fenceq.queue_rules, OUT room bigint, OUT opens_at timestamptz)
LANGUAGE plpgsql AS $$
DECLARE
  since timestamptz := clock_timestamp() - q.per;
  starts_left bigint;
  frees_at timestamptz;
BEGIN
  IF q.max_running IS NOT NULL THEN
    SELECT q.max_running - count(*), min(j.hidden_until) INTO room, frees_at
    FROM (SELECT l.hidden_until FROM fenceq.live_job l
          WHERE l.queue = q.name AND l.hidden_until < 'infinity'
          ORDER BY l.hidden_until LIMIT q.max_running) j;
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

CREATE FUNCTION fenceq.record_starts(q fenceq.queue_rules, jobs tid[], clock timestamptz)
RETURNS void LANGUAGE plpgsql AS $$
#variable_conflict use_variable
BEGIN
  -- Above READ COMMITTED, this write is what refuses a claim whose snapshot misses ours.
  UPDATE fenceq.queue_setting s SET starts = s.starts + cardinality(jobs) WHERE s.name = q.name;
  IF q.max_starts IS NOT NULL THEN
    DELETE FROM fenceq.queue_start s WHERE s.ctid = ANY (ARRAY(
      SELECT o.ctid FROM fenceq.queue_start o
      WHERE o.queue = q.name AND o.started_at <= clock - q.per LIMIT 100));
    INSERT INTO fenceq.queue_start VALUES (q.name, clock, q.starts);
  END IF;
  IF q.max_starts_per_key IS NOT NULL THEN
    PERFORM fenceq.record_key_starts(q, jobs, clock);
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.record_starts IS
  'Internal. Notes that a claim on a limited queue starts these jobs.';
