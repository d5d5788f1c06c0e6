-- Work that can be left for a later call is done in steps, with this question between them. The
-- call then commits what it has done, where a statement_timeout would have rolled all of it back.

CREATE FUNCTION fenceq.out_of_time() RETURNS boolean
LANGUAGE sql
RETURN current_setting('statement_timeout') <> '0'
   AND clock_timestamp() - statement_timestamp()
       >= current_setting('statement_timeout')::interval / 2;
COMMENT ON FUNCTION fenceq.out_of_time IS
  'Internal. True once half of the session''s statement_timeout has passed, if it has one.';
