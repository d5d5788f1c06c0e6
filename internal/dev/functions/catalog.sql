-- One row for each function and view of fenceq. The columns are the fields of type object.
WITH object AS (
  SELECT p.proname AS name, 'FUNCTION' AS kind, p.oid,
         rtrim(pg_get_functiondef(p.oid), E'\n') || ';' AS definition,
         pg_get_function_arguments(p.oid) || ' -> ' || pg_get_function_result(p.oid) || ';' AS shape,
         obj_description(p.oid, 'pg_proc') AS comment,
         ARRAY[p.oid] AS parts
  FROM pg_proc p
  WHERE p.pronamespace = 'fenceq'::regnamespace
  UNION ALL
  SELECT c.relname, 'VIEW', c.oid,
         format(E'CREATE OR REPLACE VIEW %s%s AS\n%s', c.oid::regclass,
                ' WITH (' || array_to_string(c.reloptions, ', ') || ')', pg_get_viewdef(c.oid)),
         (SELECT string_agg(format('%s %s %s;', attname, atttypid::regtype, attcollation), ''
                            ORDER BY attnum)
          FROM pg_attribute WHERE attrelid = c.oid),
         obj_description(c.oid, 'pg_class'),
         ARRAY[c.oid, c.reltype, t.typarray, r.oid]
  FROM pg_class c
  JOIN pg_type t ON t.oid = c.reltype
  JOIN pg_rewrite r ON r.ev_class = c.oid
  WHERE c.relnamespace = 'fenceq'::regnamespace AND c.relkind = 'v'
), part AS MATERIALIZED (
  SELECT name, unnest(parts) AS oid FROM object
), need AS MATERIALIZED (
  SELECT DISTINCT p.name, needed.name AS needed
  FROM part p JOIN pg_depend d ON d.objid = p.oid JOIN part needed ON needed.oid = d.refobjid
  WHERE needed.name <> p.name
)
SELECT o.name, o.kind, o.definition, o.shape,
       format('COMMENT ON %s fenceq.%I IS %L;', o.kind, o.name, o.comment),
       ARRAY(SELECT format('COMMENT ON COLUMN fenceq.%I.%I IS %L;',
                           o.name, attname, col_description(attrelid, attnum))
             FROM pg_attribute WHERE attrelid = o.oid ORDER BY attnum),
       coalesce((SELECT p.accesses::text FROM fenceq.public_object p WHERE p.name = o.name), ''),
       ARRAY(SELECT n.needed FROM need n WHERE n.name = o.name ORDER BY 1)
FROM object o;
