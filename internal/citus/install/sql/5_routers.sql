-- Making a call of fenceq.NAME reach the right node. The function moves to schema fenceq_local, and
-- a router with its signature takes its place. What workers call is left as it is.

CREATE OR REPLACE FUNCTION fenceq_citus.routes() RETURNS TABLE (route text, names text[])
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
  RETURN QUERY VALUES
    ('by_key', ARRAY['enqueue_on']),
    ('by_job', ARRAY['send_signal', 'get_job', 'get_progress', 'get_delivery', 'get_dependents',
                     'explain_job', 'cancel_job', 'retry_job', 'update_job', 'delete_job', 'dismiss_job',
                     'expire_lease', 'expire_wait', 'resolve_delivery']),
    ('split', ARRAY['enqueue_jobs', 'cancel_jobs']),
    ('coordinator', ARRAY['set_schedule', 'delete_schedule', 'pause_schedule', 'resume_schedule',
                          'run_schedule']),
    ('everywhere', ARRAY['grant_access', 'revoke_access', 'pause_queue', 'resume_queue',
                         'set_queue_limits', 'update_queue_limits', 'set_retention']);
END $$;

CREATE OR REPLACE FUNCTION fenceq_citus.router_body(original pg_proc, route text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  args text := (SELECT format('ARRAY[%s]', string_agg(format('$%s::text', n), ', ' ORDER BY n))
                FROM generate_series(1, original.pronargs) n);
  node text := CASE route WHEN 'by_key' THEN 'fenceq_citus.node_of_key($1::text)'
                          WHEN 'by_job' THEN 'fenceq_citus.node_of_job($1)'
                          WHEN 'coordinator' THEN '0' END;
BEGIN
  IF route = 'everywhere' THEN
    RETURN format('SELECT fenceq_citus.call_everywhere(%L, %s)', original.proname, args);
  ELSIF route = 'split' THEN
    RETURN format('SELECT * FROM fenceq_citus.%I(%s)', original.proname, array_to_string(original.proargnames, ', '));
  END IF;
  RETURN format('SELECT answer::%s FROM fenceq_citus.call_on(%s, %L, %s) answer',
                original.prorettype::regtype, node, original.proname, args);
END $$;

-- A migration may have put a new function in the router's place. That one then moves too.
CREATE OR REPLACE FUNCTION fenceq_citus.add_router(name text, route text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  original pg_proc;
BEGIN
  IF (SELECT p.prosecdef FROM pg_proc p WHERE p.oid = format('fenceq.%I', name)::regproc) THEN
    EXECUTE format('DROP FUNCTION IF EXISTS fenceq_local.%I', name);
    EXECUTE format('ALTER FUNCTION fenceq.%I SET SCHEMA fenceq_local', name);
  END IF;
  SELECT * INTO original FROM pg_proc p WHERE p.oid = format('fenceq_local.%I', name)::regproc;
  EXECUTE format(
    'CREATE OR REPLACE FUNCTION fenceq.%I(%s) RETURNS %s LANGUAGE sql '
    'SET search_path = pg_catalog, pg_temp SET DateStyle = ''ISO'' SET IntervalStyle = ''postgres'' AS %L',
    name, pg_get_function_arguments(original.oid), pg_get_function_result(original.oid),
    fenceq_citus.router_body(original, route));
  EXECUTE format('COMMENT ON FUNCTION fenceq.%I IS %L', name, obj_description(original.oid, 'pg_proc'));
  PERFORM fenceq.publish(o.accesses, o.name) FROM fenceq.public_objects() o WHERE o.name = add_router.name;
END $$;

-- A router runs as its caller, who so needs the same privilege on the function behind it.
CREATE OR REPLACE FUNCTION fenceq_citus.copy_privileges() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET citus.enable_ddl_propagation = off AS $$
DECLARE
  role regrole;
  name text;
BEGIN
  PERFORM fenceq.check_owner('give or take access');
  FOR role IN
    SELECT DISTINCT a.grantee FROM pg_namespace n, aclexplode(n.nspacl) a
    WHERE n.nspname = 'fenceq_local' AND a.grantee NOT IN (0, n.nspowner)
  LOOP
    EXECUTE format('REVOKE ALL ON ALL FUNCTIONS IN SCHEMA fenceq_local FROM %s', role);
    EXECUTE format('REVOKE USAGE ON SCHEMA fenceq_local FROM %s', role);
  END LOOP;
  FOR role, name IN
    SELECT a.grantee, router.proname
    FROM fenceq_citus.routes() r, pg_proc router, aclexplode(router.proacl) a
    WHERE router.pronamespace = 'fenceq'::regnamespace AND router.proname = ANY (r.names)
      AND a.grantee NOT IN (0, router.proowner)
  LOOP
    EXECUTE format('GRANT USAGE ON SCHEMA fenceq_local TO %s', role);
    EXECUTE format('GRANT EXECUTE ON FUNCTION fenceq_local.%I TO %s', name, role);
  END LOOP;
END $$;
