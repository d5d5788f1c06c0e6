-- A tour of the functions. It prints nothing whose form depends on a setting.
SELECT fenceq.set_queue_limits('q', max_running => 5, max_starts => 100, per => '1 min', ordered => true);
SELECT fenceq.set_retention('q', 'done', '1 day');
SELECT fenceq.enqueue_job($$a\b$$, '{"n": 0.1234567890123}', 'q', unique_key => 'NULL', concurrency_key => 'NULL');
SELECT count(*) FROM fenceq.enqueue_jobs('[
  {"kind": "NULL", "queue": "q", "depends_on": [1]},
  {"kind": "later", "queue": "q", "run_at": "2999-02-03T04:05:06.789Z"},
  {"kind": "k", "queue": "q", "concurrency_key": "NULL"}]');
SELECT count(*) FROM fenceq.enqueue_each('k', '[1, 2]', 'q');
SELECT job_id, epoch FROM fenceq.claim_job('w', 'q') \gset
SELECT fenceq.renew_job(:job_id, :epoch) > now(), fenceq.checkpoint_job(:job_id, :epoch, '1.5') IS NOT NULL;
SELECT length(idempotency_key), uncertain FROM fenceq.begin_delivery(:job_id, :epoch);
SELECT fenceq.hold_delivery(:job_id, :epoch, 'no answer');
SELECT reason FROM fenceq.explain_job(2);
SELECT fenceq.resolve_delivery(1, true);
SELECT count(fenceq.fail_job(job_id, epoch, 'no', '0')) FROM fenceq.claim_jobs('w', 'q', kinds => ARRAY['NULL']);
SELECT count(fenceq.fail_job(job_id, epoch, 'no')) FROM fenceq.claim_job('w', job_id => 5);
SELECT fenceq.retry_job(5), fenceq.cancel_job(6);
SELECT array_agg(job_id) AS ids, array_agg(epoch) AS epochs FROM fenceq.claim_jobs('w', 'q') \gset
SELECT count(*) FROM fenceq.renew_jobs(:'ids', :'epochs');
SELECT count(*) FROM fenceq.finish_jobs(:'ids', :'epochs');
SELECT fenceq.set_schedule('s', 'k', every => '1 day 1.5 s', queue => 'q');
SELECT extract(epoch FROM every) FROM fenceq.schedules;
SELECT fenceq.advance_schedule(name, revision) FROM fenceq.due_schedules('2 days');
SELECT fenceq.pause_schedule('s'), fenceq.resume_schedule('s');
SELECT count(*) FROM fenceq.maintain();
SELECT count(*) FROM fenceq.find_jobs('q');
SELECT count(*) > 0 FROM fenceq.queue_activity();
SELECT count(*) FROM fenceq.repair();
SELECT concat_ws(' ', kind, state, attempt, args, checkpoint) FROM fenceq.jobs ORDER BY id;
SELECT extract(epoch FROM run_at) FROM fenceq.get_job(3);
