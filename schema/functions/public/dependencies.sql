-- What can be learned of the jobs that one job waited for, and of those that wait for it.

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

CREATE VIEW fenceq.dependents_row AS
SELECT 0::bigint AS waiting, '{}'::bigint[] AS cancelled_ids, false::boolean AS more WHERE false;
COMMENT ON VIEW fenceq.dependents_row IS 'Always empty. Names the columns that get_dependents returns.';
COMMENT ON COLUMN fenceq.dependents_row.waiting IS 'How many jobs would be cancelled if this one were.';
COMMENT ON COLUMN fenceq.dependents_row.cancelled_ids IS
  'Those that a dependency''s end has cancelled, in the order in which to retry them.';
COMMENT ON COLUMN fenceq.dependents_row.more IS 'True if it stopped after 10,000 dependencies.';

CREATE FUNCTION fenceq.get_dependents(job_id bigint) RETURNS SETOF fenceq.dependents_row
LANGUAGE plpgsql STABLE SECURITY DEFINER ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  seen text[] := fenceq.seen_queues(NULL);
  is_live boolean;
  waiting record;
  cancelled record;
BEGIN
  -- get_job raises unless the caller may see the job.
  SELECT j.finished_at IS NULL INTO is_live FROM fenceq.get_job(job_id) j;
  IF NOT FOUND THEN
    RETURN;
  END IF;
  waiting := fenceq.follow_dependents(CASE WHEN is_live THEN job_id END, 'waiting');
  cancelled := fenceq.follow_dependents(job_id, 'cancelled');
  RETURN NEXT (
    cardinality(waiting.ids)::bigint,
    ARRAY(SELECT c FROM unnest(cancelled.ids) c
          WHERE seen IS NULL OR (SELECT j.queue FROM fenceq.ended_job j WHERE j.id = c) = ANY (seen)
          ORDER BY c),
    waiting.more OR cancelled.more);
END $$;
COMMENT ON FUNCTION fenceq.get_dependents IS
  'The jobs that share this one''s fate through depends_on, directly or not. No row if it is unknown.';
SELECT fenceq.publish('{monitor,reader,operator}', 'get_dependents');
