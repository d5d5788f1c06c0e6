-- A day of a busy system, for BenchmarkPages. :ended is the number of ended jobs.
SET search_path = fenceq;

-- They are spread over 24 hours and ten queues. 2% are dead letters, each with an error of its own,
-- and 10% had an earlier claim. Job 1 is both.
INSERT INTO ended_job (id, run_at, created_at, started_at, finished_at, ended_by, epoch, attempt, max_attempts,
                       priority, queue, kind, state, outcome, owner, args, concurrency_key, last_error)
SELECT nextval('job_id_seq'), at, at, at, at, pg_current_xact_id(), 2, 1 + (i % 100 < 10)::int, 2,
       0, 'queue' || i % 10, 'kind' || i % 7, CASE WHEN dead THEN 'failed' ELSE 'done' END,
       CASE WHEN dead THEN 'failed' ELSE 'finished' END, 'worker', jsonb_build_object('order', i, 'token', md5(i::text)),
       'customer' || i % 1000,
       CASE WHEN dead THEN format('charge order %s: dial tcp 10.0.0.7:443: %s', i,
                                  ('{connection refused,no route to host,i/o timeout}'::text[])[1 + i / 500 % 3]) END
FROM generate_series(1, :ended) i, LATERAL (SELECT now() - interval '24 h' * (1 - i::float / :ended), i % 500 < 10) x (at, dead);

INSERT INTO past_claim (job_id, epoch, started_at, ended_at, attempt, queue, owner, outcome, error)
SELECT id, 1, started_at, started_at, 1, queue, owner, CASE WHEN id % 300 < 100 THEN 'expired' ELSE 'failed' END, 'connection refused'
FROM ended_job WHERE attempt = 2 ORDER BY id;

INSERT INTO lost_lease (job_id, epoch, noticed_at, taken_over, queue)
SELECT job_id, epoch, ended_at, true, queue FROM past_claim WHERE outcome = 'expired' ORDER BY job_id;

INSERT INTO job_tag (job_id, tag, queue)
SELECT job_id, tag, queue FROM past_claim, unnest(ARRAY['order:' || job_id, 'common']) tag;

INSERT INTO action_record (at, job_id, queue, role, actor, action)
SELECT ended_at, job_id, queue, 'ops', 'ada', 'retry_job' FROM past_claim WHERE job_id % 500 < 10;

SELECT count(enqueue_job('kind' || i % 7, jsonb_build_object('order', :ended + i), 'queue' || i % 10))
FROM generate_series(1, :ended / 50) i;

DO $$
DECLARE
  workflow bigint := enqueue_job('workflow', queue => 'queue0');
  claim bigint := (claim_job('worker', lease => '1 h', job_id => workflow)).epoch;
BEGIN
  PERFORM save_step(workflow, claim, 'step' || i, to_jsonb(i)) FROM generate_series(1, 200) i;
  PERFORM enqueue_job('child', jsonb_build_object('order', i), 'queue0', parent_id => workflow)
  FROM generate_series(1, :ended / 500) i;
END $$;

SELECT set_schedule('schedule' || i, 'kind0', every => '1 h') FROM generate_series(1, 10) i;

SELECT report_worker('worker' || i, ARRAY['queue' || i % 10], '{kind0,kind1,kind2,kind3,kind4,kind5,kind6}', 'v1', 3, 10)
FROM generate_series(1, 1000) i;
UPDATE worker_report SET seen_at = now() + interval '1 h'; -- live for the whole run
RESET search_path;
