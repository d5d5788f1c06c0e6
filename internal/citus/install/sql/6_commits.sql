-- Keeping the fence whole when its transaction writes to another node.
--
-- Citus does not count a write to a plain table, such as fenceq's. If the transaction has written
-- to one other node only, Citus commits there first, and then here. A crash in between would leave
-- the effect without the finish, and the job would run again. So a transaction that has changed a
-- running job, and has used Citus, makes one more write as it commits. That deletes nothing, and has
-- Citus commit in two phases.

CREATE OR REPLACE FUNCTION fenceq_citus.commit_in_two_phases() RETURNS trigger
LANGUAGE plpgsql AS $$
DECLARE
  own_door int;
BEGIN
  IF (SELECT t.transaction_number FROM pg_catalog.get_current_transaction_id() t) = 0
     OR fenceq_citus.is_opened_by_citus() THEN
    RETURN NULL;
  END IF;
  own_door := fenceq_citus.door_to(fenceq_citus.this_node());
  IF own_door IS NOT NULL THEN
    -- With no write elsewhere, this stays a local commit.
    DELETE FROM fenceq_citus.door d WHERE d.key = own_door;
  ELSE
    DELETE FROM fenceq_citus.door d WHERE d.key IN (1, 2); -- two shards, whatever their number
  END IF;
  RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION fenceq_citus.watch_commits() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  IF EXISTS (SELECT FROM pg_trigger t
             WHERE t.tgrelid = 'fenceq.live_job'::regclass AND t.tgname = 'commit_in_two_phases') THEN
    RETURN;
  END IF;
  CREATE CONSTRAINT TRIGGER commit_in_two_phases AFTER UPDATE OR DELETE ON fenceq.live_job
  DEFERRABLE INITIALLY DEFERRED FOR EACH ROW
  -- Once in a transaction, however many jobs it finishes.
  WHEN (CASE WHEN OLD.state <> 'running' OR current_setting('fenceq_citus.watched', true) = 'on' THEN false
             ELSE set_config('fenceq_citus.watched', 'on', true) = 'on' END)
  EXECUTE FUNCTION fenceq_citus.commit_in_two_phases();
END $$;
