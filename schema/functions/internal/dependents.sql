-- Telling the jobs that wait for one that has ended. They become due, or are cancelled.
--
-- This never waits for a dependent's row, and stops at a budget. What is left is noted down, and
-- leftovers.sql carries on from there.

CREATE FUNCTION fenceq.settle_dependents(ended bigint[], budget int = 10000) RETURNS int
LANGUAGE plpgsql AS $$
DECLARE
  spent int := 0;
  blocked bigint[] := '{}'::bigint[];
  step record;
  closed record;
BEGIN
  -- A loop, not recursion: a cancellation may run down a chain of any length.
  WHILE ended <> '{}' AND spent < budget LOOP
    step := fenceq.next_dependencies(ended);
    ended := step.rest;
    EXIT WHEN step.edges IS NULL;
    closed := fenceq.close_dependencies(step.edges);
    IF ended[1] = ANY (closed.blocked) THEN
      ended := ended[2:];
    END IF;
    blocked := blocked || closed.blocked;
    ended := ended || closed.cancelled;
    spent := spent + greatest(step.cost, 10); -- a step has a cost of its own
    EXIT WHEN fenceq.out_of_time();
  END LOOP;

  IF ended <> '{}' OR blocked <> '{}' THEN
    INSERT INTO fenceq.unsettled_job (job_id, due_at)
    SELECT id, clock_timestamp() FROM unnest(ended) id
    UNION ALL
    SELECT id, clock_timestamp() + '100 ms' FROM unnest(blocked) id
    ON CONFLICT DO NOTHING;
  END IF;
  RETURN spent;
END $$;
COMMENT ON FUNCTION fenceq.settle_dependents IS
  'Internal. Counts the ended jobs off up to budget jobs that wait for them, and so on down a '
  'chain of cancellations. Returns how much of the budget it has spent.';

CREATE FUNCTION fenceq.next_dependencies(
  ended bigint[], OUT edges tid[], OUT cost int, OUT rest bigint[])
LANGUAGE plpgsql AS $$
DECLARE
  step CONSTANT int := 1000;
  reached int;
BEGIN
  WITH open AS (
    SELECT p.n, d.* FROM unnest(ended) WITH ORDINALITY AS p (id, n), LATERAL (
      SELECT d.ctid AS edge, d.job_id,
             (SELECT e.state <> 'done' FROM fenceq.ended_job e WHERE e.id = p.id) AS cancels
      FROM fenceq.dependency d WHERE d.depends_on = p.id AND d.open OFFSET 0) d
    LIMIT step
  ), priced AS MATERIALIZED (
    -- A cancellation copies the job to history, so each 8 KiB of it counts as one more.
    SELECT o.n, o.edge,
           1 + coalesce((SELECT fenceq.stored_bytes(j) / 8192 FROM fenceq.live_job j
                         WHERE j.id = o.job_id AND o.cancels), 0) AS price
    FROM open o)
  SELECT array_agg(t.edge), sum(t.price), max(t.n) INTO edges, cost, reached
  FROM (SELECT p.*, sum(p.price) OVER (ROWS UNBOUNDED PRECEDING) AS total FROM priced p) t
  WHERE t.total - t.price < step;
  rest := CASE WHEN cost >= step THEN ended[reached:] ELSE '{}' END;
END $$;
COMMENT ON FUNCTION fenceq.next_dependencies IS
  'Internal. One step''s worth of the open dependencies on the ended jobs, and the rest of those '
  'jobs, which may have more.';

CREATE FUNCTION fenceq.close_dependencies(edges tid[], OUT blocked bigint[], OUT cancelled bigint[])
LANGUAGE plpgsql AS $$
DECLARE
  free tid[] := ARRAY(SELECT d.ctid FROM fenceq.dependency d WHERE d.ctid = ANY (edges)
                      FOR UPDATE SKIP LOCKED);
  alike record;
BEGIN
  FOR alike IN
    WITH closed AS (
      UPDATE fenceq.dependency d SET open = false
      WHERE d.ctid = ANY (free) AND d.open IS TRUE
        AND (SELECT true FROM fenceq.ended_job e WHERE e.id = d.depends_on)
      RETURNING d.job_id, d.depends_on,
                (SELECT format('dependency %s ended as %s', e.id, e.state) FROM fenceq.ended_job e
                 WHERE e.id = d.depends_on AND e.state <> 'done') AS reason
    ), tried AS MATERIALIZED (
      SELECT c.*, w.* FROM closed c LEFT JOIN LATERAL (
        SELECT j.ctid AS job, j.run_regardless FROM fenceq.live_job j
        WHERE j.id = c.job_id AND j.state = 'waiting' FOR UPDATE SKIP LOCKED) w ON true
    ), held AS (
      INSERT INTO fenceq.uncounted_dependency (job_id, depends_on, reason)
      SELECT t.job_id, t.depends_on, t.reason FROM tried t
      WHERE t.job IS NULL AND (SELECT true FROM fenceq.live_job j WHERE j.id = t.job_id)
    ), by_job AS (
      SELECT t.job, count(*)::int AS ended,
             min(t.reason) FILTER (WHERE t.run_regardless IS NOT TRUE) AS reason
      FROM tried t WHERE t.job IS NOT NULL GROUP BY t.job)
    SELECT b.ended, b.reason, array_agg(b.job) AS jobs FROM by_job b GROUP BY 1, 2
  LOOP
    cancelled := cancelled || fenceq.tell_dependents(alike.jobs, alike.ended, alike.reason);
  END LOOP;
  -- The rows that were closed have new ctids. OFFSET keeps the planner from sorting by an index.
  blocked := ARRAY(SELECT DISTINCT o.depends_on FROM (
    SELECT d.depends_on FROM fenceq.dependency d WHERE d.ctid = ANY (edges) OFFSET 0) o);
END $$;
COMMENT ON FUNCTION fenceq.close_dependencies IS
  'Internal. Closes those of the open rows of dependency whose depends_on has ended, and tells their '
  'dependents, or notes those that are held. Returns the depends_on of the rows that it could not '
  'close, and the jobs that it has cancelled and that have dependents in turn.';

CREATE FUNCTION fenceq.tell_dependents(jobs tid[], ended int, reason text) RETURNS bigint[]
LANGUAGE plpgsql AS $$
BEGIN
  IF reason IS NOT NULL THEN
    RETURN fenceq.move_to_history(jobs, 'cancelled', NULL, reason);
  END IF;
  PERFORM fenceq.count_off(jobs, ended);
  RETURN NULL;
END $$;
COMMENT ON FUNCTION fenceq.tell_dependents IS
  'Internal. Counts that many dependencies off the locked, waiting jobs, or with a reason cancels '
  'them. Returns the cancelled ones that have dependents in turn.';

-- Two finishes with a dependent in common take turns, so that the second makes it due. They do not
-- queue on the dependent's own row, which a producer may hold for long, but on the row of its first
-- dependency.
CREATE VIEW fenceq.shared_dependent AS
SELECT d.depends_on, d.job_id,
       (SELECT min(f.depends_on) FROM fenceq.dependency f WHERE f.job_id = d.job_id) AS first,
       (SELECT j.blockers > 1 FROM fenceq.live_job j WHERE j.id = d.job_id) AS shared
FROM fenceq.dependency d WHERE d.open;
COMMENT ON VIEW fenceq.shared_dependent IS 'Private. Where the finishes of dependencies take turns.';
COMMENT ON COLUMN fenceq.shared_dependent.first IS 'The first dependency of the job that waits.';
COMMENT ON COLUMN fenceq.shared_dependent.shared IS 'True if it waits for more than one job.';
SELECT fenceq.copy_comments('fenceq.shared_dependent', 'fenceq.dependency');

CREATE FUNCTION fenceq.wait_for_dependents(job_id bigint) RETURNS void
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
BEGIN
  PERFORM (SELECT true FROM fenceq.dependency d
           WHERE d.job_id = s.job_id AND d.depends_on = s.first FOR UPDATE)
  FROM (SELECT * FROM (SELECT * FROM fenceq.shared_dependent s
                       WHERE s.depends_on = job_id LIMIT 10000) s
        WHERE s.shared ORDER BY s.job_id) s;
END $$;
COMMENT ON FUNCTION fenceq.wait_for_dependents IS
  'Internal. Waits for the open finishes that have a dependent in common with this job.';

CREATE FUNCTION fenceq.lock_dependents(job_ids bigint[]) RETURNS bigint[]
LANGUAGE plpgsql AS $$
BEGIN
  RETURN (
    SELECT array_agg(DISTINCT s.depends_on)
    FROM (SELECT * FROM fenceq.shared_dependent s WHERE s.depends_on = ANY (job_ids) LIMIT 10000) s
    WHERE CASE WHEN s.shared THEN
            (SELECT true FROM fenceq.dependency d WHERE d.job_id = s.job_id AND d.depends_on = s.first
             FOR UPDATE SKIP LOCKED) IS NULL END);
END $$;
COMMENT ON FUNCTION fenceq.lock_dependents IS
  'Internal. wait_for_dependents for many jobs, without waiting. Returns those that would have had '
  'to wait, or NULL.';
