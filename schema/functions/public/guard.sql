-- The guard: a trigger that makes a table refuse writes which have not passed the fence. It looks
-- for the mark that an accepted fence leaves in the transaction-local setting fenceq.fenced.

-- It reads nothing of fenceq's, so it runs as its caller and with no settings, which is cheaper.
CREATE FUNCTION fenceq.require_fence() RETURNS trigger
LANGUAGE plpgsql AS $$
DECLARE
  caller name;
  role_name text;
  applies boolean;
BEGIN
  IF current_setting('fenceq.fenced', true) IS DISTINCT FROM 'on' THEN
    caller := coalesce(nullif(current_setting('role'), 'none')::name, session_user);
    applies := TG_NARGS = 0;
    -- PostgreSQL counts a superuser as a member of every role. The guard does not.
    FOREACH role_name IN ARRAY coalesce(TG_ARGV, '{}') LOOP
      IF NOT EXISTS (SELECT FROM pg_roles r WHERE r.rolname = role_name) THEN
        RAISE undefined_object USING MESSAGE = format(
          'trigger %I on %s names the role %L, which does not exist',
          TG_NAME, TG_RELID::regclass, role_name);
      END IF;
      applies := applies OR role_name = caller OR pg_has_role(caller, role_name::name, 'MEMBER')
                 AND NOT (SELECT r.rolsuper FROM pg_roles r WHERE r.rolname = caller);
    END LOOP;
    IF applies THEN
      RAISE USING ERRCODE = 'QF003', SCHEMA = TG_TABLE_SCHEMA, TABLE = TG_TABLE_NAME,
        MESSAGE = format('%s on %s in a transaction that has not passed the fence',
                         TG_OP, TG_RELID::regclass),
        HINT = 'Begin a transaction, call fenceq.finish_job or fenceq.checkpoint_job, and then '
               'write on that same connection. After a batch call, every verdict must be accepted.';
    END IF;
  END IF;
  -- Let the row through, should this be a BEFORE trigger on rows.
  IF TG_OP = 'DELETE' THEN
    RETURN OLD;
  END IF;
  RETURN NEW;
END $$;
COMMENT ON FUNCTION fenceq.require_fence IS
  'A trigger function. Raises QF003 for a write in a transaction that has not passed the fence. '
  'With role names as arguments, it applies only to those roles and their members.';
SELECT fenceq.publish('{producer,worker,monitor,reader,operator}', 'require_fence');
