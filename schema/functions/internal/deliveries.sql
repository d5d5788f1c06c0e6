CREATE FUNCTION fenceq.hold_if_in_doubt(job tid) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
  IF NOT EXISTS (SELECT FROM fenceq.live_job j JOIN fenceq.delivery d ON d.job_id = j.id
                 WHERE j.ctid = job AND (d.in_doubt OR d.open_epoch IS NOT NULL)) THEN
    RETURN false;
  END IF;
  job := fenceq.end_claim(job, 'expired', fenceq.expiry_error());
  UPDATE fenceq.live_job j SET state = 'uncertain', hidden_until = 'infinity' WHERE j.ctid = job;
  RETURN true;
END $$;
COMMENT ON FUNCTION fenceq.hold_if_in_doubt IS 'Internal. Parks a locked job whose last attempt has expired, if a send of it may have arrived: no attempt is left to do so.';
