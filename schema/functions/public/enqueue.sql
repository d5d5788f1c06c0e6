-- Adding jobs, in the caller's transaction.

CREATE FUNCTION fenceq.enqueue_job(
  kind text, args jsonb = '{}', queue text = 'default', run_at timestamptz = NULL,
  priority int = 0, max_attempts int = 20, unique_key text = NULL, metadata jsonb = '{}',
  unique_while text = 'unfinished', concurrency_key text = NULL, depends_on bigint[] = NULL,
  delay interval = NULL, run_regardless boolean = false, parent_id bigint = NULL,
  on_duplicate text = 'keep', max_delay interval = NULL, start_by timestamptz = NULL,
  tags text[] = NULL)
RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  spec fenceq.new_job := (kind, args, queue, run_at, priority, max_attempts, unique_key, metadata,
                           unique_while, concurrency_key, depends_on, delay, run_regardless,
                           parent_id, on_duplicate, max_delay, start_by, tags);
BEGIN
  RETURN coalesce(fenceq.add_plain_job(spec), (fenceq.insert_jobs(ARRAY[spec])).holders[1]);
END $$;
COMMENT ON FUNCTION fenceq.enqueue_job IS
  'Adds a job in the caller''s transaction and returns its id, or the id of the job of that kind '
  'that holds unique_key.';
SELECT fenceq.publish('{producer}', 'enqueue_job');

-- One database has every key. `fenceq migrate --citus` puts a router in front of this.
CREATE FUNCTION fenceq.enqueue_on(
  key anycompatible, kind text, args jsonb = '{}', queue text = 'default', run_at timestamptz = NULL,
  priority int = 0, max_attempts int = 20, unique_key text = NULL, metadata jsonb = '{}',
  unique_while text = 'unfinished', concurrency_key text = NULL, depends_on bigint[] = NULL,
  delay interval = NULL, run_regardless boolean = false, parent_id bigint = NULL,
  on_duplicate text = 'keep', max_delay interval = NULL, start_by timestamptz = NULL,
  tags text[] = NULL)
RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM fenceq.check_that(key IS NOT NULL, 'key must not be NULL');
  RETURN fenceq.enqueue_job(
    kind, args, queue, run_at, priority, max_attempts, unique_key, metadata, unique_while,
    concurrency_key, depends_on, delay, run_regardless, parent_id, on_duplicate, max_delay, start_by,
    tags);
END $$;
COMMENT ON FUNCTION fenceq.enqueue_on IS
  'enqueue_job on the node of a Citus cluster that has the rows of that distribution key. Outside a '
  'cluster the key makes no difference.';
SELECT fenceq.publish('{producer}', 'enqueue_on');

CREATE VIEW fenceq.enqueued_row AS
SELECT 0::bigint AS job_id, false::boolean AS duplicate WHERE false;
COMMENT ON VIEW fenceq.enqueued_row IS 'Always empty. Names the columns that enqueue_jobs returns.';
COMMENT ON COLUMN fenceq.enqueued_row.job_id IS
  'The new job, or the one that holds its unique key.';
COMMENT ON COLUMN fenceq.enqueued_row.duplicate IS
  'True if nothing was added, because job_id holds the key.';

CREATE FUNCTION fenceq.enqueue_jobs(jobs jsonb) RETURNS SETOF fenceq.enqueued_row
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  added record;
BEGIN
  PERFORM fenceq.check_that(jsonb_typeof(jobs) = 'array', 'jobs must be a JSON array of objects');
  PERFORM fenceq.check_count('jobs', jsonb_array_length(jobs));
  IF jsonb_array_length(jobs) = 0 THEN
    RETURN;
  END IF;
  added := fenceq.insert_jobs(fenceq.read_specs(jobs));
  RETURN QUERY SELECT a.holder, a.holder <> a.id
               FROM unnest(added.job_ids, added.holders) AS a (id, holder);
END $$;
COMMENT ON FUNCTION fenceq.enqueue_jobs IS
  'Adds up to 10,000 jobs, all or none, from a JSON array of objects keyed like the arguments of '
  'enqueue_job. Returns a row for each, in input order. A job''s distribution_key is the key of '
  'enqueue_on.';
SELECT fenceq.publish('{producer}', 'enqueue_jobs');

CREATE FUNCTION fenceq.enqueue_each(
  kind text, args jsonb, queue text = 'default', run_at timestamptz = NULL, priority int = 0,
  max_attempts int = 20, metadata jsonb = '{}', concurrency_key text = NULL, delay interval = NULL,
  parent_id bigint = NULL)
RETURNS bigint[]
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  first bigint;
  job fenceq.live_job;
  others bigint[];
BEGIN
  PERFORM fenceq.check_that(jsonb_typeof(args) = 'array',
                            'args must be a JSON array with the args of each job');
  PERFORM fenceq.check_count('args', jsonb_array_length(args));
  IF jsonb_array_length(args) = 0 THEN
    RETURN '{}'::bigint[];
  END IF;
  -- The first job is checked and given its defaults like any other. The rest are copies of it.
  first := fenceq.enqueue_job(kind, args -> 0, queue, run_at, priority, max_attempts,
                              metadata => metadata, concurrency_key => concurrency_key,
                              delay => delay, parent_id => parent_id);
  SELECT * INTO job FROM fenceq.live_job j WHERE j.id = first;
  WITH added AS (
    INSERT INTO fenceq.live_job AS j (
      id, args, run_at, created_at, max_attempts, priority, queue, kind, metadata,
      concurrency_key, state, attempt, parent_id)
    SELECT nextval('fenceq.job_id_seq'), a.value, job.run_at, job.created_at, job.max_attempts,
           job.priority, job.queue, job.kind, job.metadata, job.concurrency_key, job.state,
           job.attempt, job.parent_id
    FROM (SELECT jsonb_array_elements(args) AS value OFFSET 1) a
    WHERE fenceq.check_size('args', a.value)
    RETURNING j.id)
  SELECT ARRAY(SELECT a.id FROM added a) INTO others;
  IF parent_id IS NOT NULL THEN
    PERFORM fenceq.add_children(others, array_fill(parent_id, ARRAY[cardinality(others)]));
  END IF;
  RETURN first || others;
END $$;
COMMENT ON FUNCTION fenceq.enqueue_each IS
  'Adds a job for each of up to 10,000 elements of the JSON array args, all or none, and returns '
  'their ids in that order. Faster than enqueue_jobs for jobs that differ only in their args.';
SELECT fenceq.publish('{producer}', 'enqueue_each');
