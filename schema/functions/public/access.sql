-- Giving roles access to queues. PostgreSQL's privileges decide which functions and views a role
-- may use, and the table access_grant decides on which queues. No role gets a right on a table.

CREATE FUNCTION fenceq.grant_access(grantee regrole, access text, queues text[] = NULL)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM fenceq.check_grant(grantee, access);
  PERFORM fenceq.check_that(queues IS DISTINCT FROM '{}',
                            'queues must name a queue, or be NULL for every queue');
  PERFORM fenceq.check_name('queue', queue) FROM unnest(queues) queue;

  PERFORM fenceq.settle_grants();
  PERFORM fenceq.store_grant(grantee, access, queues);
  PERFORM fenceq.apply_grants(grantee);
END $$;
COMMENT ON FUNCTION fenceq.grant_access IS
  'Gives an existing role one kind of access (producer, worker, monitor, reader or operator) to '
  'the named queues, or to all. A second call replaces the list of queues. For the owner alone.';
SELECT fenceq.publish('{}', 'grant_access');

CREATE FUNCTION fenceq.revoke_access(grantee regrole, access text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM fenceq.check_grant(grantee, access);

  PERFORM fenceq.settle_grants();
  DELETE FROM fenceq.access_grant g WHERE g.role_oid = grantee AND g.access = revoke_access.access;
  IF NOT FOUND THEN
    RAISE NOTICE 'role % held no % access', grantee, access;
  END IF;
  PERFORM fenceq.apply_grants(grantee);
END $$;
COMMENT ON FUNCTION fenceq.revoke_access IS
  'Takes one kind of access from a role, and leaves its others. For the owner alone.';
SELECT fenceq.publish('{}', 'revoke_access');

CREATE FUNCTION fenceq.has_access(access text, queue text) RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  allowed text[];
BEGIN
  PERFORM fenceq.check_access_name(access), fenceq.check_name('queue', queue);
  allowed := fenceq.allowed_queues(access COLLATE "C");
  RETURN allowed IS NULL OR queue COLLATE "C" = ANY (allowed);
END $$;
COMMENT ON FUNCTION fenceq.has_access IS 'Whether the caller has that kind of access to the queue.';
SELECT fenceq.publish('{producer,worker,monitor,reader,operator}', 'has_access');

CREATE FUNCTION fenceq.schema_version() RETURNS bigint
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN (SELECT max(v.version_id) FROM fenceq.goose_db_version v WHERE v.is_applied);
END $$;
COMMENT ON FUNCTION fenceq.schema_version IS
  'The number of the newest migration that has been applied.';
SELECT fenceq.publish('{producer,worker,monitor,reader,operator}', 'schema_version');
