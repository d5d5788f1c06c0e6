-- The changes to tables since schema 18. The functions of schema 18 go on working after it.
-- Locks: ACCESS EXCLUSIVE on live_job, for a moment. No job is read or rewritten.

-- +goose Up
SET LOCAL lock_timeout = '1s';

-- Refuses any role but the owner. It changes nothing else.
SELECT fenceq.publish('{}', 'grant_access');

-- The next claim on each ordered queue watches its keys afresh, and so fills in blocks_key.
-- This comes first because claims lock a queue's row before they lock live_job.
UPDATE fenceq.queue_setting SET changed = true WHERE ordered;

ALTER TABLE fenceq.live_job RENAME aside_until TO hidden_until;
ALTER INDEX fenceq.live_job_aside RENAME TO live_job_hidden;
ALTER TABLE fenceq.live_job ADD blocks_key boolean;

COMMENT ON COLUMN fenceq.live_job.hidden_until IS
  'Until when claims do not see the job. NULL while it stands in the line.';
COMMENT ON COLUMN fenceq.live_job.awaited IS 'True if another job may depend on this one.';
COMMENT ON COLUMN fenceq.live_job.blocks_key IS
  'True if jobs of its concurrency key may be parked behind it in an ordered queue.';

-- PL/pgSQL keeps a function as text, which a rename does not reach.
-- +goose StatementBegin
DO $$
DECLARE
  definition text;
BEGIN
  FOR definition IN
    SELECT pg_get_functiondef(p.oid) FROM pg_proc p
    WHERE p.pronamespace = 'fenceq'::regnamespace AND p.prosrc LIKE '%aside\_until%'
  LOOP
    EXECUTE replace(definition, 'aside_until', 'hidden_until');
  END LOOP;
  EXECUTE replace(pg_get_functiondef('fenceq.unwatch_keys'::regproc),
                  'SET awaited = true', 'SET awaited = true, blocks_key = true');

  -- A hold_delivery that is waiting for our lock goes on with its old text, which names the old
  -- column. Make it fail in a way that workers retry. The new text differs by passing a delay.
  EXECUTE replace(pg_get_functiondef('fenceq.hold_delivery'::regproc),
                  'cut_error(reason)', 'cut_error(reason), ''0''');
  EXECUTE replace(pg_get_functiondef('fenceq.end_claim'::regproc), E'BEGIN\n', $new$BEGIN
  IF outcome = 'held' AND delay IS NULL THEN
    RAISE serialization_failure USING MESSAGE = 'fenceq was upgraded during this call: repeat it';
  END IF;
$new$);
END $$;
-- +goose StatementEnd

CREATE TABLE fenceq.bookmark (
  task        text PRIMARY KEY,
  queue       text COLLATE "C" NOT NULL,
  state       text COLLATE "C",
  finished_at timestamptz,
  began_at    timestamptz
);
COMMENT ON TABLE fenceq.bookmark IS
  'Where each task of maintain() that was cut short goes on. Without a row, it starts a new lap.';
COMMENT ON COLUMN fenceq.bookmark.task IS 'The task.';
COMMENT ON COLUMN fenceq.bookmark.queue IS 'The queue that it has come to.';
COMMENT ON COLUMN fenceq.bookmark.state IS 'For prune_jobs, the state within that queue.';
COMMENT ON COLUMN fenceq.bookmark.finished_at IS 'For prune_jobs, the time within that state.';
COMMENT ON COLUMN fenceq.bookmark.began_at IS 'For prune_jobs, when the lap began.';

-- +goose Down
SET LOCAL lock_timeout = '1s';

DROP TABLE fenceq.bookmark;

-- The next claim on each ordered queue watches its keys afresh, and so needs no blocks_key.
UPDATE fenceq.queue_setting SET changed = true WHERE ordered;

ALTER TABLE fenceq.live_job DROP blocks_key;
ALTER INDEX fenceq.live_job_hidden RENAME TO live_job_aside;
ALTER TABLE fenceq.live_job RENAME hidden_until TO aside_until;

COMMENT ON COLUMN fenceq.live_job.aside_until IS 'NULL while the job stands in the line. Else lease_until, for a running job that was renewed or counts against a limit, or infinity, for one that is parked, waiting or uncertain.';
COMMENT ON COLUMN fenceq.live_job.awaited IS 'True if another job depends on this one, or may be parked behind it in an ordered queue.';

-- +goose StatementBegin
DO $$
DECLARE
  definition text;
BEGIN
  FOR definition IN
    SELECT pg_get_functiondef(p.oid) FROM pg_proc p
    WHERE p.pronamespace = 'fenceq'::regnamespace AND p.prosrc LIKE '%hidden\_until%'
  LOOP
    EXECUTE replace(definition, 'hidden_until', 'aside_until');
  END LOOP;
  EXECUTE replace(pg_get_functiondef('fenceq.unwatch_keys'::regproc), ', blocks_key = true', '');
  EXECUTE replace(pg_get_functiondef('fenceq.hold_delivery'::regproc), ', ''0''', '');
  EXECUTE regexp_replace(pg_get_functiondef('fenceq.end_claim'::regproc), '  IF .*END IF;\n', '');
END $$;
-- +goose StatementEnd
