-- Reading a cron expression. cron_ticks.sql works out when it fires.
--
-- Stored expressions depend on every form that is taken here, odd ones such as *-5 and 24-2
-- included. tests/release compares these functions with the evaluator of schema 18.

CREATE VIEW fenceq.cron AS
SELECT NULL::int[] AS minutes,
       NULL::int[] AS hours,
       NULL::int[] AS months,
       NULL::int[] AS days,
       NULL::int[] AS days_before_last,
       NULL::int[] AS nearest_weekdays,
       NULL::int[] AS weekdays,
       NULL::text[] AS nth_weekdays,
       NULL::boolean AS both_day_fields
WHERE false;
COMMENT ON VIEW fenceq.cron IS 'Internal. Always empty. Names the parts of a cron expression.';
COMMENT ON COLUMN fenceq.cron.minutes IS 'In order.';
COMMENT ON COLUMN fenceq.cron.hours IS 'In order.';
COMMENT ON COLUMN fenceq.cron.months IS 'From 1 to 12.';
COMMENT ON COLUMN fenceq.cron.days IS 'Days of the month.';
COMMENT ON COLUMN fenceq.cron.days_before_last IS 'L is 0, and L-3 is 3.';
COMMENT ON COLUMN fenceq.cron.nearest_weekdays IS '15W is 15, and LW is 0.';
COMMENT ON COLUMN fenceq.cron.weekdays IS 'Sunday is 0.';
COMMENT ON COLUMN fenceq.cron.nth_weekdays IS 'FRI#2 is 5#2, and FRI#L is 5#l.';
COMMENT ON COLUMN fenceq.cron.both_day_fields IS 'False if a day need match only one of the two.';

CREATE FUNCTION fenceq.cron_digits(word text) RETURNS numeric LANGUAGE sql IMMUTABLE
RETURN CASE WHEN word ~ '^\+?[0123456789]+$' THEN word::numeric END;
COMMENT ON FUNCTION fenceq.cron_digits IS 'Internal. The word as a whole number, or NULL.';

CREATE FUNCTION fenceq.cron_number(what text, word text, low int, high int, names text[] = '{}')
RETURNS int LANGUAGE plpgsql STABLE AS $$
DECLARE
  number numeric := coalesce(fenceq.cron_digits(word), low - 1 + array_position(names, word));
BEGIN
  IF number IS NULL OR number NOT BETWEEN low AND high THEN
    PERFORM fenceq.refuse('22023', format(
      '%s is "%s"; it must be from %s to %s%s', what, word, low, high,
      ', or ' || names[1] || ' to ' || names[cardinality(names)]));
  END IF;
  RETURN number;
END $$;
COMMENT ON FUNCTION fenceq.cron_number IS
  'Internal. The value of a number or a name, of which the first stands for low. Raises if the '
  'word is neither, or is out of range.';

CREATE FUNCTION fenceq.cron_item(field text, item text, low int, high int, names text[] = '{}')
RETURNS int[] LANGUAGE plpgsql STABLE AS $$
DECLARE
  size int := high - low + 1;
  parts text[] := string_to_array(item, '/');
  ends text[] := string_to_array(parts[1], '-');
  first int := low;
  last int := high;
  step int := 1;
  numbers int[] := '{}'::int[];
BEGIN
  IF cardinality(parts) > 2 OR (cardinality(ends) > 2 AND ends[1] NOT IN ('*', '?')) THEN
    PERFORM fenceq.refuse('22023', format(
      '%s is "%s"; it must be a value, a range or *, with at most one /step', field, item));
  END IF;
  IF cardinality(parts) = 1 AND cardinality(ends) = 1 AND item NOT IN ('*', '?') THEN
    RETURN ARRAY[fenceq.cron_number(field, item, low, high, names)];
  END IF;

  -- A range may wrap round, as 22-2 does. It may then start past the field's end, as 24-2 does, or
  -- end before the field's start, as 25-0 does for days. One that starts far too late is empty.
  IF coalesce(ends[1], '') NOT IN ('*', '?') THEN
    first := CASE WHEN fenceq.cron_digits(ends[1]) > high THEN least(ends[1]::numeric, 1000)::int
                  ELSE fenceq.cron_number(field, ends[1], low, high, names) END;
    last := CASE WHEN cardinality(ends) = 1 THEN high
                 WHEN fenceq.cron_digits(ends[2]) = 0 THEN 0
                 ELSE fenceq.cron_number(field, ends[2], low, high, names) END;
    IF first > last THEN
      last := last + size;
    END IF;
  END IF;
  IF cardinality(parts) = 2 THEN
    IF first > last AND fenceq.cron_digits(parts[2]) > 0 THEN
      RETURN numbers;
    END IF;
    step := fenceq.cron_number('the step of ' || field, parts[2], 1, size);
  END IF;

  FOR number IN first .. last BY step LOOP
    numbers := numbers || low + (number - low) % size;
  END LOOP;
  RETURN numbers;
END $$;
COMMENT ON FUNCTION fenceq.cron_item IS
  'Internal. The values of one item of a list, such as 5, mon-fri or */15.';

CREATE FUNCTION fenceq.cron_items(list text) RETURNS text[] LANGUAGE sql IMMUTABLE
RETURN array_remove(string_to_array(list, ','), '');
COMMENT ON FUNCTION fenceq.cron_items IS 'Internal. The items of a field.';

CREATE FUNCTION fenceq.cron_list(field text, list text, low int, high int, names text[] = '{}')
RETURNS int[] LANGUAGE plpgsql STABLE AS $$
DECLARE
  numbers int[] := ARRAY(
    SELECT DISTINCT number
    FROM unnest(fenceq.cron_items(list)) item,
         unnest(fenceq.cron_item(field, item, low, high, names)) number
    ORDER BY number);
BEGIN
  PERFORM fenceq.check_that(
    numbers <> '{}', format('%s is "%s", which has no value from %s to %s', field, list, low, high));
  RETURN numbers;
END $$;
COMMENT ON FUNCTION fenceq.cron_list IS 'Internal. The values of a field, in order.';

CREATE FUNCTION fenceq.cron_days(INOUT c fenceq.cron, list text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
  field CONSTANT text := 'the day of the month';
  item text;
BEGIN
  FOREACH item IN ARRAY fenceq.cron_items(list) LOOP
    IF item = 'l' THEN
      c.days_before_last := c.days_before_last || 0;
    ELSIF item LIKE 'l-%' THEN
      c.days_before_last := c.days_before_last
        || fenceq.cron_number('the number after L- in ' || field, substr(item, 3), 1, 30);
    ELSIF item = 'lw' THEN
      c.nearest_weekdays := c.nearest_weekdays || 0;
    ELSIF item LIKE '%w' THEN
      c.nearest_weekdays := c.nearest_weekdays
        || fenceq.cron_number('the number before W in ' || field, left(item, -1), 1, 31);
    ELSE
      c.days := c.days || fenceq.cron_item(field, item, 1, 31);
    END IF;
  END LOOP;
END $$;
COMMENT ON FUNCTION fenceq.cron_days IS 'Internal. Adds the field for the day of the month to c.';

CREATE FUNCTION fenceq.cron_weekdays(INOUT c fenceq.cron, list text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
  field CONSTANT text := 'the day of the week';
  names CONSTANT text[] := '{sun,mon,tue,wed,thu,fri,sat}'::text[];
  item text;
  weekday int;
  nth text;
BEGIN
  FOREACH item IN ARRAY fenceq.cron_items(list) LOOP
    IF item LIKE '%#%' THEN
      weekday := fenceq.cron_number(field, split_part(item, '#', 1), 0, 7, names) % 7;
      nth := substr(item, strpos(item, '#') + 1);
      IF nth <> 'l' THEN
        nth := fenceq.cron_number('the number after # in ' || field, nth, 1, 5);
      END IF;
      c.nth_weekdays := c.nth_weekdays || (weekday || '#' || nth);
    ELSE
      c.weekdays := c.weekdays || array_replace(fenceq.cron_item(field, item, 0, 7, names), 7, 0);
    END IF;
  END LOOP;
END $$;
COMMENT ON FUNCTION fenceq.cron_weekdays IS
  'Internal. Adds the field for the day of the week to c.';

CREATE FUNCTION fenceq.cron_fields(expression text) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
  -- All of Unicode's spaces, since an expression is often pasted from a web page.
  spaces CONSTANT text := '[ \t-\r\u0085\u00a0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]+';
  plain text := btrim(regexp_replace(lower(expression COLLATE "C"), spaces, ' ', 'g'));
  fields text[];
BEGIN
  PERFORM fenceq.check_that(plain NOT LIKE '%tz=%', 'give the time zone apart from the expression'),
          fenceq.check_that(plain NOT LIKE '@every%', 'give the schedule an interval instead');
  plain := CASE
    WHEN plain = '@hourly' THEN '0 * * * *'
    WHEN plain IN ('@daily', '@midnight') THEN '0 0 * * *'
    WHEN plain = '@weekly' THEN '0 0 * * 0'
    WHEN plain = '@monthly' THEN '0 0 1 * *'
    WHEN plain IN ('@yearly', '@annually') THEN '0 0 1 1 *'
    ELSE plain
  END;
  fields := string_to_array(plain, ' ');
  PERFORM fenceq.check_that(plain NOT LIKE '@%',
                            'the descriptors are @hourly, @daily, @weekly, @monthly and @yearly'),
          fenceq.check_that(cardinality(fields) = 5, format(
            'it needs 5 fields (minute, hour, day of the month, month, day of the week), and has %s',
            cardinality(fields)));
  RETURN fields;
END $$;
COMMENT ON FUNCTION fenceq.cron_fields IS
  'Internal. The five fields of an expression or a descriptor, in lower case.';

CREATE FUNCTION fenceq.parse_cron(expression text) RETURNS fenceq.cron
LANGUAGE plpgsql STABLE AS $$
DECLARE
  fields text[];
  c fenceq.cron := ROW('{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}', false);
BEGIN
  fields := fenceq.cron_fields(expression);
  c.minutes := fenceq.cron_list('the minute', fields[1], 0, 59);
  c.hours := fenceq.cron_list('the hour', fields[2], 0, 23);
  c := fenceq.cron_days(c, fields[3]);
  c.months := fenceq.cron_list('the month', fields[4], 1, 12,
                               '{jan,feb,mar,apr,may,jun,jul,aug,sep,oct,nov,dec}');
  c := fenceq.cron_weekdays(c, fields[5]);

  -- As in crontab, if a day field starts with a star, even */2. Also if it lists * or ? for all days.
  c.both_day_fields := fields[3] LIKE '*%' OR fields[5] LIKE '*%'
    OR fields[3] || ',' || fields[5] ~ '(^|,)[*?](-[^,/]*)?(/\+?0*1)?(,|$)';

  PERFORM fenceq.check_that(fenceq.next_cron_day(c, '2000-01-01') IS NOT NULL, 'no date matches it');
  RETURN c;
EXCEPTION WHEN invalid_parameter_value THEN
  RAISE invalid_parameter_value USING MESSAGE = format('cron "%s": %s', expression, SQLERRM);
END $$;
COMMENT ON FUNCTION fenceq.parse_cron IS
  'Internal. Reads a cron expression, or raises 22023 with the field at fault and the cause.';
