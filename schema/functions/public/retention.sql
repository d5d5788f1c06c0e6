-- How long ended jobs are kept, and the housekeeping that deletes them afterwards.

CREATE FUNCTION fenceq.set_retention(queue text, state text, keep interval = NULL) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
  PERFORM fenceq.check_access('operator', queue);
  PERFORM fenceq.check_delay('keep', keep);
  PERFORM fenceq.check_ended_state(state);

  IF keep IS NULL THEN
    DELETE FROM fenceq.retention r WHERE r.queue = queue AND r.state = state;
  ELSE
    INSERT INTO fenceq.retention (queue, state, keep) VALUES (queue, state, keep)
    ON CONFLICT ON CONSTRAINT retention_pkey DO UPDATE SET keep = excluded.keep;
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.set_retention IS
  'Sets how long a queue keeps jobs that ended in that state. NULL restores the default: 30 days '
  'for failed, 7 days for done and cancelled.';
SELECT fenceq.publish('{operator}', 'set_retention');

CREATE FUNCTION fenceq.get_retention(queue text, state text) RETURNS interval
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM fenceq.check_name('queue', queue);
  PERFORM fenceq.seen_queues(queue); -- raises unless the caller may see the queue
  PERFORM fenceq.check_ended_state(state);

  RETURN fenceq.retention_of(queue, state);
END $$;
COMMENT ON FUNCTION fenceq.get_retention IS
  'How long the queue keeps jobs that ended in that state: what set_retention has set, or the '
  'default.';
SELECT fenceq.publish('{monitor,reader,operator}', 'get_retention');

CREATE VIEW fenceq.task_row AS
SELECT ''::text AS task,
       0::bigint AS count
WHERE false;
COMMENT ON VIEW fenceq.task_row IS 'Always empty. Names the columns that maintain returns.';
COMMENT ON COLUMN fenceq.task_row.task IS 'prune_jobs or prune_wakeups. More may be added.';
COMMENT ON COLUMN fenceq.task_row.count IS 'How many rows the task deleted.';

CREATE FUNCTION fenceq.maintain() RETURNS SETOF fenceq.task_row
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  batch CONSTANT int := 10000;
  pruned int := 0;
  history record;
  cutoff timestamptz;
BEGIN
  -- In random order, so that one busy queue does not use up every batch.
  FOR history IN
    SELECT g.queue, g.state, fenceq.retention_of(g.queue, g.state) AS keep
    FROM fenceq.history_group g
    ORDER BY random()
  LOOP
    cutoff := clock_timestamp() - history.keep;
    pruned := pruned + fenceq.prune_jobs(history.queue, history.state, cutoff, batch - pruned);
    EXIT WHEN pruned = batch;
  END LOOP;
  RETURN NEXT ('prune_jobs'::text, pruned::bigint);

  pruned := fenceq.prune_wakeups(batch);
  RETURN NEXT ('prune_wakeups'::text, pruned::bigint);
END $$;
COMMENT ON FUNCTION fenceq.maintain IS
  'Does one batch of housekeeping for all queues, at most 10,000 rows a task, and says how much. '
  'Safe from any number of callers at any time. Call it again at once while a count is large.';
SELECT fenceq.publish('{worker,operator}', 'maintain');
