CREATE FUNCTION fenceq.retention_of(queue text, state text) RETURNS interval LANGUAGE sql STABLE
RETURN coalesce((SELECT r.keep FROM fenceq.retention r WHERE r.queue = retention_of.queue AND r.state = retention_of.state),
                CASE state WHEN 'failed' THEN interval '30 days' ELSE interval '7 days' END);
COMMENT ON FUNCTION fenceq.retention_of IS 'Internal. How long the queue keeps jobs that ended in that state.';

CREATE VIEW fenceq.history_group AS
WITH RECURSIVE shelves AS (
  (SELECT j.queue, j.state FROM fenceq.ended_job j ORDER BY j.queue DESC, j.state DESC LIMIT 1)
  UNION ALL
  SELECT n.queue, n.state FROM shelves s, LATERAL (
    SELECT j.queue, j.state FROM fenceq.ended_job j WHERE (j.queue, j.state) < (s.queue, s.state)
    ORDER BY j.queue DESC, j.state DESC LIMIT 1) n)
SELECT s.queue::text AS queue, s.state::text AS state FROM shelves s;

COMMENT ON VIEW fenceq.history_group IS 'Private. Each queue and state that has ended jobs, for one index probe each.';
SELECT fenceq.copy_comments('fenceq.history_group', 'fenceq.ended_job');

CREATE FUNCTION fenceq.prune_jobs(queue text, state text, before timestamptz, max_jobs int) RETURNS int
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  jobs tid[];
  ids bigint[];
  keys tid[];
BEGIN
  jobs := ARRAY(SELECT j.ctid FROM fenceq.ended_job j
                WHERE j.queue = queue AND j.state = state AND j.finished_at < before AND NOT fenceq.is_needed(j.id)
                ORDER BY j.finished_at LIMIT max_jobs FOR UPDATE SKIP LOCKED);
  IF jobs = '{}' THEN
    RETURN 0;
  END IF;
  -- Asked again now that the rows are locked: a dependent may have committed meanwhile.
  WITH gone AS (
    DELETE FROM fenceq.ended_job j WHERE j.ctid = ANY (jobs) AND NOT fenceq.is_needed(j.id)
    RETURNING j.id, CASE WHEN j.unique_key IS NOT NULL THEN (
      SELECT k.ctid FROM fenceq.job_key k WHERE k.kind = j.kind AND k.unique_key = j.unique_key AND k.job_id = j.id
      FOR UPDATE SKIP LOCKED) END AS key)
  SELECT array_agg(g.id), array_agg(g.key) FILTER (WHERE g.key IS NOT NULL) INTO ids, keys FROM gone g;
  DELETE FROM fenceq.job_key k WHERE k.ctid = ANY (keys);
  DELETE FROM fenceq.past_claim c WHERE c.job_id = ANY (ids);
  DELETE FROM fenceq.delivery d WHERE d.job_id = ANY (ids);
  DELETE FROM fenceq.dependency d WHERE d.job_id = ANY (ids);
  RETURN coalesce(cardinality(ids), 0);
END $$;
COMMENT ON FUNCTION fenceq.prune_jobs IS 'Internal. Deletes up to max_jobs jobs that ended before that time, with all that belongs to them, and returns how many.';

CREATE FUNCTION fenceq.is_needed(job_id bigint) RETURNS boolean LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM fenceq.dependency d
               WHERE d.depends_on = is_needed.job_id AND (SELECT true FROM fenceq.live_job j WHERE j.id = d.job_id));
COMMENT ON FUNCTION fenceq.is_needed IS 'Internal. Whether a job that has not ended depends on this one, and may yet read its result.';
