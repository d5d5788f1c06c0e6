-- One job through two hand-written statements, in two transactions. ../pgbench.go makes the table.
UPDATE plain_job
SET state = 'running', owner = 'pgbench', epoch = epoch + 1, lease_until = now() + interval '30 s'
WHERE id = (
  SELECT id FROM plain_job WHERE state = 'ready' AND queue = 'default' AND run_at <= now()
  ORDER BY priority, run_at, id LIMIT 1 FOR UPDATE SKIP LOCKED)
RETURNING id AS job_id, epoch \gset

WITH finished AS (
  UPDATE plain_job SET state = 'done', lease_until = NULL
  WHERE id = :job_id AND epoch = :epoch AND lease_until > clock_timestamp()
  RETURNING id)
INSERT INTO effects (job_id) SELECT id FROM finished;
