-- The application whose jobs the tests run. The args of each job say how it must end:
--   ends      its last state; done, if not given
--   attempts  how many attempts it uses in all; 1, if not given
--   after     a job that must have ended before it starts

CREATE TABLE effect (job_id bigint, at timestamptz DEFAULT clock_timestamp(), role name DEFAULT current_user);

-- While this has a row, each job of the queues load-* enqueues its successor.
CREATE TABLE keep_busy ();

CREATE FUNCTION take_effect(job_id bigint, kind text, queue text, args jsonb) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO public.effect VALUES (job_id);
  IF queue LIKE 'load-%' AND EXISTS (SELECT FROM public.keep_busy) THEN
    PERFORM fenceq.enqueue_job(kind, args, queue, concurrency_key => args ->> 'key', depends_on => ARRAY[job_id]);
    -- These kinds write nothing, so they cannot enqueue their own successors.
    IF kind = 'write' THEN
      PERFORM fenceq.enqueue_job(other, '{}', queue) FROM unnest('{batched,send,send in doubt}'::text[]) other;
    END IF;
  END IF;
END $$;

GRANT SELECT, INSERT ON effect, keep_busy TO PUBLIC;
