-- The calls that take many jobs. Each node gets its part, in the order of the nodes.

CREATE OR REPLACE FUNCTION fenceq_citus.cancel_jobs(job_ids bigint[], revisions text[]) RETURNS bigint[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  part record;
  answer text;
  cancelled bigint[] := '{}';
BEGIN
  -- The function itself judges arguments that cannot be split.
  IF coalesce(cardinality(job_ids), 0) = 0 OR cardinality(revisions) <> cardinality(job_ids) THEN
    RETURN fenceq_local.cancel_jobs(job_ids, revisions);
  END IF;
  FOR part IN
    SELECT fenceq_citus.node_of_job(j.id) AS node, array_agg(j.id) AS ids, array_agg(j.revision) AS revisions
    FROM unnest(job_ids, revisions) AS j (id, revision) GROUP BY 1 ORDER BY 1
  LOOP
    answer := fenceq_citus.call_on(part.node, 'cancel_jobs', ARRAY[part.ids::text, part.revisions::text]);
    cancelled := cancelled || answer::bigint[];
  END LOOP;
  RETURN cancelled;
END $$;

CREATE OR REPLACE FUNCTION fenceq_citus.enqueue_jobs(jobs jsonb)
RETURNS TABLE (job_id bigint, duplicate boolean)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  part record;
  places bigint[] := '{}';
  answers text[] := '{}';
BEGIN
  -- The function itself judges arguments that cannot be split.
  IF jsonb_typeof(jobs) IS DISTINCT FROM 'array' OR NOT jobs @? '$[*].distribution_key' OR jobs @? '$[10000]' THEN
    RETURN QUERY SELECT * FROM fenceq_local.enqueue_jobs(jobs);
    RETURN;
  END IF;
  FOR part IN
    SELECT CASE WHEN j.job ->> 'distribution_key' IS NULL THEN fenceq_citus.this_node()
                ELSE fenceq_citus.node_of_key(j.job ->> 'distribution_key') END AS node,
           jsonb_agg(j.job ORDER BY j.place) AS jobs, array_agg(j.place ORDER BY j.place) AS places
    FROM jsonb_array_elements(jobs) WITH ORDINALITY AS j (job, place) GROUP BY 1 ORDER BY 1
  LOOP
    places := places || part.places;
    answers := answers || ARRAY(SELECT * FROM fenceq_citus.call_on(part.node, 'enqueue_jobs', ARRAY[part.jobs::text]));
  END LOOP;
  RETURN QUERY SELECT (a.answer::fenceq.enqueued_row).* FROM unnest(answers, places) AS a (answer, place) ORDER BY a.place;
END $$;
