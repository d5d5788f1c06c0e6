-- Fails if plpgsql_check finds an error, a warning or a way to inject SQL in any function.
CREATE EXTENSION plpgsql_check;

-- A trigger function is checked against a table that uses it.
CREATE TABLE guarded ();
CREATE TRIGGER fenced AFTER INSERT ON guarded EXECUTE FUNCTION fenceq.require_fence();

DO $$
DECLARE
    findings text;
BEGIN
    SELECT string_agg(format('%s, line %s: %s: %s', p.proname, c.lineno, c.level, c.message), E'\n' ORDER BY p.proname, c.lineno)
    INTO findings
    FROM pg_proc p
    JOIN pg_language l ON l.oid = p.prolang AND l.lanname = 'plpgsql'
    LEFT JOIN pg_trigger t ON t.tgfoid = p.oid
    CROSS JOIN plpgsql_check_function_tb(p.oid, coalesce(t.tgrelid, 0), fatal_errors => false,
        extra_warnings => false, security_warnings => true, oldtable => t.tgoldtable, newtable => t.tgnewtable) c
    WHERE p.pronamespace = 'fenceq'::regnamespace;

    IF findings IS NOT NULL THEN
        RAISE EXCEPTION E'plpgsql_check:\n%', findings;
    END IF;
END $$;
