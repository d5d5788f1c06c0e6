-- What the errors of jobs that failed for one cause have in common.

CREATE FUNCTION fenceq.error_head(error text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN split_part(left(coalesce(error, ''), 200), E'\n', 1);
COMMENT ON FUNCTION fenceq.error_head IS 'Internal. The part of an error that its pattern is made from.';

CREATE FUNCTION fenceq.error_pattern(head text) RETURNS text
LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
  -- Quoted text, also if its end was cut off.
  head := regexp_replace(head COLLATE "C", '"[^"]*("|$)', '"#"', 'g');
  -- A code names the cause, so join it to the word before it, which the next step then leaves alone.
  head := regexp_replace(head COLLATE "C", '(HTTP|SQLSTATE|status|code|answered) (?=[0-9])', E'\\1\n', 'gi');
  -- Each word with a digit or an @ in it.
  head := regexp_replace(
    head COLLATE "C", '(^|[^[:alnum:]_.+\n-])[[:alnum:]_.+-]*[0-9@][[:alnum:]_.@+-]*', '\1#', 'g');
  RETURN replace(head, E'\n', ' ');
END $$;
COMMENT ON FUNCTION fenceq.error_pattern IS
  'Internal. The head of an error, with # for what tends to differ from job to job.';
