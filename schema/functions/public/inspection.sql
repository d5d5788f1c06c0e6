CREATE VIEW fenceq.page_row AS SELECT '{}'::bigint[] AS job_ids, NULL::text AS next_cursor WHERE false;
COMMENT ON VIEW fenceq.page_row IS 'Always empty. Names the columns that find_jobs returns.';
COMMENT ON COLUMN fenceq.page_row.job_ids IS 'The jobs, newest first.';
COMMENT ON COLUMN fenceq.page_row.next_cursor IS 'Where the search goes on, even after a short or empty page. NULL at the end. Opaque.';

CREATE FUNCTION fenceq.find_jobs(queue text = NULL, state text = NULL, kind text = NULL, max_jobs int = 50, after text = NULL)
RETURNS SETOF fenceq.page_row LANGUAGE plpgsql STABLE SECURITY DEFINER ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  live CONSTANT text[] := '{pending,due,scheduled,running,expired,waiting,uncertain,unfinished}'::text[];
  ended CONSTANT text[] := '{done,failed,cancelled}'::text[];
  queues text[] := fenceq.seen_queues(queue);
  place text[] := regexp_match(after, '^([0-9]{1,19})(?:_([0-9]{1,17}))?$');
  page fenceq.page_row := ('{}'::bigint[], NULL::text);
  rest fenceq.page_row;
BEGIN
  max_jobs := coalesce(max_jobs, 50);
  PERFORM fenceq.check_count('max_jobs', max_jobs), fenceq.check_that(max_jobs >= 1, 'max_jobs must be at least 1'),
          fenceq.check_name('kind', coalesce(kind, 'any')),
          fenceq.check_that(state IS NULL OR state = ANY (live || ended),
                            format('state is %L; it must be one of %s', left(state, 255), array_to_string(live || ended, ', '))),
          fenceq.check_that(after IS NULL OR place[1]::numeric <= 9223372036854775807, 'after must be the next_cursor of an earlier page');
  IF place[2] IS NULL AND (state IS NULL OR state = ANY (live)) THEN
    page := fenceq.find_live(queues, state, kind, max_jobs, coalesce(place[1]::bigint, 9223372036854775807));
  END IF;
  IF page.next_cursor IS NULL AND (state IS NULL OR state = ANY (ended)) THEN
    rest := fenceq.find_ended(queues, state, kind, max_jobs - cardinality(page.job_ids), place[1]::bigint,
                              coalesce(to_timestamp(0) + place[2]::bigint * interval '1 microsecond', 'infinity'));
    page := (page.job_ids || rest.job_ids, rest.next_cursor);
  END IF;
  RETURN NEXT page;
END $$;
COMMENT ON FUNCTION fenceq.find_jobs IS 'One page of the jobs that match: live jobs, last enqueued first, then ended jobs, last ended first. state may also be due, scheduled, expired or unfinished. A call reads a bounded number of jobs, so a page may be short: only a NULL next_cursor is the end.';
SELECT fenceq.publish('{monitor,reader,operator}', 'find_jobs');

CREATE VIEW fenceq.reason_row AS
SELECT ''::text AS reason, ''::text AS detail, NULL::bigint AS other_job_id, NULL::timestamptz AS until,
       NULL::int AS backend_pid, NULL::int AS blocker_pid WHERE false;
COMMENT ON VIEW fenceq.reason_row IS 'Always empty. Names the columns that explain_job returns.';
COMMENT ON COLUMN fenceq.reason_row.reason IS 'row_held, uncertain, waiting, not_due, paused, at_limit, behind, expired, ready, key_taken or dependency_failed. More may be added.';
COMMENT ON COLUMN fenceq.reason_row.detail IS 'The reason in words, for people. Holds no payload.';
COMMENT ON COLUMN fenceq.reason_row.other_job_id IS 'The job that is in the way, if any.';
COMMENT ON COLUMN fenceq.reason_row.until IS 'When time alone ends the reason, if it does.';
COMMENT ON COLUMN fenceq.reason_row.backend_pid IS 'The backend that holds the job''s row, if known.';
COMMENT ON COLUMN fenceq.reason_row.blocker_pid IS 'The backend that keeps that one waiting, directly or through others.';

CREATE FUNCTION fenceq.explain_job(job_id bigint) RETURNS SETOF fenceq.reason_row
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
  PERFORM fenceq.get_job(job_id);
  RETURN QUERY SELECT r.* FROM fenceq.live_job j, fenceq.explain_live(j, j.xmax) r WHERE j.id = job_id;
  -- holds_key would lock the holder and wake its queue.
  RETURN QUERY
  SELECT r.* FROM fenceq.ended_job j JOIN fenceq.job_key k ON k.kind = j.kind AND k.unique_key = j.unique_key,
    fenceq.reason('key_taken', format('job %s holds its unique key', k.job_id), k.job_id) r
  WHERE j.id = job_id AND j.state <> 'done' AND k.job_id <> j.id AND (
    SELECT h.unique_while = 'retained' OR h.finished_at IS NULL AND (h.unique_while <> 'pending' OR h.started_at IS NULL)
    FROM fenceq.any_job h WHERE h.id = k.job_id);
  RETURN QUERY
  SELECT r.* FROM fenceq.ended_job j JOIN fenceq.dependency d ON d.job_id = j.id JOIN fenceq.ended_job p ON p.id = d.depends_on,
    fenceq.reason('dependency_failed', format('it needs job %s, which ended as %s', p.id, p.state), p.id) r
  WHERE j.id = job_id AND j.state <> 'done' AND j.run_regardless IS NOT TRUE AND p.state <> 'done' ORDER BY p.id LIMIT 20;
END $$;
COMMENT ON FUNCTION fenceq.explain_job IS 'Each reason why the job is not running or, if it failed or was cancelled, why retry_job would refuse it. No row for a job that runs unhindered, is done, can be retried or is unknown.';
SELECT fenceq.publish('{monitor,reader,operator}', 'explain_job');

CREATE VIEW fenceq.activity_row AS
SELECT ''::text AS queue, now()::timestamptz AS bucket_start, 0::bigint AS done, 0::bigint AS failed, 0::bigint AS takeovers,
       false::boolean AS estimated WHERE false;
COMMENT ON VIEW fenceq.activity_row IS 'Always empty. Names the columns that queue_activity returns.';
COMMENT ON COLUMN fenceq.activity_row.queue IS 'The queue.';
COMMENT ON COLUMN fenceq.activity_row.bucket_start IS 'When the bucket begins. The last one is still filling.';
COMMENT ON COLUMN fenceq.activity_row.done IS 'Jobs that ended as done.';
COMMENT ON COLUMN fenceq.activity_row.failed IS 'Attempts that reported a failure, retried or not.';
COMMENT ON COLUMN fenceq.activity_row.takeovers IS 'Attempts whose lease ran out, and whose job has since been taken over or ended.';
COMMENT ON COLUMN fenceq.activity_row.estimated IS 'True if there were too many to count, so that the figures come from a sample.';

CREATE FUNCTION fenceq.queue_activity(bucket interval = '1 min', buckets int = 60, queue text = NULL)
RETURNS SETOF fenceq.activity_row LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
  queues text[] := coalesce(fenceq.seen_queues(queue), ARRAY(
    WITH RECURSIVE tried AS (
      (SELECT c.queue FROM fenceq.past_claim c ORDER BY 1 LIMIT 1)
      UNION ALL
      SELECT n.queue FROM tried t, LATERAL (SELECT c.queue FROM fenceq.past_claim c WHERE c.queue > t.queue ORDER BY 1 LIMIT 1) n)
    SELECT t.queue FROM tried t UNION SELECT s.queue FROM fenceq.history_group s));
BEGIN
  buckets := coalesce(buckets, 60);
  -- In seconds, so that a day is 24 hours in every time zone.
  bucket := extract(epoch FROM coalesce(bucket, '1 min')) * interval '1 s';
  PERFORM fenceq.check_that(bucket BETWEEN '1 s' AND '31 days', 'bucket must be from 1 second to 31 days'),
          fenceq.check_that(buckets BETWEEN 1 AND 1000, 'buckets must be from 1 to 1000');
  RETURN QUERY
  SELECT c.queue, c.bucket_start, sum(c.done)::bigint, sum(c.failed)::bigint, sum(c.takeovers)::bigint, bool_or(c.estimated)
  FROM unnest('{fenceq.ended_job,fenceq.past_claim}'::regclass[]) source,
       fenceq.count_events(source, ARRAY(SELECT DISTINCT unnest(queues)),
                           date_bin(bucket, statement_timestamp(), to_timestamp(0)) - bucket * (buckets - 1), bucket, buckets) c
  GROUP BY 1, 2 ORDER BY 1, 2;
END $$;
COMMENT ON FUNCTION fenceq.queue_activity IS 'Jobs done, failed attempts and takeovers in each of the latest buckets of time, by queue and oldest first. A queue with no activity in any of them is left out. Pruned jobs are not counted.';
SELECT fenceq.publish('{monitor,reader,operator}', 'queue_activity');

CREATE FUNCTION fenceq.get_retention(queue text, state text) RETURNS interval
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM fenceq.check_name('queue', queue), fenceq.seen_queues(queue),
          fenceq.check_that(state IN ('done', 'failed', 'cancelled'), 'state must be done, failed or cancelled');
  RETURN fenceq.retention_of(queue, state);
END $$;
COMMENT ON FUNCTION fenceq.get_retention IS 'How long the queue keeps jobs that ended in that state: what set_retention has set, or the default.';
SELECT fenceq.publish('{monitor,reader,operator}', 'get_retention');
