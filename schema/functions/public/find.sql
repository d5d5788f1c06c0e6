-- Paging through jobs: first the live ones, then the ended ones. Nothing here locks or writes a
-- row, and no cost grows with the number of jobs.

CREATE VIEW fenceq.page_row AS
SELECT '{}'::bigint[] AS job_ids,
       NULL::text AS next_cursor
WHERE false;
COMMENT ON VIEW fenceq.page_row IS 'Always empty. Names the columns that find_jobs returns.';
COMMENT ON COLUMN fenceq.page_row.job_ids IS 'The jobs, newest first.';
COMMENT ON COLUMN fenceq.page_row.next_cursor IS
  'Where the search goes on, even after a short or empty page. NULL at the end. Opaque.';

-- The cursor is ID among the live jobs, and ID_MICROSECONDS among the ended ones.
CREATE FUNCTION fenceq.find_jobs(
  queue text = NULL, state text = NULL, kind text = NULL, max_jobs int = 50, after text = NULL,
  tag text = NULL, unique_key text = NULL, concurrency_key text = NULL, search text = NULL,
  error_pattern text = NULL, parent_id bigint = NULL)
RETURNS SETOF fenceq.page_row
LANGUAGE plpgsql STABLE SECURITY DEFINER ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  live_states CONSTANT text[] :=
    '{pending,due,scheduled,running,expired,waiting,uncertain,unfinished}'::text[];
  ended_states CONSTANT text[] := '{done,failed,cancelled}'::text[];
  largest_id CONSTANT bigint := 9223372036854775807;
  filter fenceq.job_filter := (NULL, state, kind, tag, unique_key, concurrency_key, parent_id);
  cursor_parts text[] := regexp_match(after, '^([0-9]{1,19})(?:_([0-9]{1,17}))?$');
  before_id bigint;
  before_time timestamptz;
BEGIN
  filter.queues := CASE WHEN num_nonnulls(tag, unique_key, concurrency_key, search, error_pattern) > 0
                        THEN fenceq.read_queues(queue) ELSE fenceq.seen_queues(queue) END;
  max_jobs := coalesce(max_jobs, 50);
  PERFORM fenceq.check_count('max_jobs', max_jobs);
  PERFORM fenceq.check_that(max_jobs >= 1, 'max_jobs must be at least 1');
  PERFORM fenceq.check_name(n.what, n.name)
  FROM (VALUES ('kind', kind), ('tag', tag), ('unique_key', unique_key),
               ('concurrency_key', concurrency_key), ('search', search)) AS n (what, name)
  WHERE n.name IS NOT NULL;
  PERFORM fenceq.check_that(
    state IS NULL OR state = ANY (live_states || ended_states),
    format('state is %L; it must be one of %s',
           left(state, 255), array_to_string(live_states || ended_states, ', ')));
  PERFORM fenceq.check_that(after IS NULL OR cursor_parts[1]::numeric <= largest_id,
                            'after must be the next_cursor of an earlier page');
  before_id := coalesce(cursor_parts[1]::bigint, largest_id);
  before_time := to_timestamp(0) + cursor_parts[2]::bigint * interval '1 microsecond';

  IF search IS NULL AND error_pattern IS NULL THEN
    RETURN NEXT fenceq.find_page(filter, max_jobs, before_id, before_time);
  ELSE
    RETURN NEXT fenceq.search_page(filter, search, error_pattern, max_jobs, before_id, before_time);
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.find_jobs IS
  'One page of the jobs that match: live jobs, last enqueued first, then ended jobs, last ended '
  'first. With a tag or a parent_id, all are last enqueued first. state may also be due, '
  'scheduled, expired or unfinished. search looks for text in args and errors, and '
  'error_pattern is one from group_dead_letters. A call reads a bounded number of jobs, so a '
  'page may be short: only a NULL next_cursor is the end.';
SELECT fenceq.publish('{monitor,reader,operator}', 'find_jobs');
