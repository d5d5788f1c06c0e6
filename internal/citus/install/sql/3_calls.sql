-- Calling one of fenceq's functions on a given node. Arguments and rows travel as text.
--
-- All of this runs as the caller. Citus connects to the other node as that role, so the function
-- checks its access there as it would for any client.

-- Whether another node has opened this session, and decides how its transaction commits.
CREATE OR REPLACE FUNCTION fenceq_citus.is_opened_by_citus() RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN starts_with(current_setting('application_name'), 'citus_internal');
END $$;

-- Grants are DDL, which must stay on this node.
CREATE OR REPLACE FUNCTION fenceq_citus.call_here(name text, args text[]) RETURNS SETOF text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET citus.enable_ddl_propagation = off
SET DateStyle = 'ISO' SET IntervalStyle = 'postgres' AS $$
DECLARE
  literals text := (SELECT string_agg(quote_nullable(a.value), ', ' ORDER BY a.place)
                    FROM unnest(args) WITH ORDINALITY AS a (value, place));
  was_routed text := current_setting('fenceq_citus.routed', true);
BEGIN
  -- PostgreSQL cannot prepare a transaction that has sent a NOTIFY.
  IF fenceq_citus.is_opened_by_citus() THEN
    PERFORM set_config('fenceq.notify', 'off', true);
  END IF;
  PERFORM set_config('fenceq_citus.routed', 'on', true);
  RETURN QUERY EXECUTE format('SELECT answer::text FROM fenceq_local.%I(%s) answer', name, literals);
  PERFORM set_config('fenceq_citus.routed', coalesce(was_routed, ''), true);

  IF name IN ('grant_access', 'revoke_access') THEN
    PERFORM fenceq_citus.copy_privileges();
  END IF;
END $$;

-- Citus runs this on the node behind the door. Where it cannot, it runs it here in silence.
CREATE OR REPLACE FUNCTION fenceq_citus.call_behind(door int, node int, name text, args text[], actor text)
RETURNS SETOF text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  IF fenceq_citus.this_node() <> node THEN
    RAISE object_not_in_prerequisite_state USING
      MESSAGE = format('Citus has not passed the call of %s on to %s', name, fenceq_citus.describe_node(node)),
      HINT = 'Check that the node is active and has its metadata, and that the statement is no INSERT ... SELECT.';
  END IF;
  IF NOT fenceq_citus.has_joined() THEN
    RAISE object_not_in_prerequisite_state USING MESSAGE = format(
      '%s has not joined the queue: run fenceq migrate', fenceq_citus.describe_node(node));
  END IF;
  PERFORM set_config('fenceq.actor', coalesce(actor, ''), true);
  RETURN QUERY SELECT * FROM fenceq_citus.call_here(name, args);
END $$;
SELECT create_distributed_function('fenceq_citus.call_behind(int, int, text, text[], text)', 'door',
                                   colocate_with => 'fenceq_citus.door', force_delegation => true);

CREATE OR REPLACE FUNCTION fenceq_citus.call_on(node int, name text, args text[]) RETURNS SETOF text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET citus.function_opens_transaction_block = on AS $$
DECLARE
  door int;
  owner oid := (SELECT n.nspowner FROM pg_namespace n WHERE n.nspname = 'fenceq');
  caller name := coalesce(nullif(current_setting('role'), 'none')::name, session_user);
BEGIN
  IF node = fenceq_citus.this_node() THEN
    RETURN QUERY SELECT * FROM fenceq_citus.call_here(name, args);
    RETURN;
  END IF;
  -- Citus would connect as the owner, and the node would not know who had called.
  IF pg_has_role(current_user, owner, 'USAGE') AND NOT pg_has_role(caller, owner, 'USAGE') THEN
    RAISE insufficient_privilege USING MESSAGE = format(
      '%s belongs on %s, and a function that runs as the owner of fenceq cannot pass it on',
      name, fenceq_citus.describe_node(node));
  END IF;
  door := fenceq_citus.door_to(node);
  IF door IS NULL THEN
    RAISE object_not_in_prerequisite_state USING
      MESSAGE = format('%s belongs on %s, which cannot be reached from here', name, fenceq_citus.describe_node(node)),
      HINT = 'If that node is new, give it shouldhaveshards and run fenceq migrate. '
             'If it is drained, remove it. Or make the call there.';
  END IF;
  -- Citus passes a call on only if it is a statement of its own, with constant arguments.
  RETURN QUERY EXECUTE 'SELECT * FROM fenceq_citus.call_behind($1, $2, $3, $4, $5)'
  USING door, node, name, args, current_setting('fenceq.actor', true);
  IF NOT starts_with(name, 'get_') AND name <> 'explain_job' THEN
    PERFORM fenceq_citus.use_two_phases(node);
  END IF;
END $$;

-- On the coordinator it reaches every node, or fails as a whole. Elsewhere it is for that node alone.
CREATE OR REPLACE FUNCTION fenceq_citus.call_everywhere(name text, args text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  node int;
BEGIN
  -- The migrator holds this lock while it copies the settings to a new node.
  PERFORM pg_advisory_xact_lock_shared(112585829737842);
  PERFORM fenceq_citus.call_here(name, args);
  IF current_setting('fenceq_citus.routed', true) = 'on' THEN
    RETURN; -- One function has called another, and will do so on each node.
  END IF;
  FOR node IN SELECT n.node FROM fenceq_citus.led_nodes() n LOOP
    PERFORM fenceq_citus.call_on(node, name, args);
  END LOOP;
END $$;
