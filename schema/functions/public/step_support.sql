-- What a library needs besides save_step to give its users steps: a result that is known only
-- after the step's writes, a key for an effect elsewhere, and a check for lost commits.

CREATE FUNCTION fenceq.set_step_results(job_ids bigint[], steps text[], results jsonb[])
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  ok boolean := fenceq.check_that(
      cardinality(steps) = cardinality(job_ids) AND cardinality(results) = cardinality(job_ids),
      'job_ids, steps and results must be arrays of one length')
    AND fenceq.check_count('job_ids', cardinality(job_ids))
    AND fenceq.check_job_access('worker', VARIADIC job_ids);
BEGIN
  FOR i IN 1 .. cardinality(job_ids) LOOP
    ok := fenceq.check_size('result', results[i]);
    -- A row that this transaction wrote has passed the fence, and nobody else has seen it.
    UPDATE fenceq.saved_step s SET result = results[i]
    WHERE s.job_id = job_ids[i] AND s.step = steps[i] AND s.xmin = pg_current_xact_id()::xid;
    IF NOT FOUND THEN
      RAISE invalid_parameter_value USING
        MESSAGE = format('this transaction has not saved the step %L of job %s', steps[i], job_ids[i]),
        HINT = 'Call save_step first, and neither function under a savepoint.';
    END IF;
  END LOOP;
END $$;
COMMENT ON FUNCTION fenceq.set_step_results IS
  'Sets the results of steps that this transaction has saved. So save_step can come first, as the '
  'fence, although the result comes from the step''s writes.';
SELECT fenceq.publish('{worker}', 'set_step_results');

CREATE FUNCTION fenceq.step_key(job_id bigint, epoch bigint, step text) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM fenceq.check_name('step', step);
  RETURN fenceq.derive_key(job_id, fenceq.peek_at_claim(job_id, epoch), step);
END $$;
COMMENT ON FUNCTION fenceq.step_key IS
  'The idempotency key of a step: a UUID that is the same in every attempt, and differs for each '
  'step, job and database. Raises QF001 if the lease is lost.';
SELECT fenceq.publish('{worker}', 'step_key');

CREATE FUNCTION fenceq.find_rewound(
  job_ids bigint[], epochs bigint[], checkpoints jsonb[], steps int[])
RETURNS bigint[]
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  ok boolean := fenceq.check_that(
      cardinality(epochs) = cardinality(job_ids) AND cardinality(steps) = cardinality(job_ids)
        AND cardinality(checkpoints) = cardinality(job_ids),
      'job_ids, epochs, checkpoints and steps must be arrays of one length')
    AND fenceq.check_count('job_ids', cardinality(job_ids))
    AND fenceq.check_job_access('worker', VARIADIC job_ids);
BEGIN
  RETURN ARRAY(
    SELECT i.id FROM unnest(job_ids, epochs, checkpoints, steps) AS i (id, epoch, checkpoint, steps)
    WHERE (SELECT j.epoch = i.epoch AND j.state = 'running'
                  AND (coalesce(j.steps, 0) < i.steps
                       OR i.checkpoint IS NOT NULL AND j.checkpoint IS DISTINCT FROM i.checkpoint)
           FROM fenceq.live_job j WHERE j.id = i.id));
END $$;
COMMENT ON FUNCTION fenceq.find_rewound IS
  'The ids of the claimed jobs that have another checkpoint or fewer steps than their workers have '
  'committed, as after a failover that lost commits. A NULL checkpoint or count is not compared. '
  'Locks nothing and never waits.';
SELECT fenceq.publish('{worker}', 'find_rewound');
