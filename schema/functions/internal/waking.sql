-- Waking idle workers. NOTIFY makes the commits of all that send it take turns, so it is sent only
-- if a claim has come back short since the last one.

CREATE FUNCTION fenceq.set_wakeup(queue text, wanted boolean) RETURNS boolean
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  was_wanted boolean;
BEGIN
  -- The table is only appended to, and read from its end, so nobody waits for a row here.
  SELECT w.wanted INTO was_wanted FROM fenceq.wakeup w
  WHERE w.queue = queue ORDER BY w.seq DESC LIMIT 1;
  IF coalesce(was_wanted, false) = wanted THEN
    RETURN false;
  END IF;
  INSERT INTO fenceq.wakeup (queue, wanted) VALUES (queue, wanted);
  RETURN true;
END $$;
COMMENT ON FUNCTION fenceq.set_wakeup IS
  'Internal. Records whether a worker wants to hear of the queue''s next job. True if that is a '
  'change.';

CREATE FUNCTION fenceq.may_notify() RETURNS boolean LANGUAGE sql STABLE
RETURN nullif(current_setting('fenceq.notify', true), '')::boolean IS NOT FALSE;
COMMENT ON FUNCTION fenceq.may_notify IS 'Internal. False if the setting fenceq.notify is off.';

CREATE FUNCTION fenceq.wake(queue text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  -- A worker may go idle between our check and our commit. This lock lets its next_due see that
  -- a silent transaction is still open.
  announced boolean := pg_try_advisory_xact_lock_shared(1717920770, hashtext(queue) & 63);
BEGIN
  IF NOT fenceq.may_notify() THEN
    RETURN;
  END IF;
  -- An older snapshot may miss a worker's wish, so above READ COMMITTED we always notify.
  IF announced AND current_setting('transaction_isolation') = 'read committed' THEN
    IF NOT fenceq.set_wakeup(queue, false) THEN
      RETURN;
    END IF;
  END IF;
  PERFORM pg_notify('fenceq', queue);
END $$;
COMMENT ON FUNCTION fenceq.wake IS
  'Internal. Tells waiting workers, at commit, that the queue may have a job for them, unless '
  'fenceq.notify is off.';

CREATE FUNCTION fenceq.tell_workers(jobs tid[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM pg_notify('fenceq_revoked', j.id::text) FROM fenceq.live_job j
  WHERE j.ctid = ANY (jobs) AND fenceq.may_notify();
END $$;
COMMENT ON FUNCTION fenceq.tell_workers IS
  'Internal. Announces, at commit, that these running jobs are taken from their workers. It is a '
  'hint: a worker that hears it renews at once, and goes by that verdict.';

CREATE FUNCTION fenceq.silent_commit_ahead(queue text) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  free boolean;
BEGIN
  free := pg_try_advisory_xact_lock(1717920770, hashtext(queue) & 63);
  RAISE SQLSTATE 'QF999'; -- rolls this block back, which gives up the lock
EXCEPTION WHEN SQLSTATE 'QF999' THEN
  RETURN NOT free;
END $$;
COMMENT ON FUNCTION fenceq.silent_commit_ahead IS
  'Internal. Whether an open transaction has called wake, and may commit without a NOTIFY.';

CREATE FUNCTION fenceq.next_in_line(queue text, kind_hash int, kind text) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
DECLARE
  clock timestamptz := clock_timestamp();
  due timestamptz;
  passed int := -101;
  job record;
BEGIN
  -- Within a priority: the leases at its head, up to its first job that is pending or expired.
  <<priorities>>
  LOOP
    FOR job IN
      SELECT j.priority, j.run_at, j.lease_until FROM fenceq.live_job j
      WHERE fenceq.in_line(j, queue) AND fenceq.is_of_kind(j, kind_hash, kind)
        AND j.priority > passed
      ORDER BY j.priority, j.run_at
    LOOP
      due := least(due, coalesce(job.lease_until, job.run_at));
      passed := job.priority;
      CONTINUE priorities WHEN job.lease_until IS NULL OR job.lease_until <= clock;
    END LOOP;
    RETURN due;
  END LOOP;
END $$;
COMMENT ON FUNCTION fenceq.next_in_line IS
  'Internal. The earliest time at which a job of that kind in the line may run.';

CREATE FUNCTION fenceq.parked_job_may_run(q fenceq.queue_rules, kinds text[]) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF q.changed THEN
    RETURN EXISTS (SELECT FROM fenceq.live_job j WHERE j.queue = q.name AND j.parked);
  ELSIF q.ordered THEN
    -- If there are more keys than one claim looks at, the next claim has work in any case.
    RETURN (SELECT count(*) = 1000 OR bool_or(k.parked) IS TRUE
            FROM fenceq.idle_watched_keys(q.name) k);
  ELSIF q.max_running_per_key IS NOT NULL AND NOT fenceq.uses_turns(q) THEN
    RETURN fenceq.parked_with_room(q, kinds) <> '{}';
  END IF;
  RETURN false;
END $$;
COMMENT ON FUNCTION fenceq.parked_job_may_run IS
  'Internal. Whether the next claim may find a parked job whose key has room.';

CREATE FUNCTION fenceq.due_in_line(queue text, kind_hash int, kind text) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
DECLARE
  passed int := -101;
  run_at timestamptz;
BEGIN
  LOOP
    SELECT j.priority, j.run_at INTO passed, run_at FROM fenceq.live_job j
    WHERE fenceq.in_line(j, queue) AND fenceq.is_of_kind(j, kind_hash, kind)
      AND j.priority > passed
    ORDER BY j.priority, j.run_at LIMIT 1;
    EXIT WHEN NOT FOUND OR run_at <= clock_timestamp();
  END LOOP;
  RETURN FOUND;
END $$;
COMMENT ON FUNCTION fenceq.due_in_line IS
  'Internal. Whether a job of that kind in the line is due or running.';
