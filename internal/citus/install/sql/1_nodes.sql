-- Which node is which. Every node, the coordinator too, has a whole fenceq of its own. A node is
-- named by its group in pg_dist_node, which a failover keeps. The coordinator is node 0.
--
-- The files of this folder run in order on the coordinator, at every `fenceq migrate`. Citus copies
-- what they make to the other nodes. So that it copies nothing of schema fenceq, all is PL/pgSQL.

CREATE SCHEMA IF NOT EXISTS fenceq_citus;
GRANT USAGE ON SCHEMA fenceq_citus TO PUBLIC;

CREATE OR REPLACE FUNCTION fenceq_citus.this_node() RETURNS int
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (SELECT g.groupid FROM pg_catalog.pg_dist_local_group g);
END $$;

-- The nodes that this one leads: on the coordinator all others, and elsewhere none.
CREATE OR REPLACE FUNCTION fenceq_citus.led_nodes() RETURNS TABLE (node int, host text, port int)
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN QUERY
  SELECT n.groupid, n.nodename, n.nodeport FROM pg_catalog.pg_dist_node n
  WHERE n.noderole = 'primary' AND n.groupid <> 0 AND fenceq_citus.this_node() = 0
  ORDER BY n.groupid;
END $$;

CREATE OR REPLACE FUNCTION fenceq_citus.describe_node(node int) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF node = 0 THEN
    RETURN 'the coordinator';
  END IF;
  RETURN (SELECT format('node %s (%s:%s)', node, n.nodename, n.nodeport)
          FROM pg_catalog.pg_dist_node n WHERE n.groupid = node AND n.noderole = 'primary');
END $$;

-- A job never leaves its node, so its id can say which that is. With 44 bits for the job, the ids
-- of 512 nodes stay below 2^53.
CREATE OR REPLACE FUNCTION fenceq_citus.first_id(node int) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
  RETURN (node::bigint << 44) + 1;
END $$;

-- An id that belongs to no node is left to this one, which answers as for any unknown job.
CREATE OR REPLACE FUNCTION fenceq_citus.node_of_job(job_id bigint) RETURNS int
LANGUAGE plpgsql STABLE AS $$
DECLARE
  node int := job_id >> 44;
BEGIN
  IF fenceq_citus.describe_node(node) IS NULL THEN
    RETURN fenceq_citus.this_node();
  END IF;
  RETURN node;
END $$;

-- The table's name is kept in a function, followed_table, since Citus copies that to new nodes too.
CREATE OR REPLACE FUNCTION fenceq_citus.follow(table_name text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  EXECUTE format(
    'CREATE OR REPLACE FUNCTION fenceq_citus.followed_table() RETURNS text LANGUAGE plpgsql STABLE AS %L',
    format('BEGIN RETURN %L; END', table_name));
END $$;

-- It runs as the owner, because Citus tells a key's shard only to those who may read the table.
CREATE OR REPLACE FUNCTION fenceq_citus.node_of_key(key text) RETURNS int
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  shard bigint;
BEGIN
  IF key IS NULL THEN
    RAISE invalid_parameter_value USING MESSAGE = 'key must not be NULL';
  END IF;
  shard := get_shard_id_for_distribution_column(fenceq_citus.followed_table()::regclass, key);
  RETURN (SELECT min(p.groupid) FROM pg_dist_placement p WHERE p.shardid = shard);
END $$;

-- Whether this node gives out ids of its own, and so may be worked. That is false for a node
-- that is new, or is a copy of another.
CREATE OR REPLACE FUNCTION fenceq_citus.has_joined() RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  node int := fenceq_citus.this_node();
BEGIN
  RETURN EXISTS (
    SELECT FROM pg_sequence s
    WHERE s.seqrelid = to_regclass('fenceq.job_id_seq') AND s.seqmin = fenceq_citus.first_id(node)
      AND s.seqmax < fenceq_citus.first_id(node + 1));
END $$;
