-- The tables of fair queues, rates for each key, and tags. The functions of schema 18 go on working
-- after it.
-- Locks: none on any table of jobs.

-- +goose Up
SET LOCAL lock_timeout = '1s';

-- Not columns of queue_setting: busy workers never let go of that table and live_job at once.
CREATE TABLE fenceq.key_setting (
  queue              text COLLATE "C" PRIMARY KEY,
  fair               boolean NOT NULL,
  max_starts_per_key int
);
COMMENT ON TABLE fenceq.key_setting IS
  'More settings of queues. It changes only together with queue_setting. Private: read the view queues.';
COMMENT ON COLUMN fenceq.key_setting.queue IS 'The queue.';
COMMENT ON COLUMN fenceq.key_setting.fair IS 'True if the concurrency keys of one priority take turns.';
COMMENT ON COLUMN fenceq.key_setting.max_starts_per_key IS
  'The most claims for one concurrency key in any span of length per. NULL is no limit.';

CREATE TABLE fenceq.key_turn (
  due_at          timestamptz NOT NULL,
  priority        int NOT NULL,
  queue           text COLLATE "C" NOT NULL,
  kind            text COLLATE "C" NOT NULL,
  concurrency_key text COLLATE "C" NOT NULL,
  PRIMARY KEY (concurrency_key, queue, priority, kind)
) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_cost_delay = 0, vacuum_truncate = off);
-- The condition holds for every row. It keeps the planner from looking for one key in this index.
CREATE INDEX key_turn_order ON fenceq.key_turn (queue, kind, priority, due_at) WHERE isfinite(due_at);
COMMENT ON TABLE fenceq.key_turn IS
  'The keys that have parked jobs, in a queue that is fair or has max_starts_per_key.';
COMMENT ON COLUMN fenceq.key_turn.due_at IS 'When the key last had its turn, or when its rate allows the next.';
COMMENT ON COLUMN fenceq.key_turn.priority IS 'The priority of those jobs.';
COMMENT ON COLUMN fenceq.key_turn.queue IS 'The queue.';
COMMENT ON COLUMN fenceq.key_turn.kind IS 'The kind of those jobs.';
COMMENT ON COLUMN fenceq.key_turn.concurrency_key IS 'The key. Empty for the jobs that have none.';

CREATE TABLE fenceq.key_start (
  started_at    timestamptz NOT NULL,
  starts_before bigint NOT NULL,
  starts        int NOT NULL,
  queue         text COLLATE "C" NOT NULL,
  key_hash      bytea NOT NULL,
  PRIMARY KEY (key_hash, started_at, starts_before)
) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_cost_delay = 0, vacuum_truncate = off);
CREATE INDEX key_start_age ON fenceq.key_start (queue, started_at);
COMMENT ON TABLE fenceq.key_start IS 'The recent claims for each key of a queue that has max_starts_per_key.';
COMMENT ON COLUMN fenceq.key_start.started_at IS 'When one call claimed one or more jobs of the key.';
COMMENT ON COLUMN fenceq.key_start.starts_before IS 'The running total of the key''s starts before that call.';
COMMENT ON COLUMN fenceq.key_start.starts IS 'How many jobs of the key it claimed.';
COMMENT ON COLUMN fenceq.key_start.queue IS 'The queue.';
COMMENT ON COLUMN fenceq.key_start.key_hash IS
  'SHA-256 of the queue and the key, since the row may outlive the erasure of the key''s jobs.';

CREATE TABLE fenceq.job_tag (
  job_id bigint NOT NULL,
  tag    text COLLATE "C" NOT NULL,
  queue  text COLLATE "C" NOT NULL,
  PRIMARY KEY (job_id, tag)
);
CREATE INDEX job_tag_jobs ON fenceq.job_tag (tag, queue, job_id);
COMMENT ON TABLE fenceq.job_tag IS 'The tags of each job, until it is pruned. Private: read jobs.tags.';
COMMENT ON COLUMN fenceq.job_tag.job_id IS 'The job.';
COMMENT ON COLUMN fenceq.job_tag.tag IS 'One of its tags.';
COMMENT ON COLUMN fenceq.job_tag.queue IS 'Its queue, so that a search reads only those that its caller may.';

-- +goose Down
SET LOCAL lock_timeout = '1s';

-- The Down of the functions has emptied these, with consent.
DROP TABLE fenceq.job_tag, fenceq.key_start, fenceq.key_turn, fenceq.key_setting;
