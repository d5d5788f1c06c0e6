-- When a cron expression fires. It matches readings of a zone's clock, which have the type
-- timestamp. A tick is an instant, of the type timestamptz.
--
-- An expression that matches every hour follows real time through a change of the clocks. Any other
-- fires once for a reading that the clock shows twice, and at the change for readings that it skips.

CREATE FUNCTION fenceq.nearest_weekday(day date, first_day date, last_day date) RETURNS date
LANGUAGE sql IMMUTABLE
RETURN CASE extract(dow FROM day)
  WHEN 6 THEN CASE WHEN day = first_day THEN day + 2 ELSE day - 1 END
  WHEN 0 THEN CASE WHEN day = last_day THEN day - 2 ELSE day + 1 END
  ELSE day
END;
COMMENT ON FUNCTION fenceq.nearest_weekday IS
  'Internal. The day from Monday to Friday that is nearest to day, and in the same month.';

CREATE FUNCTION fenceq.cron_day_matches(c fenceq.cron, day date) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
  number int := extract(day FROM day);
  weekday int := extract(dow FROM day);
  first_day date := day - number + 1;
  last_day date := (first_day + interval '1 month')::date - 1;
  by_month boolean := number = ANY (c.days) OR last_day - day = ANY (c.days_before_last);
  by_week boolean := weekday = ANY (c.weekdays)
    OR weekday::text || '#' || ((number + 6) / 7)::text = ANY (c.nth_weekdays)
    OR (day + 7 > last_day AND weekday::text || '#l' = ANY (c.nth_weekdays));
  near int;
  target date;
BEGIN
  FOREACH near IN ARRAY c.nearest_weekdays LOOP
    target := CASE near WHEN 0 THEN last_day ELSE first_day + near - 1 END;
    IF target <= last_day AND day = fenceq.nearest_weekday(target, first_day, last_day) THEN
      by_month := true;
    END IF;
  END LOOP;
  RETURN CASE WHEN c.both_day_fields THEN by_month AND by_week ELSE by_month OR by_week END;
END $$;
COMMENT ON FUNCTION fenceq.cron_day_matches IS 'Internal. Whether a date matches the two day fields.';

CREATE FUNCTION fenceq.next_cron_day(c fenceq.cron, day date) RETURNS date
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
  -- The longest wait is for a 29 February on a given day of the week.
  give_up date := day + interval '40 years';
BEGIN
  WHILE day <= give_up LOOP
    IF extract(month FROM day)::int <> ALL (c.months) THEN
      day := date_trunc('month', day + interval '1 month');
    ELSIF fenceq.cron_day_matches(c, day) THEN
      RETURN day;
    ELSE
      day := day + 1;
    END IF;
  END LOOP;
  RETURN NULL;
END $$;
COMMENT ON FUNCTION fenceq.next_cron_day IS
  'Internal. The first date from day on that matches. NULL if none ever does.';

CREATE FUNCTION fenceq.next_cron_reading(c fenceq.cron, after timestamp) RETURNS timestamp
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
  day date := fenceq.next_cron_day(c, after::date);
  hour int;
  minute int;
BEGIN
  FOREACH hour IN ARRAY c.hours LOOP
    CONTINUE WHEN day + make_time(hour, 59, 0) <= after;
    FOREACH minute IN ARRAY c.minutes LOOP
      IF day + make_time(hour, minute, 0) > after THEN
        RETURN day + make_time(hour, minute, 0);
      END IF;
    END LOOP;
  END LOOP;
  RETURN fenceq.next_cron_day(c, day + 1) + make_time(c.hours[1], c.minutes[1], 0);
END $$;
COMMENT ON FUNCTION fenceq.next_cron_reading IS
  'Internal. The first reading of a clock after that one which matches.';

-- A cast to timestamptz takes the later instant for a reading that is shown twice, and an instant
-- after the change for one that is skipped.
CREATE FUNCTION fenceq.first_reached(reading timestamp) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
DECLARE
  by_yesterdays_offset timestamptz := (reading - interval '24 h')::timestamptz + interval '24 h';
  instant timestamptz := reading::timestamptz;
BEGIN
  IF by_yesterdays_offset::timestamp = reading THEN
    RETURN by_yesterdays_offset;
  END IF;
  WHILE (instant - interval '1 min')::timestamp > reading LOOP
    instant := instant - interval '1 min';
  END LOOP;
  RETURN instant;
END $$;
COMMENT ON FUNCTION fenceq.first_reached IS
  'Internal. When the clock of the current TimeZone first shows that reading, or jumps over it.';

-- The zone is set, and not named in AT TIME ZONE, which would take CET for the abbreviation that
-- has no summer time. The SET clause restores the caller's zone on return.
CREATE FUNCTION fenceq.next_cron_tick(c fenceq.cron, time_zone text, after timestamptz)
RETURNS timestamptz
LANGUAGE plpgsql SET TimeZone = 'UTC' AS $$
DECLARE
  every_hour boolean := cardinality(c.hours) = 24;
  reading timestamp;
  tick timestamptz;
BEGIN
  PERFORM set_config('TimeZone', time_zone, true);

  reading := after::timestamp;
  LOOP
    reading := fenceq.next_cron_reading(c, reading);
    tick := fenceq.first_reached(reading);
    EXIT WHEN tick > after AND (tick::timestamp = reading OR NOT every_hour);
  END LOOP;
  IF NOT every_hour THEN
    RETURN tick;
  END IF;

  -- A reading may be shown for the second time before that. If the clocks are about to go back, it
  -- may even be one that has passed.
  reading := least(after::timestamp, (after + interval '24 h')::timestamp - interval '24 h');
  LOOP
    reading := fenceq.next_cron_reading(c, reading);
    EXIT WHEN reading::timestamptz > after AND reading::timestamptz::timestamp = reading;
  END LOOP;
  RETURN least(tick, reading::timestamptz);
END $$;
COMMENT ON FUNCTION fenceq.next_cron_tick IS
  'Internal. The first tick after that instant, for an expression that parse_cron has accepted.';

CREATE FUNCTION fenceq.plan_cron(
  cron text, time_zone text, due_at timestamptz, clock timestamptz,
  OUT tick timestamptz, OUT next_tick timestamptz)
LANGUAGE plpgsql AS $$
DECLARE
  c fenceq.cron := fenceq.parse_cron(cron);
  horizon timestamptz := clock; -- no tick lies between this and clock
  halfway timestamptz;
BEGIN
  next_tick := fenceq.next_cron_tick(c, time_zone, due_at - interval '1 microsecond');
  -- A long outage is searched by halves, and not walked tick by tick.
  WHILE next_tick <= clock LOOP
    tick := next_tick;
    halfway := tick + make_interval(secs => extract(epoch FROM horizon - tick) / 2);
    next_tick := fenceq.next_cron_tick(c, time_zone, halfway);
    IF next_tick > clock THEN
      horizon := halfway;
      next_tick := fenceq.next_cron_tick(c, time_zone, tick);
    END IF;
  END LOOP;
END $$;
COMMENT ON FUNCTION fenceq.plan_cron IS
  'Internal. The latest tick from due_at to clock, if there is one, and the first after clock.';
