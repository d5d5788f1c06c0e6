-- Claiming: pick jobs from the line and lock them, then give each a lease and an epoch.

CREATE VIEW fenceq.claim_row AS
SELECT 0::bigint AS job_id, 0::bigint AS epoch, ''::text AS queue, ''::text AS kind,
       '{}'::jsonb AS args, '{}'::jsonb AS metadata, NULL::jsonb AS checkpoint,
       0::int AS attempt, 0::int AS max_attempts, now()::timestamptz AS lease_until,
       0::int AS priority, now()::timestamptz AS run_at, false::boolean AS suspect,
       0::int AS steps, NULL::bigint AS parent_id, now()::timestamptz AS created_at
WHERE false;
COMMENT ON VIEW fenceq.claim_row IS
  'Always empty. Names the columns that claim_job and claim_jobs return.';
COMMENT ON COLUMN fenceq.claim_row.job_id IS 'The job.';
COMMENT ON COLUMN fenceq.claim_row.epoch IS
  'Greater than any epoch that the job has had. Every write for the job must show it.';
COMMENT ON COLUMN fenceq.claim_row.metadata IS 'An object that travels beside args.';
COMMENT ON COLUMN fenceq.claim_row.suspect IS
  'True if this is the last attempt and the one before it ran out of lease: the job may be what '
  'kills its workers.';
COMMENT ON COLUMN fenceq.claim_row.steps IS
  'How many steps it has saved. If none, there is no need to call get_steps.';
SELECT fenceq.copy_comments('fenceq.claim_row', 'fenceq.live_job');

CREATE FUNCTION fenceq.claim_jobs(
  owner text, queue text = 'default', lease interval = '30 s', kinds text[] = NULL,
  max_jobs int = 100, after_priority int = NULL, after_run_at timestamptz = NULL,
  after_id bigint = NULL, max_suspects int = NULL)
RETURNS SETOF fenceq.claim_row
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  picked record;
BEGIN
  queue := coalesce(queue, 'default');
  lease := coalesce(lease, '30 s');
  max_jobs := coalesce(max_jobs, 100);
  max_suspects := coalesce(max_suspects, max_jobs);
  kinds := fenceq.check_claimer(owner, lease, kinds);
  PERFORM fenceq.check_count('max_jobs', max_jobs),
          fenceq.check_that(max_jobs >= 1, 'max_jobs must be at least 1'),
          fenceq.check_that(max_suspects >= 0, 'max_suspects must not be negative'),
          fenceq.check_that(num_nulls(after_priority, after_run_at, after_id) IN (0, 3),
                            'after_priority, after_run_at and after_id must be given together');

  picked := fenceq.pick_jobs(
    fenceq.new_scan(queue, kinds, max_suspects, after_priority, after_run_at, after_id),
    NULL, max_jobs, lease);
  IF picked.jobs <> '{}' THEN
    RETURN QUERY SELECT * FROM fenceq.start_jobs(picked.q, picked.jobs, owner, lease) c
                 ORDER BY c.priority, c.run_at, c.job_id;
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.claim_jobs IS
  'Claims up to max_jobs jobs, and returns them by priority, run_at and id. Start none before the '
  'claim has committed. Given the priority, run_at and job_id of an earlier claim''s last row, it '
  'looks only beyond them; call it without them about once a second. It takes at most '
  'max_suspects suspect jobs.';
SELECT fenceq.publish('{worker}', 'claim_jobs');

CREATE FUNCTION fenceq.claim_job(
  owner text, queue text = 'default', lease interval = '30 s', kinds text[] = NULL,
  job_id bigint = NULL)
RETURNS SETOF fenceq.claim_row
LANGUAGE plpgsql SECURITY DEFINER ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  picked record;
BEGIN
  queue := coalesce(queue, 'default');
  lease := coalesce(lease, '30 s');
  kinds := fenceq.check_claimer(owner, lease, kinds);
  IF job_id IS NOT NULL THEN
    SELECT j.queue INTO queue FROM fenceq.live_job j
    WHERE j.id = job_id AND (kinds IS NULL OR j.kind = ANY (kinds COLLATE "C"));
    IF NOT FOUND THEN
      RETURN;
    END IF;
  END IF;
  picked := fenceq.pick_jobs(fenceq.new_scan(queue, kinds, 1), job_id, 1, lease);
  IF picked.jobs <> '{}' THEN
    RETURN QUERY SELECT * FROM fenceq.start_jobs(picked.q, picked.jobs, owner, lease);
  END IF;
END $$;
COMMENT ON FUNCTION fenceq.claim_job IS
  'Claims the next job that may run, or the job with job_id whatever its queue. Returns no row if '
  'there is none. Never waits for a job''s row. Start the job only after the claim has committed.';
SELECT fenceq.publish('{worker}', 'claim_job');
