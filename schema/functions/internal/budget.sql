-- Work that can be left for a later call is done in steps, with this question between them. The
-- call then commits what it has done, where a statement_timeout would have rolled all of it back.

CREATE FUNCTION fenceq.out_of_time() RETURNS boolean
LANGUAGE sql
RETURN current_setting('statement_timeout') <> '0'
   AND clock_timestamp() - statement_timestamp()
       >= current_setting('statement_timeout')::interval / 2;
COMMENT ON FUNCTION fenceq.out_of_time IS
  'Internal. True once half of the session''s statement_timeout has passed, if it has one.';

CREATE FUNCTION fenceq.stored_bytes(job fenceq.live_job) RETURNS int LANGUAGE sql STABLE
RETURN pg_column_size((job).args) + coalesce(pg_column_size((job).metadata), 0)
     + coalesce(pg_column_size((job).checkpoint), 0);
COMMENT ON FUNCTION fenceq.stored_bytes IS
  'Internal. The size of the job''s payload as it is stored, found without reading it.';

CREATE FUNCTION fenceq.is_bulky(job fenceq.live_job) RETURNS boolean LANGUAGE sql STABLE
RETURN fenceq.stored_bytes(job) > 1500
    OR coalesce(pg_column_compression((job).args), pg_column_compression((job).metadata),
                pg_column_compression((job).checkpoint)) IS NOT NULL;
COMMENT ON FUNCTION fenceq.is_bulky IS
  'Internal. Whether the job''s payload is large or compressed, and so worth measuring.';

CREATE FUNCTION fenceq.within_bytes(jobs tid[]) RETURNS tid[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
  bytes int := 0;
  job record;
BEGIN
  IF cardinality(jobs) <= 16 THEN
    RETURN jobs;
  END IF;
  -- This pass, in any order, costs a third of the next.
  IF NOT EXISTS (SELECT FROM fenceq.live_job j WHERE j.ctid = ANY (jobs) AND fenceq.is_bulky(j)) THEN
    RETURN jobs;
  END IF;
  FOR job IN
    SELECT i.n, j.args, j.metadata, j.checkpoint
    FROM unnest(jobs) WITH ORDINALITY AS i (job, n) JOIN fenceq.live_job j ON j.ctid = i.job
    WHERE fenceq.is_bulky(j)
    ORDER BY i.n
  LOOP
    bytes := bytes + pg_column_size(jsonb_build_array(job.args, job.metadata, job.checkpoint));
    IF bytes >= 16 * 1048576 THEN
      RETURN jobs[:job.n];
    END IF;
  END LOOP;
  RETURN jobs;
END $$;
COMMENT ON FUNCTION fenceq.within_bytes IS
  'Internal. The first of the jobs, up to the one with which their payloads reach 16 MiB. '
  'Up to 16 jobs are not measured.';
