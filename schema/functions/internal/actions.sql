-- Writing and pruning the record of operators' actions. It outlives an erased job, so it must
-- never be given a payload.

CREATE FUNCTION fenceq.actor() RETURNS text LANGUAGE sql STABLE
RETURN left(nullif(current_setting('fenceq.actor', true), ''), 255);
COMMENT ON FUNCTION fenceq.actor IS 'Internal. The person for whom the caller says that it acts.';

CREATE FUNCTION fenceq.record_action(
  action text, queue text, job_id bigint = NULL, schedule text = NULL, detail jsonb = NULL)
RETURNS void
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
BEGIN
  INSERT INTO fenceq.action_record (at, role, actor, action, queue, job_id, schedule, detail)
  VALUES (clock_timestamp(), fenceq.caller(), fenceq.actor(), action, queue, job_id, schedule,
          nullif(jsonb_strip_nulls(detail), '{}'));
END $$;
COMMENT ON FUNCTION fenceq.record_action IS
  'Internal. Records that the caller has done that to a queue, or to a job or schedule of it.';

CREATE FUNCTION fenceq.record_job_action(action text, job_id bigint, detail jsonb = NULL)
RETURNS void LANGUAGE plpgsql AS $$
#variable_conflict use_variable
BEGIN
  PERFORM fenceq.record_action(action, j.queue, job_id, NULL, detail)
  FROM fenceq.live_job j WHERE j.id = job_id;
END $$;
COMMENT ON FUNCTION fenceq.record_job_action IS 'Internal. record_action for a live job.';

CREATE FUNCTION fenceq.record_cancels(job_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO fenceq.action_record (at, role, actor, action, queue, job_id)
  SELECT clock_timestamp(), fenceq.caller(), fenceq.actor(), 'cancel_job', j.queue, j.id
  FROM fenceq.ended_job j WHERE j.id = ANY (job_ids);
END $$;
COMMENT ON FUNCTION fenceq.record_cancels IS
  'Internal. record_action for any number of jobs that the caller has just cancelled.';

CREATE FUNCTION fenceq.record_schedule_action(action text, name text, detail jsonb = NULL)
RETURNS void LANGUAGE plpgsql AS $$
#variable_conflict use_variable
BEGIN
  PERFORM fenceq.record_action(action, s.queue, NULL, name, detail)
  FROM fenceq.timetable s WHERE s.name = name;
END $$;
COMMENT ON FUNCTION fenceq.record_schedule_action IS 'Internal. record_action for a schedule.';

CREATE FUNCTION fenceq.was_done(action text, job_id bigint, since timestamptz, until timestamptz)
RETURNS boolean LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
BEGIN
  -- OFFSET 0 makes the planner use the index on jobs, and not the one on time.
  RETURN EXISTS (
    SELECT FROM (SELECT a.at, a.action FROM fenceq.action_record a WHERE a.job_id = job_id OFFSET 0) a
    WHERE a.at BETWEEN since AND until AND a.action = action);
END $$;
COMMENT ON FUNCTION fenceq.was_done IS
  'Internal. Whether an operator did that to the job between those times.';

-- It goes through the queues in a lap, as the tasks in retention.sql do.
CREATE FUNCTION fenceq.prune_actions() RETURNS fenceq.task_row
LANGUAGE plpgsql AS $$
DECLARE
  step CONSTANT int := 1000;
  mark fenceq.bookmark;
  before timestamptz;
  old tid[];
  pruned bigint := 0;
BEGIN
  mark.task := 'prune_actions';
  mark.queue := coalesce((SELECT b.queue FROM fenceq.bookmark b WHERE b.task = mark.task), '');
  mark.queue := (SELECT min(a.queue) FROM fenceq.action_record a WHERE a.queue >= mark.queue);

  FOR steps IN 1 .. 1000 LOOP
    EXIT WHEN mark.queue IS NULL;
    SELECT clock_timestamp() - max(fenceq.retention_of(mark.queue, s)) INTO before
    FROM unnest('{done,failed,cancelled}'::text[]) s;
    old := ARRAY(
      SELECT a.ctid FROM fenceq.action_record a WHERE a.queue = mark.queue AND a.at < before
      ORDER BY a.at LIMIT step FOR UPDATE SKIP LOCKED);
    DELETE FROM fenceq.action_record a WHERE a.ctid = ANY (old);
    pruned := pruned + cardinality(old);
    IF cardinality(old) < step THEN
      mark.queue := (SELECT min(a.queue) FROM fenceq.action_record a WHERE a.queue > mark.queue);
    END IF;
    EXIT WHEN pruned >= 5 * step OR fenceq.out_of_time();
  END LOOP;
  RETURN (mark.task, pruned, fenceq.save_bookmark(mark));
END $$;
COMMENT ON FUNCTION fenceq.prune_actions IS
  'Internal. The task of maintain that deletes the actions older than their queue''s longest '
  'retention.';
