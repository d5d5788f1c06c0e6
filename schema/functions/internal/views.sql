CREATE VIEW fenceq.caller_sight AS
SELECT coalesce(bool_or(a.queue IS NULL), false)::boolean AS sees_all,
       coalesce(array_agg(a.queue), '{}')::text[] AS sees,
       coalesce(bool_or(a.queue IS NULL AND a.access <> 'monitor'), false)::boolean AS reads_all,
       coalesce(array_agg(a.queue) FILTER (WHERE a.access <> 'monitor'), '{}')::text[] AS reads
FROM fenceq.caller_access a WHERE a.access <> 'worker';

COMMENT ON VIEW fenceq.caller_sight IS 'Private. One row: what the views show to the session''s role.';
COMMENT ON COLUMN fenceq.caller_sight.sees_all IS 'True if it sees the jobs of every queue.';
COMMENT ON COLUMN fenceq.caller_sight.sees IS 'The queues whose jobs it sees otherwise.';
COMMENT ON COLUMN fenceq.caller_sight.reads_all IS 'True if it sees the payloads of every queue.';
COMMENT ON COLUMN fenceq.caller_sight.reads IS 'The queues whose payloads it sees otherwise.';
