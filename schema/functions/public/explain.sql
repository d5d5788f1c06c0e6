-- Why a job is not running. Nothing here locks or writes a row.

CREATE VIEW fenceq.reason_row AS
SELECT ''::text AS reason,
       ''::text AS detail,
       NULL::bigint AS other_job_id,
       NULL::timestamptz AS until,
       NULL::int AS backend_pid,
       NULL::int AS blocker_pid
WHERE false;
COMMENT ON VIEW fenceq.reason_row IS 'Always empty. Names the columns that explain_job returns.';
COMMENT ON COLUMN fenceq.reason_row.reason IS
  'row_held, uncertain, waiting, not_due, paused, at_limit, behind, queue_locked, late, expired, '
  'no_worker, ready, key_taken, dependency_failed or parent_cancelled. More may be added.';
COMMENT ON COLUMN fenceq.reason_row.detail IS 'The reason in words, for people. Holds no payload.';
COMMENT ON COLUMN fenceq.reason_row.other_job_id IS 'The job that is in the way, if any.';
COMMENT ON COLUMN fenceq.reason_row.until IS 'When time alone ends the reason, if it does.';
COMMENT ON COLUMN fenceq.reason_row.backend_pid IS
  'The backend that holds the job''s row or its queue, if known.';
COMMENT ON COLUMN fenceq.reason_row.blocker_pid IS
  'The backend that keeps that one waiting, directly or through others.';

CREATE FUNCTION fenceq.explain_job(job_id bigint) RETURNS SETOF fenceq.reason_row
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM fenceq.get_job(job_id); -- raises unless the caller may see the job

  RETURN QUERY
  SELECT r.* FROM fenceq.live_job j, fenceq.explain_live(j, j.xmax) r WHERE j.id = job_id;
  RETURN QUERY
  SELECT r.* FROM fenceq.ended_job j, fenceq.explain_ended(j) r WHERE j.id = job_id;
END $$;
COMMENT ON FUNCTION fenceq.explain_job IS
  'Each reason why the job is not running or, if it failed or was cancelled, why retry_job would '
  'refuse it. No row for a job that runs unhindered, is done, can be retried or is unknown.';
SELECT fenceq.publish('{monitor,reader,operator}', 'explain_job');
