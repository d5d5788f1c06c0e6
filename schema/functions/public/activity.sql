-- How much each queue has done lately. No counters are kept: the figures are read from history,
-- at a cost that does not grow with its length.

CREATE VIEW fenceq.activity_row AS
SELECT ''::text AS queue,
       now()::timestamptz AS bucket_start,
       0::bigint AS done,
       0::bigint AS failed,
       0::bigint AS takeovers,
       false::boolean AS estimated
WHERE false;
COMMENT ON VIEW fenceq.activity_row IS
  'Always empty. Names the columns that queue_activity returns.';
COMMENT ON COLUMN fenceq.activity_row.queue IS 'The queue.';
COMMENT ON COLUMN fenceq.activity_row.bucket_start IS
  'When the bucket begins. The last one is still filling.';
COMMENT ON COLUMN fenceq.activity_row.done IS 'Jobs that ended as done.';
COMMENT ON COLUMN fenceq.activity_row.failed IS
  'Attempts that reported a failure, retried or not, or whose lease ran out with no takeover to follow.';
COMMENT ON COLUMN fenceq.activity_row.takeovers IS
  'Claims that took over a job whose lease had run out.';
COMMENT ON COLUMN fenceq.activity_row.estimated IS
  'True if there were too many to count, so that the figures come from a sample.';

CREATE FUNCTION fenceq.queue_activity(
  bucket interval = '1 min', buckets int = 60, queue text = NULL, until timestamptz = NULL)
RETURNS SETOF fenceq.activity_row
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  queues text[] := fenceq.seen_queues(queue);
  since timestamptz;
BEGIN
  buckets := coalesce(buckets, 60);
  -- In seconds, so that a day is 24 hours in every time zone.
  bucket := extract(epoch FROM coalesce(bucket, '1 min')) * interval '1 s';
  PERFORM fenceq.check_that(bucket BETWEEN '1 s' AND '31 days',
                            'bucket must be from 1 second to 31 days');
  PERFORM fenceq.check_that(buckets BETWEEN 1 AND 1000, 'buckets must be from 1 to 1000');
  PERFORM fenceq.check_time('until', until);

  IF queues IS NULL THEN
    queues := fenceq.queues_with_history();
  ELSE
    queues := ARRAY(SELECT DISTINCT unnest(queues)); -- two kinds of access may name one queue
  END IF;
  until := coalesce(until, date_bin(bucket, statement_timestamp(), to_timestamp(0)) + bucket);
  since := until - bucket * buckets;

  RETURN QUERY
  WITH counts AS (
    SELECT e.*
    FROM unnest('{fenceq.ended_job,fenceq.past_claim,fenceq.lost_lease}'::regclass[]) source,
         fenceq.count_events(source, queues, since, bucket, buckets) e
  )
  SELECT c.queue, c.bucket_start,
         sum(c.done)::bigint, sum(c.failed)::bigint, sum(c.takeovers)::bigint, bool_or(c.estimated)
  FROM counts c
  GROUP BY c.queue, c.bucket_start
  ORDER BY c.queue, c.bucket_start;
END $$;
COMMENT ON FUNCTION fenceq.queue_activity IS
  'Jobs done, failed attempts and takeovers in each of the latest buckets of time, by queue and '
  'oldest first. A queue with no activity in any of them is left out. Pruned jobs are not counted. '
  'The last bucket ends at until, or by default at the next round time.';
SELECT fenceq.publish('{monitor,reader,operator}', 'queue_activity');
