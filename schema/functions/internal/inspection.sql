CREATE FUNCTION fenceq.seen_queues(queue text) RETURNS text[] LANGUAGE sql STABLE
RETURN (SELECT CASE
  WHEN queue IS NULL THEN CASE WHEN NOT s.sees_all THEN s.sees END
  WHEN fenceq.check_name('queue', queue) AND (s.sees_all OR queue = ANY (s.sees) OR fenceq.check_access('monitor', queue))
    THEN ARRAY[queue] END FROM fenceq.caller_sight s);
COMMENT ON FUNCTION fenceq.seen_queues IS 'Internal. That queue, or for NULL those that the caller may see, where NULL is every queue. Raises 42501 for a queue that it may not see.';

CREATE FUNCTION fenceq.find_live(queues text[], state text, kind text, want int, before_id bigint)
RETURNS fenceq.page_row LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
DECLARE
  budget CONSTANT int := 300000;
  clock timestamptz := statement_timestamp();
  ids bigint[];
BEGIN
  ids := ARRAY(
    SELECT j.id FROM (SELECT l.id, l.queue, l.kind, l.state, l.run_at, l.lease_until FROM fenceq.live_job l
                      WHERE l.id < before_id ORDER BY l.id DESC LIMIT budget) j
    WHERE (queues IS NULL OR j.queue = ANY (queues)) AND (kind IS NULL OR j.kind = kind)
      AND CASE coalesce(state, 'unfinished')
            WHEN 'unfinished' THEN true
            WHEN 'due' THEN j.state = 'pending' AND j.run_at <= clock
            WHEN 'scheduled' THEN j.state = 'pending' AND j.run_at > clock
            WHEN 'expired' THEN j.lease_until <= clock
            ELSE j.state = state END
    ORDER BY j.id DESC LIMIT want);
  RETURN (ids, coalesce(ids[want], (SELECT l.id FROM fenceq.live_job l WHERE l.id < before_id
                                    ORDER BY l.id DESC OFFSET budget - 1 LIMIT 1))::text);
END $$;
COMMENT ON FUNCTION fenceq.find_live IS 'Internal. The part of find_jobs that reads live jobs. Its cursor is an id.';

CREATE FUNCTION fenceq.find_ended(queues text[], state text, kind text, want int, before_id bigint, before timestamptz)
RETURNS fenceq.page_row LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
DECLARE
  shelves fenceq.history_group[] := ARRAY(
    SELECT s FROM fenceq.history_group s WHERE (queues IS NULL OR s.queue = ANY (queues)) AND (state IS NULL OR s.state = state));
  horizon timestamptz;
  ids bigint[];
  times timestamptz[];
BEGIN
  -- No index knows the kind, so look back only as far as 100,000 jobs reach.
  IF kind IS NOT NULL THEN
    SELECT max(h.finished_at) INTO horizon FROM unnest(shelves) s, LATERAL (
      SELECT j.finished_at FROM fenceq.ended_job j WHERE j.queue = s.queue AND j.state = s.state AND j.finished_at < before
      ORDER BY j.finished_at DESC OFFSET 100000 / greatest(cardinality(shelves), 1) LIMIT 1) h;
  END IF;
  SELECT coalesce(array_agg(p.id), '{}'), array_agg(p.finished_at) INTO ids, times
  FROM (SELECT e.* FROM unnest(shelves) s, LATERAL (
          SELECT t.* FROM (
            SELECT j.id, j.finished_at FROM fenceq.ended_job j
            WHERE j.queue = s.queue AND j.state = s.state AND j.finished_at BETWEEN coalesce(horizon, '-infinity') AND before
              AND (j.finished_at < before OR j.id < before_id) AND (kind IS NULL OR j.kind = kind)
            ORDER BY j.finished_at DESC FETCH FIRST (want) ROWS WITH TIES) t) e
        ORDER BY e.finished_at DESC, e.id DESC LIMIT want) p;
  RETURN (ids, coalesce(ids[want], 0) || '_' || (extract(epoch FROM coalesce(times[want], horizon)) * 1000000)::bigint);
END $$;
COMMENT ON FUNCTION fenceq.find_ended IS 'Internal. The part of find_jobs that reads ended jobs. Its cursor is an id and a time in microseconds.';

CREATE FUNCTION fenceq.row_holder(xmax xid, OUT held boolean, OUT pid int) LANGUAGE plpgsql AS $$
DECLARE
  xids xid[] := ARRAY[xmax];
  recent bigint := pg_snapshot_xmax(pg_current_snapshot())::text::bigint;
BEGIN
  held := false;
  IF xmax = '0' THEN
    RETURN;
  END IF;
  -- SQL cannot see whether xmax is a transaction or a set of them, and asking about the wrong sort raises.
  BEGIN
    held := pg_xact_status((recent + (xmax::text::bigint - recent)::bit(32)::int)::text::xid8) = 'in progress';
  EXCEPTION WHEN OTHERS THEN
    NULL;
  END;
  IF held IS NOT TRUE THEN
    BEGIN
      xids := ARRAY(SELECT m.xid FROM pg_get_multixact_members(xmax) m);
    EXCEPTION WHEN OTHERS THEN
      held := false;
      RETURN;
    END;
  END IF;
  SELECT l.pid INTO pid FROM pg_locks l WHERE l.granted AND l.mode = 'ExclusiveLock' AND l.transactionid = ANY (xids);
  IF held AND NOT FOUND THEN
    -- A released savepoint leaves no entry of its own. Name its backend if only one can be it.
    SELECT min(a.pid) INTO pid FROM pg_stat_activity a
    WHERE a.datname = current_database() AND age(a.backend_xid) > age(xmax)
      AND a.pid IN (SELECT l.pid FROM pg_locks l WHERE l.relation = 'fenceq.live_job'::regclass AND l.mode <> 'AccessShareLock')
    HAVING count(*) = 1;
  ELSE
    held := FOUND;
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.row_holder IS 'Internal. Whether an open transaction holds the row of live_job that has this xmax and, if that can be told, its backend.';

CREATE FUNCTION fenceq.root_blocker(pid int) RETURNS int LANGUAGE sql
RETURN (WITH RECURSIVE chain (pid) AS (
          SELECT unnest(pg_blocking_pids(root_blocker.pid)) UNION SELECT unnest(pg_blocking_pids(c.pid)) FROM chain c)
        SELECT c.pid FROM chain c WHERE c.pid <> root_blocker.pid ORDER BY cardinality(pg_blocking_pids(c.pid)), c.pid LIMIT 1);
COMMENT ON FUNCTION fenceq.root_blocker IS 'Internal. The backend at the far end of the locks that this one waits for: 0 for a prepared transaction, NULL if it waits for none.';

CREATE FUNCTION fenceq.describe_backend(pid int) RETURNS text LANGUAGE sql STABLE
RETURN coalesce((
  SELECT format('backend %s (%s)', a.pid, concat_ws(', ', 'role ' || a.usename, 'application ' || nullif(a.application_name, ''),
    coalesce(a.state || ' for ' || date_trunc('second', greatest(statement_timestamp() - a.state_change, '0')),
             format('state hidden: role %I lacks pg_read_all_stats', current_user))))
  FROM pg_catalog.pg_stat_activity a WHERE a.pid = describe_backend.pid),
  CASE WHEN pid = 0 THEN 'a prepared transaction' ELSE coalesce('backend ' || pid, 'a transaction whose backend is unknown') END);
COMMENT ON FUNCTION fenceq.describe_backend IS 'Internal. Names a backend for people. Never its query, which may hold a payload.';

CREATE FUNCTION fenceq.reason(reason text, detail text, other_job_id bigint = NULL, until timestamptz = NULL)
RETURNS fenceq.reason_row LANGUAGE sql IMMUTABLE
RETURN ROW(reason, detail, other_job_id, until, NULL, NULL)::fenceq.reason_row;
COMMENT ON FUNCTION fenceq.reason IS 'Internal. A row of explain_job that concerns no backend.';

CREATE FUNCTION fenceq.explain_limits(job fenceq.live_job) RETURNS SETOF fenceq.reason_row LANGUAGE plpgsql AS $$
DECLARE
  q fenceq.queue_setting := (SELECT s FROM fenceq.queue_setting s WHERE s.name = job.queue);
  rate fenceq.queue_setting := q;
  room record;
  running bigint;
  of_key bigint;
  other bigint;
BEGIN
  IF q.paused THEN
    RETURN NEXT fenceq.reason('paused', 'its queue is paused');
  END IF;
  IF q.limited IS NOT TRUE THEN
    RETURN;
  END IF;
  -- Until a claim has applied new limits, running jobs may still stand in the line.
  SELECT count(*), count(*) FILTER (WHERE r.concurrency_key = job.concurrency_key),
         min(r.id) FILTER (WHERE r.concurrency_key = job.concurrency_key) INTO running, of_key, other
  FROM (SELECT j.id, j.concurrency_key, j.lease_until FROM fenceq.live_job j WHERE j.queue = q.name AND j.hidden_until < 'infinity'
        UNION ALL
        SELECT j.id, j.concurrency_key, j.lease_until FROM fenceq.live_job j WHERE q.changed AND fenceq.in_line(j, q.name)) r
  WHERE r.lease_until > clock_timestamp();
  IF running >= q.max_running THEN
    RETURN NEXT fenceq.reason('at_limit', format('its queue is at its limit of %s running', q.max_running));
  END IF;
  rate.max_running := NULL;
  room := fenceq.queue_room(rate);
  IF room.room <= 0 THEN
    RETURN NEXT fenceq.reason('at_limit', format('its queue is at its limit of %s starts in %s', q.max_starts, q.per), NULL, room.opens_at);
  END IF;
  IF q.ordered THEN
    other := coalesce(nullif(fenceq.first_of_key(q.name, job.concurrency_key), job.id), other);
  END IF;
  IF other IS NOT NULL AND (q.ordered OR of_key >= q.max_running_per_key) THEN
    RETURN NEXT fenceq.reason('behind', format('behind job %s of its concurrency key, whose jobs run %s at a time', other, fenceq.key_limit(q)), other);
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.explain_limits IS 'Internal. The reasons of explain_job that lie in the settings of the job''s queue.';

CREATE FUNCTION fenceq.explain_live(job fenceq.live_job, xmax xid) RETURNS SETOF fenceq.reason_row LANGUAGE plpgsql AS $$
DECLARE
  holder record := fenceq.row_holder(xmax);
  blocker int := fenceq.root_blocker(holder.pid);
BEGIN
  IF holder.held THEN
    RETURN NEXT ('row_held'::text, 'its row is held by ' || fenceq.describe_backend(holder.pid)
                 || CASE WHEN blocker IS NULL THEN '' ELSE ', which waits for ' || fenceq.describe_backend(blocker) END,
                 NULL::bigint, NULL::timestamptz, holder.pid, blocker);
  END IF;
  IF job.lease_until > clock_timestamp() THEN
    RETURN;
  ELSIF job.state = 'uncertain' THEN
    RETURN NEXT fenceq.reason('uncertain', 'its delivery may have arrived: find out, then resolve it');
  END IF;
  RETURN QUERY
  SELECT r.* FROM (SELECT d.depends_on FROM fenceq.dependency d WHERE d.job_id = job.id AND d.open ORDER BY 1 LIMIT 20) d,
    fenceq.reason('waiting', format('waiting for job %s', d.depends_on), d.depends_on) r;
  IF job.run_at > clock_timestamp() THEN
    RETURN NEXT fenceq.reason('not_due', 'not due for another '
      || justify_hours(ceil(extract(epoch FROM job.run_at) - extract(epoch FROM clock_timestamp())) * interval '1 s'), NULL, job.run_at);
  END IF;
  RETURN QUERY SELECT * FROM fenceq.explain_limits(job);
  IF job.state = 'running' THEN
    RETURN NEXT fenceq.reason('expired', 'its lease is over, and no worker has taken it over yet');
  ELSIF NOT FOUND AND NOT holder.held AND fenceq.may_run(job.state, job.run_at, NULL, clock_timestamp()) THEN
    RETURN NEXT fenceq.reason('ready', 'nothing holds it back: it waits for a free worker of its queue and kind');
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.explain_live IS 'Internal. The reasons of explain_job for a job that has not ended.';

CREATE VIEW fenceq.job_event AS
SELECT 'fenceq.ended_job'::regclass AS source, ctid::tid AS place, queue, finished_at AS at, 'done'::text AS outcome
FROM fenceq.ended_job WHERE state = 'done'
UNION ALL
SELECT 'fenceq.past_claim'::regclass, ctid::tid, queue, ended_at, outcome FROM fenceq.past_claim;
COMMENT ON VIEW fenceq.job_event IS 'Private. What queue_activity counts.';
COMMENT ON COLUMN fenceq.job_event.source IS 'The table that records it.';
COMMENT ON COLUMN fenceq.job_event.place IS 'Its row in that table.';
COMMENT ON COLUMN fenceq.job_event.at IS 'When it happened.';
COMMENT ON COLUMN fenceq.job_event.outcome IS 'done, or how a claim ended.';
SELECT fenceq.copy_comments('fenceq.job_event', 'fenceq.past_claim');

CREATE FUNCTION fenceq.count_events(source regclass, queues text[], since timestamptz, bucket interval, buckets int)
RETURNS SETOF fenceq.activity_row LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
DECLARE
  pages bigint := pg_relation_size(source) / current_setting('block_size')::int;
  stride bigint := pages / 4000 + 1;
  cap int;
BEGIN
  queues := ARRAY(SELECT q FROM unnest(queues) q, LATERAL (
    SELECT FROM fenceq.job_event e WHERE e.source = source AND e.queue = q AND e.at >= since LIMIT 1) e);
  -- Count each bucket up to its share of a budget. For a fuller one, cut the table into 4,000 runs and
  -- read a page of each: rows lie in the order of time, so that errs far less than a random sample.
  -- A hash picks the page, because a fixed step would fall in with queues that take turns.
  cap := CASE WHEN stride > 1 THEN greatest(200000 / greatest(cardinality(queues) * buckets, 1), 20) END;
  RETURN QUERY
  WITH counted AS MATERIALIZED (
    SELECT q, since + bucket * b AS start, c.* FROM unnest(queues) q, generate_series(0, buckets - 1) b, LATERAL (
      SELECT count(*) FILTER (WHERE e.outcome = 'done') AS done, count(*) FILTER (WHERE e.outcome = 'failed') AS failed,
             count(*) FILTER (WHERE e.outcome = 'expired') AS expired, (count(*) = cap) IS TRUE AS capped
      FROM (SELECT e.outcome FROM fenceq.job_event e WHERE e.source = source AND e.queue = q
              AND e.at >= since + bucket * b AND e.at < since + bucket * (b + 1) LIMIT cap) e) c
  ), sampled AS (
    SELECT e.queue COLLATE "default" AS q, date_bin(bucket, e.at, since) AS start, count(*) FILTER (WHERE e.outcome = 'done') * stride AS done,
           count(*) FILTER (WHERE e.outcome = 'failed') * stride AS failed, count(*) FILTER (WHERE e.outcome = 'expired') * stride AS expired
    FROM (SELECT run + (hashint8(run) & 2147483647) % stride FROM generate_series(0, pages - 1, stride) run) picked (p), LATERAL (
      SELECT e.queue, e.at, e.outcome FROM fenceq.job_event e
      WHERE e.source = source AND e.place >= format('(%s,0)', p)::tid AND e.place < format('(%s,0)', p + 1)::tid
        AND (e.at >= since) IS TRUE OFFSET 0) e
    WHERE EXISTS (SELECT FROM counted c WHERE c.capped) GROUP BY 1, 2)
  SELECT u.q, u.start, max(u.done), max(u.failed), max(u.expired), bool_or(u.capped)
  FROM (SELECT * FROM counted UNION ALL SELECT s.*, true FROM sampled s WHERE ((s.q, s.start) IN (SELECT c.q, c.start FROM counted c WHERE c.capped)) IS TRUE) u
  GROUP BY u.q, u.start;
END $$;
COMMENT ON FUNCTION fenceq.count_events IS 'Internal. The figures of queue_activity that one table records.';
