-- Schema 18 gives newer jobs other idempotency keys. That matters for a job that may have been
-- sent, and may be sent again.
-- +goose StatementBegin
DO $$
DECLARE
  keys bigint := (
    SELECT count(*) FROM fenceq.delivery d JOIN fenceq.any_job j ON j.id = d.job_id
    WHERE (d.in_doubt OR d.open_epoch IS NOT NULL) AND j.state <> 'done'
      AND j.id > (SELECT min(raw_keys_up_to) FROM fenceq.installation));
BEGIN
  IF keys > 0 AND current_setting('fenceq.drop_data', true) IS DISTINCT FROM 'on'
              AND current_setting('fenceq.drop_jobs', true) IS DISTINCT FROM 'on' THEN
    RAISE 'set fenceq.drop_data to on to lose idempotency keys of unfinished deliveries: %', keys;
  END IF;
END $$;
-- +goose StatementEnd

-- Schema 18 reads grants from role_access.
INSERT INTO fenceq.role_access (grantee, access, queues)
SELECT a.grantee, a.access, a.queues FROM fenceq.held_access a JOIN pg_roles r ON r.oid = a.grantee
ON CONFLICT DO NOTHING;
DELETE FROM fenceq.access_grant;
