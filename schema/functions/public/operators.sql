CREATE FUNCTION fenceq.cancel_job(job_id bigint) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  live record := fenceq.lock_job(job_id);
BEGIN
  IF live.job IS NULL THEN
    RETURN false;
  ELSIF live.lease_until > clock_timestamp() THEN
    live.job := fenceq.end_claim(live.job, 'cancelled', NULL);
  ELSIF live.state = 'running' THEN
    live.job := fenceq.end_claim(live.job, 'expired', fenceq.expiry_error());
  END IF;
  PERFORM fenceq.end_jobs(ARRAY[live.job], 'cancelled');
  RETURN true;
END $$;
COMMENT ON FUNCTION fenceq.cancel_job IS 'Ends the job as cancelled, at once and also if it is running: its worker can commit nothing more. Waits for an accepted write. False if the job had ended or is unknown.';
SELECT fenceq.publish('{operator}', 'cancel_job');

CREATE FUNCTION fenceq.expire_lease(job_id bigint) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  live record := fenceq.lock_job(job_id);
BEGIN
  IF live.state IS DISTINCT FROM 'running' THEN
    RETURN false;
  END IF;
  UPDATE fenceq.live_job j
  SET lease_until = least(j.lease_until, clock_timestamp() - interval '1 microsecond'), hidden_until = NULL, parked = NULL
  WHERE j.ctid = live.job;
  PERFORM fenceq.wake(live.queue);
  RETURN true;
END $$;
COMMENT ON FUNCTION fenceq.expire_lease IS 'Moves a running job''s deadline into the past, which evicts its worker and costs the attempt. Waits for an accepted write. False if the job is not running.';
SELECT fenceq.publish('{operator}', 'expire_lease');

CREATE FUNCTION fenceq.retry_job(job_id bigint, keep_checkpoint boolean = true) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  live record := fenceq.lock_job(job_id);
BEGIN
  keep_checkpoint := coalesce(keep_checkpoint, true);
  IF live.job IS NULL THEN
    RETURN fenceq.revive_job(job_id, keep_checkpoint);
  ELSIF live.state <> 'pending' THEN
    RETURN false;
  END IF;
  UPDATE fenceq.live_job j
  SET run_at = least(j.run_at, clock_timestamp()), checkpoint = CASE WHEN keep_checkpoint THEN j.checkpoint END
  WHERE j.ctid = live.job;
  PERFORM fenceq.wake(live.queue);
  RETURN true;
END $$;
COMMENT ON FUNCTION fenceq.retry_job IS 'Makes a pending job due now, and gives a failed or cancelled one fresh attempts. False in any other state, if another job has taken its unique key, or if a job that it needs is still failed or cancelled.';
SELECT fenceq.publish('{operator}', 'retry_job');
