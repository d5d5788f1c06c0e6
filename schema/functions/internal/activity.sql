-- The counting behind queue_activity. A bucket is counted exactly up to its share of a budget.
-- The figures of a fuller bucket come from a sample of the table's pages.

CREATE VIEW fenceq.job_event AS
SELECT 'fenceq.ended_job'::regclass AS source, ctid::tid AS place, queue, finished_at AS at,
       'done'::text AS outcome
FROM fenceq.ended_job
WHERE state = 'done'
UNION ALL
SELECT 'fenceq.past_claim'::regclass, ctid::tid, queue, ended_at,
       -- An expired claim counts when it is noticed. Only those of schema 18 count at their deadline.
       CASE WHEN outcome <> 'expired' THEN outcome
            WHEN (SELECT true FROM fenceq.lost_lease l WHERE l.job_id = c.job_id AND l.epoch = c.epoch)
                 IS NULL THEN outcome END
FROM fenceq.past_claim c
UNION ALL
SELECT 'fenceq.lost_lease'::regclass, ctid::tid, queue, noticed_at,
       CASE WHEN taken_over THEN 'expired' ELSE 'failed' END
FROM fenceq.lost_lease;
COMMENT ON VIEW fenceq.job_event IS 'Private. What queue_activity counts.';
COMMENT ON COLUMN fenceq.job_event.source IS 'The table that records it.';
COMMENT ON COLUMN fenceq.job_event.place IS 'Its row in that table.';
COMMENT ON COLUMN fenceq.job_event.at IS 'When it happened.';
COMMENT ON COLUMN fenceq.job_event.outcome IS 'done, failed, or expired for a takeover. Others are not counted.';
SELECT fenceq.copy_comments('fenceq.job_event', 'fenceq.past_claim');

CREATE FUNCTION fenceq.queues_with_history() RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(
    -- SELECT DISTINCT would read every claim. This skips through the index, from queue to queue.
    WITH RECURSIVE claimed AS (
      (SELECT c.queue FROM fenceq.past_claim c ORDER BY c.queue LIMIT 1)
      UNION ALL
      SELECT later.queue
      FROM claimed q, LATERAL (
        SELECT c.queue FROM fenceq.past_claim c WHERE c.queue > q.queue ORDER BY c.queue LIMIT 1
      ) later
    )
    SELECT q.queue FROM claimed q
    UNION
    SELECT g.queue FROM fenceq.history_group g);
END $$;
COMMENT ON FUNCTION fenceq.queues_with_history IS
  'Internal. The queues that have an ended job or a past claim.';

CREATE FUNCTION fenceq.count_events(
  source regclass, queues text[], since timestamptz, bucket interval, buckets int)
RETURNS SETOF fenceq.activity_row
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
DECLARE
  budget CONSTANT int := 200000; -- events, shared by all queues and buckets
  sample_pages CONSTANT int := 4000;
  pages bigint := pg_relation_size(source) / current_setting('block_size')::int;
  stride bigint := pages / sample_pages + 1;
  cap int; -- the most events to count in one bucket. NULL, for a small table, is all of them.
BEGIN
  -- Leave out the queues in which nothing has happened.
  queues := ARRAY(
    SELECT q FROM unnest(queues) q, LATERAL (
      SELECT FROM fenceq.job_event e WHERE e.source = source AND e.queue = q AND e.at >= since
      LIMIT 1
    ) any_event);
  IF stride > 1 THEN
    cap := greatest(budget / greatest(cardinality(queues) * buckets, 1), 20);
  END IF;

  RETURN QUERY
  WITH counted AS MATERIALIZED (
    SELECT q AS queue, since + bucket * n AS bucket_start, tally.*
    FROM unnest(queues) q, generate_series(0, buckets - 1) n, LATERAL (
      SELECT count(*) FILTER (WHERE e.outcome = 'done') AS done,
             count(*) FILTER (WHERE e.outcome = 'failed') AS failed,
             count(*) FILTER (WHERE e.outcome = 'expired') AS takeovers,
             (count(*) = cap) IS TRUE AS estimated
      FROM (SELECT e.outcome FROM fenceq.job_event e
            WHERE e.source = source AND e.queue = q
              AND e.at >= since + bucket * n AND e.at < since + bucket * (n + 1)
            LIMIT cap) e
    ) tally
  ), capped AS (
    SELECT c.queue, c.bucket_start FROM counted c WHERE c.estimated
  ), sampled AS (
    -- With no capped bucket, no sample is taken. IS TRUE makes IN a hashed lookup, and not a join.
    SELECT s.* FROM fenceq.sample_events(source, pages, stride, since, bucket) s
    WHERE EXISTS (SELECT FROM capped)
      AND ((s.queue, s.bucket_start) IN (SELECT * FROM capped)) IS TRUE
  )
  -- An estimate is never less than what was counted.
  SELECT f.queue, f.bucket_start, max(f.done), max(f.failed), max(f.takeovers), bool_or(f.estimated)
  FROM (SELECT * FROM counted UNION ALL SELECT * FROM sampled) f
  GROUP BY f.queue, f.bucket_start;
END $$;
COMMENT ON FUNCTION fenceq.count_events IS
  'Internal. The figures of queue_activity that one table records.';

-- This cuts the table into runs of `stride` pages, and reads one page of each run. Rows lie in the
-- order of time, so that errs far less than a random sample does.
CREATE FUNCTION fenceq.sample_events(
  source regclass, pages bigint, stride bigint, since timestamptz, bucket interval)
RETURNS SETOF fenceq.activity_row
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
BEGIN
  RETURN QUERY
  WITH picked AS (
    -- A hash picks the page, because a fixed step would fall in with queues that take turns.
    SELECT run + (hashint8(run) & 2147483647) % stride AS page
    FROM generate_series(0, pages - 1, stride) run
  )
  SELECT e.queue,
         date_bin(bucket, e.at, since) AS bucket_start,
         count(*) FILTER (WHERE e.outcome = 'done') * stride AS done,
         count(*) FILTER (WHERE e.outcome = 'failed') * stride AS failed,
         count(*) FILTER (WHERE e.outcome = 'expired') * stride AS takeovers,
         true AS estimated
  FROM picked p, LATERAL (
    -- IS TRUE and OFFSET 0 make the planner read the page, and not the index on time.
    SELECT e.queue, e.at, e.outcome FROM fenceq.job_event e
    WHERE e.source = source
      AND e.place >= format('(%s,0)', p.page)::tid AND e.place < format('(%s,0)', p.page + 1)::tid
      AND (e.at >= since) IS TRUE
    OFFSET 0
  ) e
  GROUP BY 1, 2;
END $$;
COMMENT ON FUNCTION fenceq.sample_events IS
  'Internal. Estimates the figures of queue_activity from one page in every stride of a table.';
