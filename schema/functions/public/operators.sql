-- What an operator can do to jobs.

CREATE FUNCTION fenceq.cancel_job(job_id bigint) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  live record := fenceq.lock_job(job_id);
BEGIN
  IF live.job IS NULL THEN
    RETURN false;
  END IF;
  PERFORM fenceq.cancel_with_descendants(ARRAY[job_id], ARRAY[live.job]);
  RETURN true;
END $$;
COMMENT ON FUNCTION fenceq.cancel_job IS
  'Ends the job and its descendants as cancelled, at once and also if it is running: its worker '
  'can commit nothing more. Waits for an accepted write. False if the job had ended or is unknown.';
SELECT fenceq.publish('{operator}', 'cancel_job');

CREATE FUNCTION fenceq.cancel_jobs(job_ids bigint[]) RETURNS bigint[]
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  jobs tid[];
  cancelled bigint[];
BEGIN
  PERFORM fenceq.check_that(job_ids IS NOT NULL, 'job_ids must not be NULL');
  jobs := fenceq.lock_jobs(job_ids);
  cancelled := ARRAY(SELECT (SELECT j.id FROM fenceq.live_job j WHERE j.ctid = job)
                     FROM unnest(jobs) job);
  IF cancelled <> '{}' THEN
    PERFORM fenceq.cancel_with_descendants(cancelled, jobs);
  END IF;
  RETURN cancelled;
END $$;
COMMENT ON FUNCTION fenceq.cancel_jobs IS
  'cancel_job for many jobs at once. It locks them all first, so none starts meanwhile. Returns the '
  'ids of those that it has cancelled, in ascending order.';
SELECT fenceq.publish('{operator}', 'cancel_jobs');

CREATE FUNCTION fenceq.expire_lease(job_id bigint) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  live record := fenceq.lock_job(job_id);
BEGIN
  IF live.state IS DISTINCT FROM 'running' THEN
    RETURN false;
  END IF;
  PERFORM fenceq.cut_lease(live.job);
  RETURN true;
END $$;
COMMENT ON FUNCTION fenceq.expire_lease IS
  'Moves a running job''s deadline into the past, which evicts its worker and costs the attempt. '
  'Waits for an accepted write. False if the job is not running.';
SELECT fenceq.publish('{operator}', 'expire_lease');

CREATE FUNCTION fenceq.expire_wait(job_id bigint) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
  live record := fenceq.lock_job(job_id);
BEGIN
  UPDATE fenceq.job_wait w SET deadline = least(w.deadline, clock_timestamp())
  WHERE w.job_id = job_id AND w.step = live.waiting_step AND w.deadline IS NOT NULL;
  IF NOT FOUND THEN
    RETURN false;
  END IF;
  PERFORM fenceq.resume_jobs(ARRAY[live.job]);
  RETURN true;
END $$;
COMMENT ON FUNCTION fenceq.expire_wait IS
  'Makes the timer or timeout of a suspended job run out now. False if it waits for neither.';
SELECT fenceq.publish('{operator}', 'expire_wait');

CREATE FUNCTION fenceq.retry_job(job_id bigint, keep_checkpoint boolean = true) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  live record := fenceq.lock_job(job_id);
BEGIN
  keep_checkpoint := coalesce(keep_checkpoint, true);
  IF live.job IS NULL THEN
    IF NOT fenceq.revive_job(job_id, keep_checkpoint) THEN
      RETURN false;
    END IF;
  ELSIF live.state = 'pending' THEN
    PERFORM fenceq.make_due(live.job, keep_checkpoint);
  ELSIF live.waiting_step IS NOT NULL THEN
    PERFORM fenceq.make_due((fenceq.resume_jobs(ARRAY[live.job]))[1], keep_checkpoint);
  ELSE
    RETURN false;
  END IF;
  IF NOT keep_checkpoint THEN
    PERFORM fenceq.delete_steps(ARRAY[job_id]);
  END IF;
  RETURN true;
END $$;
COMMENT ON FUNCTION fenceq.retry_job IS
  'Makes a pending or suspended job due now, and gives a failed or cancelled one fresh attempts. '
  'Without keep_checkpoint it forgets its checkpoint and steps. False in any other state, if another '
  'job has its unique key, if its parent is cancelled, or if a job that it needs is still failed or '
  'cancelled.';
SELECT fenceq.publish('{operator}', 'retry_job');
