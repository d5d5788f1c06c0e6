-- What migrations call.

CREATE FUNCTION fenceq.publish(accesses text[], VARIADIC names text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  owner name := (SELECT pg_get_userbyid(c.relowner) FROM pg_class c
                 WHERE c.oid = 'fenceq.live_job'::regclass);
  object text;
  privilege text;
  role_name name;
BEGIN
  -- Another role's functions would run with its rights, and its tables be closed to ours.
  IF current_user <> owner THEN
    RAISE object_not_in_prerequisite_state USING MESSAGE = format(
      'fenceq belongs to role %I: migrate as that role, not as %I', owner, current_user);
  END IF;
  FOREACH object IN ARRAY names LOOP
    INSERT INTO fenceq.public_object VALUES (object, accesses)
    ON CONFLICT (name) DO UPDATE SET accesses = excluded.accesses;
    IF to_regclass(format('fenceq.%I', object)) IS NOT NULL THEN
      privilege := 'SELECT ON';
    ELSE
      privilege := 'EXECUTE ON FUNCTION';
      EXECUTE format('REVOKE ALL ON FUNCTION fenceq.%I FROM PUBLIC', object);
    END IF;
    IF (SELECT p.prosecdef FROM pg_proc p WHERE p.oid = to_regproc(format('fenceq.%I', object))) THEN
      -- Queue tables swing between empty and huge, so their statistics lie. Leave the planner
      -- only index scans and nested loops in one process, and let it plan once.
      EXECUTE format('ALTER FUNCTION fenceq.%I SET plan_cache_mode = force_generic_plan '
                     'SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off '
                     'SET enable_hashjoin = off SET enable_mergejoin = off '
                     'SET max_parallel_workers_per_gather = 0', object);
    END IF;
    FOR role_name IN
      SELECT DISTINCT r.rolname FROM fenceq.held_access a JOIN pg_roles r ON r.oid = a.grantee
      WHERE a.access = ANY (accesses)
    LOOP
      EXECUTE format('GRANT %s fenceq.%I TO %I', privilege, object, role_name);
    END LOOP;
  END LOOP;
END $$;
COMMENT ON FUNCTION fenceq.publish IS
  'For migrations, which only the role that owns the tables may run. Opens the named functions and '
  'views to those kinds of access, and pins the functions'' plans.';

CREATE FUNCTION fenceq.copy_comments(target regclass, VARIADIC sources regclass[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  col record;
BEGIN
  FOR col IN
    SELECT DISTINCT ON (t.attname) t.attname, col_description(s.attrelid, s.attnum) AS comment
    FROM pg_attribute t JOIN pg_attribute s ON s.attname = t.attname AND s.attrelid = ANY (sources)
    WHERE t.attrelid = target AND t.attnum > 0 AND col_description(t.attrelid, t.attnum) IS NULL
    ORDER BY t.attname, array_position(sources, s.attrelid::regclass)
  LOOP
    EXECUTE format('COMMENT ON COLUMN %s.%I IS %L', target, col.attname, col.comment);
  END LOOP;
END $$;
COMMENT ON FUNCTION fenceq.copy_comments IS
  'For migrations. Gives each column of target that has no comment the comment of its namesake in '
  'the first source that has one.';

CREATE FUNCTION fenceq.begin_rollback() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  LOCK TABLE fenceq.live_job, fenceq.ended_job IN SHARE MODE;
  IF current_setting('fenceq.drop_jobs', true) IS DISTINCT FROM 'on'
     AND EXISTS (SELECT FROM fenceq.any_job) THEN
    RAISE object_not_in_prerequisite_state USING MESSAGE =
      'refusing to roll back: fenceq holds jobs, and drops them only if fenceq.drop_jobs is on';
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.begin_rollback IS
  'For the rollbacks of migrations 1 to 18, which are refused while there are jobs unless '
  'fenceq.drop_jobs is on.';
