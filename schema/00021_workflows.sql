-- The tables of workflows. The functions of schema 18 go on working after it.
-- Locks: none on any table of jobs.

-- +goose Up
SET LOCAL lock_timeout = '1s';

CREATE TABLE fenceq.saved_step (
  job_id   bigint NOT NULL,
  saved_at timestamptz NOT NULL,
  position int NOT NULL,
  step     text COLLATE "C" NOT NULL,
  status   text NOT NULL,
  result   jsonb,
  PRIMARY KEY (job_id, step)
);
COMMENT ON TABLE fenceq.saved_step IS
  'The steps that each job has saved, until it is pruned. Private: read the view steps.';
COMMENT ON COLUMN fenceq.saved_step.job_id IS 'The job.';
COMMENT ON COLUMN fenceq.saved_step.saved_at IS 'When the step was saved.';
COMMENT ON COLUMN fenceq.saved_step.position IS 'The order in which the job saved its steps, from 1.';
COMMENT ON COLUMN fenceq.saved_step.step IS 'The step''s name.';
COMMENT ON COLUMN fenceq.saved_step.status IS 'done, or timed_out for a wait that ran out of time.';
COMMENT ON COLUMN fenceq.saved_step.result IS 'What every later attempt gets in place of running the step.';

CREATE TABLE fenceq.job_wait (
  job_id    bigint NOT NULL,
  deadline  timestamptz,
  step      text COLLATE "C" NOT NULL,
  waits_for text NOT NULL CHECK (waits_for IN ('timer', 'signal', 'children')),
  signal    text COLLATE "C",
  PRIMARY KEY (job_id, step)
);
COMMENT ON TABLE fenceq.job_wait IS 'The waits that have begun, and whose steps are not saved yet.';
COMMENT ON COLUMN fenceq.job_wait.job_id IS 'The job.';
COMMENT ON COLUMN fenceq.job_wait.deadline IS 'When its timer or timeout runs out. NULL is never.';
COMMENT ON COLUMN fenceq.job_wait.step IS 'The name under which its answer will be saved.';
COMMENT ON COLUMN fenceq.job_wait.waits_for IS 'timer, signal or children.';
COMMENT ON COLUMN fenceq.job_wait.signal IS 'The name of the signal, if it waits for one.';

CREATE TABLE fenceq.unread_signal (
  job_id  bigint NOT NULL,
  seq     bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
  sent_at timestamptz NOT NULL,
  signal  text COLLATE "C" NOT NULL,
  payload jsonb,
  PRIMARY KEY (job_id, signal, seq)
);
COMMENT ON TABLE fenceq.unread_signal IS 'The signals that no wait has taken yet.';
COMMENT ON COLUMN fenceq.unread_signal.job_id IS 'The job that it was sent to.';
COMMENT ON COLUMN fenceq.unread_signal.seq IS 'Orders the signals of one name.';
COMMENT ON COLUMN fenceq.unread_signal.sent_at IS 'When send_signal was called.';
COMMENT ON COLUMN fenceq.unread_signal.signal IS 'Its name.';
COMMENT ON COLUMN fenceq.unread_signal.payload IS 'What the wait returns.';

CREATE TABLE fenceq.signal_key (
  job_id     bigint NOT NULL,
  unique_key text COLLATE "C" NOT NULL,
  PRIMARY KEY (job_id, unique_key)
);
COMMENT ON TABLE fenceq.signal_key IS 'The unique keys of the signals that each job has had.';
COMMENT ON COLUMN fenceq.signal_key.job_id IS 'The job.';
COMMENT ON COLUMN fenceq.signal_key.unique_key IS 'The key.';

CREATE TABLE fenceq.child_job (
  job_id    bigint PRIMARY KEY,
  parent_id bigint NOT NULL
);
CREATE INDEX child_job_parent ON fenceq.child_job (parent_id, job_id);
COMMENT ON TABLE fenceq.child_job IS
  'Each job that has a parent, until it is pruned. Private: read jobs.parent_id.';
COMMENT ON COLUMN fenceq.child_job.job_id IS 'The child.';
COMMENT ON COLUMN fenceq.child_job.parent_id IS 'Its parent. Its id is the smaller, so there are no cycles.';

CREATE TABLE fenceq.child_count (
  parent_id bigint NOT NULL,
  seq       bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
  children  bigint NOT NULL,
  event     text NOT NULL CHECK (event IN ('added', 'done', 'failed', 'cancelled')),
  PRIMARY KEY (parent_id, seq)
) WITH (autovacuum_vacuum_scale_factor = 0.02, vacuum_truncate = off);
COMMENT ON TABLE fenceq.child_count IS
  'Numbers that add up to each parent''s progress. Children only append, so none waits for another.';
COMMENT ON COLUMN fenceq.child_count.parent_id IS 'The parent.';
COMMENT ON COLUMN fenceq.child_count.seq IS 'Tells the rows apart.';
COMMENT ON COLUMN fenceq.child_count.children IS 'How many. Negative for a retry of a child that had ended.';
COMMENT ON COLUMN fenceq.child_count.event IS 'added, or the state in which they ended.';

CREATE TABLE fenceq.notice (
  due_at     timestamptz NOT NULL DEFAULT clock_timestamp(),
  seq        bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
  written_by xid8 NOT NULL DEFAULT pg_current_xact_id(),
  job_id     bigint NOT NULL,
  parent_id  bigint,
  first_id   bigint,
  last_id    bigint,
  queue      text COLLATE "C" NOT NULL,
  PRIMARY KEY (queue, due_at, seq)
) WITH (autovacuum_vacuum_scale_factor = 0.02, vacuum_truncate = off);
CREATE INDEX notice_due ON fenceq.notice (due_at);
COMMENT ON TABLE fenceq.notice IS
  'Jobs that a claim or maintain() should look at: a wait may be over, a cancel unfinished or start_by past.';
COMMENT ON COLUMN fenceq.notice.due_at IS 'When to look.';
COMMENT ON COLUMN fenceq.notice.seq IS 'Tells the rows apart.';
COMMENT ON COLUMN fenceq.notice.written_by IS 'The transaction that left it, which must not read it.';
COMMENT ON COLUMN fenceq.notice.job_id IS 'The job.';
COMMENT ON COLUMN fenceq.notice.parent_id IS
  'The job or a descendant, whose children from first_id to last_id are to be cancelled if the job is.';
COMMENT ON COLUMN fenceq.notice.first_id IS 'See parent_id.';
COMMENT ON COLUMN fenceq.notice.last_id IS 'See parent_id.';
COMMENT ON COLUMN fenceq.notice.queue IS 'The job''s queue, whose claims read the notice.';

CREATE TABLE fenceq.half_pruned_job (
  job_id bigint PRIMARY KEY
);
COMMENT ON TABLE fenceq.half_pruned_job IS
  'Ended jobs that pruning has begun to take steps or signals from. They cannot be retried.';
COMMENT ON COLUMN fenceq.half_pruned_job.job_id IS 'The job.';

-- +goose Down
SET LOCAL lock_timeout = '1s';

-- The Down of the functions has emptied these, with consent.
DROP TABLE fenceq.notice, fenceq.child_count, fenceq.child_job, fenceq.signal_key,
           fenceq.unread_signal, fenceq.job_wait, fenceq.saved_step, fenceq.half_pruned_job;
