-- Which workers there are. The list informs people, and no guarantee depends on it.

CREATE FUNCTION fenceq.report_worker(
  worker text, queues text[] = '{default}', kinds text[] = NULL, version text = NULL,
  running int = NULL, concurrency int = NULL, instance text = NULL, stopped boolean = false)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
  clock timestamptz := clock_timestamp();
BEGIN
  queues := coalesce(queues, '{default}');
  PERFORM fenceq.check_name('worker', worker),
          fenceq.check_that(cardinality(queues) > 0, 'queues must name a queue'),
          fenceq.check_count('queues', cardinality(queues)),
          version IS NULL OR fenceq.check_name('version', version),
          instance IS NULL OR fenceq.check_name('instance', instance),
          fenceq.check_that(coalesce(running, 0) >= 0, 'running must not be negative'),
          fenceq.check_that(coalesce(concurrency, 0) >= 0, 'concurrency must not be negative');
  PERFORM fenceq.check_access('worker', q) FROM unnest(queues) q;
  queues := ARRAY(SELECT DISTINCT q COLLATE "C" FROM unnest(queues) q ORDER BY 1);
  kinds := fenceq.check_claimer(worker, NULL, kinds);

  INSERT INTO fenceq.worker_report AS w (
    worker, instance, role, queues, kinds, version, running, concurrency, stopped, started_at, seen_at)
  VALUES (worker, coalesce(instance, ''), fenceq.caller(), queues, kinds, version, running,
          concurrency, coalesce(stopped, false), clock, clock)
  ON CONFLICT ON CONSTRAINT worker_report_pkey DO UPDATE
  -- A long list that has not changed is not written again.
  SET queues = CASE WHEN w.queues = excluded.queues THEN w.queues ELSE excluded.queues END,
      kinds = CASE WHEN w.kinds = excluded.kinds THEN w.kinds ELSE excluded.kinds END,
      version = excluded.version, running = excluded.running, concurrency = excluded.concurrency,
      stopped = excluded.stopped, seen_at = clock,
      started_at = CASE WHEN w.stopped AND NOT excluded.stopped THEN clock ELSE w.started_at END;
END $$;
COMMENT ON FUNCTION fenceq.report_worker IS
  'Lists a worker in the view workers. Call it at the start, every 10 seconds, and with stopped '
  'once it claims no more. worker is the owner of its claims, and NULL kinds is every kind.';
SELECT fenceq.publish('{worker}', 'report_worker');

CREATE VIEW fenceq.workers AS
SELECT w.worker::text AS worker,
       ARRAY(SELECT q FROM unnest(w.queues) q
             WHERE s.sees_all OR q = ANY (s.sees))::text[] AS queues,
       w.kinds, w.version, w.running, w.concurrency, w.started_at, w.seen_at,
       w.state::text AS state, w.role, w.instance
FROM fenceq.known_worker w, fenceq.caller_sight s
WHERE s.sees_all OR w.queues && s.sees;
COMMENT ON VIEW fenceq.workers IS
  'The workers of the caller''s queues that have reported in the last hour. A worker need not report.';
SELECT fenceq.copy_comments('fenceq.workers', 'fenceq.known_worker');
SELECT fenceq.publish('{monitor,reader,operator}', 'workers');
