-- The reasons that explain_job gives. Each function returns one row for each reason that applies.

CREATE FUNCTION fenceq.reason(
  reason text, detail text, other_job_id bigint = NULL, until timestamptz = NULL)
RETURNS fenceq.reason_row
LANGUAGE sql IMMUTABLE
RETURN ROW(reason, detail, other_job_id, until, NULL, NULL)::fenceq.reason_row;
COMMENT ON FUNCTION fenceq.reason IS
  'Internal. A row of explain_job that concerns no backend.';

CREATE FUNCTION fenceq.explain_live(job fenceq.live_job, xmax xid) RETURNS SETOF fenceq.reason_row
LANGUAGE plpgsql AS $$
DECLARE
  holder record := fenceq.row_holder(xmax);
  row_held fenceq.reason_row;
  seconds_left numeric;
  held_back boolean;
  wait fenceq.open_wait;
  workers record;
  parent bigint := fenceq.cancelled_parent(job.id);
BEGIN
  IF holder.held THEN
    row_held.reason := 'row_held';
    row_held.backend_pid := holder.pid;
    row_held.blocker_pid := fenceq.root_blocker(holder.pid);
    row_held.detail :=
      'its row is held by ' || fenceq.describe_holder(holder.pid, row_held.blocker_pid);
    RETURN NEXT row_held;
  END IF;
  IF job.lease_until > clock_timestamp() THEN
    RETURN; -- it is running
  END IF;

  IF job.state = 'uncertain' THEN
    RETURN NEXT fenceq.reason(
      'uncertain', 'its delivery may have arrived: find out, then resolve it');
  END IF;

  RETURN QUERY
  WITH awaited AS (
    SELECT d.depends_on AS id FROM fenceq.dependency d
    WHERE d.job_id = job.id AND d.open
    ORDER BY d.depends_on LIMIT 20
  )
  SELECT r.* FROM awaited a, fenceq.reason('waiting', format('waiting for job %s', a.id), a.id) r;

  seconds_left := ceil(extract(epoch FROM job.run_at) - extract(epoch FROM clock_timestamp()));
  SELECT * INTO wait FROM fenceq.open_wait w WHERE w.job_id = job.id AND w.step = job.waiting_step;
  IF FOUND THEN
    IF NOT wait.is_over AND NOT fenceq.may_run(job, clock_timestamp()) THEN
      RETURN NEXT fenceq.explain_wait(wait);
    END IF;
  ELSIF seconds_left > 0 THEN
    RETURN NEXT fenceq.reason(
      'not_due', 'not due for another ' || justify_hours(seconds_left * interval '1 s'),
      until => job.run_at);
  END IF;

  RETURN QUERY SELECT * FROM fenceq.explain_limits(job)
               UNION ALL SELECT * FROM fenceq.explain_queue_lock(job.queue);
  held_back := FOUND OR holder.held OR parent IS NOT NULL;
  IF parent IS NOT NULL THEN
    RETURN NEXT fenceq.explain_orphan(parent);
  END IF;

  IF fenceq.is_late(job, clock_timestamp()) THEN
    RETURN NEXT fenceq.reason('late', 'its start_by has passed, so it will be cancelled');
  ELSIF job.state = 'running' THEN
    RETURN NEXT fenceq.reason('expired', 'its lease is over, and no worker has taken it over yet');
    workers := fenceq.explain_workers(job.queue, job.kind);
    IF workers.lacking THEN
      RETURN NEXT fenceq.reason('no_worker', workers.detail);
    END IF;
  ELSIF wait.is_over OR fenceq.may_run(job, clock_timestamp()) THEN
    workers := fenceq.explain_workers(job.queue, job.kind);
    IF workers.lacking THEN
      RETURN NEXT fenceq.reason('no_worker', workers.detail);
    ELSIF NOT held_back THEN
      RETURN NEXT fenceq.reason(
        'ready', format('nothing holds it back: it waits for a free worker (%s)', workers.detail));
    END IF;
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.explain_live IS
  'Internal. The reasons of explain_job for a job that has not ended.';

CREATE FUNCTION fenceq.explain_wait(wait fenceq.open_wait) RETURNS fenceq.reason_row
LANGUAGE sql STABLE
RETURN fenceq.reason(
  'waiting',
  format('waiting in step %L for %s', (wait).step, CASE (wait).waits_for
    WHEN 'timer' THEN 'its timer'
    WHEN 'signal' THEN format('the signal %L', (wait).signal)
    ELSE 'its children'
  END),
  until => (wait).deadline);
COMMENT ON FUNCTION fenceq.explain_wait IS 'Internal. The reason of explain_job for a suspended job.';

CREATE FUNCTION fenceq.explain_orphan(parent_id bigint) RETURNS fenceq.reason_row
LANGUAGE sql STABLE
RETURN fenceq.reason(
  'parent_cancelled', format('its parent, job %s, is cancelled', parent_id), parent_id);
COMMENT ON FUNCTION fenceq.explain_orphan IS
  'Internal. The reason of explain_job for the child of a cancelled job.';

CREATE FUNCTION fenceq.explain_queue_lock(queue text) RETURNS SETOF fenceq.reason_row
LANGUAGE plpgsql AS $$
BEGIN
  RETURN QUERY
  SELECT 'queue_locked', 'its queue is locked by ' || fenceq.describe_holder(h.pid, h.blocker_pid),
         NULL::bigint, NULL::timestamptz, h.pid, h.blocker_pid
  FROM fenceq.queue_holders(ARRAY[queue COLLATE "default"], statement_timestamp() - interval '1 s') h;
END $$;
COMMENT ON FUNCTION fenceq.explain_queue_lock IS
  'Internal. The reason of explain_job for a queue that a transaction has held for a second.';

CREATE FUNCTION fenceq.describe_rate(starts int, per interval) RETURNS text
LANGUAGE sql STABLE
RETURN format('%s %s in %s', starts, CASE starts WHEN 1 THEN 'start' ELSE 'starts' END, per);
COMMENT ON FUNCTION fenceq.describe_rate IS 'Internal. A limit on starts, in words.';

CREATE FUNCTION fenceq.explain_limits(job fenceq.live_job) RETURNS SETOF fenceq.reason_row
LANGUAGE plpgsql AS $$
DECLARE
  q fenceq.queue_rules := (SELECT s FROM fenceq.queue_rules s WHERE s.name = job.queue);
  rate_only fenceq.queue_rules := q;
  running record;
  starts record;
  ahead bigint; -- the job of the same concurrency key that is in the way
BEGIN
  IF q.paused THEN
    RETURN NEXT fenceq.reason('paused', 'its queue is paused');
  END IF;
  IF q.limited IS NOT TRUE THEN
    RETURN;
  END IF;

  running := fenceq.count_running(q, job.concurrency_key);
  IF running.in_queue >= q.max_running THEN
    RETURN NEXT fenceq.reason(
      'at_limit', format('its queue is at its limit of %s running', q.max_running));
  END IF;

  rate_only.max_running := NULL;
  starts := fenceq.queue_room(rate_only);
  IF starts.room <= 0 THEN
    RETURN NEXT fenceq.reason(
      'at_limit', 'its queue is at its limit of ' || fenceq.describe_rate(q.max_starts, q.per),
      until => starts.opens_at);
  END IF;

  IF q.max_starts_per_key IS NOT NULL AND job.concurrency_key IS NOT NULL THEN
    starts := fenceq.key_rate_room(q, job.concurrency_key);
    IF starts.room <= 0 THEN
      RETURN NEXT fenceq.reason(
        'at_limit',
        'its concurrency key is at its limit of ' || fenceq.describe_rate(q.max_starts_per_key, q.per),
        until => starts.opens_at);
    END IF;
  END IF;

  IF q.ordered THEN
    -- An older job of the key is ahead. So is a newer one, if it runs already.
    ahead := nullif(fenceq.first_of_key(q.name, job.concurrency_key), job.id);
    ahead := coalesce(ahead, running.oldest_of_key);
  ELSIF running.of_key >= q.max_running_per_key THEN
    ahead := running.oldest_of_key;
  END IF;
  IF ahead IS NOT NULL THEN
    RETURN NEXT fenceq.reason(
      'behind',
      format('behind job %s of its concurrency key, whose jobs run %s at a time',
             ahead, fenceq.key_limit(q)),
      other_job_id => ahead);
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.explain_limits IS
  'Internal. The reasons of explain_job that lie in the settings of the job''s queue.';

CREATE FUNCTION fenceq.count_running(
  q fenceq.queue_rules, key text, OUT in_queue bigint, OUT of_key bigint,
  OUT oldest_of_key bigint)
LANGUAGE plpgsql AS $$
BEGIN
  WITH claimed AS (
    SELECT j.id, j.concurrency_key, j.lease_until FROM fenceq.live_job j
    WHERE j.queue = q.name AND j.hidden_until > statement_timestamp()
      AND j.hidden_until < 'infinity'
    UNION ALL
    -- Until a claim has applied new limits, running jobs may still stand in the line. In a very
    -- long one, some of them go uncounted until then.
    (SELECT j.id, j.concurrency_key, j.lease_until FROM fenceq.live_job j
     WHERE q.changed AND fenceq.in_line(j, q.name) LIMIT 10000)
  )
  SELECT count(*),
         count(*) FILTER (WHERE c.concurrency_key = key),
         min(c.id) FILTER (WHERE c.concurrency_key = key)
  INTO in_queue, of_key, oldest_of_key
  FROM claimed c
  WHERE c.lease_until > clock_timestamp();
END $$;
COMMENT ON FUNCTION fenceq.count_running IS
  'Internal. For explain_job: how many jobs of a limited queue have a live lease, how many of '
  'those have that concurrency key, and the oldest that has it.';

CREATE FUNCTION fenceq.explain_ended(job fenceq.ended_job) RETURNS SETOF fenceq.reason_row
LANGUAGE plpgsql AS $$
DECLARE
  holder_id bigint;
  key_taken boolean;
  needed record;
BEGIN
  IF job.state = 'done' THEN
    RETURN;
  END IF;

  SELECT k.job_id INTO holder_id FROM fenceq.job_key k
  WHERE k.kind = job.kind AND k.unique_key = job.unique_key AND k.job_id <> job.id;
  SELECT fenceq.key_is_held(h.unique_while, h.started_at, h.finished_at) INTO key_taken
  FROM fenceq.any_job h WHERE h.id = holder_id;
  IF key_taken THEN
    RETURN NEXT fenceq.reason(
      'key_taken', format('job %s holds its unique key', holder_id), other_job_id => holder_id);
  END IF;

  RETURN QUERY
  SELECT r.* FROM fenceq.cancelled_parent(job.id) parent, fenceq.explain_orphan(parent) r
  WHERE parent IS NOT NULL;

  IF job.run_regardless THEN
    RETURN;
  END IF;
  FOR needed IN
    SELECT e.id, e.state
    FROM fenceq.dependency d JOIN fenceq.ended_job e ON e.id = d.depends_on
    WHERE d.job_id = job.id AND e.state <> 'done'
    ORDER BY d.depends_on LIMIT 20
  LOOP
    RETURN NEXT fenceq.reason(
      'dependency_failed', format('it needs job %s, which ended as %s', needed.id, needed.state),
      other_job_id => needed.id);
  END LOOP;
END $$;
COMMENT ON FUNCTION fenceq.explain_ended IS
  'Internal. The reasons of explain_job for a job that has ended: why retry_job would refuse it.';
