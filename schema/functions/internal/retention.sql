-- Pruning history. Any number of callers may prune at once: each skips the rows that another holds.

CREATE FUNCTION fenceq.check_ended_state(state text) RETURNS boolean
LANGUAGE sql STABLE
RETURN fenceq.check_that(state IN ('done', 'failed', 'cancelled'),
                         'state must be done, failed or cancelled');
COMMENT ON FUNCTION fenceq.check_ended_state IS
  'Internal. True, or raises unless a job can end in that state.';

CREATE FUNCTION fenceq.retention_of(queue text, state text) RETURNS interval
LANGUAGE sql STABLE
RETURN coalesce(
  (SELECT r.keep FROM fenceq.retention r
   WHERE r.queue = retention_of.queue AND r.state = retention_of.state),
  CASE state WHEN 'failed' THEN interval '30 days' ELSE interval '7 days' END);
COMMENT ON FUNCTION fenceq.retention_of IS
  'Internal. How long the queue keeps jobs that ended in that state.';

-- SELECT DISTINCT queue, state would read all of history. This skips through the index
-- ended_job_age instead, from each pair to the one before it.
CREATE VIEW fenceq.history_group AS
WITH RECURSIVE pairs AS (
  (SELECT j.queue, j.state FROM fenceq.ended_job j ORDER BY j.queue DESC, j.state DESC LIMIT 1)
  UNION ALL
  SELECT previous.queue, previous.state
  FROM pairs p, LATERAL (
    SELECT j.queue, j.state FROM fenceq.ended_job j
    WHERE (j.queue, j.state) < (p.queue, p.state)
    ORDER BY j.queue DESC, j.state DESC LIMIT 1
  ) previous
)
SELECT p.queue::text AS queue, p.state::text AS state FROM pairs p;
COMMENT ON VIEW fenceq.history_group IS
  'Private. Each queue and state that has ended jobs, for one index probe each.';
SELECT fenceq.copy_comments('fenceq.history_group', 'fenceq.ended_job');

-- The inner subquery is not a join, so that the planner cannot start from live_job.
CREATE FUNCTION fenceq.is_needed(job_id bigint) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (
  SELECT FROM fenceq.dependency d
  WHERE d.depends_on = is_needed.job_id
    AND (SELECT true FROM fenceq.live_job j WHERE j.id = d.job_id));
COMMENT ON FUNCTION fenceq.is_needed IS
  'Internal. Whether a job that has not ended depends on this one, and may yet read its result.';

CREATE FUNCTION fenceq.prune_jobs(queue text, state text, before timestamptz, max_jobs int)
RETURNS int
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  job_rows tid[];
  key_rows tid[];
  ids bigint[];
BEGIN
  job_rows := ARRAY(
    SELECT j.ctid FROM fenceq.ended_job j
    WHERE j.queue = queue AND j.state = state AND j.finished_at < before
      AND NOT fenceq.is_needed(j.id)
    ORDER BY j.finished_at LIMIT max_jobs
    FOR UPDATE SKIP LOCKED);
  IF job_rows = '{}' THEN
    RETURN 0;
  END IF;

  -- Ask is_needed again now that the rows are locked: a dependent may have committed meanwhile.
  WITH deleted AS (
    DELETE FROM fenceq.ended_job j
    WHERE j.ctid = ANY (job_rows) AND NOT fenceq.is_needed(j.id)
    RETURNING j.id, j.kind, j.unique_key
  ), their_keys AS (
    SELECT locked.ctid
    FROM deleted d, LATERAL (
      SELECT k.ctid FROM fenceq.job_key k
      WHERE k.kind = d.kind AND k.unique_key = d.unique_key AND k.job_id = d.id
      FOR UPDATE SKIP LOCKED
    ) locked
    WHERE d.unique_key IS NOT NULL
  )
  SELECT ARRAY(SELECT d.id FROM deleted d), ARRAY(SELECT k.ctid FROM their_keys k)
  INTO ids, key_rows;

  DELETE FROM fenceq.job_key k WHERE k.ctid = ANY (key_rows);
  DELETE FROM fenceq.past_claim c WHERE c.job_id = ANY (ids);
  DELETE FROM fenceq.delivery d WHERE d.job_id = ANY (ids);
  DELETE FROM fenceq.dependency d WHERE d.job_id = ANY (ids);
  RETURN cardinality(ids);
END $$;
COMMENT ON FUNCTION fenceq.prune_jobs IS
  'Internal. Deletes up to max_jobs jobs that ended before that time, with all that belongs to '
  'them, and returns how many.';

CREATE FUNCTION fenceq.prune_wakeups(max_rows int) RETURNS int
LANGUAGE plpgsql AS $$
DECLARE
  outdated tid[];
BEGIN
  outdated := ARRAY(
    SELECT w.ctid FROM fenceq.wakeup w
    WHERE w.seq < (SELECT latest.seq FROM fenceq.wakeup latest
                   WHERE latest.queue = w.queue ORDER BY latest.seq DESC LIMIT 1)
    LIMIT max_rows
    FOR UPDATE SKIP LOCKED);
  DELETE FROM fenceq.wakeup w WHERE w.ctid = ANY (outdated);
  RETURN cardinality(outdated);
END $$;
COMMENT ON FUNCTION fenceq.prune_wakeups IS
  'Internal. Deletes up to max_rows wake-ups, never the latest of a queue, and returns how many.';
