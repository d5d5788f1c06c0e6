-- What is kept of claims and jobs once they are over.

CREATE VIEW fenceq.any_job AS
SELECT id, queue, kind, state COLLATE "C" AS state, args, metadata, priority, attempt,
       max_attempts, unique_key, run_at, owner, lease_until, checkpoint, NULL::jsonb AS result,
       last_error, created_at, NULL::timestamptz AS finished_at, started_at, unique_while,
       concurrency_key, epoch, outcome
FROM fenceq.live_job
UNION ALL
SELECT id, queue, kind, state, args, metadata, priority, attempt,
       max_attempts, unique_key, run_at, owner, NULL::timestamptz, checkpoint, result,
       last_error, created_at, finished_at, started_at, unique_while,
       concurrency_key, epoch, outcome
FROM fenceq.ended_job;
COMMENT ON VIEW fenceq.any_job IS
  'Live and ended jobs in one snapshot, with their epochs. Private: read the view jobs.';
COMMENT ON COLUMN fenceq.any_job.state IS
  'pending, running, waiting, uncertain, done, failed or cancelled. More may be added.';
SELECT fenceq.copy_comments('fenceq.any_job', 'fenceq.live_job', 'fenceq.ended_job');

CREATE FUNCTION fenceq.record_claims(jobs tid[], outcome text, error text) RETURNS void
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
BEGIN
  INSERT INTO fenceq.past_claim (
    job_id, epoch, started_at, attempt, queue, owner, outcome, error, ended_at)
  SELECT j.id, j.epoch, j.started_at, j.attempt, j.queue, j.owner, outcome,
         CASE WHEN outcome = 'expired' THEN fenceq.expiry_error(j.id, j.started_at, j.lease_until)
              ELSE error END,
         CASE WHEN outcome = 'expired' THEN j.lease_until ELSE clock_timestamp() END
  FROM fenceq.live_job j WHERE j.ctid = ANY (jobs) AND j.state = 'running';
END $$;
COMMENT ON FUNCTION fenceq.record_claims IS
  'Internal. Writes the claims on those of the locked jobs that are running to past_claim.';

CREATE FUNCTION fenceq.forget_old_claims(job_id bigint, outcome text) RETURNS void
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
BEGIN
  DELETE FROM fenceq.past_claim c
  WHERE c.job_id = job_id AND c.outcome = outcome AND c.epoch <= (
    SELECT o.epoch FROM fenceq.past_claim o WHERE o.job_id = job_id AND o.outcome = outcome
    ORDER BY o.epoch DESC OFFSET 20 LIMIT 1);
END $$;
COMMENT ON FUNCTION fenceq.forget_old_claims IS
  'Internal. Keeps the job''s last 20 claims with an outcome that costs no attempt, since nothing '
  'else bounds their number.';

CREATE FUNCTION fenceq.end_jobs(jobs tid[], state text, results jsonb = NULL) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  awaited bigint[] := fenceq.move_to_history(jobs, state, results, NULL);
BEGIN
  IF awaited IS NOT NULL THEN
    PERFORM fenceq.settle_dependents(awaited);
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.end_jobs IS
  'Internal. Ends locked jobs in that state, and tells the jobs that depend on them.';

CREATE FUNCTION fenceq.last_claim_expired(job_id bigint) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
BEGIN
  RETURN (SELECT c.outcome = 'expired' FROM fenceq.past_claim c
          WHERE c.job_id = job_id ORDER BY c.epoch DESC LIMIT 1) IS TRUE;
END $$;
COMMENT ON FUNCTION fenceq.last_claim_expired IS
  'Internal. Whether the latest of the job''s claims that are over ran out of lease.';
