-- What a worker asks when its claim comes back short.

CREATE FUNCTION fenceq.next_due(queue text = 'default', kinds text[] = NULL) RETURNS timestamptz
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
  q fenceq.queue_rules;
  due timestamptz;
BEGIN
  queue := coalesce(queue, 'default');
  PERFORM fenceq.check_access('worker', queue),
          fenceq.check_count('kinds', cardinality(kinds));
  IF fenceq.silent_commit_ahead(queue) THEN
    due := clock_timestamp() + interval '100 ms';
  END IF;
  SELECT * INTO q FROM fenceq.queue_rules s WHERE s.name = queue;
  IF q.paused THEN
    RETURN due;
  END IF;

  due := least(
    due,
    (SELECT min(fenceq.next_in_line(queue, k.hash, k.kind))
     FROM unnest(fenceq.kind_hashes(queue, kinds), kinds) k (hash, kind)),
    (SELECT j.hidden_until FROM fenceq.live_job j
     WHERE j.queue = queue AND j.hidden_until < 'infinity' ORDER BY j.hidden_until LIMIT 1),
    (SELECT min(n.due_at) FROM fenceq.notice n WHERE n.queue = queue),
    (SELECT min(u.due_at) FROM fenceq.unsettled_job u),
    (SELECT clock_timestamp() + interval '100 ms' FROM fenceq.uncounted_dependency u
     WHERE u.job_id > 0 LIMIT 1));
  IF q.limited OR q.changed THEN
    IF fenceq.parked_job_may_run(q, kinds) THEN
      due := least(due, clock_timestamp());
    END IF;
    IF fenceq.uses_turns(q) THEN
      due := least(due, fenceq.next_turn_at(q, kinds));
    END IF;
    IF due IS NOT NULL THEN
      due := greatest(due, (fenceq.queue_room(q)).opens_at);
    END IF;
  END IF;
  RETURN due;
END $$;
COMMENT ON FUNCTION fenceq.next_due IS
  'How long a worker whose claim came back short may sleep, if it listens: until a job is due, a '
  'lease ends or a limit has room. It may be in the past. NULL if nothing is in sight.';
SELECT fenceq.publish('{worker}', 'next_due');

CREATE FUNCTION fenceq.queue_busy(queue text = 'default', kinds text[] = NULL) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
  clock timestamptz := clock_timestamp();
BEGIN
  queue := coalesce(queue, 'default');
  PERFORM fenceq.check_access('worker', queue),
          fenceq.check_count('kinds', cardinality(kinds));
  RETURN (SELECT
       EXISTS (SELECT FROM unnest(fenceq.kind_hashes(queue, kinds), kinds) k (hash, kind)
               WHERE fenceq.due_in_line(queue, k.hash, k.kind))
    OR EXISTS (SELECT FROM fenceq.live_job j
               WHERE j.queue = queue AND j.hidden_until < 'infinity'
                 AND (kinds IS NULL OR j.kind = ANY (kinds)))
    OR EXISTS (SELECT FROM fenceq.live_job j WHERE kinds IS NULL AND j.queue = queue AND j.parked)
    OR EXISTS (SELECT FROM unnest(kinds) k, LATERAL (
                 SELECT FROM fenceq.live_job j WHERE j.queue = queue AND j.parked AND j.kind = k
                 ORDER BY j.concurrency_key, j.priority LIMIT 1) first)
    -- Jobs that the next claims may make due.
    OR EXISTS (SELECT FROM fenceq.notice n -- one that was put off too, but not a distant start_by
               WHERE n.queue = queue AND n.due_at <= clock + interval '100 ms')
    OR EXISTS (SELECT FROM fenceq.unsettled_job u WHERE u.due_at <= clock));
END $$;
COMMENT ON FUNCTION fenceq.queue_busy IS
  'Whether any job of those kinds is due or running in the queue. For workers that stop when it is '
  'empty.';
SELECT fenceq.publish('{worker}', 'queue_busy');
