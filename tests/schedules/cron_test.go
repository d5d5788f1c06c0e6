package schedules_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

// The database's clock cannot be set, so these tests give other times to the functions behind
// fire_schedules. tests/release compares them with the released evaluator on generated cases.

func (s site) instant(text string) time.Time {
	s.Helper()
	parsed, err := time.Parse(time.RFC3339Nano, text)
	require.NoError(s, err)
	return parsed
}

func TestTicks(t *testing.T) {
	s := newSite(t)
	for name, tc := range map[string]struct {
		cron, zone string
		times      []string // a start, then the ticks after it
	}{
		"a repeated hour fires once": {"5 2 * * *", "Europe/Berlin",
			[]string{"2024-10-26T12:00:00Z", "2024-10-27T02:05:00+02:00", "2024-10-28T02:05:00+01:00"}},
		"also when asked inside the repeat": {"5 2 * * *", "Europe/Berlin",
			[]string{"2024-10-27T02:01:00+01:00", "2024-10-28T02:05:00+01:00"}},
		"a skipped hour fires once, at the change": {"5,35 2 * * *", "Europe/Berlin",
			[]string{"2024-03-30T12:00:00Z", "2024-03-31T03:00:00+02:00", "2024-04-01T02:05:00+02:00"}},
		"hourly follows real time in autumn": {"5 * * * *", "Europe/Berlin",
			[]string{"2024-10-27T02:00:00+02:00", "2024-10-27T02:05:00+02:00", "2024-10-27T02:05:00+01:00", "2024-10-27T03:05:00+01:00"}},
		"hourly follows real time in spring": {"5 * * * *", "Europe/Berlin",
			[]string{"2024-03-31T01:05:00+01:00", "2024-03-31T03:05:00+02:00"}},
		"a skipped midnight": {"@daily", "America/Santiago",
			[]string{"2024-09-07T12:00:00Z", "2024-09-08T01:00:00-03:00", "2024-09-09T00:00:00-03:00"}},
		"either day field matches, as in crontab": {"0 0 13 * FRI", "UTC",
			[]string{"2024-10-10T00:00:00Z", "2024-10-11T00:00:00Z", "2024-10-13T00:00:00Z"}},
		"both must if the day of the month starts with a star": {"0 9 */2 * TUE", "UTC",
			[]string{"2024-10-01T10:00:00Z", "2024-10-15T09:00:00Z", "2024-10-29T09:00:00Z"}},
		"or the day of the week": {"0 9 1-7 * */7", "UTC",
			[]string{"2024-10-01T00:00:00Z", "2024-10-06T09:00:00Z", "2024-11-03T09:00:00Z"}},
		"a step as long as its field": {"*/60 */24 * * *", "UTC",
			[]string{"2024-10-01T00:00:00Z", "2024-10-02T00:00:00Z", "2024-10-03T00:00:00Z"}},
		"the last day of the month": {"0 0 L * *", "UTC",
			[]string{"2024-02-01T00:00:00Z", "2024-02-29T00:00:00Z", "2024-03-31T00:00:00Z"}},
		"the second Monday": {"0 9 * * MON#2", "UTC",
			[]string{"2024-02-01T00:00:00Z", "2024-02-12T09:00:00Z", "2024-03-11T09:00:00Z"}},
		"leap days": {"0 0 29 2 *", "Europe/Berlin",
			[]string{"2096-03-01T00:00:00Z", "2104-02-29T00:00:00+01:00"}},
		"the rarest day": {"0 0 * 2 MON#5", "UTC",
			[]string{"2044-03-01T00:00:00Z", "2072-02-29T00:00:00Z", "2112-02-29T00:00:00Z"}},
		"the nearest weekday stays in its month": {"0 0 1W,LW * *", "UTC",
			[]string{"2024-05-31T12:00:00Z", "2024-06-03T00:00:00Z", "2024-06-28T00:00:00Z"}},
		"a zone that is also an abbreviation has its summer time": {"0 12 1 7 *", "CET",
			[]string{"2024-01-01T00:00:00Z", "2024-07-01T12:00:00+02:00"}},
		"a range that wraps round": {"0 23-0 * * sat-Sun", "UTC",
			[]string{"2024-10-06T12:00:00Z", "2024-10-06T23:00:00Z", "2024-10-12T00:00:00Z"}},
	} {
		tick := s.instant(tc.times[0])
		for _, want := range tc.times[1:] {
			tick = testdb.Get[time.Time](t, s.pool, "SELECT fenceq.next_cron_tick(fenceq.parse_cron($1), $2, $3)", tc.cron, tc.zone, tick)
			assert.Equal(t, s.instant(want).UTC(), tick.UTC(), name)
		}
	}
}

func TestADailyTimeFiresOnceOnEveryDayInEveryZone(t *testing.T) {
	s := newSite(t)
	for _, zone := range []string{"Europe/Berlin", "America/Havana", "Australia/Lord_Howe", "Antarctica/Troll", "Africa/Casablanca"} {
		for _, cron := range []string{"0 0 * * *", "45 1 * * *", "5 2 * * *", "0 3 * * *"} {
			assert.Zero(t, testdb.Get[int](t, s.pool, `
				WITH RECURSIVE ticks (day, tick) AS (
					SELECT date '2024-01-01', timestamp '2024-01-01 12:00' AT TIME ZONE $2
					UNION ALL
					SELECT day + 1, fenceq.next_cron_tick(c, $2, tick) FROM ticks, fenceq.parse_cron($1) c WHERE day < '2025-01-01')
				SELECT count(*) FROM ticks WHERE (tick AT TIME ZONE $2)::date <> day`, cron, zone), "%s in %s", cron, zone)
		}
	}
}

func TestTheLatestTickMayLieAtEitherEndOfAnOutage(t *testing.T) {
	s := newSite(t)
	latest := func(cron string, dueAt, clock time.Time) *time.Time {
		return testdb.Get[*time.Time](t, s.pool, "SELECT tick FROM fenceq.plan_cron($1, 'UTC', $2, $3)", cron, dueAt, clock)
	}
	const monthly = "0 12 1 * *"
	noon := s.instant("2024-05-01T12:00:00Z").Local()
	later := noon.Add(30 * 24 * time.Hour)
	assert.Equal(t, &noon, latest(monthly, noon, noon))
	assert.Equal(t, &noon, latest(monthly, noon, later))
	assert.Equal(t, &noon, latest(monthly, noon.AddDate(-20, 0, 0), later))
	assert.Nil(t, latest(monthly, noon.Add(time.Microsecond), later))
	assert.Equal(t, s.instant("2024-01-31T23:59:00Z"), latest("* * * JAN *", noon.AddDate(-20, 0, 0), later).UTC())
}

func TestABadExpressionIsRefusedWithItsFieldAndCause(t *testing.T) {
	s := newSite(t)
	for cron, want := range map[string]string{
		" ":                   "it needs 5 fields",
		"* * * * * *":         "and has 6",
		"61 * * * *":          `the minute is "61"; it must be from 0 to 59`,
		"99999999999 * * * *": `the minute is "99999999999"`,
		", * * * *":           `the minute is ",", which has no value from 0 to 59`,
		"*/0 * * * *":         `the step of the minute is "0"; it must be from 1 to 60`,
		"*/90 * * * *":        `the step of the minute is "90"`,
		"/5 * * * *":          `the minute is ""`,
		"0 9-24 * * *":        `the hour is "24"`,
		"0 1-2-3 * * *":       `the hour is "1-2-3"; it must be a value, a range or *`,
		"0 0 0 * *":           `the day of the month is "0"; it must be from 1 to 31`,
		"0 0 L-31 * *":        `the number after L- in the day of the month is "31"`,
		"0 0 32W * *":         `the number before W in the day of the month is "32"`,
		"0 0 1 JUNE *":        `the month is "june"; it must be from 1 to 12, or jan to dec`,
		"0 0 * * 8":           `the day of the week is "8"; it must be from 0 to 7, or sun to sat`,
		"0 0 * * FRI#6":       `the number after # in the day of the week is "6"`,
		"0 0 30 2 *":          "no date matches it",
		"@reboot":             "the descriptors are",
		"@every 5m":           "an interval instead",
		"CRON_TZ=UTC @daily":  "apart from the expression",
		"%s' \\ 0 * *":        "the minute is",
	} {
		_, err := s.pool.Exec(t.Context(), `SELECT fenceq.set_schedule('s', 'report', cron => $1)`, cron)
		assert.ErrorContains(t, err, `cron "`+cron+`": `)
		assert.ErrorContains(t, err, want)
		assert.ErrorContains(t, err, "SQLSTATE 22023")
	}
}
