-- How a claim walks along the line and locks the jobs that may run. It goes one priority at a
-- time, and probes each kind by itself, so it steps over neither other kinds nor future jobs.
--
-- On its way it does chores: it parks the jobs of full keys, fails those whose last attempt has
-- expired, and cancels those that must not start. A chore costs some 40 times more than stepping
-- over a job. So after 1,000 of them it does only a share, and gets on to the jobs behind. After
-- 4,000 it leaves the rest to later claims.

CREATE VIEW fenceq.line_scan AS
SELECT NULL::text AS queue, NULL::text[] AS kinds, NULL::int[] AS kind_hashes,
       NULL::timestamptz AS clock,
       NULL::int AS priority, NULL::timestamptz AS run_at, NULL::bigint AS id,
       NULL::boolean AS at_end, NULL::tid[] AS locked, NULL::tid[] AS picked,
       NULL::boolean AS met_expired, NULL::boolean AS met_conditional, NULL::int AS max_suspects,
       NULL::int AS chores, NULL::jsonb AS full_keys, NULL::int AS share
WHERE false;
COMMENT ON VIEW fenceq.line_scan IS 'Private, and always empty. Names the state of one claim.';
COMMENT ON COLUMN fenceq.line_scan.queue IS 'The queue.';
COMMENT ON COLUMN fenceq.line_scan.kinds IS 'The kinds that the worker handles. NULL is all.';
COMMENT ON COLUMN fenceq.line_scan.kind_hashes IS 'The hashes of the kinds to look at.';
COMMENT ON COLUMN fenceq.line_scan.clock IS 'The time by which jobs and leases are judged.';
COMMENT ON COLUMN fenceq.line_scan.priority IS 'With run_at and id, how far the scan has come.';
COMMENT ON COLUMN fenceq.line_scan.run_at IS 'Infinity once a priority has no more jobs.';
COMMENT ON COLUMN fenceq.line_scan.id IS 'The last job that was looked at.';
COMMENT ON COLUMN fenceq.line_scan.at_end IS 'True once there is nothing more to look at.';
COMMENT ON COLUMN fenceq.line_scan.locked IS 'The jobs that the latest step has locked, in order.';
COMMENT ON COLUMN fenceq.line_scan.picked IS 'The jobs that the claim will start, in order.';
COMMENT ON COLUMN fenceq.line_scan.met_expired IS 'True once a job with an expired lease is locked.';
COMMENT ON COLUMN fenceq.line_scan.met_conditional IS
  'True if the latest step has locked a job for which is_conditional holds.';
COMMENT ON COLUMN fenceq.line_scan.max_suspects IS 'How many more suspect jobs may be picked.';
COMMENT ON COLUMN fenceq.line_scan.chores IS 'How many jobs the claim has parked or ended.';
COMMENT ON COLUMN fenceq.line_scan.full_keys IS
  'The concurrency keys whose jobs were parked, each with the id of its one job that may run, or 0.';
COMMENT ON COLUMN fenceq.line_scan.share IS 'Which 128th of the further chores it does. NULL is all.';

CREATE FUNCTION fenceq.new_scan(
  queue text, kinds text[], max_suspects int,
  after_priority int = NULL, after_run_at timestamptz = NULL, after_id bigint = NULL)
RETURNS fenceq.line_scan LANGUAGE sql IMMUTABLE
RETURN ROW(queue, kinds, NULL, NULL,
           coalesce(after_priority, -101), coalesce(after_run_at, 'infinity'), after_id,
           false, '{}', '{}', false, false, max_suspects, 0, '{}', NULL)::fenceq.line_scan;
COMMENT ON FUNCTION fenceq.new_scan IS
  'Internal. A scan that starts after that position, or at the head of the line if it is NULL.';

CREATE FUNCTION fenceq.worth_locking(
  job fenceq.live_job, clock timestamptz, max_suspects int, full_keys jsonb, share int)
RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN fenceq.may_run(job, clock)
   AND (max_suspects > 0 OR NOT fenceq.is_suspect((job).state, (job).attempt, (job).max_attempts))
   AND CASE WHEN share IS NULL THEN true
            WHEN (job).id / 64 % 128 = share THEN true -- runs of 64 ids, which lie on few pages
            WHEN (job).state = 'running' THEN (job).attempt < (job).max_attempts
            ELSE ((full_keys -> coalesce((job).concurrency_key, ''))::bigint <> (job).id) IS NOT TRUE
       END;
COMMENT ON FUNCTION fenceq.worth_locking IS
  'Internal. Whether a claim stops at a job in the line, to start it or as a chore.';

CREATE FUNCTION fenceq.advance_scan(INOUT scan fenceq.line_scan, want int)
LANGUAGE plpgsql AS $$
DECLARE
  head record;
  starving_kind text;
BEGIN
  scan.locked := '{}';
  IF scan.chores > 0 THEN
    IF scan.chores >= 4000 OR fenceq.out_of_time() THEN
      scan.at_end := true;
      RETURN;
    ELSIF scan.chores >= 1000 THEN
      scan.share := coalesce(scan.share, floor(random() * 128));
    END IF;
    want := greatest(want, scan.chores * 2); -- get through a run of them in growing steps
  END IF;
  want := least(want, CASE WHEN scan.share IS NULL THEN 1000 ELSE 400 END);

  WHILE scan.run_at = 'infinity' LOOP
    -- On to the first job of the next priority.
    SELECT h.* INTO head FROM unnest(scan.kind_hashes, scan.kinds) k (hash, kind), LATERAL (
      SELECT j.priority, j.run_at, j.kind, j.unique_while FROM fenceq.live_job j
      WHERE fenceq.in_line(j, scan.queue) AND fenceq.is_of_kind(j, k.hash, k.kind)
        AND j.priority > scan.priority
      ORDER BY j.priority, j.run_at LIMIT 1) h
    ORDER BY h.priority, h.run_at LIMIT 1;
    IF NOT FOUND THEN
      scan.at_end := true;
      RETURN;
    END IF;
    scan.priority := head.priority;
    CONTINUE WHEN head.run_at > scan.clock;
    scan.run_at := head.run_at;
    scan.id := 0;
    IF head.unique_while = 'pending' AND scan.share IS NULL THEN
      starving_kind := head.kind;
    END IF;
  END LOOP;

  IF cardinality(scan.kind_hashes) = 1 THEN
    scan := fenceq.lock_in_one_kind(scan, want);
  ELSE
    scan := fenceq.lock_across_kinds(scan, want);
  END IF;
  IF starving_kind IS NOT NULL THEN
    PERFORM fenceq.mark_wanted(scan, starving_kind);
  END IF;
  IF scan.met_conditional THEN
    scan := fenceq.screen_conditional(scan);
  END IF;
  IF scan.met_expired THEN
    scan := fenceq.screen_expired(scan);
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.advance_scan IS
  'Internal. One step: locks about want of the next jobs that may run, all of one priority.';

CREATE FUNCTION fenceq.lock_in_one_kind(INOUT scan fenceq.line_scan, want int)
LANGUAGE plpgsql AS $$
BEGIN
  SELECT coalesce(array_agg(c.job), '{}'),
         scan.met_expired OR bool_or(c.state = 'running') IS TRUE, bool_or(c.conditional),
         CASE WHEN count(*) = want THEN max(c.run_at) ELSE 'infinity' END,
         (array_agg(c.id))[want]
  INTO scan.locked, scan.met_expired, scan.met_conditional, scan.run_at, scan.id
  FROM (SELECT j.ctid AS job, j.run_at, j.id, j.state, fenceq.is_conditional(j) AS conditional
        FROM fenceq.live_job j
        WHERE fenceq.in_line(j, scan.queue)
          AND fenceq.is_of_kind(j, scan.kind_hashes[1], scan.kinds[1])
          AND j.priority = scan.priority
          AND (j.run_at, j.id) > (scan.run_at, scan.id) AND j.run_at <= scan.clock
          AND fenceq.worth_locking(j, scan.clock, scan.max_suspects, scan.full_keys, scan.share)
        ORDER BY j.run_at, j.id LIMIT want FOR UPDATE SKIP LOCKED) c;
END $$;
COMMENT ON FUNCTION fenceq.lock_in_one_kind IS
  'Internal. The step of a scan of one kind, which finds and locks jobs in one pass.';

CREATE FUNCTION fenceq.lock_across_kinds(INOUT scan fenceq.line_scan, want int)
LANGUAGE plpgsql AS $$
DECLARE
  enough int := want + 16; -- the extra ones stand in for those that other claims hold
  seen tid[];
  got record;
BEGIN
  -- To read enough of every kind would cost kinds times want. So the kind with the nth oldest job
  -- gets an nth of it, and the step ends where the first kind has used up its quota.
  WITH quotas AS (
    SELECT k.hash, k.kind, h.run_at, h.id,
           enough / row_number() OVER (ORDER BY h.run_at, h.id) + 1 AS quota
    FROM unnest(scan.kind_hashes, scan.kinds) k (hash, kind), LATERAL (
      SELECT j.run_at, j.id FROM fenceq.live_job j
      WHERE fenceq.in_line(j, scan.queue) AND fenceq.is_of_kind(j, k.hash, k.kind)
        AND j.priority = scan.priority
        AND (j.run_at, j.id) > (scan.run_at, scan.id) AND j.run_at <= scan.clock
      ORDER BY j.run_at, j.id LIMIT 1) h
  ), read AS MATERIALIZED (
    SELECT c.*, c.n = k.quota AS last_of_quota FROM quotas k, LATERAL (
      SELECT j.ctid AS job, j.run_at, j.id,
             row_number() OVER (ORDER BY j.run_at, j.id ROWS UNBOUNDED PRECEDING) AS n
      FROM fenceq.live_job j
      WHERE fenceq.in_line(j, scan.queue) AND fenceq.is_of_kind(j, k.hash, k.kind)
        AND j.priority = scan.priority
        AND (j.run_at, j.id) >= (k.run_at, k.id) AND j.run_at <= scan.clock
        AND fenceq.worth_locking(j, scan.clock, scan.max_suspects, scan.full_keys, scan.share)
      LIMIT k.quota) c
  ), edge AS (
    SELECT r.run_at, r.id FROM read r WHERE r.last_of_quota
    UNION ALL SELECT 'infinity', 0 ORDER BY 1, 2 LIMIT 1)
  SELECT ARRAY(SELECT r.job FROM read r WHERE (r.run_at, r.id) <= (e.run_at, e.id)),
         e.run_at, e.id
  INTO seen, scan.run_at, scan.id FROM edge e;
  IF seen = '{}' THEN
    RETURN;
  END IF;

  SELECT coalesce(array_agg(c.job), '{}') AS jobs, bool_or(c.state = 'running') AS expired,
         bool_or(c.conditional) AS conditional,
         max(c.run_at) AS run_at, (array_agg(c.id))[want] AS id
  INTO got
  FROM (SELECT j.ctid AS job, j.run_at, j.id, j.state, fenceq.is_conditional(j) AS conditional
        FROM fenceq.live_job j
        WHERE j.ctid = ANY (seen) AND fenceq.may_run(j, scan.clock)
        ORDER BY j.run_at, j.id LIMIT want FOR UPDATE SKIP LOCKED) c;
  scan.locked := got.jobs;
  scan.met_expired := scan.met_expired OR got.expired IS TRUE;
  scan.met_conditional := got.conditional;
  IF cardinality(got.jobs) = want THEN
    scan.run_at := got.run_at;
    scan.id := got.id;
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.lock_across_kinds IS
  'Internal. The step of a scan of several kinds. It merges them first, and so locks no more '
  'jobs than are wanted.';
