-- The jobs that exist now keep the idempotency keys that they may already have been sent with.
UPDATE fenceq.installation SET raw_keys_up_to = greatest(
  (SELECT CASE WHEN is_called THEN last_value ELSE 0 END FROM fenceq.job_id_seq),
  (SELECT max(id) FROM fenceq.live_job),
  (SELECT max(id) FROM fenceq.ended_job));
