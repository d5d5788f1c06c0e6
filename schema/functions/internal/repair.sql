-- The steps of repair. Each changes only what damage.sql finds wrong.

CREATE FUNCTION fenceq.repair_sequences() RETURNS void
LANGUAGE plpgsql SET lock_timeout = '2s' AS $$
DECLARE
  behind regclass;
  last_used bigint;
BEGIN
  FOR behind IN SELECT DISTINCT s.name FROM fenceq.sequences_behind() s LOOP
    -- This changes nothing, but waits for those who use the sequence, and keeps others out.
    EXECUTE format('ALTER SEQUENCE %s NO CYCLE', behind);
    SELECT max(s.last_used) INTO last_used FROM fenceq.sequences_behind() s WHERE s.name = behind;
    PERFORM setval(behind, last_used);
  END LOOP;
END $$;
COMMENT ON FUNCTION fenceq.repair_sequences IS
  'Internal. Moves each sequence past the numbers that are in use.';

CREATE FUNCTION fenceq.repair_records() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO fenceq.goose_db_version (version_id, is_applied)
  SELECT version, true FROM generate_series(0, fenceq.built_version()) version
  WHERE NOT EXISTS (SELECT FROM fenceq.goose_db_version);

  INSERT INTO fenceq.installation (id, raw_keys_up_to)
  SELECT gen_random_uuid(), 0 WHERE NOT EXISTS (SELECT FROM fenceq.installation);
  -- Data that was restored into a migrated database has added a row, to which its jobs belong.
  DELETE FROM fenceq.installation i
  WHERE i.id <> (SELECT newest.id FROM fenceq.installation newest ORDER BY age(newest.xmin) LIMIT 1);

  INSERT INTO fenceq.public_object
  SELECT * FROM fenceq.public_objects() EXCEPT SELECT * FROM fenceq.public_object
  ON CONFLICT (name) DO UPDATE SET accesses = excluded.accesses;
END $$;
COMMENT ON FUNCTION fenceq.repair_records IS
  'Internal. Fills the tables that migrations fill, from what the schema itself says.';

-- The live job keeps the id, because its claim, its dependents and its idempotency key rest on it.
CREATE FUNCTION fenceq.repair_duplicate_ids() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  old_id bigint;
  ended record;
BEGIN
  FOR old_id IN SELECT * FROM fenceq.duplicate_ids(false) LOOP
    UPDATE fenceq.ended_job e SET id = nextval('fenceq.job_id_seq') WHERE e.id = old_id
    RETURNING e.id, e.epoch, e.kind, e.unique_key, e.finished_at INTO ended;

    -- Epochs follow the clock, so those of the live job are greater.
    UPDATE fenceq.past_claim c SET job_id = ended.id
    WHERE c.job_id = old_id AND c.epoch <= ended.epoch;
    UPDATE fenceq.lost_lease l SET job_id = ended.id
    WHERE l.job_id = old_id AND l.epoch <= ended.epoch;
    UPDATE fenceq.action_record a SET job_id = ended.id
    WHERE a.job_id = old_id AND a.at < (SELECT j.created_at FROM fenceq.live_job j WHERE j.id = old_id);
    UPDATE fenceq.delivery d SET job_id = ended.id
    WHERE d.job_id = old_id AND d.open_epoch <= ended.epoch;
    UPDATE fenceq.job_key k SET job_id = ended.id
    WHERE k.kind = ended.kind AND k.unique_key = ended.unique_key AND k.job_id = old_id
      AND NOT EXISTS (SELECT FROM fenceq.live_job j
                      WHERE j.id = old_id AND j.kind = k.kind AND j.unique_key = k.unique_key);

    -- The live job must not skip the ended one's steps, or get its signals or its parent.
    UPDATE fenceq.saved_step s SET job_id = ended.id
    WHERE s.job_id = old_id AND s.saved_at <= ended.finished_at;
    UPDATE fenceq.unread_signal s SET job_id = ended.id
    WHERE s.job_id = old_id AND s.sent_at <= ended.finished_at;
    UPDATE fenceq.child_job c SET job_id = ended.id
    WHERE c.job_id = old_id AND (SELECT j.parent_id FROM fenceq.live_job j WHERE j.id = old_id) IS NULL;
  END LOOP;
END $$;
COMMENT ON FUNCTION fenceq.repair_duplicate_ids IS
  'Internal. Gives a new id to each ended job that shares its id with a live one.';
