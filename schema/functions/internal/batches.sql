CREATE FUNCTION fenceq.lock_claims(
  job_ids bigint[], epochs bigint[], OUT verdicts text[], OUT jobs tid[], OUT awaited bigint[])
LANGUAGE plpgsql AS $$
DECLARE
  shortest interval;
BEGIN
  PERFORM fenceq.check_that(cardinality(job_ids) = cardinality(epochs), 'job_ids and epochs must be arrays of one length'),
          fenceq.check_count('job_ids', cardinality(job_ids)),
          fenceq.check_job_access('worker', VARIADIC job_ids);
  -- The clock is read for each row once the subquery has locked it.
  SELECT array_agg(c.verdict), array_agg(CASE WHEN c.verdict = 'accepted' THEN c.job END),
         array_agg(c.id) FILTER (WHERE c.awaited AND c.verdict = 'accepted'), min(c.lease)
  INTO verdicts, jobs, awaited, shortest
  FROM (
    SELECT i.id, held.job, held.awaited, held.lease,
           CASE WHEN held.job IS NOT NULL
                  THEN fenceq.verdict(i.epoch, held.epoch, held.outcome, held.lease_until, clock_timestamp())
                WHEN fenceq.check_claim(i.id, i.epoch)
                  THEN fenceq.unlocked_verdict(i.id, i.epoch) END AS verdict
    FROM unnest(job_ids, epochs) AS i (id, epoch)
    LEFT JOIN LATERAL (
      SELECT j.ctid AS job, j.epoch, j.outcome, j.lease_until, j.lease, j.awaited FROM fenceq.live_job j
      WHERE j.id = i.id AND j.epoch = i.epoch FOR UPDATE SKIP LOCKED) held ON true
  ) c;
  -- A row that was taken over during that statement no longer matches, and yet PostgreSQL has locked it.
  IF shortest IS NULL THEN
    shortest := (SELECT min(j.lease) FROM fenceq.live_job j WHERE j.id = ANY (job_ids));
  END IF;
  IF shortest IS NOT NULL THEN
    PERFORM fenceq.limit_waits(shortest);
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.lock_claims IS 'Internal. The fence for many claims. Returns, in input order, each verdict and the locked row of each accepted claim, and the ids of accepted jobs that others depend on.';
