-- Inside a SECURITY DEFINER function current_user is the schema's owner, so
-- the caller is the role chosen by SET ROLE, or else the one that logged in.
CREATE VIEW fenceq.caller_access AS
SELECT g.access, q.queue
FROM (
  SELECT grantee::oid, access, queues FROM fenceq.role_access
  UNION ALL
  SELECT relowner, 'owner', NULL FROM pg_catalog.pg_class WHERE oid = 'fenceq.live_job'::regclass
) g
LEFT JOIN LATERAL unnest(g.queues) AS q (queue) ON true
WHERE pg_has_role(coalesce(nullif(current_setting('role'), 'none')::name, session_user), g.grantee, 'USAGE');

COMMENT ON VIEW fenceq.caller_access IS 'Private. The access of the session''s role: the one chosen by SET ROLE, or else the one that logged in.';
COMMENT ON COLUMN fenceq.caller_access.access IS 'A kind of access, or owner, which includes them all.';
COMMENT ON COLUMN fenceq.caller_access.queue IS 'A queue that it covers. NULL is every queue.';

CREATE FUNCTION fenceq.allowed_queues(access text) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF session_user = current_user AND current_setting('role') = 'none' THEN
    RETURN NULL; -- the owner: spare it the query
  END IF;
  RETURN (SELECT CASE WHEN bool_or(a.queue IS NULL) THEN NULL ELSE coalesce(array_agg(a.queue), '{}') END
          FROM fenceq.caller_access a WHERE a.access IN (allowed_queues.access, 'owner'));
END $$;
COMMENT ON FUNCTION fenceq.allowed_queues IS 'Internal. The queues on which the caller has that access. NULL is every queue.';

CREATE FUNCTION fenceq.check_access(access text, queue text) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  -- Text arrives in the collation of the caller's arguments, which may call two names equal.
  IF fenceq.check_name('queue', queue) AND queue COLLATE "C" <> ALL (fenceq.allowed_queues(access COLLATE "C")) THEN
    RAISE insufficient_privilege USING
      MESSAGE = format('role %I has no %s access to queue %L',
                       coalesce(nullif(current_setting('role'), 'none')::name, session_user), access, queue),
      HINT = 'The owner of schema fenceq can give it with fenceq.grant_access.';
  END IF;
  RETURN true;
END $$;
COMMENT ON FUNCTION fenceq.check_access IS 'Internal. True, or raises unless queue is a valid name on which the caller has that access.';

CREATE FUNCTION fenceq.check_job_access(access text, VARIADIC job_ids bigint[]) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
  allowed text[] := fenceq.allowed_queues(access);
BEGIN
  IF allowed IS NOT NULL THEN
    PERFORM fenceq.check_access(access, j.queue) FROM fenceq.any_job j WHERE j.id = ANY (job_ids) AND j.queue <> ALL (allowed);
  END IF;
  RETURN true;
END $$;
COMMENT ON FUNCTION fenceq.check_job_access IS 'Internal. True, or raises 42501 unless the caller has that access to the queue of each of the jobs.';

CREATE FUNCTION fenceq.apply_grants(grantee regrole) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  held text[] := ARRAY(SELECT a.access FROM fenceq.role_access a WHERE a.grantee = apply_grants.grantee);
  name name := pg_get_userbyid(grantee);
  object record;
BEGIN
  EXECUTE format('REVOKE ALL ON ALL FUNCTIONS IN SCHEMA fenceq FROM %I', name);
  EXECUTE format('REVOKE USAGE ON SCHEMA fenceq FROM %I', name);
  IF held <> '{}' THEN
    EXECUTE format('GRANT USAGE ON SCHEMA fenceq TO %I', name);
  END IF;
  FOR object IN SELECT o.name, o.accesses && held AS granted FROM fenceq.public_object o LOOP
    IF to_regclass(format('fenceq.%I', object.name)) IS NOT NULL THEN
      EXECUTE format('REVOKE ALL ON fenceq.%I FROM %I', object.name, name);
      IF object.granted THEN
        EXECUTE format('GRANT SELECT ON fenceq.%I TO %I', object.name, name);
      END IF;
    ELSIF object.granted AND to_regproc(format('fenceq.%I', object.name)) IS NOT NULL THEN
      EXECUTE format('GRANT EXECUTE ON FUNCTION fenceq.%I TO %I', object.name, name);
    END IF;
  END LOOP;
END $$;
COMMENT ON FUNCTION fenceq.apply_grants IS 'Internal. Makes a role''s privileges on the functions and public views match role_access.';

CREATE FUNCTION fenceq.check_grant(grantee regrole, access text) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  -- EXECUTE alone must not do: a blanket GRANT, or a default privilege, would let a role give itself everything.
  IF NOT EXISTS (SELECT FROM fenceq.caller_access a WHERE a.access = 'owner') THEN
    RAISE insufficient_privilege USING MESSAGE = 'only the owner of fenceq may give or take access';
  END IF;
  RETURN fenceq.check_that(EXISTS (SELECT FROM pg_catalog.pg_roles r WHERE r.oid = grantee), 'grantee must be an existing role')
     AND fenceq.check_that(pg_get_userbyid(grantee) <> current_user, 'grantee owns fenceq, and always has every access')
     AND fenceq.check_that(access IN ('producer', 'worker', 'monitor', 'reader', 'operator'),
                           format('access is %L; it must be producer, worker, monitor, reader or operator', left(access, 255)));
END $$;
COMMENT ON FUNCTION fenceq.check_grant IS 'Internal. True, or raises unless the caller is the owner, and that role can be given that access.';
