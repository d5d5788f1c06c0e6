-- What a restore, a replication or a dropped role can leave wrong. diagnose reports it, and
-- repair mends it with the functions of repair.sql.

CREATE FUNCTION fenceq.sequences_behind() RETURNS TABLE (name regclass, last_used bigint)
LANGUAGE plpgsql AS $$
DECLARE
  user_of record;
  last_given bigint;
BEGIN
  FOR user_of IN
    SELECT 'fenceq.job_id_seq'::regclass AS sequence, t AS relation, 'id'::name AS attname
    FROM unnest('{fenceq.live_job,fenceq.ended_job}'::regclass[]) t
    UNION ALL
    SELECT s.oid, d.refobjid, a.attname
    FROM pg_sequence q
    JOIN pg_class s ON s.oid = q.seqrelid AND s.relnamespace = 'fenceq'::regnamespace
    JOIN pg_depend d ON d.classid = 'pg_class'::regclass AND d.objid = s.oid AND d.refobjsubid > 0
    JOIN pg_attribute a ON a.attrelid = d.refobjid AND a.attnum = d.refobjsubid
  LOOP
    -- The table is read first, so a number that is taken meanwhile cannot look like damage.
    name := user_of.sequence;
    EXECUTE format('SELECT max(%I) FROM %s', user_of.attname, user_of.relation) INTO last_used;
    EXECUTE format('SELECT last_value - (NOT is_called)::int FROM %s', name) INTO last_given;
    IF last_used > last_given THEN
      RETURN NEXT;
    END IF;
  END LOOP;
END $$;
COMMENT ON FUNCTION fenceq.sequences_behind IS
  'Internal. A row for each table that holds a number which its sequence has yet to give out.';

CREATE FUNCTION fenceq.duplicate_ids(quick boolean) RETURNS SETOF bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
  -- Such a job cannot end, so it soon has one of the lowest live ids.
  RETURN QUERY
  SELECT j.id
  FROM (SELECT l.id FROM fenceq.live_job l ORDER BY l.id LIMIT CASE WHEN quick THEN 1000 END) j
  WHERE EXISTS (SELECT FROM fenceq.ended_job e WHERE e.id = j.id);
END $$;
COMMENT ON FUNCTION fenceq.duplicate_ids IS
  'Internal. The ids that both a live and an ended job have. If quick, among the lowest 1,000.';

CREATE FUNCTION fenceq.wrong_records() RETURNS SETOF text
LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF NOT EXISTS (SELECT FROM fenceq.goose_db_version) THEN
    RETURN NEXT 'goose_db_version';
  END IF;
  IF (SELECT count(*) FROM fenceq.installation) <> 1 THEN
    RETURN NEXT 'installation';
  END IF;
  IF EXISTS (SELECT * FROM fenceq.public_objects() EXCEPT SELECT * FROM fenceq.public_object) THEN
    RETURN NEXT 'public_object';
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.wrong_records IS
  'Internal. Those of the tables that migrations fill which do not hold what they should.';

CREATE FUNCTION fenceq.damage(quick boolean) RETURNS TABLE (finding text, detail text)
LANGUAGE plpgsql AS $$
BEGIN
  RETURN QUERY
  SELECT 'lost_records', format('Table fenceq.%s does not hold what migrations put there.', name)
  FROM fenceq.wrong_records() name;

  RETURN QUERY
  SELECT 'open_to_public', format('PUBLIC may execute %s of fenceq''s functions.', count(*))
  FROM pg_depend d
  WHERE d.refclassid = 'pg_namespace'::regclass AND d.refobjid = 'fenceq'::regnamespace
    AND CASE WHEN d.classid = 'pg_proc'::regclass
             THEN has_function_privilege('public', d.objid, 'EXECUTE') END
  HAVING count(*) > 0;

  RETURN QUERY
  SELECT CASE f.fault WHEN 'lacking' THEN 'missing_privilege' ELSE 'stale_grant' END,
         format(CASE f.fault
           WHEN 'lacking' THEN 'Role %I lacks privileges that its access needs.'
           WHEN 'gone' THEN 'Access is recorded for role %I, which does not exist.'
           WHEN 'stripped' THEN 'Access is recorded for role %I, whose privileges were all revoked.'
           ELSE 'The access of role %I is not recorded under that name, which a restore needs.'
         END, f.role_name)
  FROM fenceq.grant_faults() f;

  RETURN QUERY
  SELECT 'sequence_behind',
         format('Sequence %s would give out numbers again: %s is in use.', s.name, max(s.last_used))
  FROM fenceq.sequences_behind() s GROUP BY s.name;

  RETURN QUERY
  SELECT 'duplicate_id',
         format('Jobs cannot end, because ended jobs have their ids: %s in all, the first job %s.',
                count(*), min(id))
  FROM fenceq.duplicate_ids(quick) id HAVING count(*) > 0;
END $$;
COMMENT ON FUNCTION fenceq.damage IS 'Internal. The findings that repair mends.';
