-- The tables of workers' reports, operators' actions and lost leases. The functions of schema 18 go
-- on working after it.
-- Locks: none on any table of jobs.

-- +goose Up
SET LOCAL lock_timeout = '1s';

-- A report changes no indexed column, and the free space keeps it on its page.
CREATE TABLE fenceq.worker_report (
  started_at  timestamptz NOT NULL,
  seen_at     timestamptz NOT NULL,
  running     int,
  concurrency int,
  stopped     boolean NOT NULL,
  worker      text COLLATE "C" NOT NULL,
  instance    text COLLATE "C" NOT NULL,
  role        text COLLATE "C" NOT NULL,
  queues      text[] COLLATE "C" NOT NULL,
  kinds       text[] COLLATE "C",
  version     text,
  PRIMARY KEY (worker, instance, role)
) WITH (fillfactor = 50, vacuum_truncate = off);
COMMENT ON TABLE fenceq.worker_report IS 'The last report of each worker. Private: read the view workers.';
COMMENT ON COLUMN fenceq.worker_report.started_at IS 'When it first reported.';
COMMENT ON COLUMN fenceq.worker_report.seen_at IS 'When it last reported.';
COMMENT ON COLUMN fenceq.worker_report.running IS 'How many jobs it was running then, if it said.';
COMMENT ON COLUMN fenceq.worker_report.concurrency IS 'How many it may run at once, if it said.';
COMMENT ON COLUMN fenceq.worker_report.stopped IS 'True if it has said that it claims no more.';
COMMENT ON COLUMN fenceq.worker_report.worker IS 'The label that it gives its claims as owner.';
COMMENT ON COLUMN fenceq.worker_report.instance IS 'Tells apart the workers that share a label. May be empty.';
COMMENT ON COLUMN fenceq.worker_report.role IS 'The role that it works as.';
COMMENT ON COLUMN fenceq.worker_report.queues IS 'The queues that it claims from.';
COMMENT ON COLUMN fenceq.worker_report.kinds IS 'The kinds that it claims. NULL is every kind.';
COMMENT ON COLUMN fenceq.worker_report.version IS 'Its version, in its own words.';

-- The key needs no sequence, which a restore could leave behind.
CREATE TABLE fenceq.action_record (
  at       timestamptz NOT NULL,
  job_id   bigint,
  id       uuid NOT NULL DEFAULT gen_random_uuid(),
  queue    text COLLATE "C" NOT NULL,
  role     text COLLATE "C" NOT NULL,
  actor    text,
  action   text COLLATE "C" NOT NULL,
  schedule text COLLATE "C",
  detail   jsonb,
  PRIMARY KEY (at, id)
);
CREATE INDEX action_record_queue ON fenceq.action_record (queue, at);
CREATE INDEX action_record_job ON fenceq.action_record (job_id, at) WHERE job_id IS NOT NULL;
COMMENT ON TABLE fenceq.action_record IS
  'What operators have changed. It holds no payload. Private: read the view operator_actions.';
COMMENT ON COLUMN fenceq.action_record.at IS 'When it was done.';
COMMENT ON COLUMN fenceq.action_record.job_id IS 'The job concerned, if any. It may since have been deleted.';
COMMENT ON COLUMN fenceq.action_record.id IS 'Tells apart the actions of one moment.';
COMMENT ON COLUMN fenceq.action_record.queue IS 'The queue concerned, or that of the job or schedule at the time.';
COMMENT ON COLUMN fenceq.action_record.role IS 'The role that did it.';
COMMENT ON COLUMN fenceq.action_record.actor IS 'The person, as the caller gave it in the setting fenceq.actor.';
COMMENT ON COLUMN fenceq.action_record.action IS 'The name of the function, such as retry_job. More may be added.';
COMMENT ON COLUMN fenceq.action_record.schedule IS 'The schedule concerned, if any.';
COMMENT ON COLUMN fenceq.action_record.detail IS 'An object with the other arguments that matter, if any.';

-- Not columns of past_claim, which would need a second index, built under a lock.
CREATE TABLE fenceq.lost_lease (
  job_id     bigint NOT NULL,
  epoch      bigint NOT NULL,
  noticed_at timestamptz NOT NULL,
  taken_over boolean NOT NULL,
  queue      text COLLATE "C" NOT NULL,
  PRIMARY KEY (job_id, epoch)
);
CREATE INDEX lost_lease_age ON fenceq.lost_lease (queue, noticed_at);
COMMENT ON TABLE fenceq.lost_lease IS
  'What became of each expired claim in past_claim, and when. Those of schema 18 have no row here.';
COMMENT ON COLUMN fenceq.lost_lease.job_id IS 'The job that was claimed.';
COMMENT ON COLUMN fenceq.lost_lease.epoch IS 'The claim''s epoch.';
COMMENT ON COLUMN fenceq.lost_lease.noticed_at IS 'When the job was taken over, failed, held or cancelled.';
COMMENT ON COLUMN fenceq.lost_lease.taken_over IS 'True if another claim took the job over.';
COMMENT ON COLUMN fenceq.lost_lease.queue IS 'The job''s queue.';

-- +goose Down
SET LOCAL lock_timeout = '1s';

-- The Down of the functions has emptied action_record, with consent.
DROP TABLE fenceq.lost_lease, fenceq.action_record, fenceq.worker_report;
