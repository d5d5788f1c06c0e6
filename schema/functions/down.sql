-- Refuse to lose data without consent. internal/migrate/losses.go reads this message.
-- +goose StatementBegin
DO $$
DECLARE
  losses text;
BEGIN
  SELECT string_agg(l.what || ': ' || l.count, ', ') INTO losses
  FROM (VALUES
    -- Schema 18 gives newer jobs other keys. That matters for a job that may have been sent, and
    -- may be sent again.
    ('idempotency keys of unfinished deliveries', (
      SELECT count(*) FROM fenceq.delivery d JOIN fenceq.any_job j ON j.id = d.job_id
      WHERE (d.in_doubt OR d.open_epoch IS NOT NULL) AND j.state <> 'done'
        AND j.id > (SELECT min(raw_keys_up_to) FROM fenceq.installation))),
    ('saved steps', (SELECT count(*) FROM fenceq.saved_step)),
    ('waits', (SELECT count(*) FROM fenceq.job_wait)),
    ('unread signals', (SELECT count(*) FROM fenceq.unread_signal)),
    ('links from children to parents', (SELECT count(*) FROM fenceq.child_job))
  ) AS l (what, count)
  WHERE l.count > 0;
  IF losses IS NOT NULL AND current_setting('fenceq.drop_data', true) IS DISTINCT FROM 'on'
                        AND current_setting('fenceq.drop_jobs', true) IS DISTINCT FROM 'on' THEN
    RAISE 'set fenceq.drop_data to on to lose %', losses;
  END IF;
END $$;
-- +goose StatementEnd

-- Workflows become plain jobs. One that waits is due when its timer or timeout would run out.
UPDATE fenceq.live_job SET state = 'pending', hidden_until = NULL, parked = NULL, waiting_step = NULL
WHERE id IN (SELECT job_id FROM fenceq.job_wait) AND waiting_step IS NOT NULL;
UPDATE fenceq.live_job SET steps = NULL, parent_id = NULL
WHERE id IN (SELECT job_id FROM fenceq.saved_step UNION SELECT job_id FROM fenceq.child_job);
TRUNCATE fenceq.notice, fenceq.child_count, fenceq.child_job, fenceq.signal_key,
         fenceq.unread_signal, fenceq.job_wait, fenceq.saved_step, fenceq.half_pruned_job;

-- Schema 18 reads grants from role_access.
INSERT INTO fenceq.role_access (grantee, access, queues)
SELECT a.grantee, a.access, a.queues FROM fenceq.held_access a JOIN pg_roles r ON r.oid = a.grantee
ON CONFLICT DO NOTHING;
DELETE FROM fenceq.access_grant;
