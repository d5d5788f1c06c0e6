-- Which role holds which access, and keeping PostgreSQL's privileges in step with that.

-- A row that was written in this database means the role with its OID. So it follows a rename, and
-- never passes to a new role of the same name. In a restored row only the name means anything.
CREATE VIEW fenceq.held_access AS
SELECT (CASE WHEN g.written_by = g.xmin THEN g.role_oid
             ELSE to_regrole(quote_ident(g.role_name))::oid END)::oid AS grantee,
       g.role_name, g.access, g.queues,
       ((g.written_by = g.xmin) IS TRUE)::boolean AS written_here
FROM fenceq.access_grant g
UNION ALL
SELECT a.grantee::oid, NULL, a.access, a.queues, false FROM fenceq.role_access a;
COMMENT ON VIEW fenceq.held_access IS
  'Private. Every grant, with those of schema 18 that settle_grants has not yet moved.';
COMMENT ON COLUMN fenceq.held_access.grantee IS 'The role, which may no longer exist.';
COMMENT ON COLUMN fenceq.held_access.role_name IS 'The name that a dump would carry, if any.';
COMMENT ON COLUMN fenceq.held_access.access IS 'producer, worker, monitor, reader or operator.';
COMMENT ON COLUMN fenceq.held_access.queues IS 'The queues that it covers. NULL is every queue.';
COMMENT ON COLUMN fenceq.held_access.written_here IS 'False if it came by a restore or an upgrade.';

CREATE FUNCTION fenceq.lacks_privileges(grantee oid, accesses text[]) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN NOT has_schema_privilege(grantee, 'fenceq', 'USAGE') OR EXISTS (
    SELECT FROM fenceq.public_objects() o
    WHERE o.accesses && lacks_privileges.accesses
      AND NOT coalesce(
        has_table_privilege(grantee, to_regclass('fenceq.' || o.name), 'SELECT'),
        has_function_privilege(grantee, to_regproc('fenceq.' || o.name), 'EXECUTE')));
END $$;
COMMENT ON FUNCTION fenceq.lacks_privileges IS
  'Internal. Whether the role may not use something that those kinds of access open.';

CREATE FUNCTION fenceq.grant_faults() RETURNS TABLE (grantee oid, role_name text, fault text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
  held record;
  open_to_public boolean := has_function_privilege('public', 'fenceq.schema_version()', 'EXECUTE');
  -- A restore without privileges leaves the functions open. One of data alone adds an installation.
  restore_lost_privileges boolean := open_to_public OR (SELECT count(*) > 1 FROM fenceq.installation);
BEGIN
  FOR held IN
    SELECT a.grantee, a.role_name, a.written_here, r.rolname, array_agg(a.access) AS accesses
    FROM fenceq.held_access a LEFT JOIN pg_roles r ON r.oid = a.grantee
    GROUP BY a.grantee, a.role_name, a.written_here, r.rolname
    ORDER BY a.role_name, a.grantee
  LOOP
    IF held.rolname IS NULL THEN
      fault := 'gone';
    -- DROP OWNED has taken all its privileges, on purpose, unless a restore visibly lost them.
    -- Every access opens schema_version, which tells nothing while PUBLIC may execute it.
    ELSIF (held.written_here OR NOT restore_lost_privileges)
          AND NOT has_schema_privilege(held.grantee, 'fenceq', 'USAGE')
          AND (open_to_public
               OR NOT has_function_privilege(held.grantee, 'fenceq.schema_version()', 'EXECUTE')) THEN
      fault := 'stripped';
    ELSIF fenceq.lacks_privileges(held.grantee, held.accesses) THEN
      fault := 'lacking';
    ELSIF held.role_name IS DISTINCT FROM held.rolname::text THEN
      fault := 'misnamed';
    ELSE
      CONTINUE;
    END IF;
    grantee := held.grantee;
    role_name := coalesce(held.rolname::text, held.role_name, held.grantee::text);
    RETURN NEXT;
  END LOOP;
END $$;
COMMENT ON FUNCTION fenceq.grant_faults IS
  'Internal. The roles with a grant that are gone, stripped of every privilege, lacking some, or '
  'misnamed: not stored under the name that they have now.';

CREATE FUNCTION fenceq.store_grant(grantee oid, access text, queues text[]) RETURNS void
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
BEGIN
  INSERT INTO fenceq.access_grant (role_name, access, queues, role_oid)
  VALUES (pg_get_userbyid(grantee), access, queues, grantee)
  ON CONFLICT ON CONSTRAINT access_grant_pkey DO UPDATE SET queues = excluded.queues;
  -- The row's new version has the same xmin as the one just written.
  UPDATE fenceq.access_grant g SET written_by = g.xmin
  WHERE g.role_oid = grantee AND g.access = access;
END $$;
COMMENT ON FUNCTION fenceq.store_grant IS 'Internal. Adds or replaces one row of access_grant.';

CREATE FUNCTION fenceq.settle_grants() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  kept fenceq.held_access[];
BEGIN
  -- Callers take turns, because two GRANTs on one object at once fail in the catalog.
  LOCK TABLE fenceq.role_access IN SHARE ROW EXCLUSIVE MODE;
  IF NOT EXISTS (SELECT FROM fenceq.grant_faults())
     AND NOT EXISTS (SELECT FROM fenceq.held_access a WHERE NOT a.written_here) THEN
    RETURN;
  END IF;

  PERFORM fenceq.apply_grants(f.grantee) FROM fenceq.grant_faults() f WHERE f.fault = 'lacking';
  kept := ARRAY(
    SELECT a FROM fenceq.held_access a JOIN pg_roles r ON r.oid = a.grantee
    WHERE a.grantee NOT IN (SELECT f.grantee FROM fenceq.grant_faults() f WHERE f.fault = 'stripped'));
  DELETE FROM fenceq.role_access;
  DELETE FROM fenceq.access_grant;
  PERFORM fenceq.store_grant(k.grantee, k.access, k.queues) FROM unnest(kept) k;
END $$;
COMMENT ON FUNCTION fenceq.settle_grants IS
  'Internal. Waits for its turn to change grants, and mends what grant_faults finds. Afterwards '
  'every grant is in access_grant, with its role''s OID and name.';

CREATE FUNCTION fenceq.apply_grants(grantee regrole) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  role_name name := pg_get_userbyid(grantee);
  given text[] := ARRAY(
    SELECT a.access FROM fenceq.held_access a WHERE a.grantee = apply_grants.grantee);
  object record;
BEGIN
  EXECUTE format('REVOKE ALL ON ALL FUNCTIONS IN SCHEMA fenceq FROM %I', role_name);
  EXECUTE format('REVOKE USAGE ON SCHEMA fenceq FROM %I', role_name);
  IF given <> '{}' THEN
    EXECUTE format('GRANT USAGE ON SCHEMA fenceq TO %I', role_name);
  END IF;

  FOR object IN
    SELECT o.name,
           o.accesses && given AS may_use,
           to_regclass(format('fenceq.%I', o.name)) IS NOT NULL AS is_view,
           to_regproc(format('fenceq.%I', o.name)) IS NOT NULL AS is_function
    FROM fenceq.public_objects() o
  LOOP
    IF object.is_view THEN
      EXECUTE format('REVOKE ALL ON fenceq.%I FROM %I', object.name, role_name);
      IF object.may_use THEN
        EXECUTE format('GRANT SELECT ON fenceq.%I TO %I', object.name, role_name);
      END IF;
    ELSIF object.is_function AND object.may_use THEN
      EXECUTE format('GRANT EXECUTE ON FUNCTION fenceq.%I TO %I', object.name, role_name);
    END IF;
  END LOOP;
END $$;
COMMENT ON FUNCTION fenceq.apply_grants IS
  'Internal. Makes a role''s privileges on the functions and public views match its grants.';
