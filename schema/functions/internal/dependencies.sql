-- Jobs that wait for other jobs. A waiting job counts its dependencies down on its own row, whose
-- lock puts two finishes at once in order. A call that waits for the rows of several live jobs
-- takes them in the order of their ids.

CREATE FUNCTION fenceq.hold_dependencies(job_ids bigint[]) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
  this_transaction xid := pg_current_xact_id()::xid;
  live int;
  shortest interval;
  ended bigint[];
BEGIN
  LOOP
    SELECT count(*), min(h.lease) FILTER (WHERE h.state = 'running') INTO live, shortest
    FROM (SELECT j.state, j.lease FROM fenceq.live_job j
          WHERE j.id = ANY (job_ids) ORDER BY j.id FOR NO KEY UPDATE) h;
    -- A running job can be neither renewed nor taken over while we hold it.
    IF shortest IS NOT NULL THEN
      PERFORM fenceq.limit_waits(shortest);
    END IF;
    -- The write makes a finish at this moment either come first or see the new dependent, at any
    -- isolation level. Once in a transaction is enough, and each further version of the row would
    -- slow the next enqueue.
    UPDATE fenceq.live_job j SET awaited = true
    WHERE j.id = ANY (job_ids) AND (j.awaited AND j.xmin = this_transaction) IS NOT TRUE;
    -- Likewise for a pruner. A mere lock is forgotten at commit, and a pruner with an older
    -- snapshot would go ahead.
    ended := ARRAY(SELECT j.id FROM fenceq.ended_job j
                   WHERE j.id = ANY (job_ids) ORDER BY j.id FOR NO KEY UPDATE);
    UPDATE fenceq.ended_job j SET attempt = j.attempt
    WHERE j.id = ANY (ended) AND j.xmin <> this_transaction;
    -- The sum is short if a manual retry moved a job between the two tables meanwhile.
    EXIT WHEN live + cardinality(ended)
              = (SELECT count(*) FROM fenceq.any_job j WHERE j.id = ANY (job_ids));
  END LOOP;
  RETURN ended;
END $$;
COMMENT ON FUNCTION fenceq.hold_dependencies IS
  'Internal. Keeps the jobs from ending, being retried or being pruned until the transaction ends. '
  'Returns those that have ended.';

CREATE FUNCTION fenceq.add_dependencies(job_ids bigint[], depends_on bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  ended bigint[] := fenceq.hold_dependencies(depends_on);
  unknown bigint;
BEGIN
  SELECT e.parent INTO unknown FROM unnest(job_ids, depends_on) AS e (job_id, parent)
  WHERE (SELECT j.id < e.job_id FROM fenceq.any_job j WHERE j.id = e.parent) IS NOT TRUE LIMIT 1;
  IF FOUND THEN
    RAISE invalid_parameter_value USING MESSAGE = format(
      'depends_on names job %s, which is unknown or pruned', coalesce(unknown::text, 'NULL'));
  END IF;
  PERFORM fenceq.begin_waiting(array_agg(w.id), array_agg(w.blockers))
  FROM (SELECT id, count(*)::int AS blockers FROM unnest(job_ids) id GROUP BY id) w;
  INSERT INTO fenceq.dependency (job_id, depends_on, open)
  SELECT e.job_id, e.parent, true FROM unnest(job_ids, depends_on) AS e (job_id, parent);
  PERFORM fenceq.settle_dependents(ended);
END $$;
COMMENT ON FUNCTION fenceq.add_dependencies IS
  'Internal. Makes each of the new jobs wait for the job beside it in depends_on.';

CREATE FUNCTION fenceq.settle_dependents(ended bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  cancelled bigint[];
  edge record;
  job record;
BEGIN
  -- A cancellation goes down level by level, but everybody locks by id. So first lock all that it
  -- will reach.
  PERFORM FROM fenceq.live_job j WHERE j.id = ANY (ARRAY(
    WITH RECURSIVE reached (id, cancels) AS (
      SELECT e.id, true FROM fenceq.ended_job e WHERE e.id = ANY (ended) AND e.state <> 'done'
      UNION
      SELECT n.* FROM reached r, LATERAL (
        SELECT d.job_id,
               (SELECT w.run_regardless IS NOT TRUE FROM fenceq.live_job w WHERE w.id = d.job_id)
        FROM fenceq.dependency d WHERE d.depends_on = r.id AND d.open OFFSET 0) n
      WHERE r.cancels)
    SELECT r.id FROM reached r))
  ORDER BY j.id FOR NO KEY UPDATE;

  -- A loop, not recursion: a cancellation may run down a chain of any length.
  WHILE ended <> '{}' LOOP
    cancelled := '{}';
    FOR edge IN
      WITH closed AS (
        UPDATE fenceq.dependency d SET open = false WHERE d.depends_on = ANY (ended) AND d.open
        RETURNING d.job_id,
                  (SELECT format('dependency %s ended as %s', j.id, j.state) FROM fenceq.ended_job j
                   WHERE j.id = d.depends_on AND j.state <> 'done') AS reason)
      SELECT c.job_id, count(*)::int AS ended, min(c.reason) AS reason
      FROM closed c GROUP BY c.job_id ORDER BY c.job_id
    LOOP
      SELECT ARRAY[j.ctid] AS rows, j.run_regardless INTO job FROM fenceq.live_job j
      WHERE j.id = edge.job_id AND j.state = 'waiting' FOR NO KEY UPDATE;
      CONTINUE WHEN NOT FOUND;
      IF edge.reason IS NOT NULL AND job.run_regardless IS NOT TRUE THEN
        cancelled := cancelled || fenceq.move_to_history(job.rows, 'cancelled', NULL, edge.reason);
      ELSE
        PERFORM fenceq.count_off(job.rows, edge.ended);
      END IF;
    END LOOP;
    ended := cancelled;
  END LOOP;
END $$;
COMMENT ON FUNCTION fenceq.settle_dependents IS
  'Internal. Counts the ended jobs off the jobs that wait for them, which become due or are '
  'cancelled.';

CREATE FUNCTION fenceq.lock_dependents(job_ids bigint[]) RETURNS bigint[]
LANGUAGE plpgsql AS $$
BEGIN
  RETURN (
    SELECT array_agg(DISTINCT d.depends_on) FROM fenceq.dependency d
    WHERE d.depends_on = ANY (job_ids) AND d.open
      AND (SELECT j.id FROM fenceq.live_job j WHERE j.id = d.job_id FOR UPDATE SKIP LOCKED) IS NULL
      AND (SELECT j.id FROM fenceq.live_job j WHERE j.id = d.job_id) IS NOT NULL);
END $$;
COMMENT ON FUNCTION fenceq.lock_dependents IS
  'Internal. Locks the jobs that wait for these, without waiting. Returns those of job_ids that '
  'have a dependent which somebody else holds, or NULL.';
