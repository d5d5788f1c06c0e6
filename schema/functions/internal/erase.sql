-- Deleting ended jobs with all that is stored about them, for pruning and for delete_job.

CREATE FUNCTION fenceq.erase_jobs(job_rows tid[]) RETURNS int
LANGUAGE plpgsql AS $$
DECLARE
  key_rows tid[];
  ids bigint[];
BEGIN
  WITH deleted AS (
    DELETE FROM fenceq.ended_job j WHERE j.ctid = ANY (job_rows) RETURNING j.id, j.kind, j.unique_key
  ), their_keys AS (
    SELECT locked.ctid
    FROM deleted d, LATERAL (
      SELECT k.ctid FROM fenceq.job_key k
      WHERE k.kind = d.kind AND k.unique_key = d.unique_key AND k.job_id = d.id
      FOR UPDATE SKIP LOCKED
    ) locked
    WHERE d.unique_key IS NOT NULL
  )
  SELECT ARRAY(SELECT d.id FROM deleted d), ARRAY(SELECT k.ctid FROM their_keys k)
  INTO ids, key_rows;

  DELETE FROM fenceq.job_key k WHERE k.ctid = ANY (key_rows);
  DELETE FROM fenceq.past_claim c WHERE c.job_id = ANY (ids);
  DELETE FROM fenceq.lost_lease l WHERE l.job_id = ANY (ids);
  DELETE FROM fenceq.delivery d WHERE d.job_id = ANY (ids);
  DELETE FROM fenceq.dependency d WHERE d.job_id = ANY (ids);
  DELETE FROM fenceq.job_tag t WHERE t.job_id = ANY (ids);
  PERFORM fenceq.delete_workflows(ids);
  RETURN cardinality(ids);
END $$;
COMMENT ON FUNCTION fenceq.erase_jobs IS
  'Internal. Deletes locked, ended jobs with all that belongs to them, and returns how many.';

CREATE FUNCTION fenceq.check_erasable(job_id bigint, state text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  others text;
BEGIN
  PERFORM fenceq.settle_dependents(ARRAY[job_id]);
  IF (fenceq.next_dependencies(ARRAY[job_id])).edges IS NOT NULL THEN
    others := 'dependents';
  ELSIF state = 'cancelled' AND (fenceq.progress_of(job_id)).unfinished > 0 THEN
    others := 'children';
  ELSE
    RETURN;
  END IF;
  RAISE object_in_use USING
    MESSAGE = format('the end of job %s has not reached all its %s yet', job_id, others),
    HINT = 'Claims and maintain() carry that on. Try again in a moment.';
END $$;
COMMENT ON FUNCTION fenceq.check_erasable IS
  'Internal. Raises 55006 if other jobs have yet to learn of this one''s end, from its row.';

CREATE FUNCTION fenceq.forget_key(queue text, key text) RETURNS void
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
BEGIN
  IF key IS NULL OR fenceq.first_of_key(queue, key) IS NOT NULL OR NOT (
       EXISTS (SELECT FROM fenceq.key_turn t WHERE t.concurrency_key = key)
       OR EXISTS (SELECT FROM fenceq.watched_key w WHERE w.queue = queue AND w.concurrency_key = key)
       OR EXISTS (SELECT FROM fenceq.limit_change c WHERE c.queue = queue AND c.concurrency_key = key))
  THEN
    RETURN;
  END IF;
  -- As a claim does: no other is open, and above READ COMMITTED none has been missed.
  PERFORM fenceq.take_turn(queue);
  PERFORM FROM fenceq.queue_setting s WHERE s.name = queue FOR UPDATE;
  IF fenceq.first_of_key(queue, key) IS NULL THEN
    DELETE FROM fenceq.key_turn t WHERE t.concurrency_key = key AND t.queue = queue;
    DELETE FROM fenceq.watched_key w WHERE w.queue = queue AND w.concurrency_key = key;
    UPDATE fenceq.limit_change c SET concurrency_key = ''
    WHERE c.queue = queue AND c.concurrency_key = key;
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.forget_key IS
  'Internal. Deletes what claims have noted of a concurrency key, if the queue has no live job of it.';
