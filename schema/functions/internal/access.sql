-- Who the caller is, and which queues it may use.
--
-- A public function is SECURITY DEFINER, pins search_path, and is named in a call of publish().
-- Every other function runs only inside a public one.

-- Inside a SECURITY DEFINER function current_user is the schema's owner, so the caller is the role
-- chosen by SET ROLE, or else the one that logged in.
-- Workers read this view in every call, so a migration that replaces it must wait for them all.
CREATE VIEW fenceq.caller_grant AS
SELECT g.access, q.queue
FROM (
  SELECT grantee, access, queues FROM fenceq.held_access
  UNION ALL
  SELECT relowner, 'owner', NULL FROM pg_catalog.pg_class WHERE oid = 'fenceq.live_job'::regclass
) g
LEFT JOIN LATERAL unnest(g.queues) AS q (queue) ON true
WHERE pg_has_role(coalesce(nullif(current_setting('role'), 'none')::name, session_user),
                  g.grantee, 'USAGE');
COMMENT ON VIEW fenceq.caller_grant IS
  'Private. The access of the session''s role: the one chosen by SET ROLE, or else the one that '
  'logged in.';
COMMENT ON COLUMN fenceq.caller_grant.access IS
  'A kind of access, or owner, which includes them all.';
COMMENT ON COLUMN fenceq.caller_grant.queue IS 'A queue that it covers. NULL is every queue.';

-- What schema 18 reads in place of caller_grant. Nothing else may: it misses access_grant. Drop it,
-- and role_access, after the next release, when no worker holds them.
CREATE VIEW fenceq.caller_access AS
SELECT g.access, q.queue
FROM (
  SELECT grantee::oid, access, queues FROM fenceq.role_access
  UNION ALL
  SELECT relowner, 'owner', NULL FROM pg_catalog.pg_class WHERE oid = 'fenceq.live_job'::regclass
) g
LEFT JOIN LATERAL unnest(g.queues) AS q (queue) ON true
WHERE pg_has_role(coalesce(nullif(current_setting('role'), 'none')::name, session_user),
                  g.grantee, 'USAGE');
COMMENT ON VIEW fenceq.caller_access IS
  'Private. The access of the session''s role: the one chosen by SET ROLE, or else the one that '
  'logged in.';
COMMENT ON COLUMN fenceq.caller_access.access IS
  'A kind of access, or owner, which includes them all.';
COMMENT ON COLUMN fenceq.caller_access.queue IS 'A queue that it covers. NULL is every queue.';

CREATE FUNCTION fenceq.caller() RETURNS name LANGUAGE sql STABLE
RETURN coalesce(nullif(current_setting('role'), 'none')::name, session_user);
COMMENT ON FUNCTION fenceq.caller IS 'Internal. The role whose access caller_grant shows.';

CREATE FUNCTION fenceq.allowed_queues(access text) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
  every_queue boolean;
  queues text[];
BEGIN
  -- The caller is the owner, which needs no query.
  IF session_user = current_user AND current_setting('role') = 'none' THEN
    RETURN NULL;
  END IF;

  SELECT bool_or(a.queue IS NULL), array_agg(a.queue) INTO every_queue, queues
  FROM fenceq.caller_grant a
  WHERE a.access IN (allowed_queues.access, 'owner');
  IF every_queue THEN
    RETURN NULL;
  END IF;
  RETURN coalesce(queues, '{}');
END $$;
COMMENT ON FUNCTION fenceq.allowed_queues IS
  'Internal. The queues on which the caller has that access. NULL is every queue.';

-- Text arrives in the collation of the caller's arguments, which may call two different names
-- equal. So names are compared in "C".
CREATE FUNCTION fenceq.check_access(access text, queue text) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
  allowed text[];
  ok boolean;
BEGIN
  -- Every enqueue and claim passes here, and an assignment costs less than PERFORM.
  ok := fenceq.check_name('queue', queue);
  IF fenceq.has_plain_grant(access, queue) THEN
    RETURN ok;
  END IF;
  allowed := fenceq.allowed_queues(access COLLATE "C");
  IF allowed IS NULL OR queue COLLATE "C" = ANY (allowed) THEN
    RETURN ok;
  END IF;

  RAISE insufficient_privilege USING
    MESSAGE = format('role %I has no %s access to queue %L', fenceq.caller(), access, queue),
    HINT = 'The owner of schema fenceq can give it with fenceq.grant_access.';
END $$;
COMMENT ON FUNCTION fenceq.check_access IS
  'Internal. True, or raises unless queue is a valid name on which the caller has that access.';

CREATE FUNCTION fenceq.check_job_access(access text, VARIADIC job_ids bigint[]) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
  allowed text[];
BEGIN
  IF fenceq.has_plain_grant(access, NULL) THEN -- on every queue
    RETURN true;
  END IF;
  allowed := fenceq.allowed_queues(access);
  IF allowed IS NULL THEN
    RETURN true;
  END IF;

  -- check_access raises for the first job that is in another queue.
  PERFORM fenceq.check_access(access, j.queue)
  FROM fenceq.any_job j
  WHERE j.id = ANY (job_ids) AND j.queue <> ALL (allowed);
  RETURN true;
END $$;
COMMENT ON FUNCTION fenceq.check_job_access IS
  'Internal. True, or raises 42501 unless the caller has that access to the queue of each of the '
  'jobs.';

-- EXECUTE on grant_access must not be enough. A blanket GRANT, or a default privilege, would then
-- let a role give itself everything.
CREATE FUNCTION fenceq.check_owner(action text) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF NOT EXISTS (SELECT FROM fenceq.caller_grant a WHERE a.access = 'owner') THEN
    RAISE insufficient_privilege USING MESSAGE = 'only the owner of fenceq may ' || action;
  END IF;
  RETURN true;
END $$;
COMMENT ON FUNCTION fenceq.check_owner IS
  'Internal. True, or raises 42501 unless the caller is the owner.';

CREATE FUNCTION fenceq.check_access_name(access text) RETURNS boolean LANGUAGE sql STABLE
RETURN fenceq.check_that(
  access IN ('producer', 'worker', 'monitor', 'reader', 'operator'),
  format('access is %L; it must be producer, worker, monitor, reader or operator', left(access, 255)));
COMMENT ON FUNCTION fenceq.check_access_name IS
  'Internal. True, or raises unless there is such a kind of access.';

CREATE FUNCTION fenceq.check_grant(grantee regrole, access text) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  PERFORM fenceq.check_owner('give or take access');
  PERFORM fenceq.check_that(EXISTS (SELECT FROM pg_catalog.pg_roles r WHERE r.oid = grantee),
                            'grantee must be an existing role');
  PERFORM fenceq.check_that(pg_get_userbyid(grantee) <> current_user,
                            'grantee owns fenceq, and always has every access');
  RETURN fenceq.check_access_name(access);
END $$;
COMMENT ON FUNCTION fenceq.check_grant IS
  'Internal. True, or raises unless the caller is the owner, and that role can be given that '
  'access.';
