-- Jobs that must not start after all: those past their start_by, and the children of cancelled
-- jobs. Notices end them in good time. A claim that meets one first ends it instead.

CREATE FUNCTION fenceq.is_conditional(job fenceq.live_job) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN num_nonnulls((job).parent_id, (job).start_by) > 0;
COMMENT ON FUNCTION fenceq.is_conditional IS
  'Internal. Whether a claim must ask screen_conditional before it starts the job.';

CREATE FUNCTION fenceq.is_late(job fenceq.live_job, clock timestamptz) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN ((job).start_by < clock AND (job).started_at IS NULL) IS TRUE;
COMMENT ON FUNCTION fenceq.is_late IS 'Internal. Whether the job has missed its start_by.';

CREATE FUNCTION fenceq.late_error() RETURNS text LANGUAGE sql IMMUTABLE
RETURN 'it had not started by its deadline, start_by';
COMMENT ON FUNCTION fenceq.late_error IS 'Internal. The error text of a job that was late.';

CREATE FUNCTION fenceq.screen_conditional(INOUT scan fenceq.line_scan)
LANGUAGE plpgsql AS $$
DECLARE
  clock timestamptz := clock_timestamp();
  orphans tid[];
  late tid[];
BEGIN
  scan.met_conditional := false;
  WITH locked AS MATERIALIZED (
    SELECT i.job, i.n, j.parent_id, fenceq.is_late(j, clock) AS late
    FROM unnest(scan.locked) WITH ORDINALITY i (job, n) JOIN fenceq.live_job j ON j.ctid = i.job
  ), judged AS (
    SELECT l.*, l.parent_id = ANY (ARRAY(
      SELECT p.id FROM (SELECT DISTINCT parent_id AS id FROM locked OFFSET 0) p
      WHERE (SELECT e.state FROM fenceq.ended_job e WHERE e.id = p.id) = 'cancelled')) AS orphan
    FROM locked l)
  SELECT array_agg(j.job) FILTER (WHERE j.orphan),
         array_agg(j.job) FILTER (WHERE j.late AND j.orphan IS NOT TRUE),
         coalesce(array_agg(j.job ORDER BY j.n) FILTER (WHERE (j.orphan OR j.late) IS NOT TRUE), '{}')
  INTO orphans, late, scan.locked FROM judged j;
  IF orphans IS NOT NULL THEN
    scan.chores := scan.chores + fenceq.cancel_as_chore(orphans, fenceq.orphan_error());
  END IF;
  IF late IS NOT NULL THEN
    scan.chores := scan.chores + fenceq.cancel_as_chore(late, fenceq.late_error());
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.screen_conditional IS
  'Internal. Drops from the locked jobs those that must not start, and cancels them.';

CREATE FUNCTION fenceq.cancel_as_chore(jobs tid[], reason text) RETURNS int
LANGUAGE plpgsql AS $$
DECLARE
  affordable tid[] := fenceq.within_bytes(jobs);
BEGIN
  RETURN fenceq.cancel_locked(affordable, reason, 1000)
       + CASE WHEN affordable = jobs THEN cardinality(jobs) ELSE 1000 END;
END $$;
COMMENT ON FUNCTION fenceq.cancel_as_chore IS
  'Internal. Cancels as many of the locked jobs as one step can afford, and returns the cost.';

CREATE FUNCTION fenceq.cancel_if_late(job_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  clock timestamptz := clock_timestamp();
  late record;
BEGIN
  SELECT array_agg(j.ctid) AS jobs, array_agg(j.id) AS ids INTO late
  FROM fenceq.live_job j WHERE j.id = ANY (job_ids) AND fenceq.is_late(j, clock);
  IF late.jobs IS NULL THEN
    RETURN;
  END IF;
  PERFORM fenceq.cancel_as_chore(fenceq.try_lock(late.jobs), fenceq.late_error());
  PERFORM fenceq.leave_notice(j.id, '100 ms') FROM fenceq.live_job j WHERE j.id = ANY (late.ids);
END $$;
COMMENT ON FUNCTION fenceq.cancel_if_late IS
  'Internal. Cancels those of the jobs that have missed their start_by. One that is held gets a '
  'new notice.';
