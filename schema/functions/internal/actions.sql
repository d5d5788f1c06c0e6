-- Writing and pruning the record of operators' actions. It outlives an erased job, so it must
-- never be given a payload.

CREATE FUNCTION fenceq.record_action(
  action text, queue text, job_id bigint = NULL, schedule text = NULL, detail jsonb = NULL)
RETURNS void
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
BEGIN
  INSERT INTO fenceq.action_record (at, role, actor, action, queue, job_id, schedule, detail)
  VALUES (clock_timestamp(), fenceq.caller(), left(nullif(current_setting('fenceq.actor', true), ''), 255),
          action, queue, job_id, schedule, nullif(jsonb_strip_nulls(detail), '{}'));
END $$;
COMMENT ON FUNCTION fenceq.record_action IS
  'Internal. Records that the caller has done that to a queue, or to a job or schedule of it.';

CREATE FUNCTION fenceq.record_job_action(action text, job_id bigint, detail jsonb = NULL) RETURNS void
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
BEGIN
  PERFORM fenceq.record_action(action, j.queue, job_id, NULL, detail)
  FROM fenceq.any_job j WHERE j.id = job_id;
END $$;
COMMENT ON FUNCTION fenceq.record_job_action IS 'Internal. record_action for a job.';

CREATE FUNCTION fenceq.record_schedule_action(action text, name text, detail jsonb = NULL) RETURNS void
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
BEGIN
  PERFORM fenceq.record_action(action, s.queue, NULL, name, detail)
  FROM fenceq.timetable s WHERE s.name = name;
END $$;
COMMENT ON FUNCTION fenceq.record_schedule_action IS 'Internal. record_action for a schedule.';

CREATE FUNCTION fenceq.was_done_since(action text, job_id bigint, since timestamptz) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
BEGIN
  RETURN EXISTS (
    SELECT FROM (SELECT a.at, a.action FROM fenceq.action_record a WHERE a.job_id = job_id OFFSET 0) a
    WHERE a.at >= since AND a.action = action);
END $$;
COMMENT ON FUNCTION fenceq.was_done_since IS
  'Internal. Whether an operator has done that to the job since that time.';

CREATE FUNCTION fenceq.prune_actions() RETURNS fenceq.task_row
LANGUAGE plpgsql AS $$
DECLARE
  step CONSTANT int := 5000;
  old tid[];
BEGIN
  old := ARRAY(
    -- This skips through the index, from the oldest action of one queue to that of the next.
    WITH RECURSIVE oldest AS (
      (SELECT a.queue, a.at FROM fenceq.action_record a ORDER BY a.queue, a.at LIMIT 1)
      UNION ALL
      SELECT later.* FROM oldest o, LATERAL (
        SELECT a.queue, a.at FROM fenceq.action_record a
        WHERE a.queue > o.queue ORDER BY a.queue, a.at LIMIT 1) later)
    SELECT expired.ctid
    FROM oldest o, LATERAL (
      SELECT statement_timestamp() - max(fenceq.retention_of(o.queue, state)) AS before
      FROM unnest('{done,failed,cancelled}'::text[]) state
    ) kept, LATERAL (
      SELECT a.ctid FROM fenceq.action_record a
      WHERE o.at < kept.before AND a.queue BETWEEN o.queue AND o.queue AND a.at < kept.before
      ORDER BY a.queue, a.at LIMIT step FOR UPDATE SKIP LOCKED
    ) expired
    LIMIT step);
  DELETE FROM fenceq.action_record a WHERE a.ctid = ANY (old);
  RETURN ('prune_actions'::text, cardinality(old)::bigint, cardinality(old) = step);
END $$;
COMMENT ON FUNCTION fenceq.prune_actions IS
  'Internal. The task of maintain that deletes the actions older than their queue''s longest retention.';
