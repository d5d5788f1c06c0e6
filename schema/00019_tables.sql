-- The changes to job tables since schema 18. The functions of schema 18 go on working after it.
-- Locks: ACCESS EXCLUSIVE on live_job, job_key, timetable and the public views, for a moment. No
-- job is read or rewritten.

-- +goose Up
SET LOCAL lock_timeout = '1s';

-- Refuses any role but the owner. The function was published with the same access before.
SELECT fenceq.publish('{}', 'grant_access');

-- Callers take these locks in several orders, so give way soon, and try again.
-- +goose StatementBegin
DO $$
DECLARE
  milliseconds int;
  view text;
BEGIN
  FOREACH milliseconds IN ARRAY ARRAY[50, 50, 100, 100, 200, 400, 800] LOOP
    BEGIN
      PERFORM set_config('lock_timeout', milliseconds::text, true);
      -- In one transaction with the migration that replaces them, it would be too late to lock
      -- the views after their tables. An ALTER that changes nothing locks a view alone.
      FOREACH view IN ARRAY ARRAY['jobs', 'attempts', 'queues', 'schedules', 'caller_sight',
                                  'job_event', 'history_shelf'] LOOP
        EXECUTE format('ALTER VIEW fenceq.%I RESET (check_option)', view);
      END LOOP;
      -- The next claim on each ordered queue watches its keys afresh, and so fills in blocks_key.
      UPDATE fenceq.queue_setting SET changed = true WHERE ordered;
      LOCK TABLE fenceq.timetable, fenceq.job_key, fenceq.live_job IN ACCESS EXCLUSIVE MODE;
      RETURN;
    EXCEPTION WHEN lock_not_available THEN
      IF milliseconds = 800 THEN
        RAISE;
      END IF;
      PERFORM pg_sleep(0.1);
    END;
  END LOOP;
END $$;
-- +goose StatementEnd

ALTER TABLE fenceq.live_job RENAME aside_until TO hidden_until;
ALTER INDEX fenceq.live_job_aside RENAME TO live_job_hidden;
ALTER TABLE fenceq.live_job
  ADD blocks_key boolean, ADD parent_id bigint, ADD steps int, ADD waiting_step text COLLATE "C",
  ADD start_by timestamptz;
COMMENT ON COLUMN fenceq.live_job.hidden_until IS
  'Until when claims do not see the job. NULL while it stands in the line.';
COMMENT ON COLUMN fenceq.live_job.awaited IS 'True if another job may depend on this one.';
COMMENT ON COLUMN fenceq.live_job.blocks_key IS
  'True if jobs of its concurrency key may be parked behind it in an ordered queue.';
COMMENT ON COLUMN fenceq.live_job.parent_id IS 'The job whose child it is, if any.';
COMMENT ON COLUMN fenceq.live_job.steps IS 'How many steps it has saved. NULL stands for none.';
COMMENT ON COLUMN fenceq.live_job.waiting_step IS 'While it is suspended, the step in job_wait that it waits in.';
COMMENT ON COLUMN fenceq.live_job.start_by IS 'The time after which its first attempt must not begin, if any.';
COMMENT ON COLUMN fenceq.live_job.parked IS
  'True while the job is out of the line because its concurrency key has no room, or waits for its turn.';

ALTER TABLE fenceq.timetable ADD skipped_ticks int NOT NULL DEFAULT 0;
COMMENT ON COLUMN fenceq.timetable.skipped_ticks IS
  'How many of its latest ticks in a row added no job, because unique_key was held.';

ALTER TABLE fenceq.job_key ADD wanted boolean;
COMMENT ON COLUMN fenceq.job_key.wanted IS
  'True once a claim has had to skip the job because duplicates held it. It takes no more of them.';

CREATE TABLE fenceq.unsettled_job (
  due_at timestamptz NOT NULL,
  job_id bigint NOT NULL,
  PRIMARY KEY (due_at, job_id)
);
COMMENT ON TABLE fenceq.unsettled_job IS
  'Ended jobs whose dependents have not all been told. Claims and maintain() carry on with them.';
COMMENT ON COLUMN fenceq.unsettled_job.due_at IS 'When a claim should next try.';
COMMENT ON COLUMN fenceq.unsettled_job.job_id IS 'The job that has ended.';

CREATE TABLE fenceq.uncounted_dependency (
  job_id     bigint NOT NULL,
  depends_on bigint NOT NULL,
  reason     text,
  PRIMARY KEY (job_id, depends_on)
);
COMMENT ON TABLE fenceq.uncounted_dependency IS
  'Dependencies that ended while another transaction held the job that waits for them.';
COMMENT ON COLUMN fenceq.uncounted_dependency.job_id IS 'The job that waits.';
COMMENT ON COLUMN fenceq.uncounted_dependency.depends_on IS 'The job that has ended.';
COMMENT ON COLUMN fenceq.uncounted_dependency.reason IS 'How it ended, unless it is done.';

CREATE TABLE fenceq.limit_change (
  queue           text COLLATE "C" NOT NULL PRIMARY KEY,
  counted         boolean NOT NULL DEFAULT false,
  kind_hash       int NOT NULL DEFAULT -2147483648,
  priority        int NOT NULL DEFAULT -101,
  run_at          timestamptz NOT NULL DEFAULT '-infinity',
  job_id          bigint NOT NULL DEFAULT 0,
  kind            text COLLATE "C" NOT NULL DEFAULT '',
  concurrency_key text COLLATE "C" NOT NULL DEFAULT ''
);
COMMENT ON TABLE fenceq.limit_change IS
  'How far claims have come in bringing a queue''s jobs under its new limits.';
COMMENT ON COLUMN fenceq.limit_change.queue IS 'The queue.';
COMMENT ON COLUMN fenceq.limit_change.counted IS 'True once the limits count every running job.';
COMMENT ON COLUMN fenceq.limit_change.kind_hash IS
  'With priority, run_at and job_id, how far the line has been searched for running jobs.';
COMMENT ON COLUMN fenceq.limit_change.priority IS 'See kind_hash.';
COMMENT ON COLUMN fenceq.limit_change.run_at IS 'See kind_hash.';
COMMENT ON COLUMN fenceq.limit_change.job_id IS 'See kind_hash.';
COMMENT ON COLUMN fenceq.limit_change.kind IS
  'With concurrency_key, how far the keys of parked jobs have been listed in watched_key.';
COMMENT ON COLUMN fenceq.limit_change.concurrency_key IS 'See kind.';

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

-- Keep the functions of schema 18 working. PL/pgSQL stores them as text, which no rename reaches.
-- +goose StatementBegin
DO $$
DECLARE
  definition text;
BEGIN
  FOR definition IN
    SELECT pg_get_functiondef(p.oid) FROM pg_proc p
    WHERE p.pronamespace = 'fenceq'::regnamespace AND strpos(p.prosrc, 'aside_until') > 0
  LOOP
    EXECUTE replace(definition, 'aside_until', 'hidden_until');
  END LOOP;
  EXECUTE replace(pg_get_functiondef('fenceq.unwatch_keys'::regproc),
                  'SET awaited = true', 'SET blocks_key = true');
  EXECUTE replace(pg_get_functiondef('fenceq.move_to_history'::regproc),
                  'WHERE g.awaited', 'WHERE g.awaited OR g.blocks_key');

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

-- +goose Down
SET LOCAL lock_timeout = '1s';

-- Schema 18 leaves no work for later calls, so finish what is left.
UPDATE fenceq.dependency SET open = true
WHERE (job_id, depends_on) IN (SELECT job_id, depends_on FROM fenceq.uncounted_dependency);
UPDATE fenceq.live_job SET awaited = true
WHERE id IN (SELECT depends_on FROM fenceq.uncounted_dependency);
SELECT fenceq.settle_dependents(ARRAY(
  SELECT j.id FROM fenceq.ended_job j
  WHERE j.id IN (SELECT job_id FROM fenceq.unsettled_job
                 UNION SELECT depends_on FROM fenceq.uncounted_dependency)));
-- The next claim on each ordered queue watches its keys afresh, and so needs no blocks_key.
UPDATE fenceq.queue_setting SET changed = true WHERE ordered;

DROP TABLE fenceq.bookmark, fenceq.limit_change, fenceq.uncounted_dependency, fenceq.unsettled_job;
ALTER TABLE fenceq.timetable DROP skipped_ticks;
ALTER TABLE fenceq.job_key DROP wanted;
ALTER TABLE fenceq.live_job DROP blocks_key, DROP parent_id, DROP steps, DROP waiting_step, DROP start_by;
COMMENT ON COLUMN fenceq.live_job.parked IS
  'True while the job is out of the line because its concurrency key has no room.';
ALTER INDEX fenceq.live_job_hidden RENAME TO live_job_aside;
ALTER TABLE fenceq.live_job RENAME hidden_until TO aside_until;
COMMENT ON COLUMN fenceq.live_job.aside_until IS
  'NULL while the job stands in the line. Else lease_until, for a running job that was renewed or '
  'counts against a limit, or infinity, for one that is parked, waiting or uncertain.';
COMMENT ON COLUMN fenceq.live_job.awaited IS
  'True if another job depends on this one, or may be parked behind it in an ordered queue.';

-- +goose StatementBegin
DO $$
DECLARE
  definition text;
BEGIN
  FOR definition IN
    SELECT pg_get_functiondef(p.oid) FROM pg_proc p
    WHERE p.pronamespace = 'fenceq'::regnamespace AND strpos(p.prosrc, 'hidden_until') > 0
  LOOP
    EXECUTE replace(definition, 'hidden_until', 'aside_until');
  END LOOP;
  EXECUTE replace(pg_get_functiondef('fenceq.unwatch_keys'::regproc), 'blocks_key', 'awaited');
  EXECUTE replace(pg_get_functiondef('fenceq.move_to_history'::regproc), ' OR g.blocks_key', '');
  EXECUTE replace(pg_get_functiondef('fenceq.hold_delivery'::regproc), ', ''0''', '');
  EXECUTE regexp_replace(pg_get_functiondef('fenceq.end_claim'::regproc), E'  IF .*END IF;\n', '');
END $$;
-- +goose StatementEnd
