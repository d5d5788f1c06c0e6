-- What the caller may look at. Every access but worker sees that a queue's jobs exist, and every
-- access but worker and monitor also reads their payloads.

CREATE VIEW fenceq.caller_sight AS
SELECT coalesce(bool_or(a.queue IS NULL), false)::boolean AS sees_all,
       coalesce(array_agg(a.queue), '{}')::text[] AS sees,
       coalesce(bool_or(a.queue IS NULL AND a.access <> 'monitor'), false)::boolean AS reads_all,
       coalesce(array_agg(a.queue) FILTER (WHERE a.access <> 'monitor'), '{}')::text[] AS reads
FROM fenceq.caller_grant a
WHERE a.access <> 'worker';
COMMENT ON VIEW fenceq.caller_sight IS
  'Private. One row: what the views show to the session''s role.';
COMMENT ON COLUMN fenceq.caller_sight.sees_all IS 'True if it sees the jobs of every queue.';
COMMENT ON COLUMN fenceq.caller_sight.sees IS 'The queues whose jobs it sees otherwise.';
COMMENT ON COLUMN fenceq.caller_sight.reads_all IS 'True if it sees the payloads of every queue.';
COMMENT ON COLUMN fenceq.caller_sight.reads IS 'The queues whose payloads it sees otherwise.';

CREATE FUNCTION fenceq.seen_queues(queue text) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
  sight record;
BEGIN
  SELECT s.sees_all, s.sees INTO sight FROM fenceq.caller_sight s;
  IF queue IS NULL THEN
    IF sight.sees_all THEN
      RETURN NULL;
    END IF;
    RETURN sight.sees;
  END IF;

  PERFORM fenceq.check_name('queue', queue);
  IF NOT sight.sees_all AND queue COLLATE "C" <> ALL (sight.sees) THEN
    PERFORM fenceq.check_access('monitor', queue); -- raises, and names the least access that helps
  END IF;
  RETURN ARRAY[queue];
END $$;
COMMENT ON FUNCTION fenceq.seen_queues IS
  'Internal. That queue, or for NULL those that the caller may see, where NULL is every queue. '
  'Raises 42501 for a queue that it may not see.';

CREATE FUNCTION fenceq.read_queues(queue text) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
  sight record;
BEGIN
  SELECT s.reads_all, s.reads INTO sight FROM fenceq.caller_sight s;
  IF sight.reads_all THEN
    RETURN fenceq.seen_queues(queue);
  ELSIF queue COLLATE "C" = ANY (sight.reads) THEN
    RETURN ARRAY[queue];
  ELSIF queue IS NOT NULL THEN
    PERFORM fenceq.check_access('reader', queue); -- raises, and names the least access that helps
  ELSIF sight.reads = '{}' THEN
    RAISE insufficient_privilege USING
      MESSAGE = 'tags, keys and text are payload: a search by them needs reader access';
  END IF;
  RETURN sight.reads;
END $$;
COMMENT ON FUNCTION fenceq.read_queues IS
  'Internal. seen_queues for the queues whose payloads the caller may read.';

-- A view runs functions with its reader's rights, so this repeats may_run in place of calling it.
CREATE VIEW fenceq.job_timing AS
SELECT j.id, j.queue, j.kind, j.state, j.run_at, j.lease_until, j.waiting_step, j.unique_key,
       j.concurrency_key,
       (j.run_at <= statement_timestamp()
        AND (j.state = 'pending'
             OR j.state = 'waiting' AND (j.hidden_until IS NULL OR j.parked IS TRUE)))::boolean AS is_due
FROM fenceq.live_job j;
COMMENT ON VIEW fenceq.job_timing IS 'Private. Live jobs, and whether their time has come.';
COMMENT ON COLUMN fenceq.job_timing.is_due IS 'True if its run_at or its wait''s deadline has come.';
SELECT fenceq.copy_comments('fenceq.job_timing', 'fenceq.live_job');
