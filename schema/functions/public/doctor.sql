-- What is wrong with the queues or with the database under them, and what to do about it.

CREATE VIEW fenceq.finding_row AS
SELECT ''::text AS finding,
       ''::text AS detail,
       ''::text AS advice,
       NULL::text AS queue,
       NULL::bigint AS job_id,
       NULL::int AS backend_pid
WHERE false;
COMMENT ON VIEW fenceq.finding_row IS 'Always empty. Names the columns that diagnose returns.';
COMMENT ON COLUMN fenceq.finding_row.finding IS
  'The kind of problem, such as unclaimed or locked_table. The reference lists them, and more may '
  'be added.';
COMMENT ON COLUMN fenceq.finding_row.detail IS 'What is wrong, for people. Holds no payload.';
COMMENT ON COLUMN fenceq.finding_row.advice IS 'What to do about it.';
COMMENT ON COLUMN fenceq.finding_row.queue IS 'The queue concerned, if any.';
COMMENT ON COLUMN fenceq.finding_row.job_id IS 'A job concerned, if any.';
COMMENT ON COLUMN fenceq.finding_row.backend_pid IS 'The backend that is the cause, if known.';

CREATE FUNCTION fenceq.diagnose(patience interval = '5 min') RETURNS SETOF fenceq.finding_row
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  queues text[]; -- those that the caller may see
  cutoff timestamptz;
  lock_cutoff timestamptz;
BEGIN
  patience := coalesce(patience, '5 min');
  PERFORM fenceq.check_delay('patience', patience);
  cutoff := statement_timestamp() - patience;
  lock_cutoff := statement_timestamp() - least(patience, '1 s');

  RETURN QUERY SELECT * FROM fenceq.diagnose_tables();
  IF EXISTS (SELECT FROM fenceq.table_locks() l WHERE l.mode = 'AccessExclusiveLock') THEN
    RETURN; -- the rest would wait for that lock too
  END IF;
  RETURN QUERY SELECT * FROM fenceq.diagnose_server();
  RETURN QUERY
  SELECT d.finding, d.detail, 'As the owner, run fenceq migrate or SELECT * FROM fenceq.repair();',
         NULL::text, NULL::bigint, NULL::int
  FROM fenceq.damage(false) d;
  RETURN QUERY SELECT * FROM fenceq.diagnose_roles();

  queues := ARRAY(SELECT q.queue FROM fenceq.queues q);
  RETURN QUERY SELECT * FROM fenceq.diagnose_queue_locks(queues, lock_cutoff);
  RETURN QUERY SELECT * FROM fenceq.diagnose_locks(queues, lock_cutoff);
  RETURN QUERY SELECT * FROM fenceq.diagnose_writers(queues, lock_cutoff);
  RETURN QUERY SELECT * FROM fenceq.diagnose_queues(queues, cutoff);
  RETURN QUERY SELECT * FROM fenceq.diagnose_deliveries(queues);
  RETURN QUERY SELECT * FROM fenceq.diagnose_schedules(cutoff);
  RETURN QUERY SELECT * FROM fenceq.diagnose_vacuum(cutoff);
  RETURN QUERY SELECT * FROM fenceq.diagnose_bloat(cutoff);
END $$;
COMMENT ON FUNCTION fenceq.diagnose IS
  'What is wrong with the caller''s queues or the database, and what to do; no row if nothing is. '
  'A backlog, a transaction or a missed vacuum counts once it is older than patience, a lock '
  'after a second. It reads every live job.';
SELECT fenceq.publish('{monitor,reader,operator}', 'diagnose');
