-- Does what the jobs of fill.sql wait for, with the claims that were made there.
DO $$
BEGIN
  ASSERT (SELECT count(*) = 3 AND bool_and(id = fenceq.enqueue_job(kind, queue => queue, unique_key => unique_key))
          FROM fenceq.jobs WHERE queue = 'plain' AND unique_key IS NOT NULL), 'the unique keys are still held';
  ASSERT (SELECT uncertain FROM fenceq.queues WHERE queue = 'plain') = 1, 'the delivery is still held';
  ASSERT (SELECT due FROM fenceq.queues WHERE queue = 'paused') = 1, 'the queue is still paused';

  PERFORM fenceq.finish_job(job_id, epoch), take_effect(job_id, 'write', 'plain', '{}')
  FROM claim WHERE name IN ('running', 'renewed', 'holds its key', 'first and running');
  PERFORM fenceq.fail_job(job_id, epoch, 'for good', permanent => true) FROM claim WHERE name = 'doomed';
  PERFORM fenceq.resolve_delivery(job_id, delivered => false) FROM claim WHERE name = 'uncertain';
  PERFORM fenceq.retry_job(job_id) FROM claim WHERE name = 'revived';
  PERFORM fenceq.retry_job(id) FROM fenceq.jobs WHERE state = 'pending' AND run_at > now() + '1 h';
  PERFORM fenceq.resume_queue('paused'), fenceq.resume_schedule('often');
END $$;
