-- The state machine: one function for each change of a job's state. docs/design.md has the diagram.
--
-- These functions check nothing. Their callers have locked the rows, and name them by ctid, which
-- spares an index lookup and is stable until the holder of the lock changes the row. So a function
-- returns the new ctids if its callers go on.
--
-- A job is born pending, in insert_jobs. line.sql hides and shows jobs without changing their state.

-- pending -> waiting
CREATE FUNCTION fenceq.begin_waiting(job_ids bigint[], blockers int[]) RETURNS void
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
BEGIN
  FOR i IN 1 .. cardinality(job_ids) LOOP
    UPDATE fenceq.live_job j
    SET state = 'waiting', hidden_until = 'infinity', blockers = blockers[i]
    WHERE j.id = job_ids[i];
  END LOOP;
END $$;
COMMENT ON FUNCTION fenceq.begin_waiting IS
  'Internal. Makes each of the new jobs wait for the number of dependencies beside it.';

-- waiting -> pending, with the last dependency
CREATE FUNCTION fenceq.count_off(jobs tid[], ended int) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  clock timestamptz := clock_timestamp();
  queues text[];
BEGIN
  UPDATE fenceq.live_job j SET blockers = j.blockers - ended
  WHERE j.ctid = ANY (jobs) AND j.blockers > ended;
  WITH due AS (
    UPDATE fenceq.live_job j
    SET state = 'pending', hidden_until = NULL, blockers = 0, run_at = greatest(j.run_at, clock)
    WHERE j.ctid = ANY (jobs) RETURNING j.queue)
  SELECT array_agg(DISTINCT d.queue) INTO queues FROM due d;
  PERFORM fenceq.wake(q) FROM unnest(queues) q;
END $$;
COMMENT ON FUNCTION fenceq.count_off IS
  'Internal. Counts that many ended dependencies off each waiting job. With none left it is due.';

-- pending -> running; running -> running for a takeover; waiting -> running at a wait's deadline
CREATE FUNCTION fenceq.start_jobs(q fenceq.queue_rules, jobs tid[], owner text, lease interval)
RETURNS SETOF fenceq.claim_row LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  clock timestamptz := clock_timestamp();
  deadline timestamptz := clock + lease;
BEGIN
  IF q.limited THEN
    PERFORM fenceq.record_starts(q, jobs, clock);
  END IF;
  RETURN QUERY
  UPDATE fenceq.live_job j
  SET state = 'running', outcome = NULL, owner = owner, attempt = j.attempt + 1,
      -- A counter would go back with a restored database. The clock does not. It is read anew, so
      -- that started_at does not give the epoch away.
      epoch = greatest(j.epoch + 1, (date_part('epoch', clock_timestamp()) * 1e6::float8)::bigint),
      started_at = clock, lease_until = deadline, lease = lease, parked = NULL,
      waiting_step = NULL,
      -- Limits count the hidden leases. Elsewhere no indexed column changes: a HOT update.
      hidden_until = CASE WHEN q.limited THEN deadline END,
      last_error = CASE WHEN j.state = 'running'
                        THEN fenceq.expiry_error(j.id, j.started_at, j.lease_until)
                        ELSE j.last_error END
  -- A deadline may have passed since the job was picked. Its notice will end the job.
  WHERE j.ctid = ANY (jobs) AND NOT fenceq.is_late(j, clock)
  RETURNING j.id, j.epoch, j.queue COLLATE "default", j.kind COLLATE "default", j.args,
            coalesce(j.metadata, '{}'), j.checkpoint, j.attempt, j.max_attempts, j.lease_until,
            j.priority, j.run_at,
            j.attempt = j.max_attempts AND j.attempt > 1
              AND fenceq.last_claim_expired(j.id) AS suspect,
            coalesce(j.steps, 0), j.parent_id, j.created_at;
END $$;
COMMENT ON FUNCTION fenceq.start_jobs IS
  'Internal. Gives each job a lease and a new epoch, and returns the claims.';

-- running -> running
CREATE FUNCTION fenceq.extend_leases(jobs tid[], lease interval) RETURNS timestamptz
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  clock timestamptz := clock_timestamp();
  earliest timestamptz;
BEGIN
  -- A job that runs long enough to be renewed leaves the line, so claims need not step over it.
  WITH renewed AS (
    UPDATE fenceq.live_job j
    SET (lease_until, hidden_until) = (
      SELECT deadline, deadline
      FROM coalesce(clock + lease, greatest(j.lease_until, clock + j.lease)) deadline)
    WHERE j.ctid = ANY (jobs) RETURNING j.lease_until)
  SELECT min(r.lease_until) INTO earliest FROM renewed r;
  RETURN earliest;
END $$;
COMMENT ON FUNCTION fenceq.extend_leases IS
  'Internal. Renews running jobs, and returns the earliest of their deadlines.';

-- running -> running
CREATE FUNCTION fenceq.store_checkpoints(jobs tid[], checkpoints jsonb[]) RETURNS tid[]
LANGUAGE plpgsql AS $$
BEGIN
  WITH stored AS (
    UPDATE fenceq.live_job j SET checkpoint = i.checkpoint
    FROM unnest(jobs, checkpoints) AS i (job, checkpoint) WHERE j.ctid = i.job RETURNING j.ctid)
  SELECT array_agg(s.ctid) INTO jobs FROM stored s;
  RETURN jobs;
END $$;
COMMENT ON FUNCTION fenceq.store_checkpoints IS
  'Internal. Gives each job the checkpoint beside it.';

-- running -> running
CREATE FUNCTION fenceq.store_steps(jobs tid[], names text[], results jsonb[], status text)
RETURNS timestamptz LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  clock timestamptz := clock_timestamp();
  earliest timestamptz;
BEGIN
  -- Unlike extend_leases, this leaves a job in the line: a HOT update, for workflows of quick steps.
  WITH renewed AS (
    UPDATE fenceq.live_job j
    SET steps = coalesce(j.steps, 0) + 1, attempt = 1,
        lease_until = greatest(j.lease_until, clock + j.lease),
        hidden_until = CASE WHEN j.hidden_until IS NOT NULL
                            THEN greatest(j.lease_until, clock + j.lease) END
    FROM unnest(jobs, names, results) AS i (job, name, result) WHERE j.ctid = i.job
    RETURNING j.id, j.steps, j.lease_until, i.name, i.result
  ), saved AS (
    INSERT INTO fenceq.saved_step (job_id, saved_at, position, step, status, result)
    SELECT r.id, clock, r.steps, r.name, status, r.result FROM renewed r)
  SELECT min(r.lease_until) INTO earliest FROM renewed r;
  RETURN earliest;
END $$;
COMMENT ON FUNCTION fenceq.store_steps IS
  'Internal. Saves for each job the step beside it, forgives its failures so far and renews its '
  'lease. Returns the earliest of their deadlines.';

-- running -> running, with the lease over
CREATE FUNCTION fenceq.cut_lease(job tid) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  job_queue text;
BEGIN
  UPDATE fenceq.live_job j
  SET lease_until = least(j.lease_until, clock_timestamp() - interval '1 microsecond'),
      hidden_until = NULL, parked = NULL
  WHERE j.ctid = job RETURNING j.queue INTO job_queue;
  PERFORM fenceq.wake(job_queue);
END $$;
COMMENT ON FUNCTION fenceq.cut_lease IS 'Internal. Moves a running job''s deadline into the past.';

-- running -> pending
CREATE FUNCTION fenceq.end_claims(jobs tid[], outcome text, error text, delay interval = NULL)
RETURNS tid[] LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  refund int := CASE WHEN outcome IN ('released', 'suspended') THEN 1 ELSE 0 END;
  queues text[];
BEGIN
  PERFORM fenceq.record_claims(jobs, outcome, error);
  WITH ended AS (
    UPDATE fenceq.live_job j
    SET state = 'pending', outcome = outcome, owner = NULL, lease_until = NULL,
        hidden_until = NULL, parked = NULL, attempt = j.attempt - refund,
        last_error = CASE WHEN outcome = 'expired'
                          THEN fenceq.expiry_error(j.id, j.started_at, j.lease_until)
                          ELSE coalesce(error, j.last_error) END,
        run_at = coalesce(clock_timestamp() + delay, j.run_at)
    WHERE j.ctid = ANY (jobs) RETURNING j.ctid, j.queue)
  SELECT array_agg(e.ctid), array_agg(DISTINCT e.queue) INTO jobs, queues FROM ended e;
  PERFORM fenceq.wake(q) FROM unnest(queues) q;
  RETURN jobs;
END $$;
COMMENT ON FUNCTION fenceq.end_claims IS
  'Internal. Ends the claims on running jobs without finishing them. With no delay, each job '
  'keeps its place in the line.';

-- pending -> waiting
CREATE FUNCTION fenceq.suspend_job(job tid, step text, deadline timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  -- With a deadline it stands in the line like a scheduled job, so that a mere claim fires it.
  UPDATE fenceq.live_job j
  SET state = 'waiting', waiting_step = step, run_at = coalesce(deadline, j.run_at),
      hidden_until = CASE WHEN deadline IS NULL THEN timestamptz 'infinity' END
  WHERE j.ctid = job;
END $$;
COMMENT ON FUNCTION fenceq.suspend_job IS
  'Internal. Makes a job whose claim has ended wait in that step, until the deadline if it has one.';

-- waiting -> pending
CREATE FUNCTION fenceq.resume_jobs(jobs tid[]) RETURNS tid[]
LANGUAGE plpgsql AS $$
DECLARE
  clock timestamptz := clock_timestamp();
  queues text[];
BEGIN
  WITH due AS (
    UPDATE fenceq.live_job j
    SET state = 'pending', waiting_step = NULL, run_at = clock, hidden_until = NULL, parked = NULL
    WHERE j.ctid = ANY (jobs) RETURNING j.ctid, j.queue)
  SELECT array_agg(d.ctid), array_agg(DISTINCT d.queue) INTO jobs, queues FROM due d;
  PERFORM fenceq.wake(q) FROM unnest(queues) q;
  RETURN jobs;
END $$;
COMMENT ON FUNCTION fenceq.resume_jobs IS 'Internal. Makes suspended jobs due now.';

-- pending -> pending
CREATE FUNCTION fenceq.make_due(job tid, keep_checkpoint boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  job_queue text;
BEGIN
  UPDATE fenceq.live_job j
  SET run_at = least(j.run_at, clock_timestamp()),
      checkpoint = CASE WHEN keep_checkpoint THEN j.checkpoint END,
      steps = CASE WHEN keep_checkpoint THEN j.steps END
  WHERE j.ctid = job RETURNING j.queue INTO job_queue;
  PERFORM fenceq.wake(job_queue);
END $$;
COMMENT ON FUNCTION fenceq.make_due IS 'Internal. Makes a pending job due now.';

-- pending -> pending, and waiting -> waiting
CREATE FUNCTION fenceq.rewrite_job(job tid, args jsonb, metadata jsonb, run_at timestamptz)
RETURNS void LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  job_queue text;
BEGIN
  UPDATE fenceq.live_job j
  SET args = args, metadata = nullif(metadata, '{}'), run_at = run_at, parked = NULL,
      hidden_until = CASE WHEN j.parked IS NULL THEN j.hidden_until END
  WHERE j.ctid = job RETURNING j.queue INTO job_queue;
  PERFORM fenceq.wake(job_queue);
END $$;
COMMENT ON FUNCTION fenceq.rewrite_job IS
  'Internal. Gives a job that has not started another payload and due time.';

-- any state but running stays as it is
CREATE FUNCTION fenceq.relocate_job(job tid, queue text, priority int, run_at timestamptz)
RETURNS void LANGUAGE plpgsql AS $$
#variable_conflict use_variable
BEGIN
  UPDATE fenceq.live_job j
  SET queue = queue, priority = priority, run_at = run_at, parked = NULL, blocks_key = NULL,
      hidden_until = CASE WHEN j.parked IS NULL THEN j.hidden_until END
  WHERE j.ctid = job;
  PERFORM fenceq.wake(queue);
END $$;
COMMENT ON FUNCTION fenceq.relocate_job IS 'Internal. Gives a job another place in the line.';

-- pending -> uncertain
CREATE FUNCTION fenceq.begin_hold(jobs tid[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  UPDATE fenceq.live_job j SET state = 'uncertain', hidden_until = 'infinity'
  WHERE j.ctid = ANY (jobs);
END $$;
COMMENT ON FUNCTION fenceq.begin_hold IS
  'Internal. Holds deliveries whose claims have just ended, until an operator decides.';

-- uncertain -> pending
CREATE FUNCTION fenceq.end_hold(job tid) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  job_queue text;
BEGIN
  UPDATE fenceq.live_job j
  SET state = 'pending', hidden_until = NULL, run_at = clock_timestamp(),
      attempt = least(j.attempt, j.max_attempts - 1)
  WHERE j.ctid = job RETURNING j.queue INTO job_queue;
  PERFORM fenceq.wake(job_queue);
END $$;
COMMENT ON FUNCTION fenceq.end_hold IS
  'Internal. Makes a held delivery due now, with at least one attempt left.';

-- running -> done; any other live state -> done, failed or cancelled
CREATE FUNCTION fenceq.move_to_history(jobs tid[], state text, results jsonb, error text)
RETURNS bigint[] LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  clock timestamptz := clock_timestamp();
  xact xid8 := pg_current_xact_id();
  awaited bigint[];
  blocking bigint[];
  parents bigint[];
  cancelled bigint[];
  queues text[];
BEGIN
  WITH gone AS (
    DELETE FROM fenceq.live_job j WHERE j.ctid = ANY (jobs) RETURNING j.*
  ), kept AS (
    INSERT INTO fenceq.ended_job (
      id, run_at, created_at, started_at, epoch, attempt, max_attempts, priority, queue, kind,
      owner, args, metadata, unique_key, unique_while, concurrency_key, run_regardless, checkpoint,
      finished_at, ended_by, state, outcome, result, last_error)
    SELECT g.id, g.run_at, g.created_at, g.started_at, g.epoch, g.attempt, g.max_attempts,
           g.priority, g.queue, g.kind, g.owner, g.args, g.metadata, g.unique_key, g.unique_while,
           g.concurrency_key, g.run_regardless, g.checkpoint,
           clock, xact, state, CASE WHEN g.state = 'running' THEN 'finished' ELSE g.outcome END,
           CASE WHEN results IS NOT NULL THEN results -> g.id::text END,
           coalesce(error, g.last_error)
    FROM gone g)
  SELECT array_agg(g.id) FILTER (WHERE g.awaited),
         array_agg(g.id) FILTER (WHERE g.blocks_key),
         array_agg(g.parent_id) FILTER (WHERE g.parent_id IS NOT NULL),
         array_agg(g.id) FILTER (WHERE state = 'cancelled'),
         array_agg(DISTINCT g.queue)
           FILTER (WHERE g.hidden_until IS NOT NULL OR g.concurrency_key IS NOT NULL)
  INTO awaited, blocking, parents, cancelled, queues FROM gone g;

  IF parents IS NOT NULL THEN
    PERFORM fenceq.count_children(parents, state, 1);
  END IF;
  IF cancelled IS NOT NULL THEN
    PERFORM fenceq.doom_children(cancelled);
  END IF;
  -- Under a limit, the end of one job lets another start.
  IF blocking IS NOT NULL THEN
    PERFORM fenceq.watch_keys_of(blocking);
  END IF;
  IF queues IS NOT NULL THEN
    PERFORM fenceq.wake(q.name) FROM fenceq.queue_setting q
    WHERE q.name = ANY (queues) AND q.limited;
  END IF;
  RETURN awaited;
END $$;
COMMENT ON FUNCTION fenceq.move_to_history IS
  'Internal. Moves jobs to ended_job, with results from an object keyed by id. Returns the ids of '
  'those that others depend on, or NULL. A job that is still running is finished by its claim.';

-- failed -> cancelled
CREATE FUNCTION fenceq.cancel_failed(job tid) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  job_ids bigint[];
  parents bigint[];
BEGIN
  UPDATE fenceq.ended_job j SET state = 'cancelled', finished_at = clock_timestamp()
  WHERE j.ctid = job RETURNING ARRAY[j.id] INTO job_ids;
  parents := ARRAY(SELECT c.parent_id FROM fenceq.child_job c WHERE c.job_id = job_ids[1]);
  PERFORM fenceq.count_children(parents, 'failed', -1), fenceq.count_children(parents, 'cancelled', 1);
  PERFORM fenceq.doom_children(job_ids);
END $$;
COMMENT ON FUNCTION fenceq.cancel_failed IS 'Internal. Makes a failed job a cancelled one.';

-- failed or cancelled -> pending
CREATE FUNCTION fenceq.move_from_history(job_id bigint, keep_checkpoint boolean) RETURNS void
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  parent_id bigint := (SELECT c.parent_id FROM fenceq.child_job c WHERE c.job_id = job_id);
  job_queue text;
BEGIN
  IF parent_id IS NOT NULL THEN
    PERFORM fenceq.count_children(ARRAY[parent_id], j.state, -1)
    FROM fenceq.ended_job j WHERE j.id = job_id;
  END IF;
  -- The epoch and its outcome stay: the next epoch is greater, and the last claim keeps its verdict.
  WITH gone AS (DELETE FROM fenceq.ended_job j WHERE j.id = job_id RETURNING j.*)
  INSERT INTO fenceq.live_job AS j (
    id, created_at, max_attempts, priority, queue, kind, args, metadata, unique_key, unique_while,
    concurrency_key, run_regardless, last_error, outcome, epoch,
    run_at, state, attempt, checkpoint, parent_id, steps, awaited)
  SELECT g.id, g.created_at, g.max_attempts, g.priority, g.queue, g.kind, g.args, g.metadata,
         g.unique_key, g.unique_while, g.concurrency_key, g.run_regardless, g.last_error,
         g.outcome, g.epoch,
         clock_timestamp(), 'pending', 0, CASE WHEN keep_checkpoint THEN g.checkpoint END,
         parent_id,
         (SELECT max(s.position) FROM fenceq.saved_step s WHERE s.job_id = g.id AND keep_checkpoint),
         (SELECT true FROM fenceq.dependency d WHERE d.depends_on = g.id AND d.open LIMIT 1)
  FROM gone g RETURNING j.queue INTO job_queue;
  PERFORM fenceq.wake(job_queue);
END $$;
COMMENT ON FUNCTION fenceq.move_from_history IS
  'Internal. Moves an ended job back to live_job, due now and with fresh attempts.';
