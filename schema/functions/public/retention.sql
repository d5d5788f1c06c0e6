CREATE FUNCTION fenceq.set_retention(queue text, state text, keep interval = NULL) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
  PERFORM fenceq.check_access('operator', queue), fenceq.check_delay('keep', keep),
          fenceq.check_that(state IN ('done', 'failed', 'cancelled'), 'state must be done, failed or cancelled');
  IF keep IS NULL THEN
    DELETE FROM fenceq.retention r WHERE r.queue = queue AND r.state = state;
  ELSE
    INSERT INTO fenceq.retention VALUES (queue, state, keep) ON CONFLICT ON CONSTRAINT retention_pkey DO UPDATE SET keep = keep;
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.set_retention IS 'Sets how long a queue keeps jobs that ended in that state. NULL restores the default: 30 days for failed, 7 days for done and cancelled.';
SELECT fenceq.publish('{operator}', 'set_retention');

CREATE VIEW fenceq.task_row AS SELECT ''::text AS task, 0::bigint AS count WHERE false;
COMMENT ON VIEW fenceq.task_row IS 'Always empty. Names the columns that maintain returns.';
COMMENT ON COLUMN fenceq.task_row.task IS 'prune_jobs or prune_wakeups. More may be added.';
COMMENT ON COLUMN fenceq.task_row.count IS 'How many rows the task deleted.';

CREATE FUNCTION fenceq.maintain() RETURNS SETOF fenceq.task_row
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  batch CONSTANT int := 10000;
  pruned int := 0;
  shelf record;
BEGIN
  FOR shelf IN
    SELECT s.queue, s.state, fenceq.retention_of(s.queue, s.state) AS keep
    FROM fenceq.history_group s ORDER BY random() -- so that a busy queue does not use up every batch
  LOOP
    pruned := pruned + fenceq.prune_jobs(shelf.queue, shelf.state, clock_timestamp() - shelf.keep, batch - pruned);
    EXIT WHEN pruned = batch;
  END LOOP;
  RETURN NEXT ('prune_jobs'::text, pruned::bigint);

  DELETE FROM fenceq.wakeup w WHERE w.ctid = ANY (ARRAY(
    SELECT o.ctid FROM fenceq.wakeup o
    WHERE o.seq < (SELECT l.seq FROM fenceq.wakeup l WHERE l.queue = o.queue ORDER BY l.seq DESC LIMIT 1)
    LIMIT batch FOR UPDATE SKIP LOCKED));
  GET DIAGNOSTICS pruned = ROW_COUNT;
  RETURN NEXT ('prune_wakeups'::text, pruned::bigint);
END $$;
COMMENT ON FUNCTION fenceq.maintain IS 'Does one batch of housekeeping for all queues, at most 10,000 rows a task, and says how much. Safe from any number of callers at any time. Call it again at once while a count is large.';
SELECT fenceq.publish('{worker,operator}', 'maintain');
