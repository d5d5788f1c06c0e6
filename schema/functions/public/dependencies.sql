-- What a job can learn of the jobs that it waited for.

CREATE VIEW fenceq.dependency_row AS
SELECT 0::bigint AS job_id, ''::text AS state, NULL::jsonb AS result, NULL::text AS last_error
WHERE false;
COMMENT ON VIEW fenceq.dependency_row IS
  'Always empty. Names the columns that dependency_results returns.';
COMMENT ON COLUMN fenceq.dependency_row.job_id IS 'A job that was depended on.';
SELECT fenceq.copy_comments('fenceq.dependency_row', 'fenceq.any_job');

CREATE FUNCTION fenceq.dependency_results(job_id bigint) RETURNS SETOF fenceq.dependency_row
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
  PERFORM fenceq.check_that(job_id IS NOT NULL, 'job_id must not be NULL'),
          fenceq.check_job_access('worker', job_id);
  RETURN QUERY
  SELECT j.id, j.state COLLATE "default", j.result, j.last_error FROM fenceq.any_job j
  WHERE j.id = ANY (ARRAY(SELECT d.depends_on FROM fenceq.dependency d WHERE d.job_id = job_id))
  ORDER BY j.id;
END $$;
COMMENT ON FUNCTION fenceq.dependency_results IS
  'The state and result of each job that this one depends on, by id. None of them is pruned before '
  'this job has ended.';
SELECT fenceq.publish('{worker}', 'dependency_results');
