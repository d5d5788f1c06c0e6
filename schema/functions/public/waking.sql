CREATE FUNCTION fenceq.next_due(queue text = 'default', kinds text[] = NULL) RETURNS timestamptz
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
  q fenceq.queue_setting;
  due timestamptz;
BEGIN
  queue := coalesce(queue, 'default');
  PERFORM fenceq.check_access('worker', queue), fenceq.check_count('kinds', cardinality(kinds));
  BEGIN
    IF NOT pg_try_advisory_xact_lock(1717920770, hashtext(queue) & 63) THEN
      due := clock_timestamp() + interval '100 ms'; -- a producer may commit without a NOTIFY: see wake
    END IF;
    RAISE SQLSTATE 'QF999'; -- rolls this block back, which gives up the lock
  EXCEPTION WHEN SQLSTATE 'QF999' THEN
    SELECT * INTO q FROM fenceq.queue_setting s WHERE s.name = queue;
  END;
  IF q.paused THEN
    RETURN due;
  END IF;

  SELECT least(due, min(fenceq.next_in_line(queue, k.lane, k.kind)), (
           SELECT j.hidden_until FROM fenceq.live_job j WHERE j.queue = queue AND j.hidden_until < 'infinity'
           ORDER BY j.hidden_until LIMIT 1))
  INTO due FROM unnest(fenceq.lanes_of(queue, kinds), kinds) k (lane, kind);
  IF q.limited OR q.changed THEN
    -- In a queue that has just become ordered, no key is watched until the next claim.
    IF fenceq.parked_with_room(q, kinds) <> '{}'
       OR q.changed AND q.ordered AND NOT EXISTS (SELECT FROM fenceq.watched_key w WHERE w.queue = queue)
          AND EXISTS (SELECT FROM fenceq.live_job j WHERE j.queue = queue AND j.parked) THEN
      due := least(due, clock_timestamp());
    END IF;
    due := CASE WHEN due IS NOT NULL THEN greatest(due, (fenceq.queue_room(q)).opens_at) END;
  END IF;
  RETURN due;
END $$;
COMMENT ON FUNCTION fenceq.next_due IS 'How long a worker whose claim came back short may sleep, if it listens: until a job is due, a lease ends or a limit has room. It may be in the past. NULL if nothing is in sight.';
SELECT fenceq.publish('{worker}', 'next_due');

CREATE FUNCTION fenceq.queue_busy(queue text = 'default', kinds text[] = NULL) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
  clock timestamptz := clock_timestamp();
BEGIN
  queue := coalesce(queue, 'default');
  PERFORM fenceq.check_access('worker', queue), fenceq.check_count('kinds', cardinality(kinds));
  RETURN EXISTS (SELECT FROM fenceq.live_job j
                 WHERE fenceq.in_line(j, queue) AND j.run_at <= clock AND (kinds IS NULL OR j.kind = ANY (kinds)))
      OR EXISTS (SELECT FROM fenceq.live_job j
                 WHERE j.queue = queue AND j.hidden_until IS NOT NULL AND j.state IN ('pending', 'running')
                   AND (kinds IS NULL OR j.kind = ANY (kinds)));
END $$;
COMMENT ON FUNCTION fenceq.queue_busy IS 'Whether any job of those kinds is due or running in the queue. For workers that stop when it is empty.';
SELECT fenceq.publish('{worker}', 'queue_busy');
