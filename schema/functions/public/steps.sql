-- The steps of a workflow. A step is saved once, with its writes, and only by the live claim.

CREATE FUNCTION fenceq.save_step(
  job_id bigint, epoch bigint, step text, result jsonb = NULL, saved_before int = NULL)
RETURNS timestamptz
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  ok boolean := fenceq.check_name('step', step);
  job tid;
BEGIN
  IF result IS NOT NULL THEN
    ok := fenceq.check_size('result', result);
  END IF;
  job := fenceq.fence(job_id, epoch);
  RETURN coalesce(fenceq.add_new_step(job, step, result, saved_before),
                  fenceq.add_step(job, job_id, step, 'done', result, saved_before));
END $$;
COMMENT ON FUNCTION fenceq.save_step IS
  'Saves a step''s result, renews the lease and returns its deadline. Call it in the transaction '
  'that writes the step''s effect. Raises QF004 if the step is saved already, and QF001 if the lease '
  'is lost or fewer than saved_before steps are stored, as after a failover that lost commits.';
SELECT fenceq.publish('{worker}', 'save_step');

CREATE FUNCTION fenceq.save_steps(
  job_ids bigint[], epochs bigint[], steps text[], results jsonb[] = NULL, saved_before int[] = NULL)
RETURNS SETOF fenceq.renewal_row
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  claims record;
BEGIN
  PERFORM fenceq.check_that(
            cardinality(steps) = cardinality(job_ids)
              AND (results IS NULL OR cardinality(results) = cardinality(job_ids))
              AND (saved_before IS NULL OR cardinality(saved_before) = cardinality(job_ids)),
            'job_ids, steps, results and saved_before must be arrays of one length'),
          fenceq.check_count('job_ids', cardinality(job_ids));
  PERFORM fenceq.check_that(count(id) = count(DISTINCT id), 'job_ids must not name a job twice')
  FROM unnest(job_ids) id;
  PERFORM fenceq.check_name('the step of job ' || i.id, i.step),
          fenceq.check_size('the result of job ' || i.id, i.result)
  FROM unnest(job_ids, steps, results) AS i (id, step, result);

  claims := fenceq.lock_claims(job_ids, epochs);
  SELECT array_agg(c.verdict), array_agg(CASE WHEN c.verdict = 'accepted' THEN c.job END)
  INTO claims.verdicts, claims.jobs
  FROM (SELECT i.job, CASE WHEN i.job IS NULL THEN i.verdict
                           ELSE fenceq.step_verdict(i.job, i.step, i.before) END AS verdict
        FROM unnest(claims.jobs, claims.verdicts, steps, saved_before)
             AS i (job, verdict, step, before)
        OFFSET 0) c;
  PERFORM fenceq.store_steps(claims.jobs, steps, results, 'done'),
          fenceq.mark_if_accepted(claims.verdicts);
  RETURN QUERY
  SELECT i.id, i.verdict,
         (SELECT j.lease_until FROM fenceq.live_job j WHERE j.id = i.id AND i.verdict = 'accepted')
  FROM unnest(job_ids, claims.verdicts) AS i (id, verdict);
END $$;
COMMENT ON FUNCTION fenceq.save_steps IS
  'save_step for one step each of many jobs. Returns a verdict for each input, in input order, '
  'which may also be saved, full or rewound. A refusal does not raise, so a write in the same '
  'transaction must depend on the verdict.';
SELECT fenceq.publish('{worker}', 'save_steps');

CREATE VIEW fenceq.step_row AS
SELECT ''::text AS step, NULL::jsonb AS result, ''::text AS status WHERE false;
COMMENT ON VIEW fenceq.step_row IS 'Always empty. Names the columns that get_steps returns.';
SELECT fenceq.copy_comments('fenceq.step_row', 'fenceq.saved_step');

CREATE FUNCTION fenceq.get_steps(job_id bigint, epoch bigint) RETURNS SETOF fenceq.step_row
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
  PERFORM fenceq.peek_at_claim(job_id, epoch);
  RETURN QUERY
  SELECT s.step COLLATE "default", s.result, s.status FROM fenceq.saved_step s
  WHERE s.job_id = job_id ORDER BY s.position;
END $$;
COMMENT ON FUNCTION fenceq.get_steps IS
  'The steps that the job has saved, in order. Raises QF001 if the lease is lost.';
SELECT fenceq.publish('{worker}', 'get_steps');

CREATE VIEW fenceq.steps AS
SELECT s.job_id::bigint AS job_id,
       s.step::text AS step,
       (CASE WHEN (SELECT reads_all FROM fenceq.caller_sight)
               OR s.queue = ANY ((SELECT reads FROM fenceq.caller_sight)::text[])
             THEN s.result END)::jsonb AS result,
       s.saved_at::timestamptz AS saved_at,
       s.status::text AS status,
       s.position::int AS position,
       s.queue::text AS queue
FROM (
  SELECT t.*, (SELECT j.queue FROM fenceq.any_job j WHERE j.id = t.job_id LIMIT 1) AS queue
  FROM fenceq.saved_step t
) s
WHERE (SELECT sees_all FROM fenceq.caller_sight)
   OR s.queue = ANY ((SELECT sees FROM fenceq.caller_sight)::text[]);
COMMENT ON VIEW fenceq.steps IS
  'The saved steps of live and ended jobs, keyed by job_id and step. For a monitor, result is NULL.';
COMMENT ON COLUMN fenceq.steps.queue IS 'The job''s queue.';
SELECT fenceq.copy_comments('fenceq.steps', 'fenceq.saved_step');
SELECT fenceq.publish('{monitor,reader,operator}', 'steps');
