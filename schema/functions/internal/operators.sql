CREATE FUNCTION fenceq.lock_job(job_id bigint, OUT job tid, OUT state text, OUT queue text, OUT lease_until timestamptz)
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM fenceq.check_that(job_id IS NOT NULL, 'job_id must not be NULL'), fenceq.check_job_access('operator', job_id);
  SELECT j.ctid, j.state, j.queue, j.lease_until INTO job, state, queue, lease_until
  FROM fenceq.live_job j WHERE j.id = job_id FOR UPDATE;
END $$;
COMMENT ON FUNCTION fenceq.lock_job IS 'Internal. Waits for a live job''s row on behalf of an operator. All NULL if the job has ended or is unknown.';

CREATE FUNCTION fenceq.revive_job(job_id bigint, keep_checkpoint boolean) RETURNS boolean
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  job record;
  parents bigint[];
  ended bigint[];
BEGIN
  SELECT j.queue, j.kind, j.unique_key, j.run_regardless INTO job
  FROM fenceq.ended_job j WHERE j.id = job_id AND j.state <> 'done' FOR UPDATE;
  IF NOT FOUND THEN
    RETURN false;
  END IF;
  parents := ARRAY(SELECT d.depends_on FROM fenceq.dependency d WHERE d.job_id = job_id);
  ended := fenceq.hold_dependencies(parents);
  IF job.run_regardless IS NOT TRUE AND EXISTS (SELECT FROM fenceq.ended_job j WHERE j.id = ANY (ended) AND j.state <> 'done') THEN
    RETURN false;
  END IF;
  IF job.unique_key IS NOT NULL AND fenceq.take_key(job.kind, job.unique_key, job_id) <> job_id THEN
    RETURN false;
  END IF;

  -- The epoch and its outcome stay, so the next epoch is greater and the last claim still gets its verdict.
  WITH gone AS (DELETE FROM fenceq.ended_job j WHERE j.id = job_id RETURNING j.*)
  INSERT INTO fenceq.live_job (
    id, run_at, created_at, max_attempts, priority, queue, kind, args, metadata, unique_key, unique_while,
    concurrency_key, run_regardless, checkpoint, last_error, state, outcome, attempt, epoch)
  SELECT g.id, clock_timestamp(), g.created_at, g.max_attempts, g.priority, g.queue, g.kind, g.args, g.metadata,
         g.unique_key, g.unique_while, g.concurrency_key, g.run_regardless,
         CASE WHEN keep_checkpoint THEN g.checkpoint END, g.last_error, 'pending', g.outcome, 0, g.epoch
  FROM gone g;
  IF parents <> '{}' THEN
    -- It waits again, for the dependencies that have not been pruned.
    DELETE FROM fenceq.dependency d WHERE d.job_id = job_id;
    PERFORM fenceq.add_dependencies(array_agg(job_id), array_agg(j.id)) FROM fenceq.any_job j WHERE j.id = ANY (parents);
  END IF;
  PERFORM fenceq.wake(job.queue);
  RETURN true;
END $$;
COMMENT ON FUNCTION fenceq.revive_job IS 'Internal. Moves a failed or cancelled job back to live_job, if its key and its dependencies allow it.';
