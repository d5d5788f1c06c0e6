-- Deliveries: jobs whose effect lies outside the database, where no rollback reaches. The database
-- remembers whether a send may have arrived.

CREATE VIEW fenceq.delivery_row AS
SELECT ''::text AS idempotency_key, false::boolean AS uncertain WHERE false;
COMMENT ON VIEW fenceq.delivery_row IS
  'Always empty. Names the columns that begin_delivery and get_delivery return.';
COMMENT ON COLUMN fenceq.delivery_row.idempotency_key IS
  'Unique to the job among all databases, and the same for every attempt, manual retry and '
  'restore.';
COMMENT ON COLUMN fenceq.delivery_row.uncertain IS 'True if an earlier attempt may have arrived.';

CREATE FUNCTION fenceq.begin_delivery(job_id bigint, epoch bigint)
RETURNS SETOF fenceq.delivery_row
LANGUAGE plpgsql SECURITY DEFINER ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
  job tid := fenceq.fence(job_id, epoch);
  answer fenceq.delivery_row;
BEGIN
  -- If a crash could forget this commit, the next attempt would send again without a doubt.
  IF current_setting('synchronous_commit') = 'off' THEN
    PERFORM set_config('synchronous_commit', 'on', true);
  END IF;
  INSERT INTO fenceq.delivery AS d VALUES (job_id, epoch, false)
  ON CONFLICT ON CONSTRAINT delivery_pkey DO UPDATE
  SET open_epoch = epoch, in_doubt = d.in_doubt OR (d.open_epoch <> epoch) IS TRUE
  RETURNING d.in_doubt INTO answer.uncertain;
  SELECT fenceq.derive_key(j.id, j.created_at, NULL) INTO STRICT answer.idempotency_key
  FROM fenceq.live_job j WHERE j.ctid = job;
  RETURN NEXT answer;
END $$;
COMMENT ON FUNCTION fenceq.begin_delivery IS
  'Records that this attempt is about to send. Commit it before sending. Raises QF001 if the lease '
  'is lost.';
SELECT fenceq.publish('{worker}', 'begin_delivery');

CREATE FUNCTION fenceq.abort_delivery(job_id bigint, epoch bigint) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
  PERFORM fenceq.fence(job_id, epoch);
  UPDATE fenceq.delivery d SET open_epoch = NULL WHERE d.job_id = job_id AND d.open_epoch = epoch;
END $$;
COMMENT ON FUNCTION fenceq.abort_delivery IS
  'Records that this attempt certainly did not arrive. An earlier attempt''s doubt stays, and so '
  'does the claim. Raises QF001 if the lease is lost.';
SELECT fenceq.publish('{worker}', 'abort_delivery');

CREATE FUNCTION fenceq.hold_delivery(job_id bigint, epoch bigint, reason text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  job tid := fenceq.fence(job_id, epoch);
BEGIN
  PERFORM fenceq.begin_hold(fenceq.end_claims(ARRAY[job], 'held', fenceq.cut_error(reason)));
END $$;
COMMENT ON FUNCTION fenceq.hold_delivery IS
  'Ends the claim and holds the job as uncertain, never claimed or pruned, until resolve_delivery '
  'or cancel_job. Raises QF001 if the lease is lost.';
SELECT fenceq.publish('{worker}', 'hold_delivery');

CREATE FUNCTION fenceq.resolve_delivery(job_id bigint, delivered boolean, revision text = NULL)
RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
  live record;
BEGIN
  PERFORM fenceq.check_that(delivered IS NOT NULL, 'delivered must be true or false');
  live := fenceq.lock_job(job_id, revision);
  IF live.state IS DISTINCT FROM 'uncertain' THEN
    RETURN false;
  END IF;
  PERFORM fenceq.record_job_action('resolve_delivery', job_id, jsonb_build_object('delivered', delivered));
  DELETE FROM fenceq.delivery d WHERE d.job_id = job_id;
  IF delivered THEN
    PERFORM fenceq.end_jobs(ARRAY[live.job], 'done');
  ELSE
    PERFORM fenceq.end_hold(live.job);
  END IF;
  RETURN true;
END $$;
COMMENT ON FUNCTION fenceq.resolve_delivery IS
  'Ends an uncertain job''s doubt: it is done if delivered, else it is sent again under the same '
  'key, with at least one attempt left. False if the job is not uncertain.';
SELECT fenceq.publish('{operator}', 'resolve_delivery');

CREATE FUNCTION fenceq.get_delivery(job_id bigint) RETURNS SETOF fenceq.delivery_row
LANGUAGE plpgsql STABLE SECURITY DEFINER ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
  RETURN QUERY
  SELECT fenceq.derive_key(j.id, j.created_at, NULL),
         j.state <> 'done' AND (d.in_doubt OR d.open_epoch IS NOT NULL OR j.state = 'uncertain')
  FROM fenceq.get_job(job_id) j LEFT JOIN fenceq.delivery d ON d.job_id = job_id
  WHERE (d.job_id IS NOT NULL OR j.state = 'uncertain')
    AND j.args IS NOT NULL; -- the key is payload, like args
END $$;
COMMENT ON FUNCTION fenceq.get_delivery IS
  'The key to search for at the receiver. No row unless the job has begun a delivery since it was '
  'last resolved, and none for a monitor.';
SELECT fenceq.publish('{monitor,reader,operator}', 'get_delivery');
