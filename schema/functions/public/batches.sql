-- Renewing, checkpointing and finishing many jobs at once. These functions share the fence's
-- predicate, but report a verdict for each job and never wait for a job's row.

CREATE VIEW fenceq.renewal_row AS
SELECT 0::bigint AS job_id, ''::text AS verdict, NULL::timestamptz AS lease_until WHERE false;
COMMENT ON VIEW fenceq.renewal_row IS
  'Always empty. Names the columns that renew_jobs and checkpoint_jobs return.';
COMMENT ON COLUMN fenceq.renewal_row.job_id IS 'The job, as given.';
COMMENT ON COLUMN fenceq.renewal_row.verdict IS
  'accepted; busy, if the row is locked and the call should be repeated; or why the claim is over.';
COMMENT ON COLUMN fenceq.renewal_row.lease_until IS 'The new deadline, if accepted.';

CREATE FUNCTION fenceq.renew_jobs(job_ids bigint[], epochs bigint[])
RETURNS SETOF fenceq.renewal_row
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  claims record := fenceq.lock_claims(job_ids, epochs);
BEGIN
  PERFORM fenceq.extend_leases(claims.jobs, NULL), fenceq.mark_if_accepted(claims.verdicts);
  RETURN QUERY
  SELECT i.id, i.verdict,
         (SELECT j.lease_until FROM fenceq.live_job j WHERE j.id = i.id AND i.verdict = 'accepted')
  FROM unnest(job_ids, claims.verdicts) AS i (id, verdict);
END $$;
COMMENT ON FUNCTION fenceq.renew_jobs IS
  'Renews each live claim by its own lease length, and returns a verdict for each input, in input '
  'order.';
SELECT fenceq.publish('{worker}', 'renew_jobs');

CREATE FUNCTION fenceq.checkpoint_jobs(job_ids bigint[], epochs bigint[], checkpoints jsonb[])
RETURNS SETOF fenceq.renewal_row
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  claims record;
BEGIN
  PERFORM fenceq.check_that(cardinality(checkpoints) = cardinality(job_ids),
                            'job_ids and checkpoints must be arrays of one length'),
          fenceq.check_count('job_ids', cardinality(job_ids));
  PERFORM fenceq.check_that(count(id) = count(DISTINCT id), 'job_ids must not name a job twice')
  FROM unnest(job_ids) id;
  PERFORM fenceq.check_size('the checkpoint of job ' || i.id, i.checkpoint)
  FROM unnest(job_ids, checkpoints) AS i (id, checkpoint);

  claims := fenceq.lock_claims(job_ids, epochs);
  PERFORM fenceq.extend_leases(fenceq.store_checkpoints(claims.jobs, checkpoints), NULL),
          fenceq.mark_if_accepted(claims.verdicts);
  RETURN QUERY
  SELECT i.id, i.verdict,
         (SELECT j.lease_until FROM fenceq.live_job j WHERE j.id = i.id AND i.verdict = 'accepted')
  FROM unnest(job_ids, claims.verdicts) AS i (id, verdict);
END $$;
COMMENT ON FUNCTION fenceq.checkpoint_jobs IS
  'Stores the checkpoint of each live claim and renews it, and returns a verdict for each input, in '
  'input order. A refusal does not raise, so a write in the same transaction must depend on the '
  'verdict.';
SELECT fenceq.publish('{worker}', 'checkpoint_jobs');

CREATE VIEW fenceq.verdict_row AS SELECT 0::bigint AS job_id, ''::text AS verdict WHERE false;
COMMENT ON VIEW fenceq.verdict_row IS 'Always empty. Names the columns that finish_jobs returns.';
SELECT fenceq.copy_comments('fenceq.verdict_row', 'fenceq.renewal_row');

CREATE FUNCTION fenceq.finish_jobs(job_ids bigint[], epochs bigint[], results jsonb[] = NULL)
RETURNS SETOF fenceq.verdict_row
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  claims record;
  busy bigint[]; -- jobs that have a dependent in common with an open finish
  results_by_id jsonb;
BEGIN
  IF results IS NOT NULL THEN
    PERFORM fenceq.check_that(cardinality(results) = cardinality(job_ids),
                              'job_ids and results must be arrays of one length'),
            fenceq.check_count('job_ids', cardinality(job_ids));
    PERFORM fenceq.check_size('the result of job ' || i.id, i.result)
    FROM unnest(job_ids, results) AS i (id, result);
  END IF;
  claims := fenceq.lock_claims(job_ids, epochs);
  IF claims.awaited IS NOT NULL THEN
    busy := fenceq.lock_dependents(claims.awaited);
  END IF;

  -- A job that is named twice is accepted once, so a write fed by the verdicts happens once.
  IF busy IS NOT NULL
     OR cardinality(job_ids) > (SELECT count(DISTINCT id) FROM unnest(job_ids) id) THEN
    SELECT array_agg(c.verdict ORDER BY c.n),
           array_agg(CASE WHEN c.verdict = 'accepted' THEN c.job END ORDER BY c.n)
    INTO claims.verdicts, claims.jobs
    FROM (SELECT i.n, i.job,
                 CASE WHEN i.job IS NULL THEN i.verdict
                      WHEN i.id = ANY (busy) THEN 'busy'
                      WHEN row_number() OVER (PARTITION BY i.job ORDER BY i.n) > 1 THEN 'finished'
                      ELSE i.verdict
                 END AS verdict
          FROM unnest(job_ids, claims.verdicts, claims.jobs)
               WITH ORDINALITY AS i (id, verdict, job, n)) c;
  END IF;

  IF results IS NOT NULL THEN
    SELECT jsonb_object_agg(i.id, i.result) INTO results_by_id
    FROM unnest(job_ids, results, claims.jobs) AS i (id, result, job)
    WHERE i.job IS NOT NULL AND i.result IS NOT NULL;
  END IF;
  PERFORM fenceq.end_jobs(claims.jobs, 'done', results_by_id),
          fenceq.mark_if_accepted(claims.verdicts);
  RETURN QUERY SELECT i.id, i.verdict FROM unnest(job_ids, claims.verdicts) AS i (id, verdict);
END $$;
COMMENT ON FUNCTION fenceq.finish_jobs IS
  'Ends each live claim''s job as done, and returns a verdict for each input, in input order. A '
  'refusal does not raise, so a write in the same transaction must depend on the verdict.';
SELECT fenceq.publish('{worker}', 'finish_jobs');
