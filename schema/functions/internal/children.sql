-- Parents and their children. No child ever locks its parent: it appends to child_count, and leaves
-- a notice. So any number can be added and end at once, whatever the parent is doing.

CREATE FUNCTION fenceq.add_children(job_ids bigint[], parent_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  family record;
  parent record;
BEGIN
  FOR family IN
    SELECT c.parent_id, count(*) AS children, min(c.id) AS first_id, max(c.id) AS last_id
    FROM unnest(job_ids, parent_ids) AS c (id, parent_id) GROUP BY c.parent_id
  LOOP
    SELECT j.queue, j.state, j.finished_at INTO parent FROM fenceq.any_job j
    WHERE j.id = family.parent_id AND family.parent_id < family.first_id;
    IF NOT FOUND THEN
      RAISE invalid_parameter_value USING
        MESSAGE = format('parent_id names job %s, which is unknown or pruned', family.parent_id);
    END IF;
    PERFORM fenceq.check_access('producer', parent.queue);
    IF parent.finished_at IS NOT NULL THEN
      RAISE invalid_parameter_value USING MESSAGE = format(
        'parent_id names job %s, which has ended as %s', family.parent_id, parent.state);
    END IF;
    INSERT INTO fenceq.child_count (parent_id, event, children)
    VALUES (family.parent_id, 'added', family.children);
    -- The parent may be cancelled before this transaction commits.
    PERFORM fenceq.leave_notice(
      family.parent_id, '0', family.parent_id, family.first_id, family.last_id);
  END LOOP;
  INSERT INTO fenceq.child_job (job_id, parent_id) SELECT * FROM unnest(job_ids, parent_ids);
END $$;
COMMENT ON FUNCTION fenceq.add_children IS
  'Internal. Makes each of the new jobs a child of the job beside it, which must be unfinished.';

CREATE FUNCTION fenceq.has_children(job_id bigint) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
BEGIN
  -- The order leaves the planner no index but child_job_parent. With = it would drop the order.
  RETURN (SELECT true FROM fenceq.child_job c WHERE c.parent_id BETWEEN job_id AND job_id
          ORDER BY c.parent_id LIMIT 1) IS NOT NULL;
END $$;
COMMENT ON FUNCTION fenceq.has_children IS 'Internal. Whether any child of the job is stored.';

CREATE FUNCTION fenceq.count_children(parent_ids bigint[], state text, sign int) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  family record;
BEGIN
  FOR family IN SELECT id, count(*) AS children FROM unnest(parent_ids) id GROUP BY id LOOP
    INSERT INTO fenceq.child_count (parent_id, event, children)
    VALUES (family.id, state, sign * family.children);
    PERFORM fenceq.leave_notice(family.id);
  END LOOP;
END $$;
COMMENT ON FUNCTION fenceq.count_children IS
  'Internal. Counts a child of each parent as ended in that state or, with a sign of -1, as retried.';

CREATE FUNCTION fenceq.progress_of(job_id bigint) RETURNS fenceq.progress_row
LANGUAGE plpgsql STABLE AS $$
DECLARE
  progress fenceq.progress_row;
BEGIN
  SELECT coalesce(sum(CASE c.event WHEN 'added' THEN c.children ELSE -c.children END), 0),
         coalesce(sum(c.children) FILTER (WHERE c.event = 'done'), 0),
         coalesce(sum(c.children) FILTER (WHERE c.event = 'failed'), 0),
         coalesce(sum(c.children) FILTER (WHERE c.event = 'cancelled'), 0)
  INTO progress FROM fenceq.child_count c WHERE c.parent_id = job_id;
  RETURN progress;
END $$;
COMMENT ON FUNCTION fenceq.progress_of IS 'Internal. Adds up the job''s rows of child_count.';

CREATE FUNCTION fenceq.with_many_counts(parent_ids bigint[], few int) RETURNS bigint[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(SELECT id FROM unnest(parent_ids) id
               WHERE (SELECT true FROM fenceq.child_count c WHERE c.parent_id = id OFFSET few LIMIT 1));
END $$;
COMMENT ON FUNCTION fenceq.with_many_counts IS
  'Internal. Those of the parents that have more than that few rows in child_count.';

CREATE FUNCTION fenceq.fold_counts(parent_ids bigint[]) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
  counts tid[];
BEGIN
  parent_ids := fenceq.with_many_counts(parent_ids, 16); -- fewer are not worth it
  IF parent_ids = '{}' THEN
    RETURN parent_ids;
  END IF;
  counts := ARRAY(
    SELECT c.ctid FROM unnest(parent_ids) id, LATERAL (
      SELECT c.ctid FROM fenceq.child_count c WHERE c.parent_id = id FOR UPDATE SKIP LOCKED) c
    LIMIT 5000);
  WITH gone AS (DELETE FROM fenceq.child_count c WHERE c.ctid = ANY (counts) RETURNING c.*)
  INSERT INTO fenceq.child_count (parent_id, event, children)
  SELECT g.parent_id, g.event, sum(g.children) FROM gone g GROUP BY g.parent_id, g.event;
  RETURN fenceq.with_many_counts(parent_ids, 100);
END $$;
COMMENT ON FUNCTION fenceq.fold_counts IS
  'Internal. Replaces up to 5,000 rows of child_count by their sums, so that progress_of stays '
  'cheap. Returns the parents that still have many.';
