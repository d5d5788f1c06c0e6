-- What arguments are accepted. 22023 is a bad argument, and 54000 is one over a limit.
--
-- Each check is true or raises. Most are one SQL expression, which PostgreSQL inlines into its
-- caller, so a check that passes costs no function call. PostgreSQL prepares the whole expression
-- for each call, so a long refusal is kept in a function of its own.

CREATE FUNCTION fenceq.refuse(code text, reason text) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RAISE USING ERRCODE = code, MESSAGE = reason;
END $$;
COMMENT ON FUNCTION fenceq.refuse IS 'Internal. Raises from inside an expression.';

CREATE FUNCTION fenceq.check_that(ok boolean, reason text) RETURNS boolean LANGUAGE sql STABLE
RETURN CASE WHEN ok THEN true ELSE fenceq.refuse('22023', reason) END;
COMMENT ON FUNCTION fenceq.check_that IS 'Internal. True, or raises 22023 if ok is false or NULL.';

CREATE FUNCTION fenceq.refuse_name(what text, name text) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF octet_length(name) > 255 THEN
    RAISE program_limit_exceeded USING
      MESSAGE = format('%s is %s bytes long; the limit is 255', what, octet_length(name));
  END IF;
  RAISE invalid_parameter_value USING MESSAGE = what || ' must not be empty';
END $$;
COMMENT ON FUNCTION fenceq.refuse_name IS 'Internal. The refusal of check_name.';

CREATE FUNCTION fenceq.check_name(what text, name text) RETURNS boolean LANGUAGE sql STABLE
RETURN CASE WHEN octet_length(name) BETWEEN 1 AND 255 THEN true
            ELSE fenceq.refuse_name(what, name) END;
COMMENT ON FUNCTION fenceq.check_name IS
  'Internal. True, or raises unless name has 1 to 255 bytes.';

CREATE FUNCTION fenceq.is_oversize(value jsonb) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
  mebibyte CONSTANT int := 1048576;
  numbers jsonb;
  some_numbers jsonb;
  bytes int := 0;
BEGIN
  value := value #> '{}'; -- the same value, uncompressed
  -- No value takes five times the room of its text.
  IF pg_column_size(value) > 5 * mebibyte THEN
    RETURN true;
  END IF;
  -- But a number may take far less: 1e131071 prints in full. So print those first, a few at a time.
  numbers := jsonb_path_query_array(value, 'strict $.**{last} ? (@.type() == "number")');
  FOR i IN 0 .. jsonb_array_length(numbers) - 1 BY 100 LOOP
    some_numbers := jsonb_path_query_array(numbers, '$[$i to $i + 99]', jsonb_build_object('i', i));
    bytes := bytes + octet_length(some_numbers::text);
    IF bytes > mebibyte THEN
      RETURN true;
    END IF;
  END LOOP;
  RETURN octet_length(value::text) > mebibyte;
END $$;
COMMENT ON FUNCTION fenceq.is_oversize IS
  'Internal. Whether value is over 1 MiB as jsonb prints it, found without printing gigabytes.';

CREATE FUNCTION fenceq.check_size(what text, value jsonb) RETURNS boolean LANGUAGE sql STABLE
RETURN CASE
  WHEN value IS NULL THEN true
  -- A small value is safe to print.
  WHEN pg_column_size(value) <= 16384 AND pg_column_compression(value) IS NULL
       AND octet_length(value::text) <= 1048576 THEN true
  WHEN fenceq.is_oversize(value) THEN fenceq.refuse('54000', what || ' is over the limit of 1 MiB')
  ELSE true
END;
COMMENT ON FUNCTION fenceq.check_size IS
  'Internal. True, or raises if value is over 1 MiB as jsonb prints it.';

CREATE FUNCTION fenceq.check_count(what text, entries int) RETURNS boolean LANGUAGE sql STABLE
RETURN CASE
  WHEN entries > 10000 THEN fenceq.refuse(
    '54000', format('%s has %s entries; the limit is 10000 a call', what, entries))
  ELSE true
END;
COMMENT ON FUNCTION fenceq.check_count IS
  'Internal. True, or raises if one call is about more than 10,000 jobs or kinds.';

CREATE FUNCTION fenceq.check_lease(lease interval) RETURNS boolean LANGUAGE sql STABLE
RETURN CASE
  WHEN lease > '24 hours' THEN fenceq.refuse(
    '54000', format('lease is %s; the limit is 24 hours', lease))
  WHEN lease < '100 ms' THEN fenceq.refuse(
    '22023', format('lease is %s; it must be at least 100 ms', lease))
  ELSE true
END;
COMMENT ON FUNCTION fenceq.check_lease IS
  'Internal. True, or raises unless lease is NULL or from 100 ms to 24 hours.';

CREATE FUNCTION fenceq.check_delay(what text, delay interval) RETURNS boolean LANGUAGE sql STABLE
RETURN CASE
  WHEN delay > '1000 years' THEN fenceq.refuse(
    '54000', format('%s is %s; the limit is 1000 years', what, delay))
  WHEN delay < '0' THEN fenceq.refuse(
    '22023', format('%s is %s; it must not be negative', what, delay))
  ELSE true
END;
COMMENT ON FUNCTION fenceq.check_delay IS
  'Internal. True, or raises unless delay is NULL or from zero to 1000 years.';

CREATE FUNCTION fenceq.check_time(what text, at timestamptz) RETURNS boolean LANGUAGE sql STABLE
RETURN fenceq.check_that(at IS NULL OR at BETWEEN '0001-01-01 00:00Z' AND '9999-12-31 00:00Z',
                         what || ' must be in the years 1 to 9999');
COMMENT ON FUNCTION fenceq.check_time IS
  'Internal. True, or raises unless the time is NULL or one that every language can read.';

CREATE FUNCTION fenceq.check_claim(job_id bigint, epoch bigint) RETURNS boolean LANGUAGE sql STABLE
RETURN fenceq.check_that(job_id IS NOT NULL, 'job_id must not be NULL')
   AND fenceq.check_that(epoch >= 1, 'epoch must be the positive number that the claim returned');
COMMENT ON FUNCTION fenceq.check_claim IS
  'Internal. True, or raises unless the pair could name a claim.';

CREATE FUNCTION fenceq.cut_error(error text) RETURNS text
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
  error := left(coalesce(error, ''), 16384);
  -- A character has at most four bytes, so no step cuts more than it must.
  WHILE octet_length(error) > 16384 LOOP
    error := left(error, -((octet_length(error) - 16384 + 3) / 4));
  END LOOP;
  RETURN error;
END $$;
COMMENT ON FUNCTION fenceq.cut_error IS
  'Internal. Error text is never refused: it is cut to 16 KiB, between characters.';

CREATE FUNCTION fenceq.check_claimer(owner text, lease interval, kinds text[]) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
  ok boolean := fenceq.check_name('owner', owner) AND fenceq.check_lease(lease);
  kind text;
  names text[] := '{}'::text[];
BEGIN
  IF kinds IS NULL THEN
    RETURN NULL;
  END IF;
  ok := fenceq.check_count('kinds', cardinality(kinds));
  FOREACH kind IN ARRAY kinds LOOP
    ok := fenceq.check_name('a name in kinds', kind);
    names := names || kind;
  END LOOP;
  RETURN names;
END $$;
COMMENT ON FUNCTION fenceq.check_claimer IS
  'Internal. Checks the arguments that all claims share. Returns kinds as a flat list.';
