CREATE FUNCTION fenceq.extend_leases(jobs tid[], lease interval) RETURNS timestamptz
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  clock timestamptz := clock_timestamp();
  deadline timestamptz;
BEGIN
  -- A job that runs long enough to be renewed leaves the line, so that claims need not step over it.
  WITH renewed AS (
    UPDATE fenceq.live_job j
    SET (lease_until, hidden_until) = (SELECT t, t FROM coalesce(clock + lease, greatest(j.lease_until, clock + j.lease)) t)
    WHERE j.ctid = ANY (jobs) RETURNING j.lease_until)
  SELECT min(r.lease_until) INTO deadline FROM renewed r;
  RETURN deadline;
END $$;
COMMENT ON FUNCTION fenceq.extend_leases IS 'Internal. Renews locked, running jobs, and returns the earliest of their deadlines.';

CREATE FUNCTION fenceq.record_claims(jobs tid[], outcome text, error text) RETURNS void
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
BEGIN
  INSERT INTO fenceq.past_claim (job_id, epoch, started_at, ended_at, attempt, queue, owner, outcome, error)
  SELECT j.id, j.epoch, j.started_at, CASE WHEN outcome = 'expired' THEN j.lease_until ELSE clock_timestamp() END,
         j.attempt, j.queue, j.owner, outcome, error
  FROM fenceq.live_job j WHERE j.ctid = ANY (jobs) AND j.state = 'running';
END $$;
COMMENT ON FUNCTION fenceq.record_claims IS 'Internal. Writes the claims on those of the locked jobs that are running to past_claim.';

CREATE FUNCTION fenceq.expiry_error() RETURNS text LANGUAGE sql IMMUTABLE
RETURN 'the lease expired: the worker died, stalled or was cut off';
COMMENT ON FUNCTION fenceq.expiry_error IS 'Internal. The error text of an attempt whose lease ran out.';

CREATE FUNCTION fenceq.end_claim(job tid, outcome text, error text, delay interval = NULL) RETURNS tid
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  queue text;
BEGIN
  PERFORM fenceq.record_claims(ARRAY[job], outcome, error);
  UPDATE fenceq.live_job j
  SET state = 'pending', outcome = outcome, owner = NULL, lease_until = NULL, hidden_until = NULL, parked = NULL,
      attempt = j.attempt - (outcome = 'released')::int,
      last_error = coalesce(error, j.last_error),
      run_at = coalesce(clock_timestamp() + delay, j.run_at)
  WHERE j.ctid = job RETURNING j.ctid, j.queue INTO job, queue;
  PERFORM fenceq.wake(queue);
  RETURN job;
END $$;
COMMENT ON FUNCTION fenceq.end_claim IS 'Internal. Ends the claim on a locked, running job without finishing it. The job is then pending; returns its new row.';

CREATE FUNCTION fenceq.move_to_history(jobs tid[], state text, results jsonb, error text) RETURNS bigint[]
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  clock timestamptz := clock_timestamp();
  xact xid8 := pg_current_xact_id();
  awaited bigint[];
  freed text[];
BEGIN
  WITH gone AS (
    DELETE FROM fenceq.live_job j WHERE j.ctid = ANY (jobs) RETURNING j.*
  ), kept AS (
    INSERT INTO fenceq.ended_job (
      id, run_at, created_at, finished_at, ended_by, started_at, epoch, attempt, max_attempts, priority, queue, kind,
      state, outcome, owner, args, metadata, unique_key, unique_while, concurrency_key, run_regardless,
      checkpoint, result, last_error)
    SELECT g.id, g.run_at, g.created_at, clock, xact, g.started_at, g.epoch, g.attempt, g.max_attempts, g.priority, g.queue, g.kind,
           state, CASE WHEN g.state = 'running' THEN 'finished' ELSE g.outcome END, g.owner, g.args, g.metadata,
           g.unique_key, g.unique_while, g.concurrency_key, g.run_regardless,
           g.checkpoint, CASE WHEN results IS NOT NULL THEN results -> g.id::text END, coalesce(error, g.last_error)
    FROM gone g)
  SELECT array_agg(g.id) FILTER (WHERE g.awaited),
         array_agg(DISTINCT g.queue) FILTER (WHERE g.hidden_until IS NOT NULL OR g.concurrency_key IS NOT NULL)
  INTO awaited, freed FROM gone g;

  -- Under a limit, the end of one job lets another start.
  IF freed IS NOT NULL THEN
    PERFORM fenceq.wake(q.name) FROM fenceq.queue_setting q WHERE q.name = ANY (freed) AND q.limited;
  END IF;
  RETURN awaited;
END $$;
COMMENT ON FUNCTION fenceq.move_to_history IS 'Internal. Moves locked jobs to ended_job, with results from an object keyed by id, and returns the ids of those that others depend on. A job that is still running is finished by its claim.';

CREATE FUNCTION fenceq.end_jobs(jobs tid[], state text, results jsonb = NULL) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  awaited bigint[] := fenceq.move_to_history(jobs, state, results, NULL);
BEGIN
  IF awaited IS NOT NULL THEN
    PERFORM fenceq.settle_dependents(awaited);
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.end_jobs IS 'Internal. Ends locked jobs in that state, and tells the jobs that depend on them.';
