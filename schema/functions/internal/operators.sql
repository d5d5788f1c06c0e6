-- The steps behind what an operator can do to one job.

CREATE FUNCTION fenceq.lock_job(
  job_id bigint, OUT job tid, OUT state text, OUT queue text, OUT lease_until timestamptz)
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM fenceq.check_that(job_id IS NOT NULL, 'job_id must not be NULL'),
          fenceq.check_job_access('operator', job_id);
  SELECT j.ctid, j.state, j.queue, j.lease_until INTO job, state, queue, lease_until
  FROM fenceq.live_job j WHERE j.id = job_id FOR UPDATE;
END $$;
COMMENT ON FUNCTION fenceq.lock_job IS
  'Internal. Waits for a live job''s row on behalf of an operator. All NULL if the job has ended '
  'or is unknown.';

CREATE FUNCTION fenceq.revive_job(job_id bigint, keep_checkpoint boolean) RETURNS boolean
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  job record;
  parents bigint[];
  ended bigint[];
BEGIN
  SELECT j.kind, j.unique_key, j.run_regardless INTO job
  FROM fenceq.ended_job j WHERE j.id = job_id AND j.state <> 'done' FOR UPDATE;
  IF NOT FOUND THEN
    RETURN false;
  END IF;
  parents := ARRAY(SELECT d.depends_on FROM fenceq.dependency d WHERE d.job_id = job_id);
  ended := fenceq.hold_dependencies(parents);
  IF job.run_regardless IS NOT TRUE
     AND EXISTS (SELECT FROM fenceq.ended_job j WHERE j.id = ANY (ended) AND j.state <> 'done') THEN
    RETURN false;
  END IF;
  IF job.unique_key IS NOT NULL THEN
    IF fenceq.take_key(job.kind, job.unique_key, job_id) <> job_id THEN
      RETURN false;
    END IF;
  END IF;

  PERFORM fenceq.move_from_history(job_id, keep_checkpoint);
  -- It waits again, for the dependencies that have not been pruned.
  DELETE FROM fenceq.dependency d WHERE d.job_id = job_id;
  parents := ARRAY(SELECT j.id FROM fenceq.any_job j WHERE j.id = ANY (parents));
  IF parents <> '{}' THEN
    PERFORM fenceq.add_dependencies(array_fill(job_id, ARRAY[cardinality(parents)]), parents);
  END IF;
  RETURN true;
END $$;
COMMENT ON FUNCTION fenceq.revive_job IS
  'Internal. Brings a failed or cancelled job back, if its key and its dependencies allow it.';
