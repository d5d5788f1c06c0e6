-- One job through the SQL API, in two transactions.
SELECT job_id, epoch FROM fenceq.claim_job('pgbench') \gset
INSERT INTO effects (job_id) SELECT id FROM fenceq.finish_job(:job_id, :epoch) AS id;
