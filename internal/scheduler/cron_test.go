package scheduler

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func at(t *testing.T, text string) time.Time {
	t.Helper()
	parsed, err := time.Parse(time.RFC3339Nano, text)
	require.NoError(t, err)
	return parsed
}

func TestTicks(t *testing.T) {
	t.Parallel()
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
		"either day field matches, as in crontab": {"0 0 13 * FRI", "",
			[]string{"2024-10-10T00:00:00Z", "2024-10-11T00:00:00Z", "2024-10-13T00:00:00Z"}},
		"both must if the day of the month starts with a star": {"0 9 */2 * TUE", "",
			[]string{"2024-10-01T10:00:00Z", "2024-10-15T09:00:00Z", "2024-10-29T09:00:00Z"}},
		"or the day of the week": {"0 9 1-7 * */7", "",
			[]string{"2024-10-01T00:00:00Z", "2024-10-06T09:00:00Z", "2024-11-03T09:00:00Z"}},
		"a step as long as its field": {"*/60 */24 * * *", "",
			[]string{"2024-10-01T00:00:00Z", "2024-10-02T00:00:00Z", "2024-10-03T00:00:00Z"}},
		"the last day of the month": {"0 0 L * *", "UTC",
			[]string{"2024-02-01T00:00:00Z", "2024-02-29T00:00:00Z", "2024-03-31T00:00:00Z"}},
		"the second Monday": {"0 9 * * MON#2", "UTC",
			[]string{"2024-02-01T00:00:00Z", "2024-02-12T09:00:00Z", "2024-03-11T09:00:00Z"}},
		"leap days": {"0 0 29 2 *", "Europe/Berlin",
			[]string{"2096-03-01T00:00:00Z", "2104-02-29T00:00:00+01:00"}},
	} {
		c, err := ParseCron(tc.cron, tc.zone)
		require.NoError(t, err, name)
		tick := at(t, tc.times[0])
		for _, want := range tc.times[1:] {
			tick = c.Next(tick)
			assert.Equal(t, want, tick.Format(time.RFC3339), name)
		}
	}
}

func TestADailyTimeFiresOnceOnEveryDayInEveryZone(t *testing.T) {
	t.Parallel()
	for _, zone := range []string{"Europe/Berlin", "America/Havana", "Australia/Lord_Howe", "Antarctica/Troll", "Africa/Casablanca"} {
		for _, expr := range []string{"0 0 * * *", "45 1 * * *", "5 2 * * *", "0 3 * * *"} {
			for _, year := range []int{2024, 2040} {
				c, err := ParseCron(expr, zone)
				require.NoError(t, err)
				tick := time.Date(year, 1, 1, 12, 0, 0, 0, c.zone)
				for day := 2; day < 400; day++ {
					tick = c.Next(tick)
					want := time.Date(year, 1, day, 0, 0, 0, 0, time.UTC)
					require.Equal(t, want.Format(time.DateOnly), tick.Format(time.DateOnly), "%s in %s", expr, zone)
				}
			}
		}
	}
}

func TestLatestIncludesBothEnds(t *testing.T) {
	t.Parallel()
	c, err := ParseCron("0 12 1 * *", "UTC")
	require.NoError(t, err)
	noon := at(t, "2024-05-01T12:00:00Z")
	assert.Equal(t, noon, c.Latest(noon, noon))
	assert.Equal(t, noon, c.Latest(noon, noon.AddDate(0, 0, 30)))
	assert.Equal(t, noon, c.Latest(noon.AddDate(-20, 0, 0), noon.AddDate(0, 0, 30)))
	assert.Zero(t, c.Latest(noon.Add(time.Microsecond), noon.AddDate(0, 0, 30)))
}

func TestBadCronNamesItsFault(t *testing.T) {
	t.Parallel()
	for _, tc := range [][3]string{
		{"", "", "empty"},
		{"61 * * * *", "", "61"},
		{"* * * * * *", "", "5 fields"},
		{"0 0 30 2 *", "", "no date matches"},
		{"@triggered", "", "no date matches"},
		{"@every 5m", "", "an interval"},
		{"CRON_TZ=UTC @daily", "", "apart from the expression"},
		{"@daily", "Mars/Olympus", "Mars/Olympus"},
		{"@daily", "Local", "such as Europe/Berlin"},
	} {
		_, err := ParseCron(tc[0], tc[1])
		assert.ErrorContains(t, err, tc[2], "%q", tc)
	}
}
