CREATE FUNCTION fenceq.in_line(job fenceq.live_job, queue text) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN hashtext((job).queue) = hashtext(queue COLLATE "C") AND (job).queue = queue COLLATE "C" AND (job).hidden_until IS NULL;
COMMENT ON FUNCTION fenceq.in_line IS 'Internal. Whether the job stands in that queue''s line, in the form that live_job_line answers.';

CREATE FUNCTION fenceq.in_lane(job fenceq.live_job, queue text, lane int, kind text) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN fenceq.in_line(job, queue) AND hashtext((job).kind) = lane AND (kind IS NULL OR (job).kind = kind COLLATE "C");
COMMENT ON FUNCTION fenceq.in_lane IS 'Internal. Whether the job stands in that lane of the line, which is the hash of its kind, and has that kind unless it is NULL.';

CREATE VIEW fenceq.any_job AS
SELECT id, queue, kind, state COLLATE "C" AS state, args, metadata, priority, attempt, max_attempts, unique_key, run_at,
       owner, lease_until, checkpoint, NULL::jsonb AS result, last_error, created_at,
       NULL::timestamptz AS finished_at, started_at, unique_while, concurrency_key, epoch, outcome
FROM fenceq.live_job
UNION ALL
SELECT id, queue, kind, state, args, metadata, priority, attempt, max_attempts, unique_key, run_at,
       owner, NULL::timestamptz, checkpoint, result, last_error, created_at,
       finished_at, started_at, unique_while, concurrency_key, epoch, outcome
FROM fenceq.ended_job;

COMMENT ON VIEW fenceq.any_job IS 'Live and ended jobs in one snapshot, with their epochs. Private: read the view jobs.';
COMMENT ON COLUMN fenceq.any_job.state IS 'pending, running, waiting, uncertain, done, failed or cancelled. More may be added.';
SELECT fenceq.copy_comments('fenceq.any_job', 'fenceq.live_job', 'fenceq.ended_job');
