CREATE FUNCTION fenceq.set_wakeup(queue text, wanted boolean) RETURNS boolean
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
BEGIN
  IF coalesce((SELECT w.wanted FROM fenceq.wakeup w WHERE w.queue = queue ORDER BY w.seq DESC LIMIT 1), false) = wanted THEN
    RETURN false;
  END IF;
  INSERT INTO fenceq.wakeup (queue, wanted) VALUES (queue, wanted);
  RETURN true;
END $$;
COMMENT ON FUNCTION fenceq.set_wakeup IS 'Internal. Records whether a worker wants to hear of the queue''s next job. True if that is a change.';

CREATE FUNCTION fenceq.wake(queue text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  -- A worker may go idle between this check and our commit. The shared lock
  -- lets its next_due see that a silent transaction is still open. An older
  -- snapshot may miss a request, so it always notifies.
  IF NOT pg_try_advisory_xact_lock_shared(1717920770, hashtext(queue) & 63)
     OR current_setting('transaction_isolation') <> 'read committed'
     OR fenceq.set_wakeup(queue, false) THEN
    PERFORM pg_notify('fenceq', queue);
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.wake IS 'Internal. Tells waiting workers, at commit, that the queue may have a job for them.';

CREATE FUNCTION fenceq.next_in_line(queue text, lane int, kind text) RETURNS timestamptz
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
      WHERE fenceq.in_lane(j, queue, lane, kind) AND j.priority > passed ORDER BY j.priority, j.run_at
    LOOP
      due := least(due, coalesce(job.lease_until, job.run_at));
      passed := job.priority;
      CONTINUE priorities WHEN job.lease_until IS NULL;
    END LOOP;
    RETURN due;
  END LOOP;
END $$;
COMMENT ON FUNCTION fenceq.next_in_line IS 'Internal. The earliest time at which a job in that lane, and of that kind unless it is NULL, may run.';
