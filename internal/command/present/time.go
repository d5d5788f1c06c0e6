package present

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// timeLayouts have ZONE for the zone, and no weekday. None has the day and the month
// both as numbers before the year, whose order nobody can tell.
var timeLayouts = []string{
	"2006-01-02T15:04:05ZONE",   // RFC 3339
	"2006-01-02T15:04ZONE",      // date -Iminutes
	"2006-01-02 15:04:05ZONE",   // psql, Python, Go, systemd
	"2006-01-02 15:04ZONE",      // as people type it
	"20060102T150405ZONE",       // iCalendar
	"2 Jan 2006 15:04:05ZONE",   // mail, HTTP
	"2 Jan 2006 3:04:05 PMZONE", // date, in some locales
	"2 Jan 15:04:05ZONE 2006",   // the same
	"Jan 2 3:04:05 PMZONE 2006", // the same
	"Jan 2 15:04:05ZONE 2006",   // date
	"Jan 2 15:04:05 2006ZONE",   // git
	"Jan 2 2006 15:04:05ZONE",   // JavaScript
}

// timeCleanups bring a time in upper case to one of timeLayouts.
var timeCleanups = []struct {
	pattern *regexp.Regexp
	with    string
}{
	{regexp.MustCompile(`^(MON|TUE|WED|THU|FRI|SAT|SUN),? `), ""},
	{regexp.MustCompile(`GMT([+-]\d{4})`), "$1"},
	// The name that Go, JavaScript, mail and Java put after an offset adds nothing.
	{regexp.MustCompile(`([+-]\d\d:?\d\d|\dZ)( [A-Z]{3,5}| [+-]\d{2,4}| \(.*\)|\[.*\])( M=\S+)?$`), "$1"},
	{regexp.MustCompile(`(UTC|GMT)( |$)`), "Z$2"},
}

// ParseTime reads a moment as common tools print it. It needs a zone: an offset, UTC, or
// an abbreviation that local uses. Others are refused, since CST or IST names several zones.
func ParseTime(text string, local *time.Location) (time.Time, error) {
	clean := strings.ToUpper(strings.Join(strings.Fields(text), " "))
	if digits, ok := strings.CutPrefix(clean, "@"); ok {
		// Anything greater is most likely milliseconds.
		if seconds, err := strconv.ParseUint(digits, 10, 36); err == nil {
			return time.Unix(int64(seconds), 0).UTC(), nil
		}
	}
	for _, cleanup := range timeCleanups {
		clean = cleanup.pattern.ReplaceAllString(clean, cleanup.with)
	}
	for _, layout := range timeLayouts {
		for _, offset := range []string{"Z07:00", "Z0700", "Z07", " Z07:00", " Z0700", " Z07"} {
			if at, err := time.Parse(strings.Replace(layout, "ZONE", offset, 1), clean); err == nil {
				return at, nil
			}
		}
		// For an abbreviation that local lacks, package time makes up a zone at UTC.
		if at, err := time.ParseInLocation(strings.Replace(layout, "ZONE", " MST", 1), clean, local); err == nil {
			if at.Location() != local {
				name, _ := at.Zone()
				return time.Time{}, fmt.Errorf("%q has the zone %s, which is not this machine's: write its offset instead, such as +01:00", text, name)
			}
			return at, nil
		}
	}
	return time.Time{}, fmt.Errorf("%q is not a time with a zone, such as 2030-01-31T09:00:00+01:00, '2030-01-31 08:00 UTC' or @1896076800", text)
}
