-- What an operator can do to jobs. Given the job's revision, each function raises QF005 if the job
-- has moved on. cancel_job takes none, since released programs name it by its signature.

CREATE FUNCTION fenceq.cancel_job(job_id bigint) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM fenceq.check_that(job_id IS NOT NULL, 'job_id must not be NULL');
  RETURN fenceq.cancel_jobs(ARRAY[job_id]) <> '{}';
END $$;
COMMENT ON FUNCTION fenceq.cancel_job IS
  'Ends the job and its descendants as cancelled, at once and also if it is running: its worker '
  'can commit nothing more. Waits for an accepted write. False if the job had ended or is unknown.';
SELECT fenceq.publish('{operator}', 'cancel_job');

CREATE FUNCTION fenceq.cancel_jobs(job_ids bigint[], revisions text[] = NULL) RETURNS bigint[]
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  jobs tid[];
  cancelled bigint[];
BEGIN
  PERFORM fenceq.check_that(job_ids IS NOT NULL, 'job_ids must not be NULL');
  PERFORM fenceq.check_that(revisions IS NULL OR cardinality(revisions) = cardinality(job_ids),
                            'job_ids and revisions must be arrays of one length');
  jobs := fenceq.lock_jobs(job_ids);
  PERFORM fenceq.check_revision(i.id, i.revision)
  FROM unnest(job_ids, revisions) AS i (id, revision) WHERE i.revision IS NOT NULL;
  cancelled := ARRAY(SELECT (SELECT j.id FROM fenceq.live_job j WHERE j.ctid = job)
                     FROM unnest(jobs) job);
  IF cancelled <> '{}' THEN
    PERFORM fenceq.cancel_locked(jobs, NULL, 10000);
    PERFORM fenceq.record_cancels(cancelled);
    PERFORM fenceq.cancel_descendants(cancelled);
  END IF;
  RETURN cancelled;
END $$;
COMMENT ON FUNCTION fenceq.cancel_jobs IS
  'cancel_job for many jobs at once. It locks them all first, so none starts meanwhile. Returns the '
  'ids of those that it has cancelled, in ascending order. If one has moved on, none is cancelled.';
SELECT fenceq.publish('{operator}', 'cancel_jobs');

CREATE FUNCTION fenceq.expire_lease(job_id bigint, revision text = NULL) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  live record := fenceq.lock_job(job_id, revision);
BEGIN
  IF live.state IS DISTINCT FROM 'running' THEN
    RETURN false;
  END IF;
  PERFORM fenceq.record_job_action('expire_lease', job_id);
  PERFORM fenceq.tell_workers(ARRAY[live.job]);
  PERFORM fenceq.cut_lease(live.job);
  RETURN true;
END $$;
COMMENT ON FUNCTION fenceq.expire_lease IS
  'Moves a running job''s deadline into the past, which evicts its worker and costs the attempt. '
  'Waits for an accepted write. False if the job is not running.';
SELECT fenceq.publish('{operator}', 'expire_lease');

CREATE FUNCTION fenceq.expire_wait(job_id bigint, revision text = NULL) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
  live record := fenceq.lock_job(job_id, revision);
BEGIN
  UPDATE fenceq.job_wait w SET deadline = least(w.deadline, clock_timestamp())
  WHERE w.job_id = job_id AND w.step = live.waiting_step AND w.deadline IS NOT NULL;
  IF NOT FOUND THEN
    RETURN false;
  END IF;
  PERFORM fenceq.resume_jobs(ARRAY[live.job]);
  PERFORM fenceq.record_job_action('expire_wait', job_id);
  RETURN true;
END $$;
COMMENT ON FUNCTION fenceq.expire_wait IS
  'Makes the timer or timeout of a suspended job run out now. False if it waits for neither.';
SELECT fenceq.publish('{operator}', 'expire_wait');

CREATE FUNCTION fenceq.retry_job(job_id bigint, keep_checkpoint boolean = true, revision text = NULL)
RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  live record := fenceq.lock_job(job_id, revision);
BEGIN
  keep_checkpoint := coalesce(keep_checkpoint, true);
  IF live.job IS NULL THEN
    IF NOT fenceq.revive_job(job_id, keep_checkpoint, revision) THEN
      PERFORM fenceq.check_revision(job_id, revision); -- another call may have come first
      RETURN false;
    END IF;
  ELSIF live.state = 'pending' THEN
    PERFORM fenceq.make_due(live.job, keep_checkpoint);
  ELSIF live.waiting_step IS NOT NULL THEN
    PERFORM fenceq.make_due((fenceq.resume_jobs(ARRAY[live.job]))[1], keep_checkpoint);
  ELSE
    RETURN false;
  END IF;
  IF NOT keep_checkpoint THEN
    PERFORM fenceq.delete_steps(ARRAY[job_id]);
  END IF;
  PERFORM fenceq.record_job_action(
    'retry_job', job_id, jsonb_build_object('keep_checkpoint', nullif(keep_checkpoint, true)));
  RETURN true;
END $$;
COMMENT ON FUNCTION fenceq.retry_job IS
  'Makes a pending or suspended job due now, and gives a failed or cancelled one fresh attempts. '
  'Without keep_checkpoint it forgets its checkpoint and steps. False in any other state, if another '
  'job has its unique key, if its parent is cancelled, or if a job that it needs is still failed or '
  'cancelled.';
SELECT fenceq.publish('{operator}', 'retry_job');

CREATE FUNCTION fenceq.update_job(
  job_id bigint, queue text = NULL, priority int = NULL, run_at timestamptz = NULL,
  revision text = NULL)
RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
  live record;
  old record;
BEGIN
  PERFORM queue IS NULL OR fenceq.check_access('operator', queue),
          fenceq.check_that(coalesce(priority, 0) BETWEEN -100 AND 100,
                            'priority must be from -100 to 100'),
          fenceq.check_time('run_at', run_at);
  live := fenceq.lock_job(job_id, revision);
  IF live.job IS NULL OR live.state = 'running' THEN
    RETURN false;
  END IF;
  IF live.waiting_step IS NOT NULL AND run_at IS NOT NULL THEN
    RETURN false; -- its wait decides when it is due
  END IF;
  SELECT j.queue, j.priority, j.run_at, j.concurrency_key, j.blocks_key, j.start_by INTO old
  FROM fenceq.live_job j WHERE j.ctid = live.job;
  PERFORM fenceq.record_job_action(
    'update_job', job_id, jsonb_build_object('queue', queue, 'priority', priority, 'run_at', run_at));
  queue := coalesce(queue, old.queue);
  PERFORM fenceq.relocate_job(
    live.job, queue, coalesce(priority, old.priority), coalesce(run_at, old.run_at));
  IF old.blocks_key THEN
    INSERT INTO fenceq.watched_key (queue, concurrency_key)
    SELECT q.name, old.concurrency_key FROM fenceq.queue_setting q WHERE q.name = old.queue AND q.ordered;
  END IF;
  IF queue COLLATE "C" <> old.queue THEN
    UPDATE fenceq.past_claim c SET queue = queue WHERE c.job_id = job_id;
    UPDATE fenceq.lost_lease l SET queue = queue WHERE l.job_id = job_id;
    UPDATE fenceq.job_tag t SET queue = queue WHERE t.job_id = job_id;
    PERFORM fenceq.forget_key(old.queue, old.concurrency_key), fenceq.wake(old.queue);
    -- Its notices so far are for the claims of the old queue.
    IF live.waiting_step IS NOT NULL THEN
      PERFORM fenceq.leave_notice(job_id);
    ELSIF old.start_by IS NOT NULL THEN
      PERFORM fenceq.leave_notice(job_id, old.start_by - clock_timestamp() + '1 ms');
    END IF;
  END IF;
  RETURN true;
END $$;
COMMENT ON FUNCTION fenceq.update_job IS
  'Gives a job another queue, priority or run_at, where NULL keeps the old one. It keeps its id and '
  'its dependents. False if it is running, has ended or is unknown, and for a run_at if it is suspended.';
SELECT fenceq.publish('{operator}', 'update_job');

CREATE FUNCTION fenceq.delete_job(job_id bigint, revision text = NULL) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
  job record;
BEGIN
  PERFORM fenceq.check_that(job_id IS NOT NULL, 'job_id must not be NULL'),
          fenceq.check_job_access('operator', job_id);
  SELECT j.kind, j.unique_key INTO job FROM fenceq.ended_job j WHERE j.id = job_id;
  -- In the order of locks: the key, and then the job.
  PERFORM FROM fenceq.job_key k
  WHERE k.kind = job.kind AND k.unique_key = job.unique_key AND k.job_id = job_id FOR UPDATE;
  SELECT j.ctid, j.queue, j.state, j.concurrency_key INTO job
  FROM fenceq.ended_job j WHERE j.id = job_id FOR UPDATE;
  PERFORM fenceq.check_revision(job_id, revision);
  IF job.state IS NULL THEN
    RETURN false;
  END IF;
  PERFORM fenceq.check_access('operator', job.queue);
  PERFORM fenceq.check_erasable(job_id, job.state);
  PERFORM fenceq.erase_jobs(ARRAY[job.ctid]), fenceq.forget_key(job.queue, job.concurrency_key);
  PERFORM fenceq.record_action('delete_job', job.queue, job_id);
  RETURN true;
END $$;
COMMENT ON FUNCTION fenceq.delete_job IS
  'Erases an ended job with everything that is stored about it. False if it has not ended or is unknown.';
SELECT fenceq.publish('{operator}', 'delete_job');
