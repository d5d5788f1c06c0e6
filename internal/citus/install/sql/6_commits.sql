-- Keeping the fence whole when its transaction writes to another node.
--
-- If that commit had one phase, a crash in its middle would leave the effect without the finish, and
-- the job would run again. So a transaction that has changed a job or sent a signal here, and
-- has used Citus, makes one more write as it commits. use_two_phases says why that helps.

CREATE OR REPLACE FUNCTION fenceq_citus.commit_in_two_phases() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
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
    PERFORM fenceq_citus.use_two_phases(fenceq_citus.this_node());
  END IF;
  RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION fenceq_citus.watch_commits() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  watched regclass;
BEGIN
  FOREACH watched IN ARRAY '{fenceq.live_job, fenceq.unread_signal}'::text[] LOOP
    CONTINUE WHEN EXISTS (SELECT FROM pg_trigger t
                          WHERE t.tgrelid = watched AND t.tgname = 'commit_in_two_phases');
    EXECUTE format($sql$
      CREATE CONSTRAINT TRIGGER commit_in_two_phases AFTER INSERT OR UPDATE OR DELETE ON %s
      DEFERRABLE INITIALLY DEFERRED FOR EACH ROW
      -- Once in a transaction, however many rows it changes.
      WHEN (CASE WHEN current_setting('fenceq_citus.watched', true) = 'on' THEN false
                 ELSE set_config('fenceq_citus.watched', 'on', true) = 'on' END)
      EXECUTE FUNCTION fenceq_citus.commit_in_two_phases()$sql$, watched);
  END LOOP;
END $$;
