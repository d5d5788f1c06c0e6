-- A new_job is the arguments of enqueue_job as one value. Enqueues and schedules share its checks
-- and its defaults.

CREATE VIEW fenceq.new_job AS
SELECT NULL::text AS kind, NULL::jsonb AS args, NULL::text AS queue,
       NULL::timestamptz AS run_at, NULL::int AS priority, NULL::int AS max_attempts,
       NULL::text AS unique_key, NULL::jsonb AS metadata, NULL::text AS unique_while,
       NULL::text AS concurrency_key, NULL::bigint[] AS depends_on, NULL::interval AS delay,
       NULL::boolean AS run_regardless, NULL::bigint AS parent_id, NULL::text AS on_duplicate,
       NULL::interval AS max_delay, NULL::timestamptz AS start_by, NULL::text[] AS tags
WHERE false;
COMMENT ON VIEW fenceq.new_job IS
  'Private, and always empty. Names the arguments of enqueue_job. NULL is the default.';
COMMENT ON COLUMN fenceq.new_job.depends_on IS 'The jobs that it waits for.';
COMMENT ON COLUMN fenceq.new_job.delay IS 'How long from now it is due.';
COMMENT ON COLUMN fenceq.new_job.on_duplicate IS 'keep or replace.';
COMMENT ON COLUMN fenceq.new_job.max_delay IS 'How long after its first enqueue it is due at the latest.';
COMMENT ON COLUMN fenceq.new_job.tags IS 'Its tags.';
SELECT fenceq.copy_comments('fenceq.new_job', 'fenceq.live_job');

CREATE FUNCTION fenceq.check_spec(spec fenceq.new_job) RETURNS boolean LANGUAGE sql STABLE
RETURN fenceq.check_name('kind', (spec).kind)
   AND fenceq.check_size('args', (spec).args)
   AND fenceq.check_size('metadata', (spec).metadata)
   AND fenceq.check_that((spec).metadata IS NULL OR jsonb_typeof((spec).metadata) = 'object',
                         'metadata must be a JSON object')
   AND fenceq.check_that(coalesce((spec).priority, 0) BETWEEN -100 AND 100,
                         'priority must be from -100 to 100')
   AND CASE WHEN (spec).max_attempts < 1
              THEN fenceq.refuse('22023', 'max_attempts must be at least 1')
            WHEN (spec).max_attempts > 1000000
              THEN fenceq.refuse('54000', 'max_attempts is over the limit of 1000000')
            ELSE true END
   AND CASE WHEN num_nonnulls((spec).run_at, (spec).delay, (spec).unique_key, (spec).unique_while,
                              (spec).concurrency_key, (spec).depends_on) > 0
              THEN fenceq.check_options(spec)
            ELSE true END;
COMMENT ON FUNCTION fenceq.check_spec IS
  'Internal. True, or raises if the job cannot be stored. One with controls needs check_controls too.';

CREATE FUNCTION fenceq.check_options(s fenceq.new_job) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN fenceq.check_time('run_at', s.run_at)
     AND fenceq.check_that(s.run_at IS NULL OR s.delay IS NULL,
                           'run_at and delay must not both be given')
     AND fenceq.check_delay('delay', s.delay)
     AND (s.unique_key IS NULL OR fenceq.check_name('unique_key', s.unique_key))
     AND fenceq.check_that(
           s.unique_while IS NULL OR s.unique_while IN ('pending', 'unfinished', 'retained'),
           'unique_while must be pending, unfinished or retained')
     AND (s.concurrency_key IS NULL OR fenceq.check_name('concurrency_key', s.concurrency_key))
     AND fenceq.check_count('depends_on', cardinality(s.depends_on));
END $$;
COMMENT ON FUNCTION fenceq.check_options IS
  'Internal. The part of check_spec for the arguments that most jobs leave out.';

CREATE FUNCTION fenceq.has_controls(spec fenceq.new_job) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN num_nonnulls(nullif((spec).on_duplicate, 'keep'), (spec).max_delay, (spec).start_by,
                    (spec).tags) > 0;
COMMENT ON FUNCTION fenceq.has_controls IS
  'Internal. Whether the job is debounced, or has a deadline or tags.';

CREATE FUNCTION fenceq.check_controls(s fenceq.new_job) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF cardinality(s.tags) > 16 THEN
    RAISE program_limit_exceeded USING
      MESSAGE = format('tags has %s entries; the limit is 16', cardinality(s.tags));
  ELSIF cardinality(s.tags) > 0 THEN
    PERFORM fenceq.check_name('a tag', tag) FROM unnest(s.tags) tag;
  END IF;
  RETURN fenceq.check_that(s.on_duplicate IS NULL OR s.on_duplicate IN ('keep', 'replace'),
                           'on_duplicate must be keep or replace')
     AND fenceq.check_that(s.on_duplicate IS DISTINCT FROM 'replace' OR s.unique_key IS NOT NULL,
                           'on_duplicate is replace, which needs a unique_key')
     AND fenceq.check_delay('max_delay', s.max_delay)
     AND fenceq.check_time('start_by', s.start_by);
END $$;
COMMENT ON FUNCTION fenceq.check_controls IS
  'Internal. True, or raises for a bad argument among those of has_controls.';

CREATE FUNCTION fenceq.due_time(spec fenceq.new_job, created_at timestamptz, clock timestamptz)
RETURNS timestamptz LANGUAGE sql STABLE
RETURN least(coalesce((spec).run_at, clock + (spec).delay, clock), created_at + (spec).max_delay);
COMMENT ON FUNCTION fenceq.due_time IS
  'Internal. The run_at that an enqueue asks for, for a job that was first enqueued at created_at.';

-- It returns a set so that PostgreSQL inlines it in a FROM clause.
CREATE FUNCTION fenceq.with_defaults(spec fenceq.new_job) RETURNS SETOF fenceq.new_job
LANGUAGE sql STABLE ROWS 1
BEGIN ATOMIC
  SELECT (spec).kind,
         coalesce((spec).args, '{}'),
         coalesce((spec).queue, 'default'),
         (spec).run_at,
         coalesce((spec).priority, 0),
         coalesce((spec).max_attempts, 20),
         (spec).unique_key,
         coalesce((spec).metadata, '{}'),
         CASE WHEN (spec).unique_key IS NOT NULL
              THEN coalesce((spec).unique_while, 'unfinished') END,
         (spec).concurrency_key,
         (spec).depends_on,
         (spec).delay,
         coalesce((spec).run_regardless, false),
         (spec).parent_id,
         (spec).on_duplicate,
         (spec).max_delay,
         (spec).start_by,
         (spec).tags;
END;
COMMENT ON FUNCTION fenceq.with_defaults IS
  'Internal. One row: the job with a default for each NULL that has one.';

CREATE FUNCTION fenceq.read_specs(jobs jsonb) RETURNS fenceq.new_job[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
  known CONSTANT text[] := ARRAY[
    'kind', 'queue', 'run_at', 'priority', 'max_attempts', 'unique_key', 'unique_while',
    'concurrency_key', 'depends_on', 'delay', 'run_regardless', 'parent_id', 'on_duplicate',
    'max_delay', 'start_by', 'tags', 'distribution_key'];
  bad record;
BEGIN
  -- The options are read by printing them, so their size is checked first.
  SELECT e.n, e.options INTO bad
  FROM (SELECT n, CASE WHEN jsonb_typeof(job) = 'object'
                       THEN job - '{args,metadata}'::text[] END AS options
        FROM jsonb_array_elements(jobs) WITH ORDINALITY AS j (job, n) OFFSET 0) e
  WHERE e.options IS NULL OR e.options - known <> '{}'
     OR NOT fenceq.check_size(format('job %s of jobs, less its args and metadata,', e.n), e.options)
  LIMIT 1;
  IF FOUND THEN
    PERFORM fenceq.check_that(bad.options IS NOT NULL,
                              format('job %s of jobs is not a JSON object', bad.n));
    RAISE invalid_parameter_value USING MESSAGE = format(
      'job %s of jobs has the unknown key %L',
      bad.n, (SELECT left(key, 255) FROM jsonb_object_keys(bad.options - known) key LIMIT 1));
  END IF;
  BEGIN
    RETURN ARRAY(SELECT s FROM jsonb_populate_recordset(NULL::fenceq.new_job, jobs) s);
  EXCEPTION WHEN data_exception THEN
    PERFORM fenceq.name_bad_value(jobs);
    RAISE;
  END;
END $$;
COMMENT ON FUNCTION fenceq.read_specs IS
  'Internal. Reads the JSON array of enqueue_jobs, or raises 22023 and names the job and the key.';

CREATE FUNCTION fenceq.name_bad_value(jobs jsonb) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
  field record;
BEGIN
  FOR field IN
    SELECT j.n, f.key, f.value
    FROM jsonb_array_elements(jobs) WITH ORDINALITY AS j (job, n), jsonb_each(j.job) f
    WHERE f.key NOT IN ('args', 'metadata')
  LOOP
    BEGIN
      PERFORM jsonb_populate_record(
        NULL::fenceq.new_job, jsonb_build_object(field.key, field.value));
    EXCEPTION WHEN data_exception THEN
      RAISE invalid_parameter_value USING MESSAGE = format(
        'job %s of jobs has a bad %s: %s', field.n, field.key, left(SQLERRM, 255));
    END;
  END LOOP;
END $$;
COMMENT ON FUNCTION fenceq.name_bad_value IS
  'Internal. Raises for the first value that does not fit its type. PostgreSQL''s own error names '
  'neither the job nor the key.';
