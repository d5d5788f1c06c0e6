package scheduler

import (
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata" // or one machine without zone files would reject schedules for all

	cron "github.com/netresearch/go-cron"
)

// Eight years can pass between one 29 February and the next.
var parser = cron.MustNewParser(
	cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Descriptor | cron.Extended | cron.DowOrDom,
).WithMaxSearchYears(9)

// A Cron is a cron expression in a time zone.
type Cron struct {
	wall *cron.SpecSchedule // matches readings of the zone's clock, written as UTC
	zone *time.Location
}

// ParseCron reads a five-field expression or a descriptor such as @daily. The
// zone "" is UTC.
func ParseCron(expr, zone string) (Cron, error) {
	trimmed := strings.TrimSpace(expr)
	switch {
	case strings.Contains(trimmed, "TZ="):
		return Cron{}, fmt.Errorf("cron %q: give the time zone apart from the expression", expr)
	case strings.HasPrefix(trimmed, "@every"):
		return Cron{}, fmt.Errorf("cron %q: give the schedule an interval instead", expr)
	}
	fields := strings.Fields(trimmed)
	parsed, err := parser.Parse(withoutLongSteps(fields))
	if err != nil {
		return Cron{}, fmt.Errorf("cron %q: %w", expr, err)
	}
	wall, ok := parsed.(*cron.SpecSchedule)
	// As in crontab, both day fields must match if one starts with a star, even */2.
	if ok && len(fields) == len(fieldRanges) && (fields[2][0] == '*' || fields[4][0] == '*') {
		wall.DowOrDom = false
	}
	if !ok || wall.Next(time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)).IsZero() {
		return Cron{}, fmt.Errorf("cron %q: %w", expr, errNever)
	}
	loc, err := time.LoadLocation(zone)
	if err != nil || loc == time.Local {
		return Cron{}, fmt.Errorf("the time zone is %q; it must be a name such as Europe/Berlin", zone)
	}
	return Cron{wall: wall, zone: loc}, nil
}

var fieldRanges = []struct{ first, last int }{{0, 59}, {0, 23}, {1, 31}, {1, 12}, {0, 7}}

// withoutLongSteps joins the fields. A step that passes the end of its field,
// such as */60 for minutes, becomes the field's first value. That is what it
// means in crontab, and the library refuses it.
func withoutLongSteps(fields []string) string {
	fields = slices.Clone(fields)
	for i, r := range fieldRanges[:min(len(fields), len(fieldRanges))] {
		text, starred := strings.CutPrefix(fields[i], "*/")
		if step, err := strconv.Atoi(text); starred && err == nil && step > r.last-r.first {
			fields[i] = strconv.Itoa(r.first)
		}
	}
	return strings.Join(fields, " ")
}

var errNever = errors.New("no date matches it")

// Next returns the first tick after a time, or the zero time if there is none.
//
// An expression that matches every hour follows real time through a change of
// the zone's offset. Any other fires once for a reading that the clock shows
// twice, and at the moment of the change for readings that the clock skips.
// The library alone would fire twice in a repeated hour, so it is asked about
// one stretch of constant offset at a time.
func (c Cron) Next(after time.Time) time.Time {
	everyHour := bits.OnesCount64(c.wall.Hour&(1<<24-1)) == 24
	for at := after.In(c.zone); ; {
		start, end := at.ZoneBounds()
		if !end.IsZero() && !end.After(at) { // ZoneBounds can end a leap year a day early
			end = at.Add(24 * time.Hour)
		}
		offset := offsetAt(at)
		justBefore := start.Add(-time.Second)
		from := later(after, justBefore).UTC().Add(offset)
		if !everyHour && !start.IsZero() {
			lastShown := justBefore.UTC().Add(offsetAt(justBefore))
			if after.Before(start) || lastShown.After(from) {
				from = lastShown
			}
		}
		reading := c.wall.Next(from)
		if reading.IsZero() {
			return reading
		}
		if tick := later(reading.Add(-offset), start); end.IsZero() || tick.Before(end) {
			return tick.In(c.zone)
		}
		at = end
	}
}

// Latest returns the last tick from first to last, both included, or the zero time.
func (c Cron) Latest(first, last time.Time) (tick time.Time) {
	floor := first.Add(-time.Nanosecond)
	// Look back ever further, so that a long outage is not walked tick by tick.
	for from, back := last, time.Minute; tick.IsZero() && from.After(floor); back = min(2*back, 365*24*time.Hour) {
		from = later(from.Add(-back), floor)
		for t := c.Next(from); !t.IsZero() && !t.After(last); t = c.Next(t) {
			tick = t
		}
	}
	return tick
}

func offsetAt(t time.Time) time.Duration {
	_, seconds := t.Zone()
	return time.Duration(seconds) * time.Second
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
