-- What an operator can do to one job.

CREATE FUNCTION fenceq.cancel_job(job_id bigint) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  live record := fenceq.lock_job(job_id);
  jobs tid[] := ARRAY[live.job];
BEGIN
  IF live.job IS NULL THEN
    RETURN false;
  END IF;
  IF live.lease_until > clock_timestamp() THEN
    jobs := fenceq.end_claims(jobs, 'cancelled', NULL);
  ELSIF live.state = 'running' THEN
    jobs := fenceq.end_claims(jobs, 'expired', fenceq.expiry_error());
  END IF;
  PERFORM fenceq.end_jobs(jobs, 'cancelled');
  RETURN true;
END $$;
COMMENT ON FUNCTION fenceq.cancel_job IS
  'Ends the job as cancelled, at once and also if it is running: its worker can commit nothing '
  'more. Waits for an accepted write. False if the job had ended or is unknown.';
SELECT fenceq.publish('{operator}', 'cancel_job');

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
