-- Notices: how a signal or a child's end reaches a job without locking it.
--
-- Whatever may end a wait leaves a notice, and so does the start of the wait. Claims and maintain()
-- read notices, and resume the jobs whose waits are over. Whichever transaction commits last, its
-- notice is read in a snapshot that holds them all. So no wake-up is lost, at any isolation level,
-- and a notice whose job is not ready can simply be dropped.
--
-- Notices also carry on a cancel among descendants, and end a job at its start_by.

CREATE FUNCTION fenceq.leave_notice(
  job_id bigint, delay interval = '0',
  parent_id bigint = NULL, first_id bigint = 0, last_id bigint = 9223372036854775807)
RETURNS void LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  queue text := (SELECT j.queue FROM fenceq.any_job j WHERE j.id = job_id LIMIT 1);
BEGIN
  queue := coalesce(queue, ''); -- the job has been deleted, and maintain() will clear up after it
  INSERT INTO fenceq.notice (queue, due_at, job_id, parent_id, first_id, last_id)
  VALUES (queue, clock_timestamp() + delay, job_id, parent_id, first_id, last_id);
  PERFORM fenceq.wake(queue);
END $$;
COMMENT ON FUNCTION fenceq.leave_notice IS
  'Internal. Has a later transaction look at the job, and at that range of children if it is '
  'cancelled by then.';

CREATE FUNCTION fenceq.is_readable(notice fenceq.notice, clock timestamptz) RETURNS boolean
LANGUAGE sql STABLE
RETURN (notice).due_at <= clock
   AND (notice).written_by IS DISTINCT FROM pg_current_xact_id_if_assigned();
COMMENT ON FUNCTION fenceq.is_readable IS 'Internal. Whether the notice is due, and has committed.';

CREATE FUNCTION fenceq.read_queue_notices(queue text) RETURNS void
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  clock timestamptz := clock_timestamp();
  notices tid[] := ARRAY(
    SELECT n.ctid FROM fenceq.notice n WHERE n.queue = queue AND fenceq.is_readable(n, clock)
    ORDER BY n.due_at LIMIT 1000 FOR UPDATE SKIP LOCKED);
BEGIN
  IF notices <> '{}' THEN
    PERFORM fenceq.read_notices(notices);
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.read_queue_notices IS
  'Internal. The chore of a claim that reads the oldest notices of its queue.';

CREATE FUNCTION fenceq.read_all_notices() RETURNS fenceq.task_row
LANGUAGE plpgsql AS $$
DECLARE
  clock timestamptz := clock_timestamp();
  notices tid[];
  task fenceq.task_row := ('read_notices'::text, 0::bigint, false);
BEGIN
  WHILE task.count < 5000 LOOP
    notices := ARRAY(
      SELECT n.ctid FROM fenceq.notice n WHERE fenceq.is_readable(n, clock)
      ORDER BY n.due_at LIMIT 1000 FOR UPDATE SKIP LOCKED);
    EXIT WHEN notices = '{}';
    task.count := task.count + fenceq.read_notices(notices);
    EXIT WHEN fenceq.out_of_time();
  END LOOP;
  -- Reading leaves further notices, which only the next transaction may read.
  task.more := task.count > 0 AND (
    SELECT true FROM fenceq.notice n WHERE n.due_at <= clock_timestamp()
    ORDER BY n.due_at LIMIT 1) IS NOT NULL;
  RETURN task;
END $$;
COMMENT ON FUNCTION fenceq.read_all_notices IS
  'Internal. The task of maintain that reads the notices of every queue.';

CREATE FUNCTION fenceq.read_notices(notices tid[]) RETURNS int
LANGUAGE plpgsql AS $$
DECLARE
  doomed record;
  cost int := 0;
  unread tid[] := '{}'::tid[];
  job_ids bigint[];
  unfolded bigint[];
  deleted bigint[];
BEGIN
  FOR doomed IN
    SELECT n.ctid AS place, n AS notice FROM fenceq.notice n
    WHERE n.ctid = ANY (notices) AND n.parent_id IS NOT NULL
      AND (SELECT e.state FROM fenceq.ended_job e WHERE e.id = n.job_id) = 'cancelled'
  LOOP
    IF cost >= 1000 OR (cost > 0 AND fenceq.out_of_time()) THEN
      unread := unread || doomed.place;
    ELSE
      cost := cost + fenceq.cancel_children(doomed.notice);
    END IF;
  END LOOP;

  WITH gone AS (
    DELETE FROM fenceq.notice n WHERE n.ctid = ANY (notices) AND n.ctid <> ALL (unread)
    RETURNING n.job_id)
  SELECT array_agg(DISTINCT g.job_id) INTO job_ids FROM gone g;
  -- A backlog of counts is not added up, but folded in steps, and its parent is looked at later.
  unfolded := fenceq.fold_counts(job_ids);
  PERFORM fenceq.leave_notice(id, '100 ms') FROM unnest(unfolded) id;
  PERFORM fenceq.resume_if_ready(ARRAY(SELECT unnest(job_ids) EXCEPT SELECT unnest(unfolded)));
  PERFORM fenceq.cancel_if_late(job_ids);

  -- A job may have been pruned while a transaction that signalled it was open.
  deleted := ARRAY(SELECT i FROM unnest(job_ids) i
                   WHERE (SELECT true FROM fenceq.any_job j WHERE j.id = i LIMIT 1) IS NULL);
  IF deleted <> '{}' THEN
    PERFORM fenceq.delete_workflows(deleted);
  END IF;
  RETURN cost + cardinality(notices) - cardinality(unread);
END $$;
COMMENT ON FUNCTION fenceq.read_notices IS
  'Internal. Does what the locked notices call for, and deletes them. Returns how many rows that '
  'counts as.';

CREATE FUNCTION fenceq.resume_if_ready(job_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  ready bigint[] := ARRAY(
    SELECT j.id FROM fenceq.live_job j
    WHERE j.id = ANY (job_ids)
      AND (SELECT w.is_over FROM fenceq.open_wait w
           WHERE w.job_id = j.id AND w.step = j.waiting_step));
  locked record;
BEGIN
  IF ready = '{}' THEN
    RETURN;
  END IF;
  -- A job may have been claimed at its deadline meanwhile, so the lock checks that it still waits.
  SELECT array_agg(l.ctid) AS jobs, array_agg(l.id) AS ids INTO locked
  FROM (SELECT j.ctid, j.id FROM fenceq.live_job j
        WHERE j.id = ANY (ready) AND j.waiting_step IS NOT NULL FOR UPDATE SKIP LOCKED) l;
  PERFORM fenceq.resume_jobs(locked.jobs);
  PERFORM fenceq.leave_notice(missed.id, '100 ms')
  FROM (SELECT unnest(ready) EXCEPT SELECT unnest(locked.ids)) AS missed (id);
END $$;
COMMENT ON FUNCTION fenceq.resume_if_ready IS
  'Internal. Resumes those of the jobs whose waits are over. One that is held gets a new notice.';
