-- Mending what a restore, a replication or a dropped role has left wrong.

CREATE FUNCTION fenceq.repair(quick boolean = false) RETURNS TABLE (finding text, detail text)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  damaged boolean;
BEGIN
  PERFORM fenceq.check_owner('repair it');
  damaged := EXISTS (SELECT FROM fenceq.damage(quick));
  IF NOT damaged THEN
    -- Restored grants work by name, so they are no damage. Tie them to their roles all the same.
    IF current_setting('transaction_read_only') = 'off'
       AND EXISTS (SELECT FROM fenceq.held_access a WHERE NOT a.written_here) THEN
      PERFORM fenceq.settle_grants();
    END IF;
    RETURN;
  END IF;

  -- Take turns with grant_access and with other repairs, one of which may have done the work.
  LOCK TABLE fenceq.role_access IN SHARE ROW EXCLUSIVE MODE;
  RETURN QUERY SELECT * FROM fenceq.damage(false);
  -- Once now, because the steps below remove the signs that a restore has lost the privileges.
  PERFORM fenceq.settle_grants();
  PERFORM fenceq.repair_sequences();
  PERFORM fenceq.repair_records();
  PERFORM fenceq.repair_duplicate_ids();
  REVOKE ALL ON ALL FUNCTIONS IN SCHEMA fenceq FROM PUBLIC;
  PERFORM fenceq.settle_grants();
END $$;
COMMENT ON FUNCTION fenceq.repair IS
  'Mends what a restore, a replication or a dropped role has left wrong, and returns what that '
  'was. It changes nothing in a healthy database, where it reads the id of every live job, or of '
  '1,000 if quick. For the owner alone.';
SELECT fenceq.publish('{}', 'repair');
