-- Cancelling jobs, and their descendants with them. Three things see to the descendants:
--   1. An operator's cancel waits for the first 10,000 and ends them in its own transaction.
--   2. Every cancel leaves a notice, from which later calls go through all of them.
--   3. Until they have, a claim that meets the child of a cancelled job cancels it.

CREATE FUNCTION fenceq.cancel_locked(jobs tid[], reason text, budget int) RETURNS int
LANGUAGE plpgsql AS $$
DECLARE
  clock timestamptz := clock_timestamp();
  running tid[];
  expired tid[];
  awaited bigint[];
BEGIN
  SELECT array_agg(j.ctid) FILTER (WHERE j.lease_until > clock),
         array_agg(j.ctid) FILTER (WHERE j.lease_until <= clock),
         array_agg(j.ctid) FILTER (WHERE j.lease_until IS NULL)
  INTO running, expired, jobs FROM fenceq.live_job j WHERE j.ctid = ANY (jobs);
  IF running IS NOT NULL THEN
    PERFORM fenceq.tell_workers(running);
    jobs := jobs || fenceq.end_claims(running, 'cancelled', NULL);
  END IF;
  IF expired IS NOT NULL THEN
    jobs := jobs || fenceq.end_expired_claims(expired);
  END IF;
  awaited := fenceq.move_to_history(jobs, 'cancelled', NULL, reason);
  RETURN fenceq.settle_dependents(awaited, budget);
END $$;
COMMENT ON FUNCTION fenceq.cancel_locked IS
  'Internal. Ends locked jobs as cancelled, and any claims on them. Tells up to budget of their '
  'dependents, and returns how many.';

CREATE FUNCTION fenceq.orphan_error() RETURNS text LANGUAGE sql IMMUTABLE
RETURN 'a job that it descends from was cancelled';
COMMENT ON FUNCTION fenceq.orphan_error IS 'Internal. The error text of a cancelled descendant.';

CREATE FUNCTION fenceq.cancelled_parent(job_id bigint) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
BEGIN
  RETURN (SELECT c.parent_id FROM fenceq.child_job c
          WHERE c.job_id = job_id
            AND (SELECT e.state FROM fenceq.ended_job e WHERE e.id = c.parent_id) = 'cancelled');
END $$;
COMMENT ON FUNCTION fenceq.cancelled_parent IS 'Internal. The job''s parent, if that is cancelled.';

CREATE FUNCTION fenceq.descendants_of(job_ids bigint[]) RETURNS bigint[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(
    WITH RECURSIVE family (id, is_root) AS (
      SELECT unnest(job_ids), true
      UNION ALL
      SELECT c.job_id, false FROM family f, LATERAL (
        SELECT c.job_id FROM fenceq.child_job c WHERE c.parent_id = f.id OFFSET 0) c)
    SELECT d.id FROM (SELECT f.id FROM family f WHERE NOT f.is_root LIMIT 10000) d ORDER BY d.id);
END $$;
COMMENT ON FUNCTION fenceq.descendants_of IS 'Internal. The nearest 10,000 descendants, by id.';

CREATE FUNCTION fenceq.cancel_descendants(job_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  step CONSTANT int := 1000;
  descendants bigint[] := fenceq.descendants_of(job_ids);
  jobs tid[];
  affordable tid[];
BEGIN
  FOR i IN 1 .. cardinality(descendants) BY step LOOP
    EXIT WHEN fenceq.out_of_time();
    jobs := ARRAY(SELECT j.ctid FROM fenceq.live_job j
                  WHERE j.id = ANY (descendants[i : i + step - 1]) ORDER BY j.id FOR UPDATE);
    affordable := fenceq.within_bytes(jobs);
    PERFORM fenceq.cancel_locked(affordable, fenceq.orphan_error(), step);
    EXIT WHEN affordable <> jobs;
  END LOOP;
END $$;
COMMENT ON FUNCTION fenceq.cancel_descendants IS
  'Internal. Waits for the first 10,000 descendants of jobs that an operator cancels, and cancels them.';

CREATE FUNCTION fenceq.doom_children(cancelled bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM fenceq.leave_notice(id, parent_id => id) FROM unnest(cancelled) id
  WHERE fenceq.has_children(id);
END $$;
COMMENT ON FUNCTION fenceq.doom_children IS
  'Internal. Has later calls cancel the descendants of these cancelled jobs.';

CREATE FUNCTION fenceq.cancel_children(notice fenceq.notice) RETURNS int
LANGUAGE plpgsql AS $$
DECLARE
  step CONSTANT int := 1000;
  -- An index scan would not stop at last_id, but read all the parent's later children.
  children bigint[] := ARRAY(
    SELECT n.job_id FROM (
      SELECT c.job_id FROM fenceq.child_job c
      WHERE (c.parent_id, c.job_id) >= (notice.parent_id, notice.first_id)
        AND c.parent_id <= notice.parent_id
      ORDER BY c.parent_id, c.job_id LIMIT least(step - 1, notice.last_id - notice.first_id) + 1) n
    WHERE n.job_id <= notice.last_id);
  jobs tid[] := ARRAY(
    SELECT j.ctid FROM fenceq.live_job j WHERE j.id = ANY (children) FOR UPDATE SKIP LOCKED);
  affordable tid[] := fenceq.within_bytes(jobs);
  cost int := CASE WHEN affordable = jobs THEN greatest(cardinality(children), 10) ELSE step END;
BEGIN
  cost := cost + fenceq.cancel_locked(affordable, fenceq.orphan_error(), step);
  -- A child that is still live is tried again by itself. One that is cancelled has its own notice
  -- for its children. One that has ended otherwise may still have descendants that have not.
  PERFORM CASE WHEN j.finished_at IS NULL
                 THEN fenceq.leave_notice(notice.job_id, '100 ms', notice.parent_id, j.id, j.id)
               WHEN j.state <> 'cancelled' AND fenceq.has_children(j.id)
                 THEN fenceq.leave_notice(notice.job_id, parent_id => j.id)
          END
  FROM fenceq.any_job j WHERE j.id = ANY (children);
  IF children[step] < notice.last_id THEN
    PERFORM fenceq.leave_notice(
      notice.job_id, '0', notice.parent_id, children[step] + 1, notice.last_id);
  END IF;
  RETURN cost;
END $$;
COMMENT ON FUNCTION fenceq.cancel_children IS
  'Internal. Cancels up to 1,000 of the children that the notice names, without waiting, and leaves '
  'notices for what remains. Returns how many rows that counts as.';
