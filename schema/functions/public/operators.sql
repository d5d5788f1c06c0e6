-- What an operator can do to jobs.

CREATE FUNCTION fenceq.cancel_job(job_id bigint) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  live record := fenceq.lock_job(job_id);
BEGIN
  IF live.job IS NULL THEN
    RETURN false;
  END IF;
  PERFORM fenceq.cancel_locked(ARRAY[live.job]);
  RETURN true;
END $$;
COMMENT ON FUNCTION fenceq.cancel_job IS
  'Ends the job as cancelled, at once and also if it is running: its worker can commit nothing '
  'more. Waits for an accepted write. False if the job had ended or is unknown.';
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
    PERFORM fenceq.cancel_locked(jobs);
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

CREATE FUNCTION fenceq.retry_job(job_id bigint, keep_checkpoint boolean = true) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  live record := fenceq.lock_job(job_id);
BEGIN
  keep_checkpoint := coalesce(keep_checkpoint, true);
  IF live.job IS NULL THEN
    RETURN fenceq.revive_job(job_id, keep_checkpoint);
  END IF;
  IF live.state <> 'pending' THEN
    RETURN false;
  END IF;
  PERFORM fenceq.make_due(live.job, keep_checkpoint);
  RETURN true;
END $$;
COMMENT ON FUNCTION fenceq.retry_job IS
  'Makes a pending job due now, and gives a failed or cancelled one fresh attempts. False in any '
  'other state, if another job has taken its unique key, or if a job that it needs is still failed '
  'or cancelled.';
SELECT fenceq.publish('{operator}', 'retry_job');
