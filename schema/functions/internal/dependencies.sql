CREATE FUNCTION fenceq.hold_dependencies(job_ids bigint[]) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
  live int;
  shortest interval;
  ended bigint[];
BEGIN
  LOOP
    SELECT count(*), min(h.lease) FILTER (WHERE h.state = 'running') INTO live, shortest
    FROM (SELECT j.state, j.lease FROM fenceq.live_job j WHERE j.id = ANY (job_ids) ORDER BY j.id FOR NO KEY UPDATE) h;
    -- A running job can be neither renewed nor taken over while we hold it.
    IF shortest IS NOT NULL THEN
      PERFORM fenceq.limit_waits(shortest);
    END IF;
    -- The write makes a finish at this moment either come first or see the new dependent, at any isolation level.
    -- Once in a transaction is enough, and each further version of the row would slow the next enqueue.
    UPDATE fenceq.live_job j SET awaited = true
    WHERE j.id = ANY (job_ids) AND (j.awaited AND j.xmin = pg_current_xact_id()::xid) IS NOT TRUE;
    ended := ARRAY(SELECT j.id FROM fenceq.ended_job j WHERE j.id = ANY (job_ids) ORDER BY j.id FOR NO KEY UPDATE);
    -- Likewise for a pruner. A mere lock is forgotten at commit, and one with an older snapshot would go ahead.
    UPDATE fenceq.ended_job j SET attempt = j.attempt WHERE j.id = ANY (ended) AND j.xmin <> pg_current_xact_id()::xid;
    -- The sum is short if a manual retry moved a job between the two statements.
    EXIT WHEN live + cardinality(ended) = (SELECT count(*) FROM fenceq.any_job j WHERE j.id = ANY (job_ids));
  END LOOP;
  RETURN ended;
END $$;
COMMENT ON FUNCTION fenceq.hold_dependencies IS 'Internal. Keeps the jobs from ending, being retried or being pruned until the transaction ends. Returns those that have ended.';

CREATE FUNCTION fenceq.add_dependencies(job_ids bigint[], depends_on bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  ended bigint[] := fenceq.hold_dependencies(depends_on);
  edge record;
BEGIN
  FOR edge IN
    SELECT e.job_id, count(*) AS blockers,
           (array_agg(coalesce(e.parent::text, 'NULL')) FILTER (
              WHERE (SELECT j.id < e.job_id FROM fenceq.any_job j WHERE j.id = e.parent) IS NOT TRUE))[1] AS unknown
    FROM unnest(job_ids, depends_on) AS e (job_id, parent) GROUP BY e.job_id
  LOOP
    PERFORM fenceq.check_that(edge.unknown IS NULL, format('depends_on names job %s, which is unknown or pruned', edge.unknown));
    UPDATE fenceq.live_job j SET state = 'waiting', hidden_until = 'infinity', blockers = edge.blockers WHERE j.id = edge.job_id;
  END LOOP;
  INSERT INTO fenceq.dependency SELECT e.job_id, e.parent, true FROM unnest(job_ids, depends_on) AS e (job_id, parent);
  PERFORM fenceq.settle_dependents(ended);
END $$;
COMMENT ON FUNCTION fenceq.add_dependencies IS 'Internal. Makes each of the new jobs wait for the job beside it in depends_on.';

CREATE FUNCTION fenceq.settle_dependents(ended bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  cancelled bigint[];
  edge record;
  job record;
BEGIN
  -- A cancellation goes down level by level, but everybody locks by id. So first lock all that it will reach.
  PERFORM FROM fenceq.live_job j WHERE j.id = ANY (ARRAY(
    WITH RECURSIVE reached (id, cancels) AS (
      SELECT e.id, true FROM fenceq.ended_job e WHERE e.id = ANY (ended) AND e.state <> 'done'
      UNION
      SELECT n.* FROM reached r, LATERAL (
        SELECT d.job_id, (SELECT w.run_regardless IS NOT TRUE FROM fenceq.live_job w WHERE w.id = d.job_id)
        FROM fenceq.dependency d WHERE d.depends_on = r.id AND d.open OFFSET 0) n
      WHERE r.cancels)
    SELECT r.id FROM reached r)) ORDER BY j.id FOR NO KEY UPDATE;
  -- A loop, not recursion: a cancellation may run down a chain of any length.
  WHILE ended <> '{}' LOOP
    cancelled := '{}';
    INSERT INTO fenceq.watched_key
    SELECT j.queue, j.concurrency_key FROM unnest(ended) e, LATERAL (SELECT * FROM fenceq.ended_job WHERE id = e OFFSET 0) j
    WHERE j.concurrency_key IS NOT NULL AND (SELECT q.ordered FROM fenceq.queue_setting q WHERE q.name = j.queue);
    FOR edge IN
      WITH closed AS (
        UPDATE fenceq.dependency d SET open = false WHERE d.depends_on = ANY (ended) AND d.open
        RETURNING d.job_id, (SELECT format('dependency %s ended as %s', j.id, j.state) FROM fenceq.ended_job j
                             WHERE j.id = d.depends_on AND j.state <> 'done') AS reason)
      SELECT c.job_id, count(*) AS ended, min(c.reason) AS reason FROM closed c GROUP BY c.job_id ORDER BY c.job_id
    LOOP
      UPDATE fenceq.live_job j SET blockers = j.blockers - edge.ended WHERE j.id = edge.job_id AND j.state = 'waiting'
      RETURNING j.ctid, j.queue, j.blockers, j.run_regardless INTO job;
      CONTINUE WHEN NOT FOUND;
      IF edge.reason IS NOT NULL AND job.run_regardless IS NOT TRUE THEN
        cancelled := cancelled || fenceq.move_to_history(ARRAY[job.ctid], 'cancelled', NULL, edge.reason);
      ELSIF job.blockers = 0 THEN
        UPDATE fenceq.live_job j SET state = 'pending', hidden_until = NULL, run_at = greatest(j.run_at, clock_timestamp())
        WHERE j.ctid = job.ctid;
        PERFORM fenceq.wake(job.queue);
      END IF;
    END LOOP;
    ended := cancelled;
  END LOOP;
END $$;
COMMENT ON FUNCTION fenceq.settle_dependents IS 'Internal. Counts the ended jobs off the jobs that wait for them, which become due or are cancelled. In an ordered queue, has claims watch their keys.';

CREATE FUNCTION fenceq.lock_dependents(job_ids bigint[]) RETURNS bigint[]
LANGUAGE plpgsql AS $$
BEGIN
  RETURN (
    SELECT array_agg(DISTINCT d.depends_on) FROM fenceq.dependency d
    WHERE d.depends_on = ANY (job_ids) AND d.open
      AND (SELECT j.id FROM fenceq.live_job j WHERE j.id = d.job_id FOR UPDATE SKIP LOCKED) IS NULL
      AND (SELECT j.id FROM fenceq.live_job j WHERE j.id = d.job_id) IS NOT NULL);
END $$;
COMMENT ON FUNCTION fenceq.lock_dependents IS 'Internal. Locks the jobs that wait for these, without waiting. Returns those of job_ids that have a dependent which somebody else holds, or NULL.';
