-- Citus sends a call to another node, inside the caller's transaction, only on the way to a shard.
-- So fenceq keeps a distributed table that is always empty, with a shard on each node. A key of
-- that table is a door to the node that has its shard.

DO $$
BEGIN
  IF to_regclass('fenceq_citus.door') IS NULL THEN
    CREATE TABLE fenceq_citus.door (key int PRIMARY KEY);
    GRANT SELECT, DELETE ON fenceq_citus.door TO PUBLIC;
    PERFORM create_distributed_table(
      'fenceq_citus.door', 'key', colocate_with => 'none',
      shard_count => greatest(16, 2 * (SELECT count(*)::int FROM fenceq_citus.led_nodes())));
  END IF;
END $$;

CREATE OR REPLACE FUNCTION fenceq_citus.door_shards(node int) RETURNS bigint[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(
    SELECT s.shardid FROM pg_catalog.pg_dist_shard s JOIN pg_catalog.pg_dist_placement p USING (shardid)
    WHERE s.logicalrelid = 'fenceq_citus.door'::regclass AND p.groupid = node);
END $$;

-- NULL if there is none. It is always the lowest, so that Citus uses one connection for all the
-- calls that a transaction makes on a node, and each sees the ones before it.
CREATE OR REPLACE FUNCTION fenceq_citus.door_to(node int) RETURNS int
LANGUAGE plpgsql STABLE AS $$
DECLARE
  shards bigint[] := fenceq_citus.door_shards(node);
  key int := 1;
BEGIN
  IF shards = '{}' THEN
    RETURN NULL;
  END IF;
  WHILE pg_catalog.get_shard_id_for_distribution_column('fenceq_citus.door', key) <> ALL (shards) LOOP
    key := key + 1;
  END LOOP;
  RETURN key;
END $$;

-- Citus does not count a write to a plain table, such as fenceq's. If a transaction has written to
-- one other node only, Citus commits there first, and then here, where the commit may yet fail. A
-- write to two shards has it commit in two phases. This one deletes nothing, on that node if it can.
CREATE OR REPLACE FUNCTION fenceq_citus.use_two_phases(node int) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET citus.multi_shard_modify_mode = sequential -- on the connections that are open already
SET citus.all_modifications_commutative = on   -- or such transactions would take turns
AS $$
DECLARE
  keys int[];
BEGIN
  IF current_setting('fenceq_citus.two_phases', true) = 'on' THEN
    RETURN;
  END IF;
  keys := ARRAY(
    SELECT min(key) FROM generate_series(1, 64) key
    JOIN pg_dist_placement p ON p.shardid = get_shard_id_for_distribution_column('fenceq_citus.door', key)
    GROUP BY p.shardid, p.groupid ORDER BY p.groupid <> node, 1 LIMIT 2);
  EXECUTE format('DELETE FROM fenceq_citus.door WHERE key IN (%s, %s)', keys[1], keys[2]);
  PERFORM set_config('fenceq_citus.two_phases', 'on', true);
END $$;

-- Gives a node a door, if it has none and may have shards, from the node that has the most.
CREATE OR REPLACE FUNCTION fenceq_citus.open_door(node int) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  target int := (SELECT n.nodeid FROM pg_dist_node n
                 WHERE n.groupid = node AND n.noderole = 'primary' AND n.shouldhaveshards);
  source record;
BEGIN
  IF target IS NULL OR fenceq_citus.door_to(node) IS NOT NULL THEN
    RETURN;
  END IF;
  SELECT n.nodeid, shards INTO source FROM pg_dist_node n, fenceq_citus.door_shards(n.groupid) shards
  WHERE n.noderole = 'primary' ORDER BY cardinality(shards) DESC LIMIT 1;
  IF cardinality(source.shards) < 2 THEN
    RAISE object_not_in_prerequisite_state USING MESSAGE =
      'the cluster has outgrown the empty table fenceq_citus.door: drop it, and migrate again';
  END IF;
  PERFORM citus_move_shard_placement(source.shards[1], source.nodeid, target, 'block_writes');
END $$;
