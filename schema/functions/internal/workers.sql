-- What the workers' reports say about a queue and kind. A worker need not report, so they never
-- prove that there is none.

CREATE VIEW fenceq.known_worker AS
SELECT w.worker, w.instance, w.role, w.queues, w.kinds, w.version, w.running, w.concurrency,
       w.started_at, w.seen_at,
       (CASE WHEN w.stopped THEN 'stopped'
             WHEN w.seen_at > statement_timestamp() - interval '30 s' THEN 'live'
             ELSE 'silent' END)::text AS state
FROM fenceq.worker_report w
WHERE w.seen_at > statement_timestamp() - interval '1 hour';
COMMENT ON VIEW fenceq.known_worker IS 'Private. The reports of the last hour.';
COMMENT ON COLUMN fenceq.known_worker.state IS
  'live, silent after 30 seconds without a report, or stopped if it has said so.';
SELECT fenceq.copy_comments('fenceq.known_worker', 'fenceq.worker_report');

CREATE FUNCTION fenceq.unreported_worker(queue text, kind text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
BEGIN
  RETURN (
    WITH recent AS MATERIALIZED (
      (SELECT j.kind, j.owner FROM fenceq.ended_job j
       WHERE j.queue = queue AND j.state = 'done'
         AND j.finished_at > statement_timestamp() - interval '5 min'
       ORDER BY j.finished_at DESC LIMIT 1000)
      UNION
      (SELECT j.kind, j.owner FROM fenceq.live_job j
       WHERE j.queue = queue AND j.hidden_until > statement_timestamp() AND j.hidden_until < 'infinity'
       ORDER BY j.hidden_until LIMIT 1000))
    SELECT min(r.owner) FROM recent r
    WHERE r.kind = kind AND (SELECT true FROM fenceq.worker_report w WHERE w.worker = r.owner LIMIT 1) IS NULL);
END $$;
COMMENT ON FUNCTION fenceq.unreported_worker IS
  'Internal. A worker that does not report, and has lately finished or renewed a job of that kind.';

CREATE FUNCTION fenceq.explain_workers(queue text, kind text, OUT lacking boolean, OUT detail text)
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
DECLARE
  reports record;
  unreported text;
BEGIN
  SELECT count(*) AS known,
         count(*) FILTER (WHERE w.fits AND w.state = 'live') AS live,
         count(*) FILTER (WHERE w.fits AND w.state = 'live' AND w.running >= w.concurrency) AS busy,
         -- A worker's load is a sum over its queues, so its free slots may all be another queue's.
         bool_or(w.fits AND w.state = 'live' AND w.running < w.concurrency
                 AND cardinality(w.queues) > 1) AS unsure,
         max(w.seen_at) FILTER (WHERE w.fits) AS seen_at
  INTO reports
  FROM (SELECT k.*, queue = ANY (k.queues) AND (k.kinds IS NULL OR kind = ANY (k.kinds)) AS fits
        FROM fenceq.known_worker k) w;

  lacking := false;
  IF reports.live > 0 THEN
    detail := 'live workers for this kind: ' || reports.live
      || CASE WHEN reports.unsure THEN '' ELSE ', with no free slot: ' || reports.busy END;
    RETURN;
  END IF;
  unreported := fenceq.unreported_worker(queue, kind);
  IF unreported IS NOT NULL THEN
    detail := format('worker %s has run this kind lately, but does not report', unreported);
  ELSIF reports.known = 0 THEN
    detail := 'no worker reports at all, so perhaps none is running';
  ELSE
    lacking := true;
    detail := 'no live worker handles this kind in this queue, unless it is one that does not report'
      || coalesce('; the last was seen '
                  || date_trunc('second', statement_timestamp() - reports.seen_at) || ' ago', '');
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.explain_workers IS
  'Internal. Who could claim a job of that queue and kind, in words. lacking is true if workers do '
  'report, and there is no sign of one that could.';

CREATE FUNCTION fenceq.prune_workers() RETURNS fenceq.task_row
LANGUAGE plpgsql AS $$
DECLARE
  step CONSTANT int := 1000;
  old tid[] := ARRAY(
    SELECT w.ctid FROM fenceq.worker_report w
    WHERE w.seen_at <= statement_timestamp() - interval '1 hour' LIMIT step FOR UPDATE SKIP LOCKED);
BEGIN
  DELETE FROM fenceq.worker_report w WHERE w.ctid = ANY (old);
  RETURN ('prune_workers'::text, cardinality(old)::bigint, cardinality(old) = step);
END $$;
COMMENT ON FUNCTION fenceq.prune_workers IS
  'Internal. The task of maintain that deletes the reports that known_worker no longer shows.';
