-- Which backend holds a job's row, what that backend waits for, and how to name it to people.
-- explain_job and diagnose use these. None of them takes or waits for a row lock.

CREATE FUNCTION fenceq.is_open_transaction(id xid) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  -- pg_xact_status needs a 64-bit id. Take the one nearest to now that ends in these 32 bits.
  recent bigint := pg_snapshot_xmax(pg_current_snapshot())::text::bigint;
  distance int := (id::text::bigint - recent)::bit(32)::int;
BEGIN
  RETURN pg_xact_status((recent + distance)::text::xid8) IS NOT DISTINCT FROM 'in progress';
EXCEPTION WHEN OTHERS THEN
  RETURN false;
END $$;
COMMENT ON FUNCTION fenceq.is_open_transaction IS
  'Internal. Whether a transaction with that id is in progress. False if there is none.';

CREATE FUNCTION fenceq.multixact_members(id xid) RETURNS xid[]
LANGUAGE plpgsql AS $$
BEGIN
  RETURN ARRAY(SELECT m.xid FROM pg_get_multixact_members(id) m);
EXCEPTION WHEN OTHERS THEN
  RETURN NULL;
END $$;
COMMENT ON FUNCTION fenceq.multixact_members IS
  'Internal. The transactions in the multixact with that id. NULL if there is no such multixact.';

-- A row's xmax names one transaction, or a multixact if several have locked the row. SQL cannot
-- see which it is, so this tries both.
CREATE FUNCTION fenceq.row_holder(xmax xid, OUT held boolean, OUT pid int)
LANGUAGE plpgsql AS $$
DECLARE
  lockers xid[];
  candidates int[];
BEGIN
  held := false;
  IF xmax = '0' THEN
    RETURN;
  ELSIF fenceq.is_open_transaction(xmax) THEN
    held := true;
    lockers := ARRAY[xmax];
  ELSE
    lockers := fenceq.multixact_members(xmax);
  END IF;
  IF lockers IS NULL THEN
    RETURN;
  END IF;

  -- An open transaction holds a lock on its own id.
  SELECT l.pid INTO pid FROM pg_locks l
  WHERE l.granted AND l.mode = 'ExclusiveLock' AND l.transactionid = ANY (lockers);
  IF FOUND THEN
    held := true;
  ELSIF held THEN
    -- A released savepoint leaves no such lock. Name its backend if only one can be it.
    candidates := ARRAY(
      SELECT a.pid FROM pg_stat_activity a
      WHERE a.datname = current_database() AND age(a.backend_xid) > age(xmax)
        AND a.pid IN (
          SELECT l.pid FROM pg_locks l
          WHERE l.relation = 'fenceq.live_job'::regclass AND l.mode <> 'AccessShareLock'));
    IF cardinality(candidates) = 1 THEN
      pid := candidates[1];
    END IF;
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.row_holder IS
  'Internal. Whether an open transaction holds the row of live_job that has this xmax and, if '
  'that can be told, its backend.';

CREATE FUNCTION fenceq.root_blocker(pid int) RETURNS int
LANGUAGE sql
RETURN (
  WITH RECURSIVE chain (pid) AS (
    SELECT unnest(pg_blocking_pids(root_blocker.pid))
    UNION
    SELECT unnest(pg_blocking_pids(c.pid)) FROM chain c
  )
  -- The far end is the backend that waits for the fewest others: for none, unless in a deadlock.
  SELECT c.pid FROM chain c
  WHERE c.pid <> root_blocker.pid
  ORDER BY cardinality(pg_blocking_pids(c.pid)), c.pid LIMIT 1);
COMMENT ON FUNCTION fenceq.root_blocker IS
  'Internal. The backend at the far end of the locks that this one waits for: 0 for a prepared '
  'transaction, NULL if it waits for none.';

CREATE FUNCTION fenceq.describe_backend(pid int) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  backend record;
  state_age interval;
  activity text;
BEGIN
  IF pid IS NULL THEN
    RETURN 'a transaction whose backend is unknown';
  ELSIF pid = 0 THEN
    RETURN 'a prepared transaction';
  END IF;

  SELECT a.usename, a.application_name, a.state, a.state_change INTO backend
  FROM pg_catalog.pg_stat_activity a WHERE a.pid = describe_backend.pid;
  IF NOT FOUND THEN
    RETURN format('backend %s', pid);
  END IF;

  IF backend.state IS NULL THEN
    activity := format('state hidden: role %I lacks pg_read_all_stats', current_user);
  ELSE
    state_age := greatest(statement_timestamp() - backend.state_change, '0');
    activity := format('%s for %s', backend.state, date_trunc('second', state_age));
  END IF;
  -- concat_ws leaves out the parts that are NULL.
  RETURN format('backend %s (%s)', pid, concat_ws(', ',
    'role ' || backend.usename, 'application ' || nullif(backend.application_name, ''), activity));
END $$;
COMMENT ON FUNCTION fenceq.describe_backend IS
  'Internal. Names a backend for people. Never its query, which may hold a payload.';

CREATE FUNCTION fenceq.describe_holder(pid int, blocker_pid int) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF blocker_pid IS NULL THEN
    RETURN fenceq.describe_backend(pid);
  END IF;
  RETURN format('%s, which waits for %s',
                fenceq.describe_backend(pid), fenceq.describe_backend(blocker_pid));
END $$;
COMMENT ON FUNCTION fenceq.describe_holder IS
  'Internal. Names the backend that holds a row, and the one that keeps it waiting, if any.';

CREATE FUNCTION fenceq.how_to_end(pid int) RETURNS text
LANGUAGE sql STABLE
RETURN CASE
  WHEN pid > 0 THEN format(
    'If it is stuck, end it; its open transaction rolls back: SELECT pg_terminate_backend(%s);',
    pid)
  ELSE 'Look for the oldest transaction in pg_stat_activity and pg_prepared_xacts, and end it.'
END;
COMMENT ON FUNCTION fenceq.how_to_end IS
  'Internal. The advice of diagnose about a backend.';
