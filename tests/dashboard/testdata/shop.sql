-- A shop's queues on a bad night, for screenshots. Job 1 is a workflow, and job 2 an uncertain delivery.
SET search_path = fenceq;
SELECT setseed(0.5);

DO $$
DECLARE
  workflow bigint := enqueue_job('fulfil_order', '{"order": 48213, "items": 6}', 'orders', tags => '{order:48213}');
  delivery bigint := enqueue_job('webhook', '{"url": "https://partner.example/hooks", "order": 48213}', 'webhooks', tags => '{order:48213}');
  e bigint;
  job bigint;
BEGIN
  e := (claim_job('web-2:311', lease => '1 h', job_id => workflow)).epoch;
  PERFORM save_step(workflow, e, 'reserve stock', '{"warehouse": "Leeds"}'), save_step(workflow, e, 'charge card', '{"charge": "ch_81f2"}');
  FOR n IN 1..6 LOOP
    job := enqueue_job('ship_parcel', jsonb_build_object('order', 48213, 'parcel', n), 'shipping', parent_id => workflow);
    IF n <= 3 THEN
      PERFORM finish_job(job_id, epoch) FROM claim_job('web-1:204', job_id => job);
    ELSIF n = 4 THEN
      PERFORM fail_job(job_id, epoch, 'the carrier does not serve this postcode', permanent => true) FROM claim_job('web-1:204', job_id => job);
    END IF;
  END LOOP;
  PERFORM await_signal(workflow, e, 'delivery', 'delivered', '3 days');

  PERFORM set_config('fenceq.actor', 'ada', true);
  e := (claim_job('web-1:204', job_id => delivery)).epoch;
  PERFORM begin_delivery(delivery, e);
  PERFORM hold_delivery(delivery, e, 'no answer in 30 s');
  PERFORM resolve_delivery(delivery, false);
  e := (claim_job('web-2:311', job_id => delivery)).epoch;
  PERFORM begin_delivery(delivery, e);
  PERFORM hold_delivery(delivery, e, 'connection reset by peer');
  PERFORM pause_queue('exports'), set_queue_limits('mail', max_running => 20);
END $$;

SELECT count(enqueue_job('send_receipt', jsonb_build_object('order', 48000 + i), 'mail', run_at => now() - i * interval '400 ms'))
FROM generate_series(1, 1840) i;
SELECT count(enqueue_job('export_csv', queue => 'exports')) FROM generate_series(1, 12);
SELECT count(enqueue_job('remind', queue => 'reminders', delay => '1 day')) FROM generate_series(1, 340);
SELECT count(enqueue_job('resize', queue => q)) FROM unnest('{images,search,billing}'::text[]) q, generate_series(1, 7);
SELECT count(*) FROM claim_jobs('mailer-1:88', 'mail', max_jobs => 20, lease => '1 h');
SELECT count(*) FROM unnest('{images,search,billing}'::text[]) q, claim_jobs('web-1:204', q, max_jobs => 5, lease => '1 h');

INSERT INTO ended_job (id, run_at, created_at, started_at, finished_at, ended_by, epoch, attempt, max_attempts,
                       priority, queue, kind, state, outcome, owner, args, last_error)
SELECT nextval('job_id_seq'), at, at, at, at, pg_current_xact_id(), 2, CASE WHEN error IS NULL THEN 1 ELSE 20 END, 20, 0, queue, kind,
       CASE WHEN error IS NULL THEN 'done' ELSE 'failed' END, CASE WHEN error IS NULL THEN 'finished' ELSE 'failed' END,
       'web-1:204', jsonb_build_object('order', 40000 + i), format(error, 40000 + i)
FROM (VALUES
  ('mail', 'send_receipt', 2600, NULL), ('orders', 'fulfil_order', 900, NULL), ('images', 'resize', 1500, NULL),
  ('search', 'reindex', 2100, NULL), ('billing', 'charge', 640, NULL), ('webhooks', 'webhook', 1200, NULL), ('shipping', 'ship_parcel', 700, NULL),
  ('billing', 'charge', 37, 'charge order %s: the gateway answered 503'), ('billing', 'refund', 4, 'order %s has no payment')
) source (queue, kind, jobs, error), generate_series(1, jobs) i,
  LATERAL (SELECT now() - interval '1 h' * CASE WHEN error IS NULL THEN random() ^ 1.15 ELSE random() / 4 END + i * interval '0') t (at);

INSERT INTO past_claim (job_id, epoch, started_at, ended_at, attempt, queue, owner, outcome, error)
SELECT id, 1, started_at, started_at, 1, queue, owner, CASE WHEN id % 900 = 0 THEN 'expired' ELSE 'failed' END, 'timed out'
FROM ended_job WHERE id > 100 AND (state = 'failed' OR id % 75 = 0);

SELECT report_worker('mailer-1:88', '{mail}', '{send_receipt}', 'v2.14.0', 20, 20),
       report_worker('mailer-2:91', '{mail}', '{send_receipt}', 'v2.13.2', 20, 20),
       report_worker('web-1:204', '{orders,shipping,webhooks,images,search,billing}', '{fulfil_order,ship_parcel,webhook,resize,reindex,charge,refund}', 'v2.14.0', 15, 50),
       report_worker('web-2:311', '{orders,shipping,webhooks,reminders}', NULL, 'v2.14.0', 0, 50),
       report_worker('batch-1:17', '{exports}', '{export_csv}', 'v2.13.2', 0, 4, stopped => true);
UPDATE worker_report SET started_at = now() - interval '26 h' * random();
UPDATE worker_report SET started_at = now() - interval '2 d', seen_at = now() - interval '13 min' WHERE worker = 'mailer-2:91';

SELECT set_schedule('nightly-report', 'report', cron => '0 3 * * *', time_zone => 'Europe/Berlin', queue => 'exports'),
       set_schedule('sync-stock', 'reindex', every => '5 min', queue => 'search', unique_key => 'sync-stock'),
       set_schedule('odd-minutes', 'reindex', queue => 'search', cron => (SELECT string_agg(m::text, ',') FROM generate_series(1, 59, 2) m) || ' * * * *');
UPDATE timetable SET next_tick = now() - interval '1 s', due_at = now() - interval '1 s' WHERE name <> 'nightly-report';
SELECT count(*) FROM fire_schedules();
UPDATE timetable SET next_tick = now() - interval '1 s', due_at = now() - interval '1 s' WHERE name = 'sync-stock';
SELECT count(*) FROM fire_schedules();
RESET search_path;
