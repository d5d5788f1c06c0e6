-- Shortcuts for the commonest calls, where the cost of starting a statement outweighs its work.
--
-- Each does what the general path would do, in fewer statements, or else declines and changes
-- nothing. They repeat rules for speed alone: TestTheShortcutsAgreeWithTheGeneralPaths holds the
-- two together.

CREATE FUNCTION fenceq.has_plain_grant(access text, queue text) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
DECLARE
  caller name COLLATE "C" := current_setting('role');
BEGIN
  IF caller = 'none' THEN
    caller := session_user;
  END IF;
  IF caller = current_user THEN
    RETURN true; -- the owner
  END IF;
  PERFORM FROM fenceq.access_grant g
  WHERE g.access = access COLLATE "C" AND g.written_by = g.xmin
    AND (g.queues IS NULL OR queue COLLATE "C" = ANY (g.queues))
    AND pg_has_role(caller, g.role_oid, 'USAGE');
  RETURN FOUND;
END $$;
COMMENT ON FUNCTION fenceq.has_plain_grant IS
  'Internal. True if the caller is the owner, or a grant that was written in this database gives it '
  'that access to the queue. If false, allowed_queues decides.';

CREATE FUNCTION fenceq.add_plain_job(spec fenceq.new_job) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
  clock timestamptz := clock_timestamp();
  job_id bigint;
BEGIN
  IF num_nonnulls(spec.unique_key, spec.depends_on, spec.parent_id) > 0
     OR fenceq.has_controls(spec) THEN
    RETURN NULL;
  END IF;
  SELECT s.args, s.queue, s.priority, s.max_attempts
  INTO spec.args, spec.queue, spec.priority, spec.max_attempts
  FROM fenceq.with_defaults(spec) s WHERE fenceq.check_spec(spec);
  PERFORM fenceq.check_access('producer', spec.queue), fenceq.wake(spec.queue);
  job_id := nextval('fenceq.job_id_seq');
  INSERT INTO fenceq.live_job (
    id, created_at, state, attempt, run_at, max_attempts, priority, queue, kind, args, metadata,
    concurrency_key, run_regardless)
  VALUES (job_id, clock, 'pending', 0, coalesce(spec.run_at, clock + spec.delay, clock),
          spec.max_attempts, spec.priority, spec.queue, spec.kind, spec.args,
          nullif(spec.metadata, '{}'), spec.concurrency_key, nullif(spec.run_regardless, false));
  RETURN job_id;
END $$;
COMMENT ON FUNCTION fenceq.add_plain_job IS
  'Internal. insert_jobs for one job with no key to take and no other table to write. NULL for any other.';

CREATE FUNCTION fenceq.pick_plain_jobs(queue text, kinds text[], max_jobs int) RETURNS tid[]
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  clock timestamptz := clock_timestamp();
  -- A worker of one kind looks only at that kind's part of the line.
  only_kind text := CASE WHEN cardinality(kinds) = 1 THEN kinds[1] END;
  first_hash int := coalesce(hashtext(only_kind COLLATE "C"), -2147483648);
  last_hash int := coalesce(hashtext(only_kind COLLATE "C"), 2147483647);
  last record;
  jobs tid[];
BEGIN
  IF current_setting('transaction_isolation') <> 'read committed' OR max_jobs > 1000 THEN
    RETURN NULL;
  END IF;
  -- The last job, and none of another kind or priority before it. Backwards, since the dead
  -- entries of the line lie at its head.
  SELECT l.* INTO last
  FROM (SELECT hashtext(j.kind) AS hash, j.priority, j.kind, j.unique_while FROM fenceq.live_job j
        WHERE fenceq.in_line(j, queue) AND hashtext(j.kind) BETWEEN first_hash AND last_hash
        ORDER BY 1 DESC, 2 DESC LIMIT 1) l
  WHERE (SELECT j.priority FROM fenceq.live_job j
         WHERE fenceq.in_line(j, queue) AND (hashtext(j.kind), j.priority) < (l.hash, l.priority)
           AND hashtext(j.kind) >= first_hash
         ORDER BY hashtext(j.kind) DESC, j.priority DESC LIMIT 1) IS NULL
    AND NOT EXISTS (SELECT FROM fenceq.queue_setting s
                    WHERE s.name = queue AND (s.paused OR s.limited OR s.changed))
    AND NOT EXISTS (SELECT FROM fenceq.live_job j WHERE j.queue = queue AND j.hidden_until <= clock)
    AND NOT EXISTS (SELECT FROM fenceq.notice n WHERE n.queue = queue AND n.due_at <= clock)
    AND NOT EXISTS (SELECT FROM fenceq.unsettled_job u WHERE u.due_at <= clock)
    AND NOT EXISTS (SELECT FROM fenceq.uncounted_dependency u WHERE u.job_id > 0);
  IF NOT FOUND OR last.kind <> ALL (kinds) OR last.unique_while = 'pending' THEN
    RETURN NULL;
  END IF;

  -- A job that only the general path can judge leaves a NULL.
  jobs := ARRAY(
    SELECT CASE WHEN j.state <> 'running' AND j.kind = last.kind AND NOT fenceq.is_conditional(j)
                THEN j.ctid END
    FROM fenceq.live_job j
    WHERE fenceq.in_line(j, queue) AND hashtext(j.kind) = last.hash AND j.priority = last.priority
      AND j.run_at <= clock AND fenceq.may_run(j, clock)
    ORDER BY j.run_at, j.id LIMIT max_jobs FOR UPDATE SKIP LOCKED);
  IF array_position(jobs, NULL) IS NOT NULL THEN
    RETURN NULL;
  END IF;
  RETURN fenceq.within_bytes(jobs);
END $$;
COMMENT ON FUNCTION fenceq.pick_plain_jobs IS
  'Internal. pick_in_line for a claim from the head of a queue with no limits and no chores, whose '
  'line holds one kind and one priority. NULL for any other.';

CREATE FUNCTION fenceq.finish_plain_job(job_id bigint, epoch bigint, result jsonb) RETURNS boolean
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  job fenceq.live_job;
  clock timestamptz;
BEGIN
  -- The DELETE is the fence's lock. A refusal below raises, which undoes it.
  DELETE FROM fenceq.live_job j
  WHERE j.id = job_id AND j.epoch = epoch AND j.state = 'running'
    -- In this form the planner cannot take it for the condition of live_job_line, and scan that.
    AND num_nonnulls(j.awaited, j.concurrency_key, j.hidden_until, j.parent_id) = 0
  RETURNING j.* INTO job;
  IF NOT FOUND THEN
    RETURN false;
  END IF;
  clock := clock_timestamp();
  PERFORM fenceq.check_access('worker', job.queue),
          fenceq.accept(job_id, epoch, job.lease,
                        fenceq.verdict(epoch, job.epoch, job.outcome, job.lease_until, clock));
  INSERT INTO fenceq.ended_job (
    id, run_at, created_at, started_at, epoch, attempt, max_attempts, priority, queue, kind, owner,
    args, metadata, unique_key, unique_while, run_regardless, checkpoint, last_error,
    finished_at, ended_by, state, outcome, result)
  VALUES (job.id, job.run_at, job.created_at, job.started_at, job.epoch, job.attempt,
          job.max_attempts, job.priority, job.queue, job.kind, job.owner, job.args, job.metadata,
          job.unique_key, job.unique_while, job.run_regardless, job.checkpoint, job.last_error,
          clock, pg_current_xact_id(), 'done', 'finished', result);
  RETURN true;
END $$;
COMMENT ON FUNCTION fenceq.finish_plain_job IS
  'Internal. The fence and move_to_history for a running job whose end concerns no other job. False '
  'for any other.';

CREATE FUNCTION fenceq.add_new_step(job tid, step text, result jsonb, saved_before int)
RETURNS timestamptz LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  clock timestamptz := clock_timestamp();
  deadline timestamptz;
BEGIN
  INSERT INTO fenceq.saved_step (job_id, saved_at, position, step, status, result)
  SELECT j.id, clock, coalesce(j.steps, 0) + 1, step, 'done', result FROM fenceq.live_job j
  WHERE j.ctid = job AND num_nulls(j.hidden_until) = 1
    AND coalesce(j.steps, 0) BETWEEN coalesce(saved_before, 0) AND 9999
  ON CONFLICT DO NOTHING;
  IF FOUND THEN
    UPDATE fenceq.live_job j
    SET steps = coalesce(j.steps, 0) + 1, attempt = 1,
        lease_until = greatest(j.lease_until, clock + j.lease)
    WHERE j.ctid = job RETURNING j.lease_until INTO deadline;
  END IF;
  RETURN deadline;
END $$;
COMMENT ON FUNCTION fenceq.add_new_step IS
  'Internal. add_step for a job in the line and a step that will be accepted. NULL for any other.';
