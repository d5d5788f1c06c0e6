-- The steps behind what an operator can do to one job.

CREATE FUNCTION fenceq.lock_jobs(job_ids bigint[]) RETURNS tid[]
LANGUAGE plpgsql AS $$
DECLARE
  jobs tid[];
BEGIN
  PERFORM fenceq.check_job_access('operator', VARIADIC job_ids);
  jobs := ARRAY(SELECT j.ctid FROM fenceq.live_job j WHERE j.id = ANY (job_ids)
                ORDER BY j.id FOR UPDATE);
  -- Once more now that they are locked: one of them may have been committed since the first check.
  PERFORM fenceq.check_job_access('operator', VARIADIC job_ids);
  RETURN jobs;
END $$;
COMMENT ON FUNCTION fenceq.lock_jobs IS
  'Internal. Waits for the rows of those of the jobs that are live, on behalf of an operator.';

CREATE FUNCTION fenceq.check_revision(job_id bigint, revision text) RETURNS void
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  job record;
BEGIN
  IF revision IS NULL THEN
    RETURN;
  END IF;
  SELECT j.state, j.revision INTO job FROM fenceq.jobs j WHERE j.id = job_id;
  IF job.revision <> revision COLLATE "C" THEN
    RAISE SQLSTATE 'QF005' USING
      MESSAGE = format('job %s has moved on since that revision, and is %s now', job_id, job.state),
      HINT = 'Read the job again, and decide anew.';
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.check_revision IS
  'Internal. The fence of operators: raises QF005 if a revision is given and the job has another. '
  'The answer lasts only while the job is locked.';

CREATE FUNCTION fenceq.lock_job(
  job_id bigint, revision text, OUT job tid, OUT state text, OUT waiting_step text)
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM fenceq.check_that(job_id IS NOT NULL, 'job_id must not be NULL');
  job := (fenceq.lock_jobs(ARRAY[job_id]))[1];
  PERFORM fenceq.check_revision(job_id, revision);
  SELECT j.state, j.waiting_step INTO state, waiting_step FROM fenceq.live_job j WHERE j.ctid = job;
END $$;
COMMENT ON FUNCTION fenceq.lock_job IS
  'Internal. lock_jobs and check_revision for one job. All NULL if it has ended or is unknown.';

CREATE FUNCTION fenceq.revive_job(job_id bigint, keep_checkpoint boolean, revision text)
RETURNS boolean LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  job record;
  parents record;
  all_parents bigint[];
BEGIN
  SELECT j.queue, j.kind, j.unique_key, j.run_regardless INTO job
  FROM fenceq.ended_job j WHERE j.id = job_id AND j.state <> 'done';
  IF NOT FOUND THEN
    RETURN false;
  END IF;
  PERFORM fenceq.check_access('operator', job.queue);
  IF fenceq.cancelled_parent(job_id) IS NOT NULL THEN
    RETURN false;
  END IF;

  -- In the order of locks: the key, the dependencies, and the job. Should the retry be refused
  -- after all, the key is free again, since an ended job holds none that it had given up.
  IF job.unique_key IS NOT NULL THEN
    IF fenceq.take_key(job.kind, job.unique_key, job_id) <> job_id THEN
      RETURN false;
    END IF;
  END IF;
  parents := fenceq.hold_dependencies(
    ARRAY(SELECT d.depends_on FROM fenceq.dependency d WHERE d.job_id = job_id));
  IF job.run_regardless IS NOT TRUE AND EXISTS (
       SELECT FROM fenceq.ended_job j WHERE j.id = ANY (parents.ended) AND j.state <> 'done') THEN
    RETURN false;
  END IF;
  PERFORM FROM fenceq.ended_job j WHERE j.id = job_id AND j.state <> 'done' FOR UPDATE;
  IF NOT FOUND OR EXISTS (SELECT FROM fenceq.half_pruned_job h WHERE h.job_id = job_id) THEN
    RETURN false;
  END IF;

  PERFORM fenceq.check_revision(job_id, revision);
  PERFORM fenceq.move_from_history(job_id, keep_checkpoint);
  -- It waits again, for the dependencies that have not been pruned.
  DELETE FROM fenceq.dependency d WHERE d.job_id = job_id;
  DELETE FROM fenceq.uncounted_dependency u WHERE u.job_id = job_id;
  all_parents := parents.live || parents.ended;
  IF all_parents <> '{}' THEN
    PERFORM fenceq.add_dependencies(
      array_fill(job_id, ARRAY[cardinality(all_parents)]), all_parents);
  END IF;
  RETURN true;
END $$;
COMMENT ON FUNCTION fenceq.revive_job IS
  'Internal. Brings a failed or cancelled job back, if its parent, key and dependencies allow it.';
