CREATE FUNCTION fenceq.how_to_end(pid int) RETURNS text LANGUAGE sql STABLE
RETURN CASE WHEN pid > 0 THEN format('If it is stuck, end it; its open transaction rolls back: SELECT pg_terminate_backend(%s);', pid)
            ELSE 'Look for the oldest transaction in pg_stat_activity and pg_prepared_xacts, and end it.' END;
COMMENT ON FUNCTION fenceq.how_to_end IS 'Internal. The advice of diagnose about a backend.';

CREATE FUNCTION fenceq.diagnose_locks(queues text[], before timestamptz) RETURNS SETOF fenceq.finding_row LANGUAGE plpgsql AS $$
DECLARE
  waiting xid[] := ARRAY(SELECT l.transactionid FROM pg_locks l WHERE l.granted AND l.locktype = 'transactionid'
                         AND l.pid IN (SELECT w.pid FROM pg_locks w WHERE w.waitstart <= before));
BEGIN
  RETURN QUERY
  WITH suspect AS MATERIALIZED (
    SELECT j.xmax::text AS holder, j.queue, min(j.id) AS id, count(*) AS jobs, bool_or(j.lease_until <= before) AS expired
    FROM fenceq.live_job j
    WHERE j.state = 'running' AND j.xmax <> '0' AND (j.lease_until <= before OR j.xmax = ANY (waiting)) AND j.queue = ANY (queues)
    GROUP BY 1, 2 ORDER BY age(j.xmax::text::xid) LIMIT 1000)
  SELECT CASE WHEN s.expired THEN 'expired_held' ELSE 'blocked_worker' END,
         format(CASE WHEN s.expired THEN 'The lease of job %s%s is over, but nobody can take it over: its row is held by %s%s.'
                     ELSE 'The row of job %s%s is held by %s%s.' END,
                s.id, CASE WHEN s.jobs > 1 THEN format(' (and %s more)', s.jobs - 1) END, fenceq.describe_backend(h.pid),
                CASE WHEN blocker IS NOT NULL THEN ', which waits for ' || fenceq.describe_backend(blocker) END),
         fenceq.how_to_end(coalesce(blocker, h.pid)), s.queue COLLATE "default", s.id, coalesce(blocker, h.pid)
  FROM suspect s, fenceq.row_holder(s.holder::xid) h, fenceq.root_blocker(h.pid) blocker
  WHERE h.held AND (s.expired OR blocker IS NOT NULL) ORDER BY s.id LIMIT 20;

  -- A worker that wrote before its fence and froze holds no job, and between the
  -- timeouts of those who take its job over, nobody waits for it.
  RETURN QUERY
  WITH lost AS MATERIALIZED (
    SELECT c.* FROM unnest(queues) q, LATERAL (
      SELECT c.job_id, c.queue, c.outcome, c.ended_at, age(c.xmin) AS age FROM fenceq.past_claim c
      WHERE c.queue = q ORDER BY c.ended_at DESC LIMIT 2000) c WHERE c.outcome = 'expired')
  SELECT 'frozen_writer',
         format('Since before job %s lost its lease, %s has held writes uncommitted. It may be that job''s frozen worker, and block the next.',
                l.job_id, fenceq.describe_backend(a.pid)),
         fenceq.how_to_end(a.pid) || ' Call the fence first in a transaction, and the server does so by itself.',
         l.queue COLLATE "default", l.job_id, a.pid
  FROM pg_stat_activity a, LATERAL (SELECT * FROM lost l WHERE l.age < age(a.backend_xid) ORDER BY l.ended_at LIMIT 1) l
  WHERE a.datname = current_database() AND a.usesysid IS NOT NULL
    AND (a.state IS NULL OR a.state = 'idle in transaction' AND a.state_change <= before)
  ORDER BY age(a.backend_xid) DESC LIMIT 20;
END $$;
COMMENT ON FUNCTION fenceq.diagnose_locks IS 'Internal. The findings of diagnose about backends that have held jobs up since before that time.';

CREATE FUNCTION fenceq.diagnose_queues(queues text[], before timestamptz) RETURNS SETOF fenceq.finding_row LANGUAGE plpgsql AS $$
BEGIN
  RETURN QUERY
  WITH kinds AS MATERIALIZED (
    SELECT j.queue, j.kind, count(*) FILTER (WHERE j.late) AS late, min(j.id) FILTER (WHERE j.late) AS id,
           min(j.due_at) FILTER (WHERE j.late) AS since, bool_or(j.running) AS running,
           bool_or(bool_or(j.running)) OVER (PARTITION BY j.queue) AS queue_running
    FROM (SELECT l.id, l.queue, l.kind, coalesce(l.lease_until, l.run_at) AS due_at, (l.lease_until > statement_timestamp()) IS TRUE AS running,
                 fenceq.may_run(l.state, l.run_at, l.lease_until, before) AND l.parked IS NOT TRUE AS late
          FROM fenceq.live_job l WHERE (l.queue = ANY (queues)) IS TRUE) j GROUP BY 1, 2
  ), lately AS MATERIALIZED (
    SELECT q AS queue, array_agg(DISTINCT e.kind) AS kinds, max(e.run_at) AS reached FROM unnest(queues) q, LATERAL (
      SELECT j.kind, j.run_at FROM fenceq.ended_job j WHERE j.queue = q AND j.state = 'done' AND j.finished_at > before
      ORDER BY j.finished_at DESC LIMIT 1000) e GROUP BY q)
  SELECT CASE WHEN s.paused THEN 'paused' ELSE 'unclaimed' END,
         format('%s of kind %s in queue %s: %s due, the oldest for %s.',
                CASE WHEN s.paused THEN 'A pause holds back the jobs' ELSE 'Nobody is claiming the jobs' END,
                k.kind, k.queue, k.late, date_trunc('second', statement_timestamp() - k.since)),
         CASE WHEN s.paused THEN 'If the pause has served its purpose, end it with fenceq resume.'
              ELSE 'Start a worker for that queue and kind, and check their spelling and its access.' END,
         k.queue COLLATE "default", k.id, NULL::int
  FROM kinds k LEFT JOIN fenceq.queue_setting s ON s.name = k.queue LEFT JOIN lately l ON l.queue = k.queue
  -- In a queue that is being worked, a kind is unclaimed only if later jobs have passed it.
  WHERE k.late > 0 AND (s.paused OR NOT k.running AND coalesce((fenceq.queue_room(s)).room, 1) > 0
        AND coalesce(k.kind <> ALL (l.kinds) AND l.reached > k.since, NOT k.queue_running))
  ORDER BY k.since LIMIT 20;

  RETURN QUERY
  SELECT 'uncertain', format('Deliveries in queue %s may or may not have arrived: %s in all, the first job %s.', j.queue, count(*), min(j.id)),
         'List them with fenceq jobs --state uncertain, ask the receiver, and tell fenceq resolve.',
         j.queue COLLATE "default", min(j.id), NULL::int
  FROM fenceq.live_job j WHERE j.queue = ANY (queues) AND j.hidden_until = 'infinity' AND j.state = 'uncertain' GROUP BY j.queue;
END $$;
COMMENT ON FUNCTION fenceq.diagnose_queues IS 'Internal. The findings of diagnose about jobs that have been due since before that time, or wait for an operator.';

CREATE FUNCTION fenceq.diagnose_vacuum(before timestamptz) RETURNS SETOF fenceq.finding_row LANGUAGE plpgsql AS $$
DECLARE
  many CONSTANT int := 100000; -- transactions, for an age that has no time
BEGIN
  RETURN QUERY
  SELECT 'old_transaction', format('Vacuum cannot remove the rows that jobs leave behind: %s holds it back, by %s transactions%s.',
                                   o.who, o.age, ' and ' || date_trunc('second', statement_timestamp() - o.since)),
         o.advice, NULL::text, NULL::bigint, o.pid
  FROM (SELECT fenceq.describe_backend(a.pid), greatest(age(a.backend_xid), age(a.backend_xmin)), a.xact_start, fenceq.how_to_end(a.pid), a.pid
        FROM pg_stat_activity a
        WHERE a.pid <> pg_backend_pid() AND a.usesysid IS NOT NULL AND a.pid NOT IN (SELECT v.pid FROM pg_stat_progress_vacuum v)
          -- From another database only a writer holds vacuum back, through the snapshots that are taken here.
          AND (a.datname = current_database() OR a.datname IS NULL OR age(a.backend_xid) > many)
        UNION ALL
        SELECT format('the prepared transaction %L', p.gid), age(p.transaction), p.prepared,
               'End it with COMMIT PREPARED or ROLLBACK PREPARED.', NULL FROM pg_prepared_xacts p
        UNION ALL
        SELECT format('the replication slot %I', s.slot_name), age(s.xmin), NULL,
               'End the long query on its standby, or drop the slot if the standby is gone.', s.active_pid FROM pg_replication_slots s
       ) o (who, age, since, advice, pid)
  WHERE o.age IS NOT NULL AND coalesce(o.since <= before, o.age > many) ORDER BY o.age DESC LIMIT 5;

  -- A busy queue has many dead rows between two runs of autovacuum. Only a run that is overdue is a finding.
  RETURN QUERY
  SELECT 'bloat', format('Table %s takes %s for about %s live and %s dead rows.', t.relid::regclass, pg_size_pretty(size), t.n_live_tup, t.n_dead_tup),
         CASE WHEN unswept THEN format('End any old transaction, run VACUUM %s; and see that autovacuum is on and keeps up.', t.relid::regclass)
              ELSE format('The space is reused. To give it back, stop the workers and run VACUUM FULL %s;', t.relid::regclass) END,
         NULL::text, NULL::bigint, NULL::int
  FROM pg_stat_user_tables t JOIN pg_class c ON c.oid = t.relid, pg_relation_size(t.relid) size,
       coalesce(t.n_dead_tup > greatest(t.n_live_tup, 10000)
                AND greatest(t.last_vacuum, t.last_autovacuum, pg_postmaster_start_time()) <= before) unswept
  WHERE t.schemaname = 'fenceq' AND (unswept OR size > 2 ^ 30 AND size > 16384 * greatest(t.n_live_tup + t.n_dead_tup, c.reltuples))
  ORDER BY size DESC;
END $$;
COMMENT ON FUNCTION fenceq.diagnose_vacuum IS 'Internal. The findings of diagnose about dead rows and what has kept them since before that time.';
