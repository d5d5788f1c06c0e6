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
  PERFORM fenceq.record_action(
    'set_retention', queue, detail => jsonb_build_object('state', state, 'keep', keep));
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
       0::bigint AS count,
       false::boolean AS more
WHERE false;
COMMENT ON VIEW fenceq.task_row IS 'Always empty. Names the columns that maintain returns.';
COMMENT ON COLUMN fenceq.task_row.task IS
  'prune_jobs, prune_wakeups and, if there is such work, settle_dependents, read_notices, '
  'prune_key_starts, prune_workers, prune_actions, fire_schedules and reject_schedules. More may '
  'be added.';
COMMENT ON COLUMN fenceq.task_row.count IS 'About how many rows the task dealt with.';
COMMENT ON COLUMN fenceq.task_row.more IS 'True if the task was cut short, and can go on at once.';

CREATE FUNCTION fenceq.maintain() RETURNS SETOF fenceq.task_row
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  settled bigint;
  task fenceq.task_row;
  schedules record;
BEGIN
  -- Each task takes at least one step, even if those before it have used up the time.
  settled := fenceq.settle_leftovers('infinity', 5000);
  IF settled > 0 THEN
    RETURN NEXT ('settle_dependents'::text, settled,
                 EXISTS (SELECT FROM fenceq.unsettled_job u WHERE u.due_at <= clock_timestamp()));
  END IF;
  FOREACH task IN ARRAY ARRAY[fenceq.read_all_notices(), fenceq.prune_key_starts(),
                              fenceq.prune_workers(), fenceq.prune_actions()] LOOP
    IF task.count > 0 OR task.more THEN
      RETURN NEXT task;
    END IF;
  END LOOP;
  RETURN NEXT fenceq.prune_jobs();
  RETURN NEXT fenceq.prune_wakeups();

  -- Last, so that the unique keys of the new jobs are held only briefly.
  schedules := fenceq.fire_due_schedules(fenceq.scheduler_queues(), clock_timestamp());
  IF schedules.fired > 0 OR schedules.more THEN
    RETURN NEXT ('fire_schedules'::text, schedules.fired, schedules.more);
  END IF;
  IF schedules.rejected > 0 THEN
    RETURN NEXT ('reject_schedules'::text, schedules.rejected, false);
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.maintain IS
  'Does one batch of housekeeping for all queues, fires the due schedules of the caller''s queues, '
  'and says how much it did. Under a statement_timeout the batch is smaller. Safe from any number '
  'of callers. Call it again at once while more is true.';
SELECT fenceq.publish('{worker,operator}', 'maintain');
