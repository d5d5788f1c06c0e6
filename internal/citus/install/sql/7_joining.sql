-- Making a node's fenceq part of the cluster's. The migrator calls these on each node, as the owner
-- and with citus.enable_ddl_propagation off.

-- A fenceq that was installed on the coordinator alone had its functions copied to the other nodes.
-- Before a node gets a fenceq of its own, the coordinator stops that, and the node drops the copies.
CREATE OR REPLACE FUNCTION fenceq_citus.forget_copies() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  dependent text;
BEGIN
  IF fenceq_citus.this_node() = 0 THEN
    PERFORM citus_unmark_object_distributed(o.classid, o.objid, o.objsubid, false)
    FROM pg_dist_object o
    WHERE o.classid = 'pg_namespace'::regclass AND o.objid = to_regnamespace('fenceq')
       OR (pg_identify_object(o.classid, o.objid, o.objsubid)).schema = 'fenceq';
  ELSIF to_regclass('fenceq.goose_db_version') IS NULL AND to_regnamespace('fenceq') IS NOT NULL THEN
    SELECT format('%s %s', o.type, o.identity) INTO dependent
    FROM pg_depend d, pg_identify_object(d.classid, d.objid, 0) o
    WHERE d.deptype = 'n' AND (pg_identify_object(d.refclassid, d.refobjid, 0)).schema = 'fenceq'
      AND o.schema IS DISTINCT FROM 'fenceq' AND o.identity NOT LIKE '% on fenceq.%';
    IF FOUND THEN
      RAISE dependent_objects_still_exist USING MESSAGE = format(
        '%s uses a copy of fenceq that must be replaced: drop it first', dependent);
    END IF;
    DROP SCHEMA fenceq CASCADE;
  END IF;
END $$;

-- The calls that give a new node the settings of this one.
CREATE OR REPLACE FUNCTION fenceq_citus.settings() RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET IntervalStyle = 'postgres' AS $$
BEGIN
  RETURN (
    SELECT coalesce(jsonb_agg(to_jsonb(call)), '[]') FROM (
      SELECT 'grant_access', ARRAY[a.grantee::regrole::text, a.access, a.queues::text]
      FROM fenceq.held_access a JOIN pg_roles r ON r.oid = a.grantee
      UNION ALL
      SELECT 'pause_queue', ARRAY[q.name::text] FROM fenceq.queue_rules q WHERE q.paused
      UNION ALL
      SELECT 'set_queue_limits',
             ARRAY[q.name, q.max_running::text, q.max_running_per_key::text, q.max_starts::text,
                   q.per::text, q.ordered::text, q.fair::text, q.max_starts_per_key::text]
      FROM fenceq.queue_rules q WHERE q.limited
      UNION ALL
      SELECT 'set_retention', ARRAY[r.queue, r.state, r.keep::text] FROM fenceq.retention r
    ) call (name, args));
END $$;

CREATE OR REPLACE FUNCTION fenceq_citus.take_own_ids() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  node int := fenceq_citus.this_node();
  first_id bigint := fenceq_citus.first_id(node);
  last_id bigint := fenceq_citus.first_id(node + 1) - 2;
BEGIN
  IF node >= 512 THEN
    RAISE program_limit_exceeded USING MESSAGE = format(
      'its group is %s, and only groups below 512 have job ids below 2^53', node);
  END IF;
  IF node = 0 THEN
    EXECUTE format('ALTER SEQUENCE fenceq.job_id_seq MAXVALUE %s', last_id);
    RETURN;
  END IF;
  -- This waits for those who have taken an id, so the check below sees their jobs.
  EXECUTE format('ALTER SEQUENCE fenceq.job_id_seq MINVALUE %1$s MAXVALUE %2$s START %1$s RESTART',
                 first_id, last_id);
  IF EXISTS (SELECT FROM fenceq.any_job) THEN
    RAISE object_not_in_prerequisite_state USING MESSAGE =
      'it has jobs from before it joined, whose ids another node may have too: '
      'if it is a copy of another node, drop the schemas fenceq and fenceq_local there';
  END IF;
END $$;

-- It changes nothing where all is in place. settings comes from the coordinator.
CREATE OR REPLACE FUNCTION fenceq_citus.join_cluster(settings jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '1s' AS $$
DECLARE
  is_new boolean := NOT fenceq_citus.has_joined();
BEGIN
  IF is_new THEN
    PERFORM fenceq_citus.take_own_ids();
  END IF;
  CREATE SCHEMA IF NOT EXISTS fenceq_local;
  PERFORM fenceq_citus.add_router(name, r.route) FROM fenceq_citus.routes() r, unnest(r.names) name;
  PERFORM fenceq_citus.copy_privileges();
  PERFORM fenceq_citus.watch_commits();
  IF is_new AND fenceq_citus.this_node() <> 0 THEN
    PERFORM fenceq_citus.call_here(s.name, s.args) FROM jsonb_to_recordset(settings) AS s (name text, args text[]);
  END IF;
END $$;

GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA fenceq_citus TO PUBLIC; -- whatever the default privileges
REVOKE ALL ON FUNCTION fenceq_citus.follow, fenceq_citus.open_door, fenceq_citus.add_router,
  fenceq_citus.watch_commits, fenceq_citus.forget_copies, fenceq_citus.settings,
  fenceq_citus.take_own_ids, fenceq_citus.join_cluster
FROM PUBLIC;
