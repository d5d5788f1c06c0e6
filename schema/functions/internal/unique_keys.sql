-- Unique keys. A row of job_key outlives its job's hold on the key, and the next job to want the
-- key takes the row over. So claiming and finishing never touch that table.

CREATE FUNCTION fenceq.key_is_held(
  unique_while text, started_at timestamptz, finished_at timestamptz)
RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN CASE unique_while
  WHEN 'pending' THEN started_at IS NULL AND finished_at IS NULL
  WHEN 'unfinished' THEN finished_at IS NULL
  WHEN 'retained' THEN true
  ELSE false
END;
COMMENT ON FUNCTION fenceq.key_is_held IS
  'Internal. Whether the job that last took a unique key still holds it, given the job''s row.';

CREATE FUNCTION fenceq.holds_key(job_id bigint, replacing boolean = false) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  job record;
BEGIN
  SELECT j.unique_while, j.started_at, j.finished_at INTO job
  FROM fenceq.any_job j WHERE j.id = job_id;
  -- A job that has missed its start_by is as good as ended. The lock waits for a claim that was in time.
  IF job.started_at IS NULL AND job.unique_while <> 'retained' THEN
    PERFORM FROM fenceq.live_job j WHERE j.id = job_id AND fenceq.is_late(j, clock_timestamp()) FOR SHARE;
    IF FOUND THEN
      RETURN false;
    END IF;
  END IF;
  IF job.unique_while IS DISTINCT FROM 'pending' THEN
    RETURN fenceq.key_is_held(job.unique_while, job.started_at, job.finished_at);
  END IF;
  -- Two that shared the lock and then both wrote the row would deadlock.
  IF replacing THEN
    PERFORM FROM fenceq.live_job j WHERE j.id = job_id AND j.started_at IS NULL FOR NO KEY UPDATE;
  END IF;
  -- The lock keeps claims off the job until the duplicate has committed, so that the job sees
  -- what the duplicate's transaction has changed.
  SELECT j.queue, j.kind, j.unique_key INTO job FROM fenceq.live_job j
  WHERE j.id = job_id AND fenceq.key_is_held(j.unique_while, j.started_at, NULL) FOR SHARE;
  IF NOT FOUND THEN
    RETURN false;
  END IF;
  PERFORM fenceq.wake(job.queue);
  -- It may have lost the key while we waited. See mark_wanted.
  RETURN EXISTS (SELECT FROM fenceq.job_key k
                 WHERE k.kind = job.kind AND k.unique_key = job.unique_key
                   AND k.job_id = holds_key.job_id AND k.wanted IS NULL);
END $$;
COMMENT ON FUNCTION fenceq.holds_key IS
  'Internal. key_is_held, for a transaction that will count as a duplicate of the job if so.';

CREATE FUNCTION fenceq.take_key(
  kind text, unique_key text, job_id bigint, replacing boolean = false)
RETURNS bigint LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  holder bigint;
BEGIN
  LOOP
    -- Waits for a transaction that is taking the same key.
    INSERT INTO fenceq.job_key (kind, unique_key, job_id) VALUES (kind, unique_key, job_id)
    ON CONFLICT DO NOTHING;
    IF FOUND THEN
      RETURN job_id;
    END IF;
    -- First without a lock, so that duplicates do not queue up behind one another.
    SELECT k.job_id INTO holder FROM fenceq.job_key k
    WHERE k.kind = kind AND k.unique_key = unique_key;
    IF fenceq.holds_key(holder, replacing) THEN
      RETURN holder;
    END IF;
    SELECT k.job_id INTO holder FROM fenceq.job_key k
    WHERE k.kind = kind AND k.unique_key = unique_key FOR UPDATE;
    EXIT WHEN FOUND; -- or else the row has just been pruned
  END LOOP;
  IF fenceq.holds_key(holder, replacing) THEN
    RETURN holder;
  END IF;
  UPDATE fenceq.job_key k SET job_id = job_id, wanted = NULL
  WHERE k.kind = kind AND k.unique_key = unique_key;
  RETURN job_id;
END $$;
COMMENT ON FUNCTION fenceq.take_key IS
  'Internal. Gives the key to job_id unless a job holds it. Returns the id of the holder.';

CREATE FUNCTION fenceq.take_keys(specs fenceq.new_job[], job_ids bigint[], replacing boolean)
RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
  holders bigint[] := job_ids;
  spec record;
  holder bigint;
BEGIN
  -- In one order, so that two batches with the same keys cannot deadlock.
  FOR spec IN
    SELECT s.kind, s.unique_key, s.ordinality AS n,
           row_number() OVER (PARTITION BY s.kind, s.unique_key ORDER BY s.ordinality) = 1 AS first
    FROM unnest(specs) WITH ORDINALITY s WHERE s.unique_key IS NOT NULL
    ORDER BY 1, 2, 3
  LOOP
    IF spec.first THEN
      holder := fenceq.take_key(spec.kind, spec.unique_key, job_ids[spec.n], replacing);
    END IF;
    holders[spec.n] := holder;
  END LOOP;
  RETURN holders;
END $$;
COMMENT ON FUNCTION fenceq.take_keys IS
  'Internal. take_key for a batch. Returns the holder of each job''s key: the job itself if it has '
  'taken the key, or has none.';

-- Duplicates that overlap would keep claims off a job for ever. So a job that a claim has had to
-- skip counts as started: the next duplicate adds a new job, and this one runs once the earlier
-- duplicates have committed.
CREATE FUNCTION fenceq.mark_wanted(scan fenceq.line_scan, kind text) RETURNS void
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
BEGIN
  PERFORM fenceq.mark_skipped(ARRAY(
    SELECT h.place FROM (
      SELECT j.ctid AS place, j.id, j.run_at FROM fenceq.live_job j
      WHERE fenceq.in_line(j, scan.queue) AND fenceq.is_of_kind(j, hashtext(kind COLLATE "C"), kind)
        AND j.priority = scan.priority AND j.run_at <= scan.clock - interval '250 ms'
      ORDER BY j.run_at, j.id LIMIT 100) h
    WHERE (h.run_at, h.id) <= (scan.run_at, scan.id) AND h.place <> ALL (scan.locked)));
END $$;
COMMENT ON FUNCTION fenceq.mark_wanted IS
  'Internal. Marks the keys of the overdue jobs of that kind which the scan''s last step skipped.';

CREATE FUNCTION fenceq.mark_skipped(jobs tid[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  job record;
  key tid;
BEGIN
  FOR job IN
    SELECT j.ctid AS place, j.id, j.kind, j.unique_key FROM fenceq.live_job j
    WHERE j.ctid = ANY (jobs) AND j.unique_while = 'pending' AND j.started_at IS NULL
      AND j.run_at <= clock_timestamp() - interval '250 ms'
  LOOP
    SELECT k.ctid INTO key FROM fenceq.job_key k
    WHERE k.kind = job.kind AND k.unique_key = job.unique_key AND k.job_id = job.id
      AND k.wanted IS NULL;
    CONTINUE WHEN NOT FOUND;
    -- Beside a duplicate, the first of these locks cannot be had, and the second can. Beside
    -- another claim, neither can.
    PERFORM FROM fenceq.live_job j WHERE j.ctid = job.place FOR UPDATE SKIP LOCKED;
    CONTINUE WHEN FOUND;
    PERFORM FROM fenceq.live_job j WHERE j.ctid = job.place FOR KEY SHARE SKIP LOCKED;
    CONTINUE WHEN NOT FOUND;
    UPDATE fenceq.job_key k SET wanted = true
    WHERE k.ctid = (SELECT l.ctid FROM fenceq.job_key l WHERE l.ctid = key FOR UPDATE SKIP LOCKED);
  END LOOP;
END $$;
COMMENT ON FUNCTION fenceq.mark_skipped IS
  'Internal. Marks the keys of those of the jobs that are overdue, and held by duplicates.';
