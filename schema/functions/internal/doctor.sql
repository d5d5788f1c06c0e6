-- The findings of diagnose about jobs. The other doctor_*.sql have the rest.
--
-- pg_stat_activity shows the state of other roles' backends only if the owner of fenceq has
-- pg_read_all_stats. It always shows their transaction ids, so those stand in for hidden times.

CREATE FUNCTION fenceq.diagnose_locks(queues text[], before timestamptz)
RETURNS SETOF fenceq.finding_row
LANGUAGE plpgsql AS $$
DECLARE
  -- The transactions that have waited for a lock since before that time.
  waiting xid[] := ARRAY(
    SELECT l.transactionid FROM pg_locks l
    WHERE l.granted AND l.locktype = 'transactionid'
      AND l.pid IN (SELECT w.pid FROM pg_locks w WHERE w.waitstart <= before));
  stuck record;
  jobs text;
  holder text;
  f fenceq.finding_row;
BEGIN
  FOR stuck IN
    -- One row for each transaction and queue. xmax passes through text, since xid cannot be sorted.
    WITH suspect AS MATERIALIZED (
      SELECT j.xmax::text AS locker, j.queue, min(j.id) AS job_id, count(*) - 1 AS other_jobs,
             bool_or(j.lease_until <= before) AS expired
      FROM fenceq.live_job j
      WHERE j.state = 'running' AND j.xmax <> '0' AND j.queue = ANY (queues)
        AND (j.lease_until <= before OR j.xmax = ANY (waiting))
      GROUP BY j.xmax::text, j.queue
      ORDER BY age(j.xmax::text::xid) LIMIT 1000
    )
    SELECT s.queue, s.job_id, s.other_jobs, s.expired, h.pid, blocker_pid
    FROM suspect s, fenceq.row_holder(s.locker::xid) h, fenceq.root_blocker(h.pid) blocker_pid
    WHERE h.held AND (s.expired OR blocker_pid IS NOT NULL)
    ORDER BY s.job_id LIMIT 20
  LOOP
    jobs := format('job %s', stuck.job_id);
    IF stuck.other_jobs > 0 THEN
      jobs := format('%s (and %s more)', jobs, stuck.other_jobs);
    END IF;
    holder := fenceq.describe_holder(stuck.pid, stuck.blocker_pid);
    IF stuck.expired THEN
      f.finding := 'expired_held';
      f.detail := format(
        'The lease of %s is over, but nobody can take it over: its row is held by %s.',
        jobs, holder);
    ELSE
      f.finding := 'blocked_worker';
      f.detail := format('The row of %s is held by %s.', jobs, holder);
    END IF;
    f.queue := stuck.queue;
    f.job_id := stuck.job_id;
    f.backend_pid := coalesce(stuck.blocker_pid, stuck.pid);
    f.advice := fenceq.how_to_end(f.backend_pid);
    RETURN NEXT f;
  END LOOP;
END $$;
COMMENT ON FUNCTION fenceq.diagnose_locks IS
  'Internal. The findings expired_held and blocked_worker: backends that hold the row of a job '
  'whose lease ran out before that time, or that have themselves waited since then.';

-- A worker that wrote before its fence and then froze holds no job's row. Those who take its job
-- over wait for its writes only until they time out, so the locks do not always show it. This looks
-- for an idle transaction that began to write before a job's lost lease was recorded.
CREATE FUNCTION fenceq.diagnose_writers(queues text[], before timestamptz)
RETURNS SETOF fenceq.finding_row
LANGUAGE plpgsql AS $$
BEGIN
  RETURN QUERY
  WITH lost_lease AS MATERIALIZED (
    SELECT recent.*
    FROM unnest(queues) q, LATERAL (
      SELECT c.job_id, c.queue, c.outcome, c.ended_at, age(c.xmin) AS age FROM fenceq.past_claim c
      WHERE c.queue = q
      ORDER BY c.ended_at DESC LIMIT 2000
    ) recent
    WHERE recent.outcome = 'expired'
  )
  SELECT 'frozen_writer' AS finding,
         format('Since before job %s lost its lease, %s has held writes uncommitted. '
                'It may be that job''s frozen worker, and block the next.',
                lost.job_id, fenceq.describe_backend(a.pid)) AS detail,
         format('%s Call the fence first in a transaction, and the server does so by itself.',
                fenceq.how_to_end(a.pid)) AS advice,
         lost.queue, lost.job_id, a.pid AS backend_pid
  FROM pg_stat_activity a, LATERAL (
    SELECT * FROM lost_lease l WHERE l.age < age(a.backend_xid) ORDER BY l.ended_at LIMIT 1
  ) lost
  WHERE a.datname = current_database() AND a.usesysid IS NOT NULL
    AND (a.state IS NULL OR (a.state = 'idle in transaction' AND a.state_change <= before))
  ORDER BY age(a.backend_xid) DESC LIMIT 20;
END $$;
COMMENT ON FUNCTION fenceq.diagnose_writers IS
  'Internal. The finding frozen_writer: backends that have sat on uncommitted writes since before '
  'that time, and may be workers that lost a lease.';

CREATE FUNCTION fenceq.diagnose_queues(queues text[], before timestamptz)
RETURNS SETOF fenceq.finding_row
LANGUAGE plpgsql AS $$
DECLARE
  stalled record;
  backlog text;
  f fenceq.finding_row;
BEGIN
  FOR stalled IN
    SELECT * FROM fenceq.stalled_kinds(queues, before) k ORDER BY k.due_since LIMIT 20
  LOOP
    backlog := format('the jobs of kind %s in queue %s: %s due, the oldest for %s',
                      stalled.kind, stalled.queue, stalled.late_jobs,
                      date_trunc('second', statement_timestamp() - stalled.due_since));
    IF stalled.paused THEN
      f.finding := 'paused';
      f.detail := format('A pause holds back %s.', backlog);
      f.advice := 'If the pause has served its purpose, end it with fenceq resume.';
    ELSE
      f.finding := 'unclaimed';
      f.detail := format('Nobody is claiming %s. From the workers'' reports: %s.',
                         backlog, (fenceq.explain_workers(stalled.queue, stalled.kind)).detail);
      f.advice :=
        'Start a worker for that queue and kind, and check their spelling and its access.';
    END IF;
    f.queue := stalled.queue;
    f.job_id := stalled.first_job_id;
    RETURN NEXT f;
  END LOOP;
END $$;
COMMENT ON FUNCTION fenceq.diagnose_queues IS
  'Internal. The findings paused and unclaimed: kinds whose jobs have been due since before that '
  'time.';

CREATE FUNCTION fenceq.stalled_kinds(queues text[], before timestamptz)
RETURNS TABLE (
  queue text, kind text, paused boolean, late_jobs bigint, first_job_id bigint,
  due_since timestamptz)
LANGUAGE plpgsql AS $$
BEGIN
  RETURN QUERY
  WITH job AS (
    SELECT j.id, j.queue, j.kind,
           coalesce(j.lease_until, j.run_at) AS due_at,
           (j.lease_until > statement_timestamp()) IS TRUE AS running,
           -- Where fairness alone parks jobs, a parked job waits for nothing but a worker.
           fenceq.may_run(j, before) AND (j.parked IS NOT TRUE OR j.queue = ANY (ARRAY(
             SELECT s.name FROM fenceq.queue_rules s
             WHERE s.name = ANY (queues) AND s.fair AND NOT fenceq.limits_keys(s)
           ))) AS late
    FROM fenceq.live_job j
    WHERE j.queue = ANY (queues)
  ), by_kind AS MATERIALIZED (
    SELECT j.queue, j.kind,
           count(*) FILTER (WHERE j.late) AS late_jobs,
           min(j.id) FILTER (WHERE j.late) AS first_job_id,
           min(j.due_at) FILTER (WHERE j.late) AS due_since,
           bool_or(j.running) AS kind_running,
           bool_or(bool_or(j.running)) OVER (PARTITION BY j.queue) AS queue_running
    FROM job j
    GROUP BY j.queue, j.kind
  ), done_lately AS MATERIALIZED (
    SELECT q AS queue, array_agg(DISTINCT done.kind) AS kinds, max(done.run_at) AS latest_run_at
    FROM unnest(queues) q, LATERAL (
      SELECT j.kind, j.run_at FROM fenceq.ended_job j
      WHERE j.queue = q AND j.state = 'done' AND j.finished_at > before
      ORDER BY j.finished_at DESC LIMIT 1000
    ) done
    GROUP BY q
  )
  SELECT k.queue, k.kind, s.paused, k.late_jobs, k.first_job_id, k.due_since
  FROM by_kind k
  LEFT JOIN fenceq.queue_rules s ON s.name = k.queue
  LEFT JOIN done_lately d ON d.queue = k.queue
  WHERE k.late_jobs > 0
    AND CASE
      WHEN s.paused THEN true
      WHEN k.kind_running THEN false
      -- The queue is at a limit, so no worker could claim more.
      WHEN (fenceq.queue_room(s)).room <= 0 THEN false
      -- The queue is being worked, so the kind is stalled only if later jobs have passed it.
      WHEN d.queue IS NOT NULL THEN k.kind <> ALL (d.kinds) AND d.latest_run_at > k.due_since
      ELSE NOT k.queue_running
    END;
END $$;
COMMENT ON FUNCTION fenceq.stalled_kinds IS
  'Internal. Each queue and kind with jobs that have been due since before that time, because of '
  'a pause or for lack of a worker. A backlog that is being worked off does not count.';

CREATE FUNCTION fenceq.diagnose_deliveries(queues text[]) RETURNS SETOF fenceq.finding_row
LANGUAGE plpgsql AS $$
BEGIN
  RETURN QUERY
  SELECT 'uncertain' AS finding,
         format('Deliveries in queue %s may or may not have arrived: %s in all, the first job %s.',
                j.queue, count(*), min(j.id)) AS detail,
         'List them with fenceq jobs --state uncertain, ask the receiver, and tell fenceq resolve.'
           AS advice,
         j.queue, min(j.id) AS job_id, NULL::int AS backend_pid
  FROM fenceq.live_job j
  WHERE j.queue = ANY (queues) AND j.state = 'uncertain'
    AND j.hidden_until = 'infinity' -- true of them all, and lets the index live_job_hidden answer
  GROUP BY j.queue;
END $$;
COMMENT ON FUNCTION fenceq.diagnose_deliveries IS
  'Internal. The finding uncertain: queues with deliveries that are held for an operator.';
