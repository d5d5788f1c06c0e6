-- For calls of schema 18 that are waiting for the upgrade's lock. PL/pgSQL goes on with the body
-- that a call began with, so an enqueue or a fenced write must still find what that body calls.
-- tests/release holds them to it. After the next release, delete this file and drop the type
-- job_spec, which only those calls use.

CREATE FUNCTION fenceq.end_claim(job tid, outcome text, error text, delay interval = NULL)
RETURNS tid LANGUAGE plpgsql AS $$
BEGIN
  -- The old hold_delivery goes on to a column that has been renamed.
  IF outcome = 'held' THEN
    RAISE serialization_failure USING MESSAGE = 'fenceq was upgraded during this call: repeat it';
  END IF;
  RETURN (fenceq.end_claims(ARRAY[job], outcome, error, delay))[1];
END $$;
COMMENT ON FUNCTION fenceq.end_claim IS 'Internal. end_claims, as schema 18 calls it.';

CREATE FUNCTION fenceq.add_jobs(
  specs fenceq.job_spec[], access text = 'producer', OUT job_ids bigint[], OUT holders bigint[])
LANGUAGE plpgsql AS $$
BEGIN
  SELECT * INTO job_ids, holders FROM fenceq.insert_jobs(
    ARRAY(SELECT ROW(s.*, NULL, NULL, NULL, NULL, NULL)::fenceq.new_job FROM unnest(specs) s), access);
END $$;
COMMENT ON FUNCTION fenceq.add_jobs IS 'Internal. insert_jobs, as schema 18 calls it.';
