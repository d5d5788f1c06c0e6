-- The findings of diagnose about schedules.

CREATE FUNCTION fenceq.diagnose_schedules(before timestamptz) RETURNS SETOF fenceq.finding_row
LANGUAGE plpgsql AS $$
DECLARE
  seen text[] := fenceq.seen_queues(NULL);
  clock timestamptz := clock_timestamp();
  schedule record;
  f fenceq.finding_row;
BEGIN
  FOR schedule IN
    SELECT s.name, s.queue, s.due_at, s.error IS NOT NULL AS rejected
    FROM fenceq.timetable s
    WHERE NOT s.paused AND (seen IS NULL OR s.queue = ANY (seen))
      AND (s.error IS NOT NULL OR s.due_at <= before
           -- The longest usual gap in cron is the eight years between two leap days.
           OR s.due_at > clock + coalesce(s.every, '8 years') + interval '1 min'
           -- The clock has been set back since it fired.
           OR s.last_tick > clock + interval '1 min')
    ORDER BY s.name LIMIT 20
  LOOP
    IF schedule.rejected THEN
      f.finding := 'unfired_schedule';
      f.detail := format('Schedule %s does not fire: its timing was rejected.', schedule.name);
      f.advice := 'Read the reason with fenceq schedules, and set it again.';
    ELSIF schedule.due_at <= before THEN
      f.finding := 'unfired_schedule';
      f.detail := format('Nobody is firing schedule %s, which has been due for %s.',
                         schedule.name, date_trunc('second', clock - schedule.due_at));
      f.advice := 'Run a worker or fenceq maintain with access to its queue, or call maintain() '
                  'from pg_cron. If you do, look for the schedule in the server''s log.';
    ELSE
      f.finding := 'distant_schedule';
      f.detail := format('Schedule %s will be silent until %s UTC, longer than its timing explains.',
                         schedule.name,
                         to_char(schedule.due_at AT TIME ZONE 'UTC', 'YYYY-MM-DD HH24:MI'));
      f.advice := 'Check the server''s clock. Then delete the schedule, and set it again.';
    END IF;
    f.queue := schedule.queue;
    RETURN NEXT f;
  END LOOP;
END $$;
COMMENT ON FUNCTION fenceq.diagnose_schedules IS
  'Internal. The findings unfired_schedule, for one that has been due since before that time, and '
  'distant_schedule.';
