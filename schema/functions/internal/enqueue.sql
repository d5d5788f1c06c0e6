CREATE FUNCTION fenceq.holds_key(job_id bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  job record;
BEGIN
  SELECT j.unique_while, j.finished_at INTO job FROM fenceq.any_job j WHERE j.id = job_id;
  IF job.unique_while = 'pending' THEN
    -- The lock keeps claims off the job until the duplicate has committed, so the job sees its changes.
    PERFORM fenceq.wake(h.queue)
    FROM (SELECT j.queue FROM fenceq.live_job j WHERE j.id = job_id AND j.started_at IS NULL FOR SHARE) h;
    RETURN FOUND;
  END IF;
  RETURN FOUND AND (job.unique_while = 'retained' OR job.finished_at IS NULL);
END $$;
COMMENT ON FUNCTION fenceq.holds_key IS 'Internal. Whether the job that last took a unique key still holds it.';

CREATE FUNCTION fenceq.take_key(kind text, unique_key text, job_id bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  holder bigint;
BEGIN
  LOOP
    -- Waits for a transaction that is taking the same key.
    INSERT INTO fenceq.job_key VALUES (kind, unique_key, job_id) ON CONFLICT DO NOTHING;
    EXIT WHEN FOUND;
    -- Duplicates do not lock the key, and so do not queue up behind one another.
    SELECT k.job_id INTO holder FROM fenceq.job_key k WHERE k.kind = kind AND k.unique_key = unique_key;
    IF fenceq.holds_key(holder) THEN
      RETURN holder;
    END IF;
    SELECT k.job_id INTO holder FROM fenceq.job_key k WHERE k.kind = kind AND k.unique_key = unique_key FOR UPDATE;
    CONTINUE WHEN NOT FOUND;
    IF fenceq.holds_key(holder) THEN
      RETURN holder;
    END IF;
    UPDATE fenceq.job_key k SET job_id = job_id WHERE k.kind = kind AND k.unique_key = unique_key;
    EXIT;
  END LOOP;
  RETURN job_id;
END $$;
COMMENT ON FUNCTION fenceq.take_key IS 'Internal. Gives the key to job_id unless a job holds it. Returns the id of the holder.';

CREATE FUNCTION fenceq.add_jobs(specs fenceq.job_spec[], access text = 'producer', OUT job_ids bigint[], OUT holders bigint[])
LANGUAGE plpgsql AS $$
DECLARE
  clock timestamptz := clock_timestamp();
  queues text[];
  queue text;
  keyed boolean;
  dependent boolean;
  spec record;
  holder bigint;
BEGIN
  SELECT array_agg(nextval('fenceq.job_id_seq')), array_agg(DISTINCT coalesce(s.queue, 'default') COLLATE "C"),
         bool_or(s.unique_key IS NOT NULL), bool_or(cardinality(s.depends_on) > 0)
  INTO job_ids, queues, keyed, dependent
  FROM unnest(specs) s
  WHERE fenceq.check_name('kind', s.kind)
    AND fenceq.check_size('args', s.args)
    AND (s.metadata IS NULL OR fenceq.check_size('metadata', s.metadata)
         AND fenceq.check_that(jsonb_typeof(s.metadata) = 'object', 'metadata must be a JSON object'))
    AND (s.priority IS NULL OR fenceq.check_that(s.priority BETWEEN -100 AND 100, 'priority must be from -100 to 100'))
    AND (s.max_attempts IS NULL OR fenceq.check_that(s.max_attempts >= 1, 'max_attempts must be at least 1')
         AND (s.max_attempts <= 1000000 OR fenceq.refuse('54000', 'max_attempts is over the limit of 1000000')))
    AND (num_nonnulls(s.run_at, s.delay, s.unique_key, s.unique_while, s.concurrency_key, s.depends_on) = 0
         OR fenceq.check_options(s));
  FOREACH queue IN ARRAY queues LOOP
    PERFORM fenceq.check_access(access, queue), fenceq.wake(queue);
  END LOOP;

  holders := job_ids;
  IF keyed THEN
    -- In one order, so that two batches with the same keys cannot deadlock.
    FOR spec IN
      SELECT s.kind, s.unique_key, s.ordinality AS n,
             row_number() OVER (PARTITION BY s.kind, s.unique_key ORDER BY s.ordinality) = 1 AS first
      FROM unnest(specs) WITH ORDINALITY s WHERE s.unique_key IS NOT NULL ORDER BY 1, 2, 3
    LOOP
      IF spec.first THEN
        holder := fenceq.take_key(spec.kind, spec.unique_key, job_ids[spec.n]);
      END IF;
      holders[spec.n] := holder;
    END LOOP;
  END IF;

  INSERT INTO fenceq.live_job (
    id, run_at, created_at, max_attempts, priority, queue, kind, args, metadata,
    unique_key, unique_while, concurrency_key, run_regardless, state, attempt)
  SELECT job_ids[s.ordinality], coalesce(s.run_at, clock + s.delay, clock), clock, coalesce(s.max_attempts, 20),
         coalesce(s.priority, 0), coalesce(s.queue, 'default'), s.kind, coalesce(s.args, '{}'), nullif(s.metadata, '{}'),
         s.unique_key, CASE WHEN s.unique_key IS NOT NULL THEN coalesce(s.unique_while, 'unfinished') END,
         s.concurrency_key, nullif(s.run_regardless, false), 'pending', 0
  FROM unnest(specs) WITH ORDINALITY s WHERE job_ids[s.ordinality] = holders[s.ordinality];

  IF dependent THEN
    PERFORM fenceq.add_dependencies(array_agg(e.job_id), array_agg(e.depends_on))
    FROM (SELECT DISTINCT job_ids[s.ordinality] AS job_id, d AS depends_on
          FROM unnest(specs) WITH ORDINALITY s, unnest(s.depends_on) d
          WHERE job_ids[s.ordinality] = holders[s.ordinality]) e
    HAVING count(*) > 0 AND fenceq.check_job_access('producer', VARIADIC array_agg(e.depends_on));
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.add_jobs IS 'Internal. Checks and adds one or more jobs, for a caller with that access to their queues. Where a holder differs from the id beside it, the job was a duplicate of that holder and was not added.';

CREATE FUNCTION fenceq.check_options(s fenceq.job_spec) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN fenceq.check_that(s.run_at IS NULL OR s.run_at BETWEEN '0001-01-01 00:00Z' AND '9999-12-31 00:00Z',
                           'run_at must be in the years 1 to 9999')
     AND fenceq.check_that(s.run_at IS NULL OR s.delay IS NULL, 'run_at and delay must not both be given')
     AND fenceq.check_delay('delay', s.delay)
     AND (s.unique_key IS NULL OR fenceq.check_name('unique_key', s.unique_key))
     AND fenceq.check_that(coalesce(s.unique_while IN ('pending', 'unfinished', 'retained'), true),
                           'unique_while must be pending, unfinished or retained')
     AND (s.concurrency_key IS NULL OR fenceq.check_name('concurrency_key', s.concurrency_key))
     AND fenceq.check_count('depends_on', cardinality(s.depends_on));
END $$;
COMMENT ON FUNCTION fenceq.check_options IS 'Internal. True, or raises if one of the arguments that most jobs leave out is bad.';

CREATE FUNCTION fenceq.read_specs(jobs jsonb) RETURNS fenceq.job_spec[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
  keys text[] := '{kind,args,queue,run_at,priority,max_attempts,unique_key,metadata,unique_while,concurrency_key,depends_on,delay,run_regardless}'::text[];
  job jsonb;
  key text;
  n bigint;
BEGIN
  -- The other keys are read by printing them, so their size is checked first.
  SELECT e.value, e.ordinality INTO job, n
  FROM (SELECT *, CASE WHEN jsonb_typeof(value) = 'object' THEN value - '{args,metadata}'::text[] END AS options
        FROM jsonb_array_elements(jobs) WITH ORDINALITY OFFSET 0) e
  WHERE e.options IS NULL OR e.options - keys <> '{}'
     OR NOT fenceq.check_size(format('job %s of jobs, less its args and metadata,', e.ordinality), e.options) LIMIT 1;
  IF FOUND THEN
    PERFORM fenceq.check_that(jsonb_typeof(job) = 'object', format('job %s of jobs is not a JSON object', n));
    PERFORM fenceq.refuse('22023', format('job %s of jobs has the unknown key %L', n, left(k, 255))) FROM jsonb_object_keys(job - keys) k;
  END IF;
  BEGIN
    RETURN ARRAY(SELECT s FROM jsonb_populate_recordset(NULL::fenceq.job_spec, jobs) s);
  EXCEPTION WHEN data_exception THEN
    -- PostgreSQL names neither the job nor the key, so look for them.
    FOR n, key, job IN
      SELECT e.ordinality, f.key, jsonb_build_object(f.key, f.value)
      FROM jsonb_array_elements(jobs) WITH ORDINALITY e, jsonb_each(e.value) f
      WHERE f.key IN ('run_at', 'priority', 'max_attempts', 'depends_on', 'delay', 'run_regardless')
    LOOP
      BEGIN
        PERFORM jsonb_populate_record(NULL::fenceq.job_spec, job);
      EXCEPTION WHEN data_exception THEN
        RAISE invalid_parameter_value USING MESSAGE = format('job %s of jobs has a bad %s: %s', n, key, left(SQLERRM, 255));
      END;
    END LOOP;
    RAISE;
  END;
END $$;
COMMENT ON FUNCTION fenceq.read_specs IS 'Internal. Reads the JSON array of enqueue_jobs, or raises 22023 and names the job and the key.';
