-- Reading jobs, attempts and queues. Each view shows only the caller's queues.
--
-- The views are not security barriers, which would keep ORDER BY, LIMIT and joins from using the
-- indexes. So each payload column is blanked by a CASE of its own, which no condition in a query
-- can get beneath. caller_sight is read in subqueries, which run once for a statement and not
-- once for a row. The casts tell sqlc the type of each column.

CREATE VIEW fenceq.jobs AS
SELECT j.id::bigint AS id,
       j.queue::text AS queue,
       j.kind::text AS kind,
       j.state::text AS state,
       (CASE WHEN j.readable THEN j.args END)::jsonb AS args,
       (CASE WHEN j.readable THEN coalesce(j.metadata, '{}') END)::jsonb AS metadata,
       j.priority::int AS priority,
       j.attempt::int AS attempt,
       j.max_attempts::int AS max_attempts,
       (CASE WHEN j.readable THEN j.unique_key END)::text AS unique_key,
       j.run_at::timestamptz AS run_at,
       j.owner::text AS owner,
       j.lease_until::timestamptz AS lease_until,
       (CASE WHEN j.readable THEN j.checkpoint END)::jsonb AS checkpoint,
       (CASE WHEN j.readable THEN j.result END)::jsonb AS result,
       (CASE WHEN j.readable THEN j.last_error END)::text AS last_error,
       j.created_at::timestamptz AS created_at,
       j.finished_at::timestamptz AS finished_at,
       j.started_at::timestamptz AS started_at,
       j.unique_while::text AS unique_while,
       (CASE WHEN j.readable THEN j.concurrency_key END)::text AS concurrency_key,
       ARRAY(SELECT d.depends_on FROM fenceq.dependency d
             WHERE d.job_id = j.id ORDER BY d.depends_on)::bigint[] AS depends_on,
       (SELECT c.parent_id FROM fenceq.child_job c WHERE c.job_id = j.id)::bigint AS parent_id,
       (SELECT l.start_by FROM fenceq.live_job l WHERE l.id = j.id)::timestamptz AS start_by,
       (CASE WHEN j.readable THEN ARRAY(SELECT t.tag FROM fenceq.job_tag t
                                        WHERE t.job_id = j.id ORDER BY t.tag) END)::text[] AS tags,
       -- started_at stands in for the epoch, which a hash would not keep secret.
       left(encode(sha256(convert_to(json_build_array(
         j.id, j.state, j.queue, j.priority, extract(epoch FROM j.run_at),
         extract(epoch FROM j.started_at), extract(epoch FROM j.finished_at))::text, 'UTF8')), 'hex'),
         32)::text AS revision
FROM (
  SELECT a.*,
         (SELECT reads_all FROM fenceq.caller_sight)
           OR a.queue = ANY ((SELECT reads FROM fenceq.caller_sight)::text[]) AS readable
  FROM fenceq.any_job a
) j
WHERE (SELECT sees_all FROM fenceq.caller_sight)
   OR j.queue = ANY ((SELECT sees FROM fenceq.caller_sight)::text[]);
COMMENT ON VIEW fenceq.jobs IS
  'Live and ended jobs alike. For a monitor, args, metadata, the keys, tags, checkpoint, result '
  'and last_error are NULL.';
COMMENT ON COLUMN fenceq.jobs.id IS 'The job''s id. Opaque.';
COMMENT ON COLUMN fenceq.jobs.metadata IS
  'An object that travels beside args. Keys that start with fenceq are reserved.';
COMMENT ON COLUMN fenceq.jobs.unique_key IS
  'The key that makes other jobs of its kind duplicates, if any.';
COMMENT ON COLUMN fenceq.jobs.owner IS
  'The label of the claim that is running the job, or finished it.';
COMMENT ON COLUMN fenceq.jobs.depends_on IS 'The jobs that it waits, or waited, for.';
COMMENT ON COLUMN fenceq.jobs.parent_id IS 'The job whose child it is, if any.';
COMMENT ON COLUMN fenceq.jobs.start_by IS
  'The time after which its first attempt must not begin, if any. NULL once it has ended.';
COMMENT ON COLUMN fenceq.jobs.tags IS 'Its tags, sorted. Search them with find_jobs, which has an index.';
COMMENT ON COLUMN fenceq.jobs.revision IS
  'Changes with each claim, and with its state, queue, priority or due time. Given to an operator''s '
  'function, it has the call refused if the job has moved on. Opaque.';
SELECT fenceq.copy_comments('fenceq.jobs', 'fenceq.any_job');
SELECT fenceq.publish('{monitor,reader,operator}', 'jobs');

CREATE VIEW fenceq.attempts AS
SELECT c.job_id::bigint AS job_id,
       c.attempt::int AS attempt,
       c.epoch::bigint AS epoch,
       c.owner::text AS owner,
       c.outcome::text AS outcome,
       (CASE WHEN (SELECT reads_all FROM fenceq.caller_sight)
               OR c.queue = ANY ((SELECT reads FROM fenceq.caller_sight)::text[])
             THEN c.error END)::text AS error,
       c.started_at::timestamptz AS started_at,
       c.ended_at::timestamptz AS ended_at,
       c.queue::text AS queue
FROM (
  SELECT job_id, attempt, epoch, owner, outcome, error, started_at, ended_at, queue
  FROM fenceq.past_claim
  UNION ALL
  -- The claim that finished a job is recorded in the job's own row.
  SELECT id, attempt, epoch, owner, outcome, NULL, started_at, finished_at, queue
  FROM fenceq.ended_job
  WHERE outcome = 'finished'
) c
WHERE (SELECT sees_all FROM fenceq.caller_sight)
   OR c.queue = ANY ((SELECT sees FROM fenceq.caller_sight)::text[]);
COMMENT ON VIEW fenceq.attempts IS
  'Claims that are over, keyed by job_id and epoch. An expired claim appears once its job is '
  'taken over or ended, so no epoch here is live. For a monitor, error is NULL.';
COMMENT ON COLUMN fenceq.attempts.outcome IS
  'finished, failed, released, expired, cancelled or held. More may be added.';
SELECT fenceq.copy_comments('fenceq.attempts', 'fenceq.past_claim');
SELECT fenceq.publish('{monitor,reader,operator}', 'attempts');

CREATE VIEW fenceq.queues AS
WITH live AS (
  SELECT j.queue,
    count(*) FILTER (WHERE j.is_due) AS due,
    count(*) FILTER (WHERE j.state = 'pending' AND j.run_at > statement_timestamp()) AS scheduled,
    count(*) FILTER (WHERE j.lease_until > statement_timestamp()) AS running,
    count(*) FILTER (WHERE j.lease_until <= statement_timestamp()) AS expired,
    count(*) FILTER (WHERE j.state = 'waiting' AND NOT j.is_due) AS waiting,
    count(*) FILTER (WHERE j.state = 'uncertain') AS uncertain,
    min(j.run_at) FILTER (WHERE j.is_due) AS oldest_due_at
  FROM fenceq.job_timing j
  GROUP BY j.queue
), woken AS (
  -- Suspended jobs that the next claim will resume.
  SELECT j.queue, count(*) AS jobs, min(n.due_at) AS since
  FROM (SELECT job_id, min(due_at) AS due_at FROM fenceq.notice
        WHERE due_at <= statement_timestamp() + interval '1 s' GROUP BY job_id) n, LATERAL (
    SELECT t.queue FROM fenceq.job_timing t
    WHERE t.id = n.job_id AND NOT t.is_due
      AND (SELECT w.is_over FROM fenceq.open_wait w WHERE w.job_id = t.id AND w.step = t.waiting_step)
    OFFSET 0) j
  GROUP BY j.queue
), names AS (
  -- The names pass through an array, which the planner takes for short. Otherwise it expects
  -- hundreds of queues, and spends longer on compiling the query (JIT) than on running it.
  SELECT unnest(ARRAY(
    SELECT queue FROM live
    UNION SELECT queue FROM fenceq.history_group
    UNION SELECT name FROM fenceq.queue_setting
  ))::text AS queue
)
SELECT n.queue::text AS queue,
       coalesce(s.paused, false)::boolean AS paused,
       (coalesce(l.due, 0) + coalesce(w.jobs, 0))::bigint AS due,
       coalesce(l.scheduled, 0)::bigint AS scheduled,
       coalesce(l.running, 0)::bigint AS running,
       coalesce(l.expired, 0)::bigint AS expired,
       (SELECT count(*) FROM fenceq.ended_job e
        WHERE e.queue = n.queue AND e.state = 'failed')::bigint AS failed,
       least(l.oldest_due_at, w.since)::timestamptz AS oldest_due_at,
       (coalesce(l.waiting, 0) - coalesce(w.jobs, 0))::bigint AS waiting,
       coalesce(l.uncertain, 0)::bigint AS uncertain,
       s.max_running,
       s.max_running_per_key,
       s.max_starts,
       s.per,
       coalesce(s.ordered, false)::boolean AS ordered,
       coalesce(s.fair, false)::boolean AS fair,
       s.max_starts_per_key
FROM names n
LEFT JOIN live l ON l.queue = n.queue
LEFT JOIN woken w ON w.queue = n.queue
LEFT JOIN fenceq.queue_rules s ON s.name = n.queue
WHERE (SELECT sees_all FROM fenceq.caller_sight)
   OR n.queue = ANY ((SELECT sees FROM fenceq.caller_sight)::text[]);
COMMENT ON VIEW fenceq.queues IS
  'Each queue that has jobs or settings, with exact counts. It reads every live job.';
COMMENT ON COLUMN fenceq.queues.queue IS 'The queue.';
COMMENT ON COLUMN fenceq.queues.due IS 'Pending jobs whose time has come, and jobs whose waits are over.';
COMMENT ON COLUMN fenceq.queues.scheduled IS
  'Pending jobs whose time is still to come, retries among them.';
COMMENT ON COLUMN fenceq.queues.running IS 'Jobs with a live lease.';
COMMENT ON COLUMN fenceq.queues.expired IS
  'Jobs whose lease is over and that nobody has taken over yet.';
COMMENT ON COLUMN fenceq.queues.failed IS 'Dead letters.';
COMMENT ON COLUMN fenceq.queues.oldest_due_at IS 'The earliest run_at among the due jobs.';
COMMENT ON COLUMN fenceq.queues.waiting IS 'Jobs that wait for other jobs, a timer or a signal.';
COMMENT ON COLUMN fenceq.queues.uncertain IS 'Deliveries that wait for resolve_delivery.';
SELECT fenceq.copy_comments('fenceq.queues', 'fenceq.queue_rules');
SELECT fenceq.publish('{monitor,reader,operator}', 'queues');

CREATE FUNCTION fenceq.get_job(job_id bigint) RETURNS SETOF fenceq.jobs
LANGUAGE plpgsql STABLE SECURITY DEFINER ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM fenceq.check_that(job_id IS NOT NULL, 'job_id must not be NULL');

  RETURN QUERY SELECT * FROM fenceq.jobs j WHERE j.id = job_id;
  IF NOT FOUND THEN
    -- Raises if the job exists, and the view has hidden it from the caller.
    PERFORM fenceq.check_job_access('reader', job_id);
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.get_job IS
  'The job''s row in the view jobs, or no row if it is unknown or pruned. Raises 42501 if it is '
  'in a queue that the caller may not see.';
SELECT fenceq.publish('{producer,monitor,reader,operator}', 'get_job');
