-- The search of find_jobs. No index helps it, so it reads the jobs that pass the other filters.

CREATE FUNCTION fenceq.search_page(
  f fenceq.job_filter, search text, pattern text, want int, before_id bigint, before timestamptz)
RETURNS fenceq.page_row
LANGUAGE plpgsql STABLE AS $$
DECLARE
  max_jobs CONSTANT int := 10000;
  max_bytes CONSTANT int := 16 * 1048576;
  candidates fenceq.page_row := fenceq.find_page(f, max_jobs, before_id, before);
  plain text COLLATE "C" := lower(search COLLATE "default");
  -- Within the text of args, a quote or a line break is escaped.
  escaped text COLLATE "C" := substr(left(to_jsonb(plain)::text, -1), 2);
  matches bigint[] := '{}'::bigint[];
  bytes int := 0;
  job record;
BEGIN
  FOR job IN
    SELECT j.* FROM unnest(candidates.job_ids) c, LATERAL (
      SELECT a.id, a.finished_at,
             CASE WHEN pattern IS NOT NULL THEN fenceq.error_head(a.last_error) END AS head,
             CASE WHEN search IS NULL THEN '' ELSE lower(a.args::text) END AS args,
             CASE WHEN search IS NULL THEN '' ELSE lower(concat_ws(E'\n', a.last_error, (
               SELECT string_agg(e.error, E'\n')
               FROM (SELECT p.error FROM fenceq.past_claim p
                     WHERE p.job_id = a.id ORDER BY p.epoch DESC LIMIT 20) e))) END AS errors
      FROM fenceq.any_job a WHERE a.id = c LIMIT 1) j
  LOOP
    IF (pattern IS NULL OR fenceq.error_pattern(job.head) = pattern COLLATE "C")
       AND (search IS NULL OR strpos(job.args, plain) > 0 OR strpos(job.args, escaped) > 0
            OR strpos(job.errors, plain) > 0) THEN
      matches := matches || job.id;
    END IF;
    bytes := bytes + octet_length(job.args) + octet_length(job.errors);
    IF cardinality(matches) = want OR bytes >= max_bytes OR fenceq.out_of_time() THEN
      IF job.finished_at IS NULL OR f.tag IS NOT NULL OR f.parent_id IS NOT NULL THEN
        RETURN (matches, job.id::text);
      END IF;
      RETURN (matches, fenceq.ended_cursor(job.id, job.finished_at));
    END IF;
  END LOOP;
  RETURN (matches, candidates.next_cursor);
END $$;
COMMENT ON FUNCTION fenceq.search_page IS
  'Internal. find_page for the jobs that have that text, in any case, in their args or their last '
  '20 errors, and whose last error has that pattern. A NULL matches every job.';
