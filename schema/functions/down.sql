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
    ('links from children to parents', (SELECT count(*) FROM fenceq.child_job)),
    ('tags', (SELECT count(*) FROM fenceq.job_tag)),
    ('deadlines to start by', (
      SELECT count(*) FROM fenceq.live_job WHERE start_by IS NOT NULL AND started_at IS NULL)),
    ('fair queues', (SELECT count(*) FROM fenceq.key_setting WHERE fair)),
    ('rates for each key', (SELECT count(max_starts_per_key) FROM fenceq.key_setting)),
    ('recorded actions of operators', (SELECT count(*) FROM fenceq.action_record))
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

-- Schema 18 has no turns, and parks no job that lacks a key.
UPDATE fenceq.live_job SET hidden_until = NULL, parked = NULL WHERE parked AND concurrency_key IS NULL;
UPDATE fenceq.queue_setting
SET per = CASE WHEN max_starts IS NOT NULL THEN per END,
    limited = ordered OR num_nonnulls(max_running, max_running_per_key, max_starts) > 0, changed = true
WHERE name IN (SELECT queue FROM fenceq.key_setting);
TRUNCATE fenceq.job_tag, fenceq.key_start, fenceq.key_turn, fenceq.key_setting;

-- Schema 18 would never prune these.
TRUNCATE fenceq.action_record, fenceq.lost_lease, fenceq.worker_report;

-- Schema 18 reads grants from role_access.
INSERT INTO fenceq.role_access (grantee, access, queues)
SELECT a.grantee, a.access, a.queues FROM fenceq.held_access a JOIN pg_roles r ON r.oid = a.grantee
ON CONFLICT DO NOTHING;
DELETE FROM fenceq.access_grant;
