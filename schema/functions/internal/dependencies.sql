-- Making jobs wait for other jobs. dependents.sql lets them go.
--
-- The order of locks. A call that waits for several locks takes them in this order, so that two
-- calls do not deadlock:
--   1. unique keys, by kind and key
--   2. live jobs, by id
--   3. ended jobs, by id
--   4. the rows of dependency on which finishes take turns, by the id of the dependent
-- Two exceptions: a duplicate of a 'pending' key locks that key's job with the key, in step 1. And
-- cancel_jobs locks the descendants of its jobs after all of those jobs.
-- A claim waits only for its queue, and before it locks anything else.

CREATE FUNCTION fenceq.hold_dependencies(job_ids bigint[], OUT live bigint[], OUT ended bigint[])
LANGUAGE plpgsql AS $$
DECLARE
  this_transaction xid := pg_current_xact_id()::xid;
  shortest interval;
BEGIN
  LOOP
    SELECT coalesce(array_agg(h.id), '{}'), min(h.lease) FILTER (WHERE h.state = 'running')
    INTO live, shortest
    FROM (SELECT j.id, j.state, j.lease FROM fenceq.live_job j
          WHERE j.id = ANY (job_ids) ORDER BY j.id FOR NO KEY UPDATE) h;
    -- A running job can be neither renewed nor taken over while we hold it.
    IF shortest IS NOT NULL THEN
      PERFORM fenceq.limit_waits(shortest);
    END IF;
    -- The write makes a finish at this moment either come first or see the new dependent, at any
    -- isolation level. Once in a transaction is enough, and each further version of the row would
    -- slow the next enqueue.
    UPDATE fenceq.live_job j SET awaited = true
    WHERE j.id = ANY (live) AND (j.awaited AND j.xmin = this_transaction) IS NOT TRUE;
    -- Likewise for a pruner. A mere lock is forgotten at commit, and a pruner with an older
    -- snapshot would go ahead.
    ended := ARRAY(SELECT j.id FROM fenceq.ended_job j
                   WHERE j.id = ANY (job_ids) ORDER BY j.id FOR NO KEY UPDATE);
    UPDATE fenceq.ended_job j SET attempt = j.attempt
    WHERE j.id = ANY (ended) AND j.xmin <> this_transaction;
    -- The sum is short if a job was committed, or moved by a manual retry, meanwhile.
    EXIT WHEN cardinality(live) + cardinality(ended)
              = (SELECT count(*) FROM fenceq.any_job j WHERE j.id = ANY (job_ids));
  END LOOP;
END $$;
COMMENT ON FUNCTION fenceq.hold_dependencies IS
  'Internal. Keeps those of the jobs that exist from ending, being retried or being pruned until '
  'the transaction ends, and returns them.';

CREATE FUNCTION fenceq.add_dependencies(job_ids bigint[], depends_on bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  held record := fenceq.hold_dependencies(depends_on);
  unknown bigint;
  edges tid[];
  cancelled bigint[];
BEGIN
  SELECT u.id INTO unknown FROM (
    (SELECT unnest(depends_on) EXCEPT SELECT unnest(held.live || held.ended))
    UNION ALL
    SELECT e.parent FROM unnest(job_ids, depends_on) AS e (job_id, parent)
    WHERE e.parent >= e.job_id) AS u (id);
  IF FOUND THEN
    RAISE invalid_parameter_value USING MESSAGE = format(
      'depends_on names job %s, which is unknown or pruned', coalesce(unknown::text, 'NULL'));
  END IF;
  PERFORM fenceq.begin_waiting(array_agg(w.id), array_agg(w.blockers))
  FROM (SELECT id, count(*)::int AS blockers FROM unnest(job_ids) id GROUP BY id) w;
  WITH added AS (
    INSERT INTO fenceq.dependency AS d (job_id, depends_on, open)
    SELECT e.job_id, e.parent, true FROM unnest(job_ids, depends_on) AS e (job_id, parent)
    RETURNING d.ctid)
  SELECT array_agg(a.ctid) INTO edges FROM added a;
  IF held.ended <> '{}' THEN
    cancelled := (fenceq.close_dependencies(edges)).cancelled;
    PERFORM fenceq.settle_dependents(cancelled);
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.add_dependencies IS
  'Internal. Makes each of the new jobs wait for the job beside it in depends_on.';

CREATE FUNCTION fenceq.shares_fate(job_id bigint, depends_on bigint, state text) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
BEGIN
  IF state = 'waiting' THEN
    RETURN EXISTS (SELECT FROM fenceq.live_job j
                   WHERE j.id = job_id AND j.blockers > 0 AND j.run_regardless IS NOT TRUE);
  END IF;
  RETURN (SELECT j.state = 'cancelled' AND j.started_at IS NULL
                 AND starts_with(j.last_error, format('dependency %s ended as ', depends_on))
                 AND NOT fenceq.was_done('cancel_job', j.id, j.finished_at, 'infinity')
          FROM fenceq.ended_job j WHERE j.id = job_id) IS TRUE;
END $$;
COMMENT ON FUNCTION fenceq.shares_fate IS
  'Internal. Whether the job is waiting and that dependency could cancel it, or was cancelled by it.';

CREATE FUNCTION fenceq.follow_dependents(root bigint, state text, OUT ids bigint[], OUT more boolean)
LANGUAGE plpgsql STABLE AS $$
DECLARE
  budget int := 10000; -- rows of dependency
  level bigint[] := ARRAY[root];
  followed int;
BEGIN
  ids := '{}';
  WHILE level <> '{}' AND budget > 0 LOOP
    SELECT count(*), array_agg(e.job_id) FILTER (WHERE fenceq.shares_fate(e.job_id, e.l, state))
    INTO followed, level
    FROM (SELECT d.job_id, l FROM unnest(level) l, LATERAL (
            SELECT d.job_id FROM fenceq.dependency d WHERE d.depends_on = l OFFSET 0) d
          LIMIT budget) e;
    budget := budget - greatest(followed, 10); -- a level has a cost of its own
    level := ARRAY(SELECT unnest(level) EXCEPT SELECT unnest(ids));
    ids := ids || level;
  END LOOP;
  more := budget <= 0;
END $$;
COMMENT ON FUNCTION fenceq.follow_dependents IS
  'Internal. The dependents of root for which shares_fate holds, then theirs, and so on.';
