-- Steps, and the one way in which a job waits for a timer, a signal or its children.

CREATE FUNCTION fenceq.step_verdict(job tid, step text, saved_before int) RETURNS text
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
BEGIN
  RETURN (
    SELECT CASE WHEN coalesce(j.steps, 0) < saved_before THEN 'rewound'
                WHEN j.steps IS NULL THEN 'accepted'
                WHEN (SELECT true FROM fenceq.saved_step s WHERE s.job_id = j.id AND s.step = step)
                  THEN 'saved'
                WHEN j.steps >= 10000 THEN 'full'
                ELSE 'accepted'
           END
    FROM fenceq.live_job j WHERE j.ctid = job);
END $$;
COMMENT ON FUNCTION fenceq.step_verdict IS
  'Internal. Whether a job that has passed the fence may save that step, or else why not.';

CREATE FUNCTION fenceq.refuse_step(job_id bigint, step text, verdict text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  IF verdict = 'saved' THEN
    RAISE USING ERRCODE = 'QF004', HINT = 'That commit stands. get_steps returns its result.',
      MESSAGE = format('job %s has already saved the step %L', job_id, step);
  ELSIF verdict = 'rewound' THEN
    RAISE USING ERRCODE = 'QF001', DETAIL = verdict, HINT = 'Stop, and drop the work.',
      MESSAGE = format('the lease on job %s is lost: the database lacks steps that it saved', job_id);
  END IF;
  RAISE program_limit_exceeded USING
    MESSAGE = format('job %s has reached the limit of 10000 steps', job_id);
END $$;
COMMENT ON FUNCTION fenceq.refuse_step IS 'Internal. Raises for a verdict of step_verdict.';

CREATE FUNCTION fenceq.add_step(
  job tid, job_id bigint, step text, status text, result jsonb, saved_before int)
RETURNS timestamptz LANGUAGE plpgsql AS $$
DECLARE
  verdict text := fenceq.step_verdict(job, step, saved_before);
BEGIN
  IF verdict <> 'accepted' THEN
    PERFORM fenceq.refuse_step(job_id, step, verdict);
  END IF;
  RETURN fenceq.store_steps(ARRAY[job], ARRAY[step], ARRAY[result], status);
END $$;
COMMENT ON FUNCTION fenceq.add_step IS
  'Internal. Saves a step of a job that has passed the fence, or raises. Returns its deadline.';

CREATE VIEW fenceq.open_wait AS
SELECT w.job_id, w.step, w.waits_for, w.signal, w.deadline,
       (CASE w.waits_for
          WHEN 'signal' THEN (SELECT true FROM fenceq.unread_signal s
                              WHERE s.job_id = w.job_id AND s.signal = w.signal LIMIT 1) IS TRUE
          WHEN 'children' THEN (
            SELECT coalesce(sum(CASE c.event WHEN 'added' THEN c.children ELSE -c.children END), 0)
            FROM fenceq.child_count c WHERE c.parent_id = w.job_id) = 0
          ELSE false
        END)::boolean AS is_over
FROM fenceq.job_wait w;
COMMENT ON VIEW fenceq.open_wait IS 'Private. job_wait, and whether each wait is worth a replay.';
COMMENT ON COLUMN fenceq.open_wait.is_over IS 'True if its signal has come or its children have ended.';
SELECT fenceq.copy_comments('fenceq.open_wait', 'fenceq.job_wait');

CREATE FUNCTION fenceq.answer_wait(wait fenceq.job_wait) RETURNS fenceq.await_row
LANGUAGE plpgsql AS $$
DECLARE
  -- Read first, so that nothing which commits before the deadline is missed below.
  time_is_up boolean := wait.deadline <= clock_timestamp();
  progress fenceq.progress_row;
  result jsonb;
BEGIN
  IF wait.waits_for = 'timer' AND time_is_up THEN
    RETURN ('done'::text, NULL::jsonb);
  ELSIF wait.waits_for = 'signal' THEN
    -- A signal that was sent after the deadline is late, however long the workers were away.
    DELETE FROM fenceq.unread_signal s
    WHERE s.ctid = (SELECT f.ctid FROM fenceq.unread_signal f
                    WHERE f.job_id = wait.job_id AND f.signal = wait.signal ORDER BY f.seq LIMIT 1)
      AND (wait.deadline IS NULL OR s.sent_at <= wait.deadline)
    RETURNING s.payload INTO result;
    IF FOUND THEN
      RETURN ('done'::text, result);
    END IF;
  ELSIF wait.waits_for = 'children' THEN
    progress := fenceq.progress_of(wait.job_id);
    result := to_jsonb(progress);
    IF progress.unfinished = 0 THEN
      RETURN ('done'::text, result);
    END IF;
  END IF;
  IF time_is_up THEN
    RETURN ('timed_out'::text, result);
  END IF;
  RETURN ('suspended'::text, NULL::jsonb);
END $$;
COMMENT ON FUNCTION fenceq.answer_wait IS
  'Internal. How the wait of a locked job stands. It consumes the signal that it returns.';

CREATE FUNCTION fenceq.await(
  job_id bigint, epoch bigint, step text, waits_for text, signal text, timeout interval)
RETURNS fenceq.await_row LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  job tid;
  wait fenceq.job_wait;
  answer fenceq.await_row;
BEGIN
  PERFORM fenceq.check_name('step', step);
  job := fenceq.fence(job_id, epoch);
  SELECT s.status, s.result INTO answer FROM fenceq.saved_step s
  WHERE s.job_id = job_id AND s.step = step;
  IF FOUND THEN
    RETURN answer;
  END IF;

  -- The step's first call fixes its deadline.
  DELETE FROM fenceq.job_wait w WHERE w.job_id = job_id AND w.step = step RETURNING w.* INTO wait;
  wait.deadline := CASE WHEN timeout IS NOT NULL
                        THEN coalesce(wait.deadline, clock_timestamp() + timeout) END;
  wait := (job_id, wait.deadline, step, waits_for, signal);

  answer := fenceq.answer_wait(wait);
  IF answer.status = 'suspended' THEN
    PERFORM fenceq.begin_wait(job, wait);
  ELSE
    PERFORM fenceq.add_step(job, job_id, step, answer.status, answer.result, NULL);
  END IF;
  RETURN answer;
END $$;
COMMENT ON FUNCTION fenceq.await IS
  'Internal. A fenced wait. It saves its answer as a step, or suspends the job.';

CREATE FUNCTION fenceq.begin_wait(job tid, wait fenceq.job_wait) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  -- Waits that a job has begun and left count too, or fresh names would pile up for ever.
  IF (SELECT coalesce(j.steps, 0) FROM fenceq.live_job j WHERE j.ctid = job)
     + (SELECT count(*) FROM fenceq.job_wait w WHERE w.job_id = wait.job_id) >= 10000 THEN
    PERFORM fenceq.refuse_step(wait.job_id, wait.step, 'full');
  END IF;
  INSERT INTO fenceq.job_wait SELECT (wait).*;
  job := (fenceq.end_claims(ARRAY[job], 'suspended', NULL))[1];
  PERFORM fenceq.suspend_job(job, wait.step, wait.deadline),
          fenceq.forget_old_claims(wait.job_id, 'suspended');
  IF wait.waits_for <> 'timer' THEN
    PERFORM fenceq.leave_notice(wait.job_id);
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.begin_wait IS
  'Internal. Ends the claim on a job that has passed the fence, and suspends the job.';

CREATE FUNCTION fenceq.delete_steps(job_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  DELETE FROM fenceq.saved_step s WHERE s.job_id = ANY (job_ids);
  DELETE FROM fenceq.job_wait w WHERE w.job_id = ANY (job_ids);
END $$;
COMMENT ON FUNCTION fenceq.delete_steps IS 'Internal. Deletes the steps and waits of locked jobs.';

CREATE FUNCTION fenceq.delete_workflows(job_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM fenceq.delete_steps(job_ids);
  DELETE FROM fenceq.unread_signal s WHERE s.job_id = ANY (job_ids);
  DELETE FROM fenceq.signal_key k WHERE k.job_id = ANY (job_ids);
  DELETE FROM fenceq.child_count c WHERE c.parent_id = ANY (job_ids);
  DELETE FROM fenceq.child_job c WHERE c.job_id = ANY (job_ids);
  DELETE FROM fenceq.half_pruned_job h WHERE h.job_id = ANY (job_ids);
END $$;
COMMENT ON FUNCTION fenceq.delete_workflows IS
  'Internal. Deletes what the tables of workflows hold of jobs that have been deleted.';
