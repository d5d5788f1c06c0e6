-- The findings of diagnose about the database: dead rows, and what keeps vacuum from removing them.

CREATE FUNCTION fenceq.diagnose_vacuum(before timestamptz) RETURNS SETOF fenceq.finding_row
LANGUAGE plpgsql AS $$
DECLARE
  old_age CONSTANT int := 100000; -- in transactions, for a holder whose start time is not known
  oldest record;
  lag text;
  f fenceq.finding_row;
BEGIN
  FOR oldest IN
    WITH holder (who, age, since, advice, pid) AS (
      SELECT fenceq.describe_backend(a.pid), greatest(age(a.backend_xid), age(a.backend_xmin)),
             a.xact_start, fenceq.how_to_end(a.pid), a.pid
      FROM pg_stat_activity a
      WHERE a.pid <> pg_backend_pid() AND a.usesysid IS NOT NULL
        AND a.pid NOT IN (SELECT v.pid FROM pg_stat_progress_vacuum v)
        -- In another database only a writer holds vacuum back, through the snapshots taken here.
        AND (a.datname = current_database() OR a.datname IS NULL OR age(a.backend_xid) > old_age)
      UNION ALL
      SELECT format('the prepared transaction %L', p.gid), age(p.transaction),
             p.prepared, 'End it with COMMIT PREPARED or ROLLBACK PREPARED.', NULL
      FROM pg_prepared_xacts p
      UNION ALL
      SELECT format('the replication slot %I', s.slot_name), age(s.xmin),
             NULL, 'End the long query on its standby, or drop the slot if the standby is gone.',
             s.active_pid
      FROM pg_replication_slots s
    )
    SELECT * FROM holder h
    WHERE h.age IS NOT NULL AND (h.since <= before OR (h.since IS NULL AND h.age > old_age))
    ORDER BY h.age DESC LIMIT 5
  LOOP
    lag := format('%s transactions', oldest.age);
    IF oldest.since IS NOT NULL THEN
      lag := format('%s and %s', lag, date_trunc('second', statement_timestamp() - oldest.since));
    END IF;
    f.finding := 'old_transaction';
    f.detail := format(
      'Vacuum cannot remove the rows that jobs leave behind: %s holds it back, by %s.',
      oldest.who, lag);
    f.advice := oldest.advice;
    f.backend_pid := oldest.pid;
    RETURN NEXT f;
  END LOOP;
END $$;
COMMENT ON FUNCTION fenceq.diagnose_vacuum IS
  'Internal. The finding old_transaction: what has held vacuum back since before that time.';

CREATE FUNCTION fenceq.diagnose_bloat(before timestamptz) RETURNS SETOF fenceq.finding_row
LANGUAGE plpgsql AS $$
DECLARE
  t record;
  f fenceq.finding_row;
BEGIN
  FOR t IN
    SELECT s.relid::regclass AS name, pg_relation_size(s.relid) AS bytes,
           s.n_live_tup AS live_rows, s.n_dead_tup AS dead_rows,
           greatest(s.n_live_tup + s.n_dead_tup, c.reltuples) AS all_rows,
           greatest(s.last_vacuum, s.last_autovacuum, pg_postmaster_start_time()) AS vacuumed_at
    FROM pg_stat_user_tables s JOIN pg_class c ON c.oid = s.relid
    WHERE s.schemaname = 'fenceq'
    ORDER BY bytes DESC
  LOOP
    -- A busy queue has many dead rows between two runs of autovacuum. Only an overdue run counts.
    IF t.dead_rows > greatest(t.live_rows, 10000) AND t.vacuumed_at <= before THEN
      f.advice := format(
        'End any old transaction, run VACUUM %s; and see that autovacuum is on and keeps up.',
        t.name);
    -- Over 1 GiB, and over 16 KiB for each row: the table is mostly empty space.
    ELSIF t.bytes > 2 ^ 30 AND t.bytes > 16384 * t.all_rows THEN
      f.advice := format(
        'The space is reused. To give it back, stop the workers and run VACUUM FULL %s;', t.name);
    ELSE
      CONTINUE;
    END IF;
    f.finding := 'bloat';
    f.detail := format('Table %s takes %s for about %s live and %s dead rows.',
                       t.name, pg_size_pretty(t.bytes), t.live_rows, t.dead_rows);
    RETURN NEXT f;
  END LOOP;
END $$;
COMMENT ON FUNCTION fenceq.diagnose_bloat IS
  'Internal. The finding bloat: tables that are mostly empty space, or mostly dead rows that no '
  'vacuum has visited since before that time.';
