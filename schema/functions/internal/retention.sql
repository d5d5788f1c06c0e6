-- Pruning history. Any number of callers may prune at once: each skips the rows that another holds.
--
-- A task goes through its table in a lap. A call that runs out of budget or time leaves a bookmark,
-- and the next call goes on from there. So rows that must stay never hide the rows behind them.

CREATE FUNCTION fenceq.check_ended_state(state text) RETURNS boolean
LANGUAGE sql STABLE
RETURN fenceq.check_that(state IN ('done', 'failed', 'cancelled'),
                         'state must be done, failed or cancelled');
COMMENT ON FUNCTION fenceq.check_ended_state IS
  'Internal. True, or raises unless a job can end in that state.';

CREATE FUNCTION fenceq.retention_of(queue text, state text) RETURNS interval
LANGUAGE sql STABLE
RETURN coalesce(
  (SELECT r.keep FROM fenceq.retention r
   WHERE r.queue = retention_of.queue AND r.state = retention_of.state),
  CASE state WHEN 'failed' THEN interval '30 days' ELSE interval '7 days' END);
COMMENT ON FUNCTION fenceq.retention_of IS
  'Internal. How long the queue keeps jobs that ended in that state.';

-- SELECT DISTINCT queue, state would read all of history. This skips through the index
-- ended_job_age instead, from each pair to the one before it.
CREATE VIEW fenceq.history_group AS
WITH RECURSIVE pairs AS (
  (SELECT j.queue, j.state FROM fenceq.ended_job j ORDER BY j.queue DESC, j.state DESC LIMIT 1)
  UNION ALL
  SELECT previous.queue, previous.state
  FROM pairs p, LATERAL (
    SELECT j.queue, j.state FROM fenceq.ended_job j
    WHERE (j.queue, j.state) < (p.queue, p.state)
    ORDER BY j.queue DESC, j.state DESC LIMIT 1
  ) previous
)
SELECT p.queue::text AS queue, p.state::text AS state FROM pairs p;
COMMENT ON VIEW fenceq.history_group IS
  'Private. Each queue and state that has ended jobs, for one index probe each.';
SELECT fenceq.copy_comments('fenceq.history_group', 'fenceq.ended_job');

-- The inner subquery is not a join, so that the planner cannot start from live_job.
CREATE FUNCTION fenceq.is_needed(job_id bigint) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (
  SELECT FROM fenceq.dependency d
  WHERE d.depends_on = is_needed.job_id
    AND (SELECT true FROM fenceq.live_job j WHERE j.id = d.job_id));
COMMENT ON FUNCTION fenceq.is_needed IS
  'Internal. Whether a job that has not ended depends on this one, and may yet read its result.';

CREATE FUNCTION fenceq.save_bookmark(mark fenceq.bookmark) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
  IF NOT pg_try_advisory_xact_lock(1717920779, hashtext(mark.task)) THEN
    RETURN false;
  END IF;
  DELETE FROM fenceq.bookmark b WHERE b.task = mark.task;
  IF mark.queue IS NULL THEN
    RETURN false;
  END IF;
  INSERT INTO fenceq.bookmark SELECT (mark).*;
  RETURN true;
END $$;
COMMENT ON FUNCTION fenceq.save_bookmark IS
  'Internal. Records where a task goes on, unless another open transaction has. A NULL queue ends '
  'the lap. True if it has left a bookmark.';

CREATE FUNCTION fenceq.delete_jobs(job_rows tid[]) RETURNS int
LANGUAGE plpgsql AS $$
BEGIN
  job_rows := ARRAY(
    SELECT j.ctid FROM fenceq.ended_job j WHERE j.ctid = ANY (job_rows) FOR UPDATE SKIP LOCKED);
  -- Ask is_needed again now that the rows are locked: a dependent may have committed meanwhile.
  RETURN fenceq.erase_jobs(ARRAY(
    SELECT j.ctid FROM fenceq.ended_job j WHERE j.ctid = ANY (job_rows) AND NOT fenceq.is_needed(j.id)));
END $$;
COMMENT ON FUNCTION fenceq.delete_jobs IS
  'Internal. Erases those of the ended jobs that nobody holds or needs, and returns how many.';

CREATE FUNCTION fenceq.trim_job(job_row tid, max_rows int) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  locked_id bigint;
  part record;
  parts tid[] := '{}'::tid[];
  rows int := 0;
  last_table text;
BEGIN
  SELECT j.id INTO locked_id FROM fenceq.ended_job j WHERE j.ctid = job_row FOR UPDATE SKIP LOCKED;
  FOR part IN SELECT * FROM fenceq.job_part p WHERE p.job_id = locked_id LIMIT max_rows LOOP
    EXIT WHEN rows >= max_rows OR part.in_table <> last_table;
    last_table := part.in_table;
    parts := parts || part.place;
    rows := rows + part.rows;
  END LOOP;
  IF last_table IN ('saved_step', 'unread_signal') THEN
    -- A retry would repeat the steps that are gone. The write is for one with an older snapshot.
    INSERT INTO fenceq.half_pruned_job VALUES (locked_id) ON CONFLICT DO NOTHING;
    UPDATE fenceq.ended_job j SET attempt = j.attempt WHERE j.ctid = job_row;
  END IF;
  CASE last_table
    WHEN 'past_claim' THEN DELETE FROM fenceq.past_claim p WHERE p.ctid = ANY (parts);
    WHEN 'lost_lease' THEN DELETE FROM fenceq.lost_lease p WHERE p.ctid = ANY (parts);
    WHEN 'saved_step' THEN DELETE FROM fenceq.saved_step p WHERE p.ctid = ANY (parts);
    WHEN 'unread_signal' THEN DELETE FROM fenceq.unread_signal p WHERE p.ctid = ANY (parts);
    ELSE RETURN false;
  END CASE;
  RETURN true;
END $$;
COMMENT ON FUNCTION fenceq.trim_job IS
  'Internal. Deletes some parts of an ended job that has too many to delete in one step. False if '
  'another transaction holds the job.';

-- A large value is stored as one row for each 2,000 bytes. pg_column_size does not read them.
CREATE FUNCTION fenceq.stored_rows(bytes int) RETURNS int
LANGUAGE sql IMMUTABLE
RETURN coalesce(bytes, 0) / 2000;
COMMENT ON FUNCTION fenceq.stored_rows IS
  'Internal. How many extra rows PostgreSQL uses for a value of that pg_column_size.';

CREATE VIEW fenceq.job_part AS
SELECT c.job_id, 'past_claim'::text AS in_table, c.ctid::tid AS place,
       (1 + fenceq.stored_rows(pg_column_size(c.error)))::int AS rows
FROM fenceq.past_claim c
UNION ALL
SELECT l.job_id, 'lost_lease', l.ctid, 1 FROM fenceq.lost_lease l
UNION ALL
SELECT s.job_id, 'unread_signal', s.ctid, 1 + fenceq.stored_rows(pg_column_size(s.payload))
FROM fenceq.unread_signal s
UNION ALL
SELECT s.job_id, 'saved_step', s.ctid, 1 + fenceq.stored_rows(pg_column_size(s.result))
FROM fenceq.saved_step s;
COMMENT ON VIEW fenceq.job_part IS 'Private. The rows of which one job can have many and large ones.';
COMMENT ON COLUMN fenceq.job_part.job_id IS 'The job.';
COMMENT ON COLUMN fenceq.job_part.in_table IS 'The table that holds the row.';
COMMENT ON COLUMN fenceq.job_part.place IS 'The row.';
COMMENT ON COLUMN fenceq.job_part.rows IS 'What it costs to delete.';

-- A parent is kept as long as any child of it, so that a cancel finds all descendants.
-- To learn that none of a job's dependents is live, is_needed must read them all. So a job with
-- more than 10,000 is kept until enough of them have been pruned.
CREATE VIEW fenceq.prune_candidate AS
SELECT j.ctid::tid AS place, j.queue, j.state, j.finished_at,
       (CASE WHEN (SELECT true FROM fenceq.child_job c WHERE c.parent_id BETWEEN j.id AND j.id
                   ORDER BY c.parent_id LIMIT 1) THEN true -- has_children, without a call
             WHEN dependents.n = 0 THEN false
             ELSE dependents.n > 10000 OR fenceq.is_needed(j.id) END)::boolean AS kept,
       parts.rows::int AS rows_of_parts,
       (1 + dependents.n)::int AS rows_to_read,
       (parts.rows + dependencies.n
        + fenceq.stored_rows(pg_column_size(j.args))
        + fenceq.stored_rows(pg_column_size(j.metadata))
        + fenceq.stored_rows(pg_column_size(j.checkpoint))
        + fenceq.stored_rows(pg_column_size(j.result))
        + fenceq.stored_rows(pg_column_size(j.last_error)))::int AS rows_to_delete
FROM fenceq.ended_job j, LATERAL (
  SELECT count(*) AS n
  FROM (SELECT FROM fenceq.dependency d WHERE d.depends_on = j.id LIMIT 10001) d
) dependents, LATERAL (
  SELECT count(*) AS n FROM fenceq.dependency d WHERE d.job_id = j.id
) dependencies, LATERAL (
  SELECT coalesce(sum(p.rows), 0) AS rows
  FROM (SELECT p.rows FROM fenceq.job_part p WHERE p.job_id = j.id LIMIT 1000) p
) parts;
COMMENT ON VIEW fenceq.prune_candidate IS 'Private. Each ended job, and what it costs to prune.';
COMMENT ON COLUMN fenceq.prune_candidate.place IS 'Its row in ended_job.';
COMMENT ON COLUMN fenceq.prune_candidate.kept IS 'True if it must stay for its dependents or children.';
COMMENT ON COLUMN fenceq.prune_candidate.rows_of_parts IS 'The cost of its first 1,000 in job_part.';
COMMENT ON COLUMN fenceq.prune_candidate.rows_to_read IS 'The cost of working out kept.';
COMMENT ON COLUMN fenceq.prune_candidate.rows_to_delete IS
  'The further cost of deleting it, with the parts that were counted.';
SELECT fenceq.copy_comments('fenceq.prune_candidate', 'fenceq.ended_job');

CREATE FUNCTION fenceq.prune_step(
  queue text, state text, since timestamptz, before timestamptz, max_jobs int,
  OUT pruned int, OUT cost int, OUT go_on_at timestamptz)
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
  step CONSTANT int := 1000;
  -- A cursor works out one row at a time, so the jobs after the step cost nothing.
  candidates CURSOR FOR
    SELECT * FROM fenceq.prune_candidate c
    WHERE c.queue = queue AND c.state = state AND c.finished_at >= since AND c.finished_at < before
    ORDER BY c.finished_at;
  chosen tid[] := '{}'::tid[];
  stop_at int := step;
BEGIN
  pruned := 0;
  cost := 0;
  FOR job IN candidates LOOP
    IF cost >= stop_at OR cardinality(chosen) = max_jobs THEN
      pruned := fenceq.delete_jobs(chosen);
      -- Jobs that ended together have one finished_at. The step may stop among them only if it has
      -- deleted something, or the next step would read the same jobs again.
      IF pruned > 0 OR job.finished_at > since THEN
        go_on_at := job.finished_at;
        RETURN;
      END IF;
      chosen := '{}';
      stop_at := cost + step;
    END IF;

    cost := cost + job.rows_to_read;
    CONTINUE WHEN job.kept;
    cost := cost + job.rows_to_delete;
    IF job.rows_of_parts < step THEN
      chosen := chosen || job.place;
    ELSIF fenceq.trim_job(job.place, step) THEN
      go_on_at := job.finished_at;
      EXIT;
    END IF;
  END LOOP;

  IF chosen <> '{}' THEN
    pruned := fenceq.delete_jobs(chosen);
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.prune_step IS
  'Internal. Prunes the jobs that ended between two times, until that has cost about 1,000 rows. '
  'go_on_at is where the next step begins, or NULL if no job is left.';

CREATE FUNCTION fenceq.prune_jobs() RETURNS fenceq.task_row
LANGUAGE plpgsql AS $$
DECLARE
  max_jobs CONSTANT int := 10000;
  max_cost CONSTANT int := 50000; -- in rows
  step_cost CONSTANT int := 20; -- what even an empty step counts for
  mark fenceq.bookmark;
  step record;
  pruned int := 0;
  cost int := 0;
BEGIN
  SELECT * INTO mark FROM fenceq.bookmark b WHERE b.task = 'prune_jobs';
  mark.task := 'prune_jobs';
  -- Ages are taken at the start of the lap, so that a busy queue cannot keep it from ending.
  mark.began_at := least(mark.began_at, clock_timestamp());
  IF mark.queue IS NULL THEN
    SELECT g.queue, g.state, '-infinity'::timestamptz INTO mark.queue, mark.state, mark.finished_at
    FROM fenceq.history_group g LIMIT 1;
  END IF;

  LOOP
    IF mark.finished_at IS NULL THEN -- on to the next queue and state, as history_group goes
      SELECT j.queue, j.state, '-infinity'::timestamptz INTO mark.queue, mark.state, mark.finished_at
      FROM fenceq.ended_job j
      WHERE (j.queue, j.state) < (mark.queue, mark.state)
      ORDER BY j.queue DESC, j.state DESC LIMIT 1;
    END IF;
    EXIT WHEN mark.queue IS NULL;
    EXIT WHEN pruned >= max_jobs OR cost >= max_cost OR (cost > 0 AND fenceq.out_of_time());

    step := fenceq.prune_step(
      mark.queue, mark.state, mark.finished_at,
      mark.began_at - fenceq.retention_of(mark.queue, mark.state), max_jobs - pruned);
    pruned := pruned + step.pruned;
    cost := cost + step_cost + step.cost;
    mark.finished_at := step.go_on_at;
  END LOOP;
  RETURN (mark.task, pruned::bigint, fenceq.save_bookmark(mark));
END $$;
COMMENT ON FUNCTION fenceq.prune_jobs IS
  'Internal. The task of maintain that deletes the jobs whose retention is over.';

CREATE FUNCTION fenceq.prune_wakeups() RETURNS fenceq.task_row
LANGUAGE plpgsql AS $$
DECLARE
  step CONSTANT int := 1000;
  mark fenceq.bookmark;
  after_seq bigint := 0;
  seen tid[];
  outdated tid[];
  pruned bigint := 0;
BEGIN
  mark.task := 'prune_wakeups';
  mark.queue := coalesce((SELECT b.queue FROM fenceq.bookmark b WHERE b.task = mark.task), '');

  FOR steps IN 1 .. 10 LOOP
    seen := ARRAY(
      SELECT w.ctid FROM fenceq.wakeup w
      WHERE (w.queue, w.seq) > (mark.queue, after_seq)
      ORDER BY w.queue, w.seq LIMIT step);
    -- After a short step there is no such row, which ends the lap.
    SELECT w.queue, w.seq INTO mark.queue, after_seq FROM fenceq.wakeup w WHERE w.ctid = seen[step];

    outdated := ARRAY(
      SELECT w.ctid FROM fenceq.wakeup w
      WHERE w.ctid = ANY (seen)
        AND w.seq < (SELECT latest.seq FROM fenceq.wakeup latest
                     WHERE latest.queue = w.queue ORDER BY latest.seq DESC LIMIT 1)
      FOR UPDATE SKIP LOCKED);
    DELETE FROM fenceq.wakeup w WHERE w.ctid = ANY (outdated);
    pruned := pruned + cardinality(outdated);
    EXIT WHEN mark.queue IS NULL OR fenceq.out_of_time();
  END LOOP;
  RETURN (mark.task, pruned, fenceq.save_bookmark(mark));
END $$;
COMMENT ON FUNCTION fenceq.prune_wakeups IS
  'Internal. The task of maintain that deletes all wake-ups but the latest of each queue.';
