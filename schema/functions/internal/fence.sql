-- The fence. It locks the job's row, then reads the clock, and judges the claim by one predicate.
-- The lock lasts to the end of the caller's transaction, so nothing lands between the check and
-- the effect.

CREATE FUNCTION fenceq.verdict(
  epoch bigint, latest bigint, outcome text, lease_until timestamptz, clock timestamptz)
RETURNS text LANGUAGE sql IMMUTABLE
RETURN CASE
  WHEN epoch IS DISTINCT FROM latest THEN 'superseded'
  WHEN outcome IN ('failed', 'held', 'suspended') THEN 'released'
  WHEN outcome IS NOT NULL THEN outcome
  WHEN lease_until > clock THEN 'accepted'
  ELSE 'expired'
END;
COMMENT ON FUNCTION fenceq.verdict IS
  'Internal. The fence''s predicate: how the claim with that epoch stands, given its job''s row. '
  'It holds only if the row was locked before the clock was read.';

CREATE FUNCTION fenceq.fence(job_id bigint, epoch bigint) RETURNS tid
LANGUAGE plpgsql AS $$
DECLARE
  claim record := fenceq.lock_claim(job_id, epoch);
BEGIN
  PERFORM fenceq.accept(job_id, epoch, claim.lease, claim.verdict);
  RETURN claim.job;
END $$;
COMMENT ON FUNCTION fenceq.fence IS
  'Internal. The fence. Returns the job''s row, locked to the end of the transaction, if epoch is '
  'its live claim. Otherwise raises, which aborts the transaction and all that the caller wrote.';

CREATE FUNCTION fenceq.accept(job_id bigint, epoch bigint, lease interval, verdict text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  IF verdict = 'accepted' THEN
    PERFORM fenceq.limit_waits(lease), fenceq.mark_fenced(true);
    RETURN;
  END IF;
  IF verdict <> 'finished' THEN
    RAISE USING ERRCODE = 'QF001', DETAIL = verdict, HINT = 'Stop, and drop the work.',
      MESSAGE = format('the lease on job %s is lost: epoch %s is %s', job_id, epoch, verdict);
  END IF;
  IF EXISTS (SELECT FROM fenceq.ended_job j
             WHERE j.id = job_id AND j.ended_by = pg_current_xact_id_if_assigned()
               AND j.finished_at >= now()) THEN
    RAISE invalid_parameter_value USING
      MESSAGE = format('job_id %s was already finished in this transaction', job_id);
  END IF;
  RAISE USING ERRCODE = 'QF002', DETAIL = verdict,
    HINT = 'That commit stands. Do not repeat its writes.',
    MESSAGE = format('job %s was already finished by epoch %s', job_id, epoch);
END $$;
COMMENT ON FUNCTION fenceq.accept IS
  'Internal. Lets the transaction go on as a fenced one if the verdict is accepted, or else raises.';

CREATE FUNCTION fenceq.lock_claim(
  job_id bigint, epoch bigint, OUT verdict text, OUT job tid, OUT lease interval)
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  held record;
BEGIN
  LOOP
    -- The epoch is in the WHERE clause so that a superseded claim locks nothing.
    SELECT j.ctid, j.queue, j.epoch, j.outcome, j.lease_until, j.lease INTO held
    FROM fenceq.live_job j WHERE j.id = job_id AND j.epoch = epoch FOR UPDATE;
    IF FOUND THEN
      PERFORM fenceq.check_access('worker', held.queue);
      -- Only now is the clock read: the lease may have ended during the wait for the lock.
      verdict := fenceq.verdict(epoch, held.epoch, held.outcome, held.lease_until,
                                clock_timestamp());
      job := held.ctid;
      lease := held.lease;
      RETURN;
    END IF;
    -- A statement of its own, so it sees a job that ended during that wait.
    SELECT fenceq.unlocked_verdict(job_id, epoch) INTO verdict;
    PERFORM fenceq.check_job_access('worker', job_id);
    EXIT WHEN verdict <> 'busy';
  END LOOP;
END $$;
COMMENT ON FUNCTION fenceq.lock_claim IS
  'Internal. Waits for the job''s row if epoch is its latest, and then judges the claim.';

CREATE FUNCTION fenceq.lock_claims(
  job_ids bigint[], epochs bigint[], OUT verdicts text[], OUT jobs tid[], OUT awaited bigint[])
LANGUAGE plpgsql AS $$
DECLARE
  shortest interval;
BEGIN
  PERFORM fenceq.check_that(cardinality(job_ids) = cardinality(epochs),
                            'job_ids and epochs must be arrays of one length'),
          fenceq.check_count('job_ids', cardinality(job_ids)),
          fenceq.check_job_access('worker', VARIADIC job_ids);
  -- The clock is read for each row once the subquery has locked it.
  SELECT array_agg(c.verdict),
         array_agg(CASE WHEN c.verdict = 'accepted' THEN c.job END),
         array_agg(c.id) FILTER (WHERE c.awaited AND c.verdict = 'accepted'),
         min(c.lease)
  INTO verdicts, jobs, awaited, shortest
  FROM (
    SELECT i.id, held.job, held.awaited, held.lease,
           CASE WHEN held.job IS NULL THEN fenceq.unlocked_verdict(i.id, i.epoch)
                ELSE fenceq.verdict(i.epoch, held.epoch, held.outcome, held.lease_until,
                                    clock_timestamp())
           END AS verdict
    FROM unnest(job_ids, epochs) AS i (id, epoch)
    LEFT JOIN LATERAL (
      SELECT j.ctid AS job, j.epoch, j.outcome, j.lease_until, j.lease, j.awaited
      FROM fenceq.live_job j WHERE j.id = i.id AND j.epoch = i.epoch
      FOR UPDATE SKIP LOCKED) held ON true
  ) c;
  -- A row that was taken over during that statement no longer matches, and yet it is locked.
  IF shortest IS NULL THEN
    shortest := (SELECT min(j.lease) FROM fenceq.live_job j WHERE j.id = ANY (job_ids));
  END IF;
  IF shortest IS NOT NULL THEN
    PERFORM fenceq.limit_waits(shortest);
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.lock_claims IS
  'Internal. The fence for many claims. It never waits. Returns, in input order, each verdict and '
  'the locked row of each accepted claim; and the ids of accepted jobs that others depend on.';

CREATE FUNCTION fenceq.unlocked_verdict(job_id bigint, epoch bigint) RETURNS text
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  job record;
BEGIN
  PERFORM fenceq.check_claim(job_id, epoch);
  SELECT j.epoch, j.state, j.outcome INTO job FROM fenceq.any_job j WHERE j.id = job_id;
  IF NOT FOUND THEN
    RETURN 'unknown';
  END IF;
  IF job.epoch = epoch AND job.state = 'running' THEN
    RETURN 'busy';
  END IF;
  -- A finish whose wait for a synchronous replica was cancelled is visible, yet a failover would
  -- lose it. A row lock, even one given up at once, writes WAL, so the caller's commit waits.
  IF job.epoch = epoch AND job.outcome = 'finished' THEN
    BEGIN
      PERFORM FROM fenceq.ended_job j WHERE j.id = job_id FOR KEY SHARE SKIP LOCKED;
      RAISE SQLSTATE 'QF999';
    EXCEPTION WHEN SQLSTATE 'QF999' THEN
      NULL;
    END;
  END IF;
  RETURN fenceq.verdict(epoch, job.epoch, job.outcome, NULL, NULL);
END $$;
COMMENT ON FUNCTION fenceq.unlocked_verdict IS
  'Internal. The verdict on a claim whose row could not be locked: final if the claim is over, '
  'else busy.';

CREATE FUNCTION fenceq.peek_at_claim(job_id bigint, epoch bigint, OUT created_at timestamptz)
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  verdict text;
BEGIN
  SELECT fenceq.verdict(epoch, j.epoch, j.outcome, j.lease_until, clock_timestamp()), j.created_at
  INTO verdict, created_at
  FROM fenceq.any_job j WHERE j.id = job_id AND fenceq.check_access('worker', j.queue);
  IF verdict IS DISTINCT FROM 'accepted' THEN
    PERFORM fenceq.check_claim(job_id, epoch);
    PERFORM fenceq.accept(job_id, epoch, NULL, coalesce(verdict, 'unknown')); -- raises
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.peek_at_claim IS
  'Internal. Raises as the fence does, or returns when the job was created. It locks nothing, so it '
  'is no fence, and its transaction has no commit to wait for.';

CREATE FUNCTION fenceq.limit_waits(lease interval) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  setting text;
BEGIN
  FOREACH setting IN ARRAY '{idle_in_transaction_session_timeout,lock_timeout}'::text[] LOOP
    IF current_setting(setting) = '0' OR current_setting(setting)::interval > lease THEN
      -- An assignment, which PL/pgSQL runs much faster than a PERFORM.
      setting := set_config(setting, ceil(date_part('epoch', lease) * 1000)::bigint::text, true);
    END IF;
  END LOOP;
END $$;
COMMENT ON FUNCTION fenceq.limit_waits IS
  'Internal. For the rest of the transaction, has the server cut the caller off if it idles or '
  'waits on a lock for longer than lease, which frees the rows that it holds. Never loosens the '
  'caller''s own settings.';

CREATE FUNCTION fenceq.mark_fenced(passed boolean) RETURNS text LANGUAGE sql
RETURN set_config('fenceq.fenced', CASE WHEN passed THEN 'on' ELSE 'off' END, true);
COMMENT ON FUNCTION fenceq.mark_fenced IS
  'Internal. Leaves the mark that require_fence looks for, or takes it away.';

CREATE FUNCTION fenceq.mark_if_accepted(verdicts text[]) RETURNS text LANGUAGE sql
RETURN CASE WHEN verdicts IS NOT NULL THEN fenceq.mark_fenced('accepted' = ALL (verdicts)) END;
COMMENT ON FUNCTION fenceq.mark_if_accepted IS
  'Internal. mark_fenced for a batch. A batch of no jobs changes nothing.';
