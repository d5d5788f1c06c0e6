-- Adding jobs, for producers and for schedules.

CREATE FUNCTION fenceq.insert_jobs(
  specs fenceq.new_job[], access text = 'producer', OUT job_ids bigint[], OUT holders bigint[])
LANGUAGE plpgsql AS $$
DECLARE
  clock timestamptz := clock_timestamp();
  queues text[];
  queue text;
  have_keys boolean;
  have_dependencies boolean;
  have_parents boolean;
  have_controls boolean;
  replacing boolean;
  edges record;
BEGIN
  SELECT array_agg(nextval('fenceq.job_id_seq')), array_agg(DISTINCT s.queue COLLATE "C"),
         bool_or(s.unique_key IS NOT NULL), bool_or(cardinality(s.depends_on) > 0),
         bool_or(s.parent_id IS NOT NULL), bool_or(fenceq.has_controls(given))
  INTO job_ids, queues, have_keys, have_dependencies, have_parents, have_controls
  FROM unnest(specs) given, fenceq.with_defaults(given) s WHERE fenceq.check_spec(given);
  IF have_controls THEN
    SELECT bool_or(s.on_duplicate = 'replace') INTO replacing
    FROM unnest(specs) s WHERE fenceq.check_controls(s);
  END IF;
  FOREACH queue IN ARRAY queues LOOP
    PERFORM fenceq.check_access(access, queue), fenceq.wake(queue);
  END LOOP;

  holders := job_ids;
  IF have_keys THEN
    holders := fenceq.take_keys(specs, job_ids, replacing);
  END IF;

  INSERT INTO fenceq.live_job (
    id, created_at, state, attempt, run_at, max_attempts, priority, queue, kind, args, metadata,
    unique_key, unique_while, concurrency_key, run_regardless, parent_id, start_by)
  SELECT job_ids[n], clock, 'pending', 0, fenceq.due_time(given.spec, clock, clock),
         s.max_attempts, s.priority, s.queue, s.kind, s.args, nullif(s.metadata, '{}'),
         s.unique_key, s.unique_while, s.concurrency_key, nullif(s.run_regardless, false),
         s.parent_id, s.start_by
  FROM (SELECT unnest(specs) AS spec, generate_series(1, cardinality(specs)) AS n) given,
       fenceq.with_defaults(given.spec) s
  WHERE job_ids[n] = holders[n];

  IF have_controls THEN
    PERFORM fenceq.add_controls(specs, job_ids, holders);
  END IF;

  -- Before the dependencies, since one that has failed ends the child at once.
  IF have_parents THEN
    PERFORM fenceq.add_children(array_agg(job_ids[s.ordinality]), array_agg(s.parent_id))
    FROM unnest(specs) WITH ORDINALITY s
    WHERE s.parent_id IS NOT NULL AND job_ids[s.ordinality] = holders[s.ordinality];
  END IF;

  IF have_dependencies THEN
    SELECT array_agg(e.job_id) AS job_ids, array_agg(e.depends_on) AS depends_on INTO edges
    FROM (SELECT DISTINCT job_ids[s.ordinality] AS job_id, d AS depends_on
          FROM unnest(specs) WITH ORDINALITY s, unnest(s.depends_on) d
          WHERE job_ids[s.ordinality] = holders[s.ordinality]) e;
    IF edges.job_ids IS NOT NULL THEN
      PERFORM fenceq.check_job_access('producer', VARIADIC edges.depends_on);
      PERFORM fenceq.add_dependencies(edges.job_ids, edges.depends_on);
      -- Once more now that they are locked: one of them may have been committed during the wait.
      PERFORM fenceq.check_job_access('producer', VARIADIC edges.depends_on);
    END IF;
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.insert_jobs IS
  'Internal. Checks and adds one or more jobs, for a caller with that access to their queues. '
  'Where a holder differs from the id beside it, the job was a duplicate and was not added.';

CREATE FUNCTION fenceq.add_controls(specs fenceq.new_job[], job_ids bigint[], holders bigint[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  duplicate record;
BEGIN
  INSERT INTO fenceq.job_tag (job_id, tag, queue)
  SELECT DISTINCT job_ids[s.ordinality], tag COLLATE "C", coalesce(s.queue, 'default')
  FROM unnest(specs) WITH ORDINALITY s, unnest(s.tags) tag
  WHERE job_ids[s.ordinality] = holders[s.ordinality];

  -- A notice for the deadline ends the job even if no worker takes its kind.
  INSERT INTO fenceq.notice (queue, due_at, job_id)
  SELECT coalesce(s.queue, 'default'), s.start_by + interval '1 microsecond', job_ids[s.ordinality]
  FROM unnest(specs) WITH ORDINALITY s
  WHERE s.start_by IS NOT NULL AND job_ids[s.ordinality] = holders[s.ordinality];

  -- In the order of locks. Of several duplicates of one job, the last has its way.
  FOR duplicate IN
    SELECT holders[given.n] AS holder, given.spec
    FROM (SELECT unnest(specs) AS spec, generate_series(1, cardinality(specs)) AS n) given
    WHERE (given.spec).on_duplicate = 'replace' AND job_ids[given.n] <> holders[given.n]
    ORDER BY holders[given.n], given.n
  LOOP
    PERFORM fenceq.replace_job(duplicate.holder, duplicate.spec);
  END LOOP;
END $$;
COMMENT ON FUNCTION fenceq.add_controls IS
  'Internal. The part of insert_jobs for tags, start_by and on_duplicate.';

CREATE FUNCTION fenceq.replace_job(job_id bigint, spec fenceq.new_job) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  job record;
BEGIN
  SELECT j.ctid, j.queue, j.created_at INTO job FROM fenceq.live_job j
  WHERE j.id = job_id AND j.started_at IS NULL FOR NO KEY UPDATE;
  IF NOT FOUND THEN
    RETURN;
  END IF;
  PERFORM fenceq.check_access('producer', job.queue); -- which may not be the duplicate's
  PERFORM fenceq.rewrite_job(job.ctid, s.args, s.metadata,
                             fenceq.due_time(spec, job.created_at, clock_timestamp()))
  FROM fenceq.with_defaults(spec) s;
END $$;
COMMENT ON FUNCTION fenceq.replace_job IS
  'Internal. Gives the job a duplicate''s args, metadata and due time, unless it has started.';
