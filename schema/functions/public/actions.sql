-- Who did what. Each of an operator's functions adds a row, unless it raises or returns false.

CREATE VIEW fenceq.operator_actions AS
SELECT a.at, a.role, a.actor, a.action, a.job_id, a.queue, a.schedule, a.detail
FROM fenceq.action_record a
WHERE (SELECT sees_all FROM fenceq.caller_sight)
   OR a.queue = ANY ((SELECT sees FROM fenceq.caller_sight)::text[])
   OR (SELECT j.queue FROM fenceq.any_job j WHERE j.id = a.job_id LIMIT 1) -- it may have been moved
      = ANY ((SELECT sees FROM fenceq.caller_sight)::text[]);
COMMENT ON VIEW fenceq.operator_actions IS
  'What operators have changed in the caller''s queues, and in the jobs that are now there, for as '
  'long as the longest retention of each queue. It holds no payload.';
SELECT fenceq.copy_comments('fenceq.operator_actions', 'fenceq.action_record');
SELECT fenceq.publish('{monitor,reader,operator}', 'operator_actions');
