-- What claims do about leases that have run out. There is no sweeper: an expired job is in the
-- line like a due one, and the claim that meets it takes it over or fails it.

CREATE FUNCTION fenceq.expiry_error(job_id bigint, started_at timestamptz, lease_until timestamptz)
RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
  -- expire_lease records itself before it cuts the lease. A later record found the lease over.
  IF fenceq.was_done('expire_lease', job_id, started_at, lease_until) THEN
    RETURN 'the lease expired: an operator ended it';
  END IF;
  RETURN 'the lease expired: the worker died, stalled or was cut off';
END $$;
COMMENT ON FUNCTION fenceq.expiry_error IS
  'Internal. The error text of an attempt whose lease ran out.';

CREATE FUNCTION fenceq.record_lost_leases(jobs tid[], taken_over boolean) RETURNS void
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
BEGIN
  INSERT INTO fenceq.lost_lease (job_id, epoch, noticed_at, taken_over, queue)
  SELECT j.id, j.epoch, clock_timestamp(), taken_over, j.queue
  FROM fenceq.live_job j WHERE j.ctid = ANY (jobs) AND j.state = 'running';
END $$;
COMMENT ON FUNCTION fenceq.record_lost_leases IS
  'Internal. Notes for queue_activity what becomes of those of the locked jobs that are running.';

CREATE FUNCTION fenceq.end_expired_claims(jobs tid[]) RETURNS tid[]
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM fenceq.record_lost_leases(jobs, false);
  RETURN fenceq.end_claims(jobs, 'expired', NULL);
END $$;
COMMENT ON FUNCTION fenceq.end_expired_claims IS
  'Internal. end_claims for expired jobs that nobody will take over.';

CREATE FUNCTION fenceq.is_suspect(state text, attempt int, max_attempts int) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN attempt + 1 = max_attempts AND state = 'running';
COMMENT ON FUNCTION fenceq.is_suspect IS
  'Internal. Whether a claim would take a job over for its last attempt.';

CREATE FUNCTION fenceq.return_expired(queue text) RETURNS void
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  clock timestamptz := clock_timestamp();
BEGIN
  -- One whose row is held stays hidden, and counts as running: the holder may be renewing it.
  PERFORM fenceq.return_to_line(ARRAY(
    SELECT j.ctid FROM fenceq.live_job j WHERE j.queue = queue AND j.hidden_until <= clock
    ORDER BY j.hidden_until LIMIT 2500 FOR UPDATE SKIP LOCKED));
END $$;
COMMENT ON FUNCTION fenceq.return_expired IS
  'Internal. Puts some of the hidden jobs whose leases are over back in their places in the line.';

CREATE FUNCTION fenceq.screen_expired(INOUT scan fenceq.line_scan)
LANGUAGE plpgsql AS $$
DECLARE
  out_of_attempts tid[];
BEGIN
  WITH judged AS (
    SELECT i.job, i.n, j.state = 'running' AND j.attempt >= j.max_attempts AS spent,
           fenceq.is_suspect(j.state, j.attempt, j.max_attempts) AS suspect
    FROM unnest(scan.locked) WITH ORDINALITY i (job, n) JOIN fenceq.live_job j ON j.ctid = i.job
  ), ranked AS (
    SELECT *, suspect AND row_number() OVER (PARTITION BY suspect ORDER BY n) > scan.max_suspects
              AS one_too_many
    FROM judged)
  SELECT coalesce(array_agg(job ORDER BY n) FILTER (WHERE NOT spent AND NOT one_too_many), '{}'),
         array_agg(job) FILTER (WHERE spent),
         greatest(scan.max_suspects - count(*) FILTER (WHERE suspect), 0)
  INTO scan.locked, out_of_attempts, scan.max_suspects FROM ranked;
  IF out_of_attempts IS NOT NULL THEN
    scan.chores := scan.chores + fenceq.fail_expired(out_of_attempts);
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.screen_expired IS
  'Internal. Drops from the locked jobs those whose last attempt has expired, which it fails, and '
  'the suspects beyond max_suspects, which it counts down.';

CREATE FUNCTION fenceq.fail_expired(jobs tid[]) RETURNS int
LANGUAGE plpgsql AS $$
DECLARE
  affordable tid[] := fenceq.within_bytes(jobs);
  chores int := CASE WHEN affordable = jobs THEN cardinality(jobs) ELSE 1000 END;
  in_doubt tid[];
  awaited bigint[];
BEGIN
  jobs := fenceq.end_expired_claims(affordable);
  SELECT array_agg(c.job) FILTER (WHERE c.in_doubt), array_agg(c.job) FILTER (WHERE NOT c.in_doubt)
  INTO in_doubt, jobs
  FROM (SELECT j.ctid AS job,
               (SELECT d.in_doubt OR d.open_epoch IS NOT NULL FROM fenceq.delivery d
                WHERE d.job_id = j.id) IS TRUE AS in_doubt
        FROM fenceq.live_job j WHERE j.ctid = ANY (jobs) OFFSET 0) c;
  PERFORM fenceq.begin_hold(in_doubt);
  awaited := fenceq.move_to_history(jobs, 'failed', NULL, NULL);
  RETURN chores + fenceq.settle_dependents(awaited, 1000);
END $$;
COMMENT ON FUNCTION fenceq.fail_expired IS
  'Internal. Fails locked jobs whose last attempt has expired. A delivery that may have arrived '
  'is held instead, since no attempt is left to hold it. Returns how many chores that counts as.';
