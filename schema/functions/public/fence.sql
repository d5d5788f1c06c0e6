-- The writes of one worker to one job. Each passes the fence, and raises if the claim is not live.

CREATE FUNCTION fenceq.renew_job(job_id bigint, epoch bigint, lease interval = NULL)
RETURNS timestamptz
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM fenceq.check_lease(lease);
  RETURN fenceq.extend_leases(ARRAY[fenceq.fence(job_id, epoch)], lease);
END $$;
COMMENT ON FUNCTION fenceq.renew_job IS
  'Moves the deadline to lease from now, and returns it. A NULL lease is the claim''s own length, '
  'and never brings the deadline forward. Raises QF001 if the lease is lost.';
SELECT fenceq.publish('{worker}', 'renew_job');

CREATE FUNCTION fenceq.checkpoint_job(job_id bigint, epoch bigint, checkpoint jsonb)
RETURNS timestamptz
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  job tid;
BEGIN
  PERFORM fenceq.check_size('checkpoint', checkpoint);
  job := fenceq.fence(job_id, epoch);
  RETURN fenceq.extend_leases(fenceq.store_checkpoints(ARRAY[job], ARRAY[checkpoint]), NULL);
END $$;
COMMENT ON FUNCTION fenceq.checkpoint_job IS
  'Stores progress for later attempts, renews the lease and returns its deadline. Raises QF001 if '
  'the lease is lost.';
SELECT fenceq.publish('{worker}', 'checkpoint_job');

CREATE FUNCTION fenceq.finish_job(job_id bigint, epoch bigint, result jsonb = NULL) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  job tid;
  results jsonb;
  awaited bigint[];
BEGIN
  IF result IS NOT NULL THEN
    PERFORM fenceq.check_size('result', result);
  END IF;
  IF fenceq.finish_plain_job(job_id, epoch, result) THEN
    RETURN job_id;
  END IF;

  job := fenceq.fence(job_id, epoch);
  IF result IS NOT NULL THEN
    results := jsonb_build_object(job_id, result);
  END IF;
  awaited := fenceq.move_to_history(ARRAY[job], 'done', results, NULL);
  IF awaited IS NOT NULL THEN
    PERFORM fenceq.wait_for_dependents(job_id);
    PERFORM fenceq.settle_dependents(awaited);
  END IF;
  RETURN job_id;
END $$;
COMMENT ON FUNCTION fenceq.finish_job IS
  'Ends the job as done and returns its id. Call it first in the transaction that writes the '
  'job''s effect. Raises QF001 if the lease is lost, and QF002 if this claim has finished the job '
  'before.';
SELECT fenceq.publish('{worker}', 'finish_job');

CREATE FUNCTION fenceq.fail_job(
  job_id bigint, epoch bigint, error text, retry_in interval = NULL, permanent boolean = false)
RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  job tid;
  attempts record;
BEGIN
  PERFORM fenceq.check_delay('retry_in', retry_in);
  job := fenceq.fence(job_id, epoch);
  error := fenceq.cut_error(error);
  SELECT j.attempt AS used, j.max_attempts AS allowed INTO attempts
  FROM fenceq.live_job j WHERE j.ctid = job;
  IF permanent OR attempts.used >= attempts.allowed THEN
    PERFORM fenceq.end_jobs(fenceq.end_claims(ARRAY[job], 'failed', error), 'failed');
    RETURN 'failed';
  END IF;
  IF retry_in IS NULL THEN
    -- 1 s, 2 s, 4 s and so on up to an hour, each less up to a quarter at random.
    retry_in := least(2 ^ least(attempts.used - 1, 12), 3600) * (1 - random() / 4) * interval '1 s';
  END IF;
  PERFORM fenceq.end_claims(ARRAY[job], 'failed', error, retry_in);
  RETURN 'pending';
END $$;
COMMENT ON FUNCTION fenceq.fail_job IS
  'Ends the attempt as failed, and returns the job''s new state: pending, due after retry_in or an '
  'exponential backoff, or failed, if permanent or out of attempts. Raises QF001 if the lease is '
  'lost.';
SELECT fenceq.publish('{worker}', 'fail_job');

CREATE FUNCTION fenceq.release_job(job_id bigint, epoch bigint, delay interval = '0') RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
  job tid;
BEGIN
  PERFORM fenceq.check_delay('delay', delay);
  job := fenceq.fence(job_id, epoch);
  PERFORM fenceq.end_claims(ARRAY[job], 'released', NULL, nullif(delay, '0'));
  PERFORM fenceq.forget_old_claims(job_id, 'released');
END $$;
COMMENT ON FUNCTION fenceq.release_job IS
  'Hands the job back, due after delay, at no cost in attempts. Its last 20 releases are kept in '
  'attempts. Raises QF001 if the lease is lost.';
SELECT fenceq.publish('{worker}', 'release_job');

CREATE VIEW fenceq.check_row AS SELECT ''::text AS verdict, NULL::jsonb AS checkpoint WHERE false;
COMMENT ON VIEW fenceq.check_row IS 'Always empty. Names the columns that check_job returns.';
COMMENT ON COLUMN fenceq.check_row.verdict IS
  'accepted, expired, cancelled, finished, released, superseded or unknown.';
COMMENT ON COLUMN fenceq.check_row.checkpoint IS 'The job''s checkpoint, as committed.';

CREATE FUNCTION fenceq.check_job(job_id bigint, epoch bigint) RETURNS SETOF fenceq.check_row
LANGUAGE plpgsql SECURITY DEFINER ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  answer fenceq.check_row;
BEGIN
  BEGIN
    answer.verdict := (fenceq.lock_claim(job_id, epoch)).verdict;
    answer.checkpoint := (SELECT j.checkpoint FROM fenceq.any_job j WHERE j.id = job_id);
    RAISE SQLSTATE 'QF999'; -- rolls this block back, which gives up the row lock
  EXCEPTION WHEN SQLSTATE 'QF999' THEN
    RETURN NEXT answer;
  END;
END $$;
COMMENT ON FUNCTION fenceq.check_job IS
  'Waits out any open write by the claim, and says how the claim stands. Changes nothing and keeps '
  'no lock. Settles a lost COMMIT reply.';
SELECT fenceq.publish('{worker}', 'check_job');
