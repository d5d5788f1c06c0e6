-- The two halves of find_jobs. Each returns up to `want` jobs that match, and reads a bounded
-- number to find them. A NULL for queues, state or kind matches every job.

CREATE FUNCTION fenceq.find_live(queues text[], state text, kind text, want int, before_id bigint)
RETURNS fenceq.page_row
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
DECLARE
  budget CONSTANT int := 300000; -- the most jobs that one call reads
  clock timestamptz := statement_timestamp();
  ids bigint[];
  last_read bigint;
BEGIN
  ids := ARRAY(
    WITH within_budget AS (
      SELECT j.id, j.queue, j.kind, j.state, j.run_at, j.lease_until, j.is_due
      FROM fenceq.job_timing j
      WHERE j.id < before_id
      ORDER BY j.id DESC LIMIT budget
    )
    SELECT j.id FROM within_budget j
    WHERE (queues IS NULL OR j.queue = ANY (queues))
      AND (kind IS NULL OR j.kind = kind)
      AND CASE coalesce(state, 'unfinished')
            WHEN 'unfinished' THEN true
            WHEN 'due' THEN j.is_due
            WHEN 'scheduled' THEN j.state = 'pending' AND j.run_at > clock
            WHEN 'expired' THEN j.lease_until <= clock
            ELSE j.state = state
          END
    ORDER BY j.id DESC LIMIT want);
  IF cardinality(ids) = want THEN
    RETURN (ids, ids[want]::text);
  END IF;

  -- The page is short. If the budget ran out, go on from there. If the jobs did, this is NULL.
  SELECT j.id INTO last_read FROM fenceq.live_job j
  WHERE j.id < before_id
  ORDER BY j.id DESC OFFSET budget - 1 LIMIT 1;
  RETURN (ids, last_read::text);
END $$;
COMMENT ON FUNCTION fenceq.find_live IS
  'Internal. The part of find_jobs that reads live jobs. Its cursor is an id.';

-- The index ended_job_age is in order of time only within a queue and state. So this takes the
-- newest jobs of each such group, and merges them.
CREATE FUNCTION fenceq.find_ended(
  queues text[], state text, kind text, want int, before_id bigint, before timestamptz)
RETURNS fenceq.page_row
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
DECLARE
  budget CONSTANT int := 100000; -- the most jobs that one call reads in search of a kind
  groups fenceq.history_group[];
  horizon timestamptz;
  ids bigint[];
  times timestamptz[];
BEGIN
  IF queues IS NULL THEN
    groups := ARRAY(SELECT g FROM fenceq.history_group g WHERE state IS NULL OR g.state = state);
  ELSE
    groups := ARRAY(
      SELECT (q, s)::fenceq.history_group
      FROM (SELECT DISTINCT unnest(queues) AS q) named, unnest('{done,failed,cancelled}'::text[]) s,
           LATERAL (SELECT FROM fenceq.ended_job j WHERE j.queue = q AND j.state = s LIMIT 1) a_job
      WHERE state IS NULL OR s = state);
  END IF;

  -- No index has the kind. Look back only to where the first group uses up its share of the budget.
  IF kind IS NOT NULL THEN
    SELECT max(edge.finished_at) INTO horizon
    FROM unnest(groups) g, LATERAL (
      SELECT j.finished_at FROM fenceq.ended_job j
      WHERE j.queue = g.queue AND j.state = g.state AND j.finished_at < before
      ORDER BY j.finished_at DESC OFFSET budget / greatest(cardinality(groups), 1) LIMIT 1
    ) edge;
  END IF;

  WITH page AS (
    SELECT newest.id, newest.finished_at
    FROM unnest(groups) g, LATERAL (
      SELECT j.id, j.finished_at FROM fenceq.ended_job j
      WHERE j.queue = g.queue AND j.state = g.state
        AND j.finished_at BETWEEN coalesce(horizon, '-infinity') AND before
        AND (j.finished_at < before OR j.id < before_id)
        AND (kind IS NULL OR j.kind = kind)
      -- WITH TIES, because the index does not order the jobs that ended at one time by id.
      ORDER BY j.finished_at DESC FETCH FIRST (want) ROWS WITH TIES
    ) newest
    ORDER BY newest.finished_at DESC, newest.id DESC LIMIT want
  )
  SELECT coalesce(array_agg(p.id), '{}'), array_agg(p.finished_at) INTO ids, times FROM page p;

  IF cardinality(ids) = want THEN
    RETURN (ids, fenceq.ended_cursor(ids[want], times[want]));
  ELSIF horizon IS NOT NULL THEN
    RETURN (ids, fenceq.ended_cursor(0, horizon));
  END IF;
  RETURN (ids, NULL::text);
END $$;
COMMENT ON FUNCTION fenceq.find_ended IS
  'Internal. The part of find_jobs that reads ended jobs. Its cursor is an id and a time in '
  'microseconds.';

CREATE FUNCTION fenceq.ended_cursor(job_id bigint, finished_at timestamptz) RETURNS text
LANGUAGE sql STABLE
RETURN format('%s_%s', job_id, (extract(epoch FROM finished_at) * 1000000)::bigint);
COMMENT ON FUNCTION fenceq.ended_cursor IS
  'Internal. The cursor with which find_jobs goes on after that ended job.';
