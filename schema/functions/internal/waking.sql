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

CREATE FUNCTION fenceq.wake(queue text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  -- A worker may go idle between this check and our commit. The shared lock lets its next_due see
  -- that a silent transaction is still open. An older snapshot may miss a worker's wish, so above
  -- READ COMMITTED we always notify.
  IF pg_try_advisory_xact_lock_shared(1717920770, hashtext(queue) & 63)
     AND current_setting('transaction_isolation') = 'read committed' THEN
    IF NOT fenceq.set_wakeup(queue, false) THEN
      RETURN;
    END IF;
  END IF;
  PERFORM pg_notify('fenceq', queue);
END $$;
COMMENT ON FUNCTION fenceq.wake IS
  'Internal. Tells waiting workers, at commit, that the queue may have a job for them.';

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
  due timestamptz;
  passed int := -101;
  job record;
BEGIN
  -- Within a priority: the leases at its head, and then its first pending job.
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
      CONTINUE priorities WHEN job.lease_until IS NULL;
    END LOOP;
    RETURN due;
  END LOOP;
END $$;
COMMENT ON FUNCTION fenceq.next_in_line IS
  'Internal. The earliest time at which a job of that kind in the line may run.';

CREATE FUNCTION fenceq.parked_job_may_run(q fenceq.queue_setting, kinds text[]) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF fenceq.parked_with_room(q, kinds) <> '{}' THEN
    RETURN true;
  END IF;
  -- In a queue that has just become ordered, no key is watched until the next claim.
  RETURN q.changed AND q.ordered
     AND NOT EXISTS (SELECT FROM fenceq.watched_key w WHERE w.queue = q.name)
     AND EXISTS (SELECT FROM fenceq.live_job j WHERE j.queue = q.name AND j.parked);
END $$;
COMMENT ON FUNCTION fenceq.parked_job_may_run IS
  'Internal. Whether the next claim may find a parked job whose key has room.';
