-- Jobs in every state, made with the released functions alone. See app.sql for their args.

-- The claims made here, by name, for unblock.sql.
CREATE TABLE claim (name text, job_id bigint, epoch bigint);

-- start enqueues a job and claims it.
CREATE FUNCTION start(name text, args jsonb = '{}', queue text = 'plain', key text = NULL, kind text = 'write')
RETURNS claim LANGUAGE plpgsql AS $$
DECLARE
  id bigint := fenceq.enqueue_job(kind, args, queue, concurrency_key => key);
  c claim;
BEGIN
  SELECT name, id, j.epoch INTO STRICT c FROM fenceq.claim_job('filler', queue, '1 h', job_id => id) j;
  INSERT INTO claim SELECT c.*;
  RETURN c;
END $$;

-- follow enqueues two jobs with that key, and has a claim park them behind the job before.
CREATE FUNCTION follow(before bigint, queue text, key text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  FOR i IN 1..2 LOOP
    before := fenceq.enqueue_job('write', jsonb_build_object('after', before), queue, concurrency_key => key);
  END LOOP;
  ASSERT NOT EXISTS (SELECT FROM fenceq.claim_jobs('filler', queue, max_jobs => 10));
END $$;

DO $$
DECLARE
  c claim;
  id bigint;
BEGIN
  -- Ended.
  c := start('done');
  PERFORM fenceq.finish_job(c.job_id, c.epoch, '{"total": 7}'), take_effect(c.job_id, 'write', 'plain', '{}');
  c := start('failed', '{"ends": "failed"}');
  PERFORM fenceq.fail_job(c.job_id, c.epoch, 'for good', permanent => true);
  PERFORM fenceq.cancel_job(fenceq.enqueue_job('write', '{"ends": "cancelled", "attempts": 0}', 'plain'));
  c := start('revived');
  PERFORM fenceq.fail_job(c.job_id, c.epoch, 'for now', permanent => true);

  -- Running, with the jobs that wait for them.
  c := start('running');
  PERFORM fenceq.enqueue_job('write', jsonb_build_object('after', c.job_id), 'plain', depends_on => ARRAY[c.job_id]);
  c := start('renewed');
  PERFORM fenceq.renew_job(c.job_id, c.epoch, '2 h');
  c := start('doomed', '{"ends": "failed"}');
  PERFORM fenceq.enqueue_job('write', '{"ends": "cancelled", "attempts": 0}', 'plain', depends_on => ARRAY[c.job_id]);
  PERFORM fenceq.enqueue_job('write', jsonb_build_object('after', c.job_id), 'plain',
                             depends_on => ARRAY[c.job_id], run_regardless => true);

  -- Expired: as claimed, after a checkpoint, and in the last attempt.
  c := start('expired', '{"attempts": 2}');
  PERFORM fenceq.expire_lease(c.job_id);
  c := start('checkpointed', '{"attempts": 2}', kind => 'resume');
  PERFORM fenceq.checkpoint_job(c.job_id, c.epoch, '"half"');
  PERFORM fenceq.expire_lease(c.job_id);
  id := fenceq.enqueue_job('write', '{"ends": "failed"}', 'plain', max_attempts => 1);
  PERFORM fenceq.expire_lease(job_id) FROM fenceq.claim_job('filler', 'plain', job_id => id);

  -- Uncertain.
  c := start('uncertain', '{"attempts": 2}', kind => 'send');
  PERFORM fenceq.begin_delivery(c.job_id, c.epoch);
  PERFORM fenceq.hold_delivery(c.job_id, c.epoch, 'no answer');

  -- Pending: due, delayed, and holding a unique key in each way.
  PERFORM fenceq.enqueue_job('write', '{}', 'plain', priority => p) FROM generate_series(-1, 1) p;
  PERFORM fenceq.enqueue_job('write', '{}', 'plain', delay => '1 day');
  PERFORM fenceq.enqueue_job('write', '{}', 'plain', delay => '1 day', unique_key => mode, unique_while => mode)
  FROM unnest('{pending,unfinished,retained}'::text[]) mode;

  -- Parked behind a key that has no room.
  PERFORM fenceq.set_queue_limits('keyed', max_running => 5, max_running_per_key => 1, max_starts => 1000, per => '1 h');
  c := start('holds its key', queue => 'keyed', key => 'a');
  PERFORM follow(c.job_id, 'keyed', 'a');

  -- In an ordered queue: behind a first job that runs, one that awaits a retry, and one that is also depended on.
  PERFORM fenceq.set_queue_limits('ordered', ordered => true);
  c := start('first and running', queue => 'ordered', key => 'a');
  PERFORM follow(c.job_id, 'ordered', 'a');
  c := start('first and failed', '{"attempts": 2}', 'ordered', 'b');
  PERFORM fenceq.fail_job(c.job_id, c.epoch, 'try later', retry_in => '1 day');
  PERFORM follow(c.job_id, 'ordered', 'b');
  c := start('first and needed', '{"attempts": 2}', 'ordered', 'c');
  PERFORM fenceq.enqueue_job('write', jsonb_build_object('after', c.job_id), 'plain', depends_on => ARRAY[c.job_id]);
  PERFORM fenceq.fail_job(c.job_id, c.epoch, 'try later', retry_in => '1 day');
  PERFORM follow(c.job_id, 'ordered', 'c');

  -- Settings.
  PERFORM fenceq.pause_queue('paused'), fenceq.enqueue_job('write', '{}', 'paused');
  PERFORM fenceq.set_retention('plain', 'done', '400 days');
  PERFORM fenceq.set_schedule('often', 'write', every => '1 s', queue => 'plain');
  PERFORM fenceq.pause_schedule('often');
  PERFORM fenceq.set_schedule('yearly', 'write', cron => '0 3 1 1 *', time_zone => 'Europe/Paris', queue => 'plain');
END $$;
