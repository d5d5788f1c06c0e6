-- What the end of a job has left over, for later claims and maintain() to carry on with.
--
-- unsettled_job lists the ended jobs that have more dependents than one call tells.
-- uncounted_dependency lists what a waiting job missed while another transaction held its row.

CREATE FUNCTION fenceq.settle_leftovers(due_by timestamptz, budget int) RETURNS int
LANGUAGE plpgsql AS $$
DECLARE
  spent int := fenceq.catch_up_dependents(budget);
  taken tid[];
  ended bigint[];
BEGIN
  taken := ARRAY(SELECT u.ctid FROM fenceq.unsettled_job u WHERE u.due_at <= due_by
                 ORDER BY u.due_at LIMIT budget FOR UPDATE SKIP LOCKED);
  IF taken = '{}' THEN
    RETURN spent;
  END IF;
  -- A job that has been retried meanwhile tells its dependents when it ends again.
  WITH gone AS (DELETE FROM fenceq.unsettled_job u WHERE u.ctid = ANY (taken) RETURNING u.job_id)
  SELECT coalesce(array_agg(DISTINCT g.job_id), '{}') INTO ended FROM gone g
  WHERE (SELECT true FROM fenceq.ended_job e WHERE e.id = g.job_id);
  RETURN spent + fenceq.settle_dependents(ended, budget);
END $$;
COMMENT ON FUNCTION fenceq.settle_leftovers IS
  'Internal. Does about budget rows of each sort of leftover, and returns how many.';

CREATE FUNCTION fenceq.catch_up_dependents(budget int) RETURNS int
LANGUAGE plpgsql AS $$
DECLARE
  lowest bigint := (SELECT min(u.job_id) FROM fenceq.uncounted_dependency u);
  highest bigint;
  next_id bigint;
  first_id bigint;
  spent int := 0;
BEGIN
  IF lowest IS NULL THEN
    RETURN 0;
  END IF;
  -- Go round from a random place, so that jobs which stay held do not hide those behind them.
  highest := (SELECT max(u.job_id) FROM fenceq.uncounted_dependency u);
  next_id := highest - floor(random() * (highest - lowest + 1))::bigint - 1;
  FOR i IN 1 .. budget / 10 LOOP
    next_id := coalesce(
      (SELECT min(u.job_id) FROM fenceq.uncounted_dependency u WHERE u.job_id > next_id), lowest);
    EXIT WHEN next_id = first_id;
    first_id := coalesce(first_id, next_id);
    spent := spent + fenceq.catch_up(next_id);
    EXIT WHEN spent >= budget OR fenceq.out_of_time();
  END LOOP;
  RETURN spent;
END $$;
COMMENT ON FUNCTION fenceq.catch_up_dependents IS
  'Internal. Tries catch_up on some of the jobs in uncounted_dependency, for one probe each.';

CREATE FUNCTION fenceq.catch_up(job_id bigint) RETURNS int
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  job record;
  missed record;
  cancelled bigint[];
BEGIN
  SELECT j.ctid, j.state, j.run_regardless INTO job FROM fenceq.live_job j WHERE j.id = job_id
  FOR UPDATE SKIP LOCKED;
  WITH gone AS (
    DELETE FROM fenceq.uncounted_dependency d WHERE d.ctid = ANY (ARRAY(
      SELECT u.ctid FROM fenceq.uncounted_dependency u
      WHERE u.job_id = job_id
        -- Either we hold the job, or it has ended and needs the rows no more.
        AND (job.ctid IS NOT NULL OR NOT EXISTS (SELECT FROM fenceq.live_job j WHERE j.id = job_id))
      FOR UPDATE SKIP LOCKED))
    RETURNING d.reason)
  SELECT count(*)::int AS ended, min(g.reason) FILTER (WHERE job.run_regardless IS NOT TRUE) AS reason
  INTO missed FROM gone g;
  IF job.state = 'waiting' AND missed.ended > 0 THEN
    cancelled := fenceq.tell_dependents(ARRAY[job.ctid], missed.ended, missed.reason);
    RETURN missed.ended + fenceq.settle_dependents(cancelled, 1000);
  END IF;
  RETURN missed.ended;
END $$;
COMMENT ON FUNCTION fenceq.catch_up IS
  'Internal. Tells a waiting job what it has missed, unless it is still held. Then it writes nothing.';
