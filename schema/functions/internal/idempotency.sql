-- The keys with which a receiver outside the database can drop repeats.

CREATE FUNCTION fenceq.derive_key(job_id bigint, created_at timestamptz, step text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
DECLARE
  digest bytea;
  raw boolean;
BEGIN
  -- The key comes from what was fixed at the enqueue, so a backup from before this call gives the
  -- same one. created_at tells apart two jobs that got one id, on either side of a restore.
  SELECT sha256(uuid_send(i.id) || int8send(job_id) || timestamptz_send(created_at)
                || convert_to(coalesce(step, ''), 'UTF8')),
         step IS NULL AND job_id <= i.raw_keys_up_to
  INTO STRICT digest, raw FROM fenceq.installation i;
  IF NOT raw THEN
    -- The version and variant of a random UUID, which is the kind that receivers accept most.
    digest := set_byte(digest, 6, get_byte(digest, 6) & 15 | 64);
    digest := set_byte(digest, 8, get_byte(digest, 8) & 63 | 128);
  END IF;
  RETURN encode(substr(digest, 1, 16), 'hex')::uuid::text;
END $$;
COMMENT ON FUNCTION fenceq.derive_key IS
  'Internal. The idempotency key of a job''s step, or of its delivery if step is NULL.';
