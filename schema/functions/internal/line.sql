-- The line is the index live_job_line, from which claims take jobs: by queue and kind, then by
-- priority, run_at and id. It holds hashes of the two names, which are cheaper to compare.
--
-- A job that would only be in the way is hidden from it: a renewed one until its lease ends, and
-- until further notice ('infinity') one that is parked, uncertain or waits with no deadline.

CREATE FUNCTION fenceq.in_line(job fenceq.live_job, queue text) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN hashtext((job).queue) = hashtext(queue COLLATE "C")
   AND (job).queue = queue COLLATE "C"
   AND (job).hidden_until IS NULL;
COMMENT ON FUNCTION fenceq.in_line IS
  'Internal. Whether the job stands in that queue''s line, in the form that live_job_line answers.';

CREATE FUNCTION fenceq.is_of_kind(job fenceq.live_job, kind_hash int, kind text) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN hashtext((job).kind) = kind_hash AND (kind IS NULL OR (job).kind = kind COLLATE "C");
COMMENT ON FUNCTION fenceq.is_of_kind IS
  'Internal. Whether the job''s kind has that hash, and that name unless it is NULL.';

-- A suspended job whose wait has a deadline is in the line, or parked. Its run_at is the deadline.
CREATE FUNCTION fenceq.may_run(job fenceq.live_job, clock timestamptz) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN coalesce((job).lease_until, (job).run_at) <= clock
   AND ((job).state IN ('pending', 'running') OR (job).hidden_until IS NULL OR (job).parked IS TRUE);
COMMENT ON FUNCTION fenceq.may_run IS
  'Internal. Whether a job is due, its lease is over or its wait has reached its deadline.';

CREATE FUNCTION fenceq.kind_hashes(queue text, kinds text[]) RETURNS int[]
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
DECLARE
  hashes int[] := '{}'::int[];
  kind text;
BEGIN
  IF kinds IS NOT NULL THEN
    FOREACH kind IN ARRAY kinds LOOP
      hashes := hashes || hashtext(kind COLLATE "C");
    END LOOP;
    RETURN hashes;
  END IF;
  -- One index probe for each kind. Backwards, since a kind's dead entries lie at its head.
  RETURN ARRAY(
    WITH RECURSIVE found (hash) AS (
      (SELECT hashtext(j.kind) FROM fenceq.live_job j
       WHERE fenceq.in_line(j, queue) ORDER BY 1 DESC LIMIT 1)
      UNION ALL
      SELECT n.* FROM found f, LATERAL (
        SELECT hashtext(j.kind) FROM fenceq.live_job j
        WHERE fenceq.in_line(j, queue) AND hashtext(j.kind) < f.hash ORDER BY 1 DESC LIMIT 1) n)
    SELECT f.hash FROM found f);
END $$;
COMMENT ON FUNCTION fenceq.kind_hashes IS
  'Internal. The hash of each kind, in order. For NULL, of every kind in the queue''s line.';

CREATE FUNCTION fenceq.try_lock(jobs tid[]) RETURNS tid[]
LANGUAGE plpgsql AS $$
BEGIN
  -- A row that has changed since the caller read it has another ctid, and is left out.
  RETURN ARRAY(
    SELECT j.ctid FROM fenceq.live_job j WHERE j.ctid = ANY (jobs) FOR UPDATE SKIP LOCKED);
END $$;
COMMENT ON FUNCTION fenceq.try_lock IS
  'Internal. Locks and returns those of the rows that nobody else holds.';

CREATE FUNCTION fenceq.hide_leases(jobs tid[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  UPDATE fenceq.live_job j SET hidden_until = j.lease_until WHERE j.ctid = ANY (jobs);
END $$;
COMMENT ON FUNCTION fenceq.hide_leases IS
  'Internal. Hides locked, running jobs until their leases end, which makes limits count them.';

CREATE FUNCTION fenceq.park_jobs(jobs tid[]) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
  keys text[];
BEGIN
  WITH moved AS (
    UPDATE fenceq.live_job j SET parked = true, hidden_until = 'infinity'
    WHERE j.ctid = ANY (jobs) RETURNING j.concurrency_key)
  SELECT array_agg(DISTINCT m.concurrency_key) INTO keys FROM moved m;
  RETURN keys;
END $$;
COMMENT ON FUNCTION fenceq.park_jobs IS
  'Internal. Hides locked jobs whose concurrency keys have no room, and returns those keys.';

CREATE FUNCTION fenceq.return_to_line(jobs tid[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  IF jobs = '{}' THEN
    RETURN;
  END IF;
  jobs := fenceq.try_lock(jobs);
  UPDATE fenceq.live_job j SET hidden_until = NULL, parked = NULL WHERE j.ctid = ANY (jobs);
END $$;
COMMENT ON FUNCTION fenceq.return_to_line IS
  'Internal. Puts those of the rows that nobody holds back where claims find them.';
