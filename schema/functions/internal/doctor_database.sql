-- The findings of diagnose about what stops claims from outside the jobs: locks on tables and
-- queues, the server's state, and changes that were made to fenceq's schema by hand.

CREATE FUNCTION fenceq.table_locks() RETURNS TABLE (name regclass, mode text, pid int)
LANGUAGE plpgsql AS $$
BEGIN
  -- A lock that is only waited for counts too, because new calls queue up behind it.
  RETURN QUERY
  SELECT c.oid::regclass, l.mode, coalesce(l.pid, 0)
  FROM pg_locks l JOIN pg_class c ON c.oid = l.relation
  WHERE l.database = (SELECT d.oid FROM pg_database d WHERE d.datname = current_database())
    AND c.relnamespace = 'fenceq'::regnamespace AND l.pid IS DISTINCT FROM pg_backend_pid()
    AND (l.mode = 'AccessExclusiveLock'
         -- Calls only read the tables of grants.
         OR l.mode IN ('ShareLock', 'ShareRowExclusiveLock', 'ExclusiveLock')
            AND c.relname NOT IN ('role_access', 'access_grant'));
END $$;
COMMENT ON FUNCTION fenceq.table_locks IS
  'Internal. The locks of other backends that keep calls from fenceq''s tables and views.';

CREATE FUNCTION fenceq.diagnose_tables() RETURNS SETOF fenceq.finding_row
LANGUAGE plpgsql AS $$
BEGIN
  RETURN QUERY
  SELECT 'locked_table' AS finding,
         format('Calls must wait for a lock on %s by %s.',
                l.names, fenceq.describe_holder(l.pid, blocker_pid)) AS detail,
         fenceq.how_to_end(coalesce(blocker_pid, l.pid)) AS advice,
         NULL::text AS queue, NULL::bigint AS job_id,
         nullif(coalesce(blocker_pid, l.pid), 0) AS backend_pid
  FROM (SELECT t.pid, string_agg(DISTINCT t.name::text, ', ') AS names
        FROM fenceq.table_locks() t GROUP BY t.pid) l,
       fenceq.root_blocker(l.pid) blocker_pid;

  RETURN QUERY
  SELECT 'altered_table' AS finding,
         format('Table %s %s.', c.oid::regclass, fault.what) AS detail, fault.advice,
         NULL::text AS queue, NULL::bigint AS job_id, NULL::int AS backend_pid
  FROM pg_class c, LATERAL (
    SELECT 'has lost its primary key or its replica identity',
           'Finish the restore, or undo the change. schema/current has each table''s definition.'
    WHERE c.relreplident = 'n' OR c.relreplident = 'd' AND NOT EXISTS (
      SELECT FROM pg_index i WHERE i.indrelid = c.oid AND i.indisprimary)
    UNION ALL
    SELECT 'hides rows from fenceq''s functions',
           format('Run ALTER TABLE %s NO FORCE ROW LEVEL SECURITY;', c.oid::regclass)
    WHERE row_security_active(c.oid)
  ) fault (what, advice)
  WHERE c.relnamespace = 'fenceq'::regnamespace AND c.relkind = 'r';
END $$;
COMMENT ON FUNCTION fenceq.diagnose_tables IS
  'Internal. The findings locked_table and altered_table. It reads only the catalog.';

CREATE FUNCTION fenceq.queue_holders(queues text[], before timestamptz)
RETURNS TABLE (queue text, pid int, blocker_pid int)
LANGUAGE plpgsql AS $$
BEGIN
  RETURN QUERY
  WITH holder AS MATERIALIZED (
    -- The advisory locks of set_queue_limits, and of a claim on a limited queue.
    SELECT q AS queue, coalesce(l.pid, 0) AS pid
    FROM pg_locks l JOIN unnest(queues) q ON l.objid = hashtext(q)::oid
    WHERE l.locktype = 'advisory' AND l.classid IN (1717920769, 1717920771)
      AND l.mode = 'ExclusiveLock' AND (l.granted OR l.classid = 1717920769)
      -- A pause takes a turn too, but only claims under limits wait for one.
      AND (l.classid = 1717920769
           OR (SELECT s.limited OR s.changed FROM fenceq.queue_setting s WHERE s.name = q))
      AND l.database = (SELECT d.oid FROM pg_database d WHERE d.datname = current_database())
    UNION
    -- A claim on a limited queue also updates the queue's row.
    SELECT s.name, coalesce(h.pid, 0)
    FROM fenceq.queue_setting s, fenceq.row_holder(s.xmax) h
    WHERE s.name = ANY (queues) AND s.limited AND h.held
  )
  SELECT h.queue, h.pid, fenceq.root_blocker(h.pid) FROM holder h
  -- Where the start of its transaction is hidden, the wait of another backend stands in.
  WHERE h.pid IN (SELECT a.pid FROM pg_stat_activity a WHERE a.xact_start <= before)
     OR h.pid IN (SELECT unnest(pg_blocking_pids(w.pid)) FROM pg_locks w WHERE w.waitstart <= before)
  ORDER BY h.queue LIMIT 20;
END $$;
COMMENT ON FUNCTION fenceq.queue_holders IS
  'Internal. The transactions from before that time that keep claims from one of the queues.';

CREATE FUNCTION fenceq.diagnose_queue_locks(queues text[], before timestamptz)
RETURNS SETOF fenceq.finding_row
LANGUAGE plpgsql AS $$
BEGIN
  RETURN QUERY
  SELECT 'locked_queue' AS finding,
         format('Claims on queue %s must wait for %s.',
                h.queue, fenceq.describe_holder(h.pid, h.blocker_pid)) AS detail,
         fenceq.how_to_end(coalesce(h.blocker_pid, h.pid)) AS advice,
         h.queue, NULL::bigint AS job_id, nullif(coalesce(h.blocker_pid, h.pid), 0) AS backend_pid
  FROM fenceq.queue_holders(queues, before) h;
END $$;
COMMENT ON FUNCTION fenceq.diagnose_queue_locks IS 'Internal. The finding locked_queue.';

CREATE FUNCTION fenceq.read_only_cause() RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
  role_setting record;
BEGIN
  IF pg_is_in_recovery() THEN
    RETURN 'this server is a standby';
  END IF;
  -- The caller's own role and session may be read-only, as a monitor's often are.
  IF EXISTS (SELECT FROM pg_settings s
             WHERE s.name = 'default_transaction_read_only' AND s.setting = 'on'
               AND s.source IN ('configuration file', 'command line')) THEN
    RETURN 'default_transaction_read_only is on for the server';
  END IF;

  SELECT s.setrole INTO role_setting
  FROM pg_db_role_setting s, unnest(s.setconfig) setting
  WHERE s.setdatabase IN (0, (SELECT d.oid FROM pg_database d WHERE d.datname = current_database()))
    AND setting ~* '^default_transaction_read_only=(on|t|y|1)'
    AND (s.setrole = 0 OR pg_get_userbyid(s.setrole) = current_user
         OR EXISTS (SELECT FROM fenceq.held_access a
                    WHERE a.access = 'worker' AND pg_has_role(s.setrole, a.grantee, 'USAGE')))
  ORDER BY s.setrole LIMIT 1;
  IF NOT FOUND THEN
    RETURN NULL;
  ELSIF role_setting.setrole = 0 THEN
    RETURN 'default_transaction_read_only is on for the database';
  END IF;
  RETURN format('default_transaction_read_only is on for role %s', role_setting.setrole::regrole);
END $$;
COMMENT ON FUNCTION fenceq.read_only_cause IS
  'Internal. Why workers'' transactions are read-only. NULL if they are not.';

CREATE FUNCTION fenceq.diagnose_server() RETURNS SETOF fenceq.finding_row
LANGUAGE plpgsql AS $$
DECLARE
  cause text := fenceq.read_only_cause();
  f fenceq.finding_row;
BEGIN
  IF cause IS NOT NULL THEN
    f.finding := 'read_only';
    f.detail := format('No job can be claimed: %s.', cause);
    f.advice := 'Point workers at the primary, or reset the setting and let them reconnect.';
    RETURN NEXT f;
  ELSIF current_setting('synchronous_standby_names') <> ''
        AND current_setting('synchronous_commit') NOT IN ('off', 'local')
        AND NOT EXISTS (SELECT FROM pg_stat_replication r WHERE r.sync_priority IS DISTINCT FROM 0)
  THEN
    f.finding := 'no_standby';
    f.detail := 'Every commit waits for a synchronous standby, and none is connected.';
    f.advice := 'Bring the standby back, or clear synchronous_standby_names.';
    RETURN NEXT f;
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.diagnose_server IS 'Internal. The findings read_only and no_standby.';

-- A dump of the schema alone carries the privileges, but not the rows that open queues.
CREATE FUNCTION fenceq.diagnose_roles() RETURNS SETOF fenceq.finding_row
LANGUAGE plpgsql AS $$
BEGIN
  RETURN QUERY
  SELECT 'no_access' AS finding,
         format('Role %s may call fenceq''s functions, but has access to no queue.',
                acl.grantee::regrole) AS detail,
         'Give it access with fenceq grant, or clear its privileges with fenceq revoke.' AS advice,
         NULL::text AS queue, NULL::bigint AS job_id, NULL::int AS backend_pid
  FROM pg_proc p, aclexplode(p.proacl) acl
  WHERE p.oid = 'fenceq.schema_version()'::regprocedure AND acl.grantee <> 0
    AND NOT pg_has_role(acl.grantee, p.proowner, 'USAGE')
    AND NOT EXISTS (SELECT FROM fenceq.held_access a
                    WHERE pg_has_role(acl.grantee, a.grantee, 'USAGE'));
END $$;
COMMENT ON FUNCTION fenceq.diagnose_roles IS 'Internal. The finding no_access.';
