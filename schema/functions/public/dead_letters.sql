-- Failed jobs: grouping them by what went wrong, and giving one up.

CREATE VIEW fenceq.dead_letter_row AS
SELECT ''::text AS queue,
       ''::text AS kind,
       NULL::text AS error_pattern,
       0::bigint AS jobs,
       now()::timestamptz AS first_at,
       now()::timestamptz AS last_at,
       false::boolean AS more
WHERE false;
COMMENT ON VIEW fenceq.dead_letter_row IS
  'Always empty. Names the columns that group_dead_letters returns.';
COMMENT ON COLUMN fenceq.dead_letter_row.queue IS 'The queue.';
COMMENT ON COLUMN fenceq.dead_letter_row.kind IS 'The kind.';
COMMENT ON COLUMN fenceq.dead_letter_row.error_pattern IS
  'The first line of the error, with # for numbers, ids, addresses and quoted text. Pass it to '
  'find_jobs. For a monitor it is NULL.';
COMMENT ON COLUMN fenceq.dead_letter_row.jobs IS 'How many jobs failed in that way.';
COMMENT ON COLUMN fenceq.dead_letter_row.first_at IS 'When the first of those failed.';
COMMENT ON COLUMN fenceq.dead_letter_row.last_at IS 'When the last did.';
COMMENT ON COLUMN fenceq.dead_letter_row.more IS
  'True if the queue has older dead letters, which were not read.';

CREATE FUNCTION fenceq.group_dead_letters(queue text = NULL) RETURNS SETOF fenceq.dead_letter_row
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  budget CONSTANT int := 10000;
  queues text[] := fenceq.seen_queues(queue);
  crowded int;
  share int;
BEGIN
  IF queues IS NULL THEN
    queues := ARRAY(SELECT g.queue FROM fenceq.history_group g WHERE g.state = 'failed');
  ELSE
    queues := ARRAY(SELECT DISTINCT unnest(queues)); -- two kinds of access may name one queue
  END IF;
  -- The queues that have more than an even part of the budget share it. The others are read whole.
  SELECT count(*) INTO crowded FROM unnest(queues) q, LATERAL (
    SELECT FROM fenceq.ended_job j WHERE j.queue = q AND j.state = 'failed'
    ORDER BY j.finished_at DESC OFFSET budget / greatest(cardinality(queues), 1) LIMIT 1) beyond;
  share := greatest(budget / greatest(crowded, 1), 1);

  RETURN QUERY
  WITH alike AS MATERIALIZED (
    SELECT q AS queue, newest.kind, newest.error, count(*) AS jobs,
           min(newest.finished_at) AS first_at, max(newest.finished_at) AS last_at
    FROM fenceq.caller_sight s, unnest(queues) q, LATERAL (
      SELECT j.kind, j.finished_at,
             CASE WHEN s.reads_all OR q = ANY (s.reads)
                  THEN fenceq.error_head(j.last_error) END AS error
      FROM fenceq.ended_job j WHERE j.queue = q AND j.state = 'failed'
      ORDER BY j.finished_at DESC LIMIT share) newest
    GROUP BY 1, 2, 3
  ), cut AS MATERIALIZED (
    SELECT q AS queue FROM unnest(queues) q, LATERAL (
      SELECT FROM fenceq.ended_job j WHERE j.queue = q AND j.state = 'failed'
      ORDER BY j.finished_at DESC OFFSET share LIMIT 1) older)
  SELECT a.queue COLLATE "default", a.kind COLLATE "default",
         fenceq.error_pattern(a.error) COLLATE "default", sum(a.jobs)::bigint,
         min(a.first_at), max(a.last_at), bool_or(a.queue IN (SELECT c.queue FROM cut c))
  FROM alike a
  GROUP BY 1, 2, 3
  ORDER BY 4 DESC, 6 DESC;
END $$;
COMMENT ON FUNCTION fenceq.group_dead_letters IS
  'The failed jobs by queue, kind and error, the largest group first. It reads about the newest 10,000.';
SELECT fenceq.publish('{monitor,reader,operator}', 'group_dead_letters');

CREATE FUNCTION fenceq.dismiss_job(job_id bigint, revision text = NULL) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
  descendants bigint[];
  job record;
BEGIN
  PERFORM fenceq.check_that(job_id IS NOT NULL, 'job_id must not be NULL'),
          fenceq.check_job_access('operator', job_id);
  -- In the order of locks: its live descendants, and then the job.
  IF EXISTS (SELECT FROM fenceq.ended_job j WHERE j.id = job_id AND j.state = 'failed') THEN
    descendants := fenceq.descendants_of(ARRAY[job_id]);
    PERFORM FROM fenceq.live_job j WHERE j.id = ANY (descendants) ORDER BY j.id FOR UPDATE;
  END IF;
  SELECT j.ctid, j.queue, j.state INTO job FROM fenceq.ended_job j WHERE j.id = job_id FOR UPDATE;
  PERFORM fenceq.check_revision(job_id, revision);
  IF job.state IS DISTINCT FROM 'failed' THEN
    RETURN false;
  END IF;
  PERFORM fenceq.check_access('operator', job.queue);
  PERFORM fenceq.cancel_failed(job.ctid);
  PERFORM fenceq.cancel_descendants(ARRAY[job_id]);
  PERFORM fenceq.record_action('dismiss_job', job.queue, job_id);
  RETURN true;
END $$;
COMMENT ON FUNCTION fenceq.dismiss_job IS
  'Cancels a failed job and its descendants, so that it is a dead letter no more. It keeps its '
  'error, and can still be retried. False if it is not failed.';
SELECT fenceq.publish('{operator}', 'dismiss_job');
