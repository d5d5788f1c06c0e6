-- The parts of find_jobs. Each returns up to `want` jobs that match, and reads a bounded number to
-- find them.

CREATE VIEW fenceq.job_filter AS
SELECT NULL::text[] AS queues, NULL::text AS state, NULL::text AS kind, NULL::text AS tag,
       NULL::text AS unique_key, NULL::text AS concurrency_key, NULL::bigint AS parent_id
WHERE false;
COMMENT ON VIEW fenceq.job_filter IS
  'Private, and always empty. Names what find_jobs looks for. A NULL matches every job.';
COMMENT ON COLUMN fenceq.job_filter.queues IS 'The queues to look in.';
COMMENT ON COLUMN fenceq.job_filter.state IS 'A state, or due, scheduled, expired or unfinished.';
COMMENT ON COLUMN fenceq.job_filter.tag IS 'A tag.';
SELECT fenceq.copy_comments('fenceq.job_filter', 'fenceq.live_job');

CREATE FUNCTION fenceq.has_names(
  f fenceq.job_filter, queue text, kind text, unique_key text, concurrency_key text)
RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN ((f).queues IS NULL OR queue COLLATE "C" = ANY ((f).queues))
   AND ((f).kind IS NULL OR kind COLLATE "C" = (f).kind)
   AND ((f).unique_key IS NULL OR unique_key COLLATE "C" = (f).unique_key)
   AND ((f).concurrency_key IS NULL OR concurrency_key COLLATE "C" = (f).concurrency_key);
COMMENT ON FUNCTION fenceq.has_names IS 'Internal. Whether a job with these names passes the filter.';

CREATE FUNCTION fenceq.has_live_state(f fenceq.job_filter, job fenceq.job_timing) RETURNS boolean
LANGUAGE sql STABLE
RETURN CASE coalesce((f).state, 'unfinished')
  WHEN 'unfinished' THEN true
  WHEN 'due' THEN (job).is_due
  WHEN 'scheduled' THEN (job).state = 'pending' AND NOT (job).is_due
  WHEN 'expired' THEN (job).lease_until <= statement_timestamp()
  ELSE (job).state = (f).state
END;
COMMENT ON FUNCTION fenceq.has_live_state IS 'Internal. Whether a live job has the filter''s state.';

CREATE FUNCTION fenceq.find_page(
  f fenceq.job_filter, want int, before_id bigint, before timestamptz)
RETURNS fenceq.page_row
LANGUAGE plpgsql STABLE AS $$
DECLARE
  wants_ended boolean := f.state IN ('done', 'failed', 'cancelled');
  page fenceq.page_row := ('{}'::bigint[], NULL::text);
  ended fenceq.page_row;
BEGIN
  IF f.tag IS NOT NULL THEN
    RETURN fenceq.find_tagged(f, want, before_id);
  ELSIF f.parent_id IS NOT NULL THEN
    RETURN fenceq.find_children(f, want, before_id);
  END IF;
  IF before IS NULL AND wants_ended IS NOT TRUE THEN
    page := fenceq.find_live(f, want, before_id);
  END IF;
  -- Once the live jobs have run out, ended jobs fill the rest of the page.
  IF page.next_cursor IS NULL AND wants_ended IS NOT FALSE THEN
    ended := fenceq.find_ended(
      f, want - cardinality(page.job_ids), before_id, coalesce(before, 'infinity'));
    page.job_ids := page.job_ids || ended.job_ids;
    page.next_cursor := ended.next_cursor;
  END IF;
  RETURN page;
END $$;
COMMENT ON FUNCTION fenceq.find_page IS 'Internal. find_jobs without its checks and its search.';

CREATE FUNCTION fenceq.tagged_queues(tag text, queues text[]) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
BEGIN
  RETURN ARRAY(
    WITH RECURSIVE found (queue) AS (
      SELECT min(t.queue) FROM fenceq.job_tag t WHERE t.tag = tag
      UNION ALL
      SELECT (SELECT min(t.queue) FROM fenceq.job_tag t WHERE t.tag = tag AND t.queue > f.queue)
      FROM found f WHERE f.queue IS NOT NULL)
    SELECT f.queue FROM found f
    WHERE f.queue IS NOT NULL AND (queues IS NULL OR f.queue = ANY (queues)));
END $$;
COMMENT ON FUNCTION fenceq.tagged_queues IS
  'Internal. Those of the queues that have jobs with the tag, for one index probe each. NULL is all.';

CREATE FUNCTION fenceq.first_matches(f fenceq.job_filter, job_ids bigint[], want int) RETURNS bigint[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(
    SELECT t FROM unnest(job_ids) t
    WHERE (f.parent_id IS NULL
           OR f.parent_id = (SELECT c.parent_id FROM fenceq.child_job c WHERE c.job_id = t))
      AND coalesce(
        (SELECT fenceq.has_names(f, j.queue, j.kind, j.unique_key, j.concurrency_key)
                AND fenceq.has_live_state(f, j)
         FROM fenceq.job_timing j WHERE j.id = t),
        (SELECT fenceq.has_names(f, j.queue, j.kind, j.unique_key, j.concurrency_key)
                AND (f.state IS NULL OR j.state = f.state)
         FROM fenceq.ended_job j WHERE j.id = t))
    LIMIT want);
END $$;
COMMENT ON FUNCTION fenceq.first_matches IS
  'Internal. The first of these jobs, live or ended, that pass all of the filter but its tag.';

CREATE FUNCTION fenceq.find_children(f fenceq.job_filter, want int, before_id bigint)
RETURNS fenceq.page_row
LANGUAGE plpgsql STABLE AS $$
DECLARE
  budget CONSTANT int := 10000; -- the most jobs that one call reads
  children bigint[];
  ids bigint[];
BEGIN
  -- A range, so that the planner cannot prefer the primary key, which has the same order.
  children := ARRAY(SELECT c.job_id FROM fenceq.child_job c
                    WHERE (c.parent_id, c.job_id) < (f.parent_id, before_id) AND c.parent_id >= f.parent_id
                    ORDER BY c.parent_id DESC, c.job_id DESC LIMIT budget);
  ids := fenceq.first_matches(f, children, want);
  RETURN (ids, coalesce(ids[want], children[budget])::text);
END $$;
COMMENT ON FUNCTION fenceq.find_children IS
  'Internal. The part of find_jobs that reads the children of a job. Its cursor is an id.';

CREATE FUNCTION fenceq.find_tagged(f fenceq.job_filter, want int, before_id bigint)
RETURNS fenceq.page_row
LANGUAGE plpgsql STABLE AS $$
DECLARE
  budget CONSTANT int := 10000; -- the most jobs that one call reads
  queues text[] := fenceq.tagged_queues(f.tag, f.queues);
  share int := greatest(budget / greatest(cardinality(queues), 1), 1);
  horizon bigint;
  tagged bigint[];
  ids bigint[];
BEGIN
  -- Look back only to where the first queue uses up its share of the budget.
  WITH newest AS MATERIALIZED (
    SELECT ARRAY(SELECT t.job_id FROM fenceq.job_tag t
                 WHERE (t.tag, t.queue, t.job_id) < (f.tag, q, before_id)
                   AND t.tag = f.tag AND t.queue >= q
                 ORDER BY t.queue DESC, t.job_id DESC LIMIT share) AS ids
    FROM unnest(queues) q)
  SELECT (SELECT max(n.ids[share]) FROM newest n),
         ARRAY(SELECT unnest(n.ids) FROM newest n ORDER BY 1 DESC)
  INTO horizon, tagged;

  tagged := ARRAY(SELECT t FROM unnest(tagged) t WHERE t >= coalesce(horizon, 0));
  ids := fenceq.first_matches(f, tagged, want);
  RETURN (ids, coalesce(ids[want], horizon)::text);
END $$;
COMMENT ON FUNCTION fenceq.find_tagged IS
  'Internal. The part of find_jobs that reads the jobs of a tag, live or ended. Its cursor is an id.';

CREATE FUNCTION fenceq.find_live(f fenceq.job_filter, want int, before_id bigint)
RETURNS fenceq.page_row
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
DECLARE
  budget CONSTANT int := 300000; -- the most jobs that one call reads
  ids bigint[];
  last_read bigint;
BEGIN
  ids := ARRAY(
    WITH within_budget AS (
      SELECT j.id, fenceq.has_names(f, j.queue, j.kind, j.unique_key, j.concurrency_key)
                   AND fenceq.has_live_state(f, j) AS matches
      FROM fenceq.job_timing j
      WHERE j.id < before_id
      ORDER BY j.id DESC LIMIT budget
    )
    SELECT j.id FROM within_budget j WHERE j.matches ORDER BY j.id DESC LIMIT want);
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
  f fenceq.job_filter, want int, before_id bigint, before timestamptz)
RETURNS fenceq.page_row
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
DECLARE
  budget CONSTANT int := 100000; -- the most jobs that one call reads in search of a name
  queues text[] := f.queues;
  state text := f.state;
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

  -- No index has the kind or the keys. Look back only to where the first group uses up its share
  -- of the budget.
  IF num_nonnulls(f.kind, f.unique_key, f.concurrency_key) > 0 THEN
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
        AND fenceq.has_names(f, j.queue, j.kind, j.unique_key, j.concurrency_key)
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
