//go:build compat

package release

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/pgerr"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

var (
	cronCases = flag.Int("cron-cases", 8000, "how many generated cron cases to compare")
	cronSeed  = flag.Uint64("cron-seed", 1, "the seed of those cases")
)

// These two are also in testdata/cron.
type (
	cronQuestion struct {
		Cron, Zone   string
		DueAt, Clock time.Time
	}
	cronAnswer struct {
		Error          string
		Tick, NextTick time.Time
	}
)

func askReleasedEvaluator(t *testing.T, questions []cronQuestion) (answers []cronAnswer) {
	tree := releasedTree(t)
	dir := filepath.Join(tree, "tests", "_cron") // The underscore hides it from apidiff.
	require.NoError(t, os.MkdirAll(dir, 0o755))
	for _, path := range []string{"testdata/cron/main.go", filepath.Join(tree, "internal/scheduler/cron.go")} {
		source, err := os.ReadFile(path)
		require.NoError(t, err)
		source = bytes.Replace(source, []byte("package scheduler"), []byte("package main"), 1)
		require.NoError(t, os.WriteFile(filepath.Join(dir, filepath.Base(path)), source, 0o644))
	}
	input, err := json.Marshal(questions)
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), "go", "run", "-buildvcs=false", "./tests/_cron")
	cmd.Dir, cmd.Stdin, cmd.Stderr = tree, bytes.NewReader(input), os.Stderr
	out, err := cmd.Output()
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(out, &answers))
	require.Len(t, answers, len(questions))
	return answers
}

// Go and PostgreSQL may have different editions of the zone rules. They agree on these years.
var (
	settledFrom  = time.Date(2005, 1, 1, 0, 0, 0, 0, time.UTC)
	settledUntil = time.Date(2023, 1, 1, 0, 0, 0, 0, time.UTC)
)

// Among them are changes at midnight and at 00:01, of half an hour, of two hours and of a whole day.
var cronZones = []string{
	"UTC", "CET", "Europe/Berlin", "Europe/Dublin", "Europe/Moscow", "America/New_York", "America/Havana",
	"America/Santiago", "America/Sao_Paulo", "America/St_Johns", "America/Caracas", "Africa/Casablanca",
	"Asia/Kathmandu", "Asia/Tehran", "Australia/Lord_Howe", "Antarctica/Troll", "Pacific/Apia", "Pacific/Chatham",
}

type cronGenerator struct {
	*rand.Rand
	t *testing.T
}

func (g cronGenerator) oneOf(choices ...string) string { return choices[g.IntN(len(choices))] }

// field makes a list of items. near is a value that the list is likely to have.
func (g cronGenerator) field(low, high, near int, names string, special func(value string) string) string {
	value := func() string {
		n := low + g.IntN(high-low+1)
		switch g.IntN(40) {
		case 0:
			return g.oneOf(fmt.Sprint(high+1), fmt.Sprint(high+3), fmt.Sprint("+", n), fmt.Sprint("00", n), "0")
		case 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12:
			n = max(low, min(high, near-1+g.IntN(3)))
		}
		if all := strings.Fields(names); n-low < len(all) && g.IntN(2) == 0 {
			return g.oneOf(all[n-low], strings.ToUpper(all[n-low]))
		}
		return fmt.Sprint(n)
	}
	var items []string
	for range 1 + g.IntN(2)*g.IntN(3) {
		step := fmt.Sprint("/", 1+g.IntN(1+g.IntN(high)))
		item := g.oneOf(value(), value(), value(), value()+"-"+value(), value()+"-"+value()+step, value()+step, "*"+step,
			g.oneOf("*", "?", "?"+step, "*-"+value(), ""))
		if special != nil && g.IntN(3) == 0 {
			item = special(value())
		}
		items = append(items, item)
	}
	return strings.Join(items, ",")
}

func (g cronGenerator) expression(near time.Time) string {
	if g.IntN(25) == 0 {
		return g.oneOf("@hourly", "@daily", "@midnight", "@weekly", "@monthly", " @yearly ", "@annually", "@every 1h", "@none")
	}
	fields := []string{
		g.field(0, 59, near.Minute(), "", nil),
		g.field(0, 23, near.Hour(), "", nil),
		g.field(1, 31, near.Day(), "", func(v string) string { return g.oneOf("L", "l", "LW", "L-"+v, v+"W", v+"w") }),
		g.field(1, 12, int(near.Month()), "jan feb mar apr may jun jul aug sep oct nov dec", nil),
		g.field(0, 7, int(near.Weekday()), "sun mon tue wed thu fri sat",
			func(v string) string { return v + "#" + g.oneOf("1", "2", "3", "4", "5", "L", "l") }),
	}
	for i, percent := range []int{10, 30, 55, 75, 55} {
		if g.IntN(100) < percent {
			fields[i] = "*"
		}
	}
	text := strings.Join(fields, g.oneOf(" ", " ", " ", "  ", "\t", "\u00a0"))
	if g.IntN(8) == 0 { // a slip of the finger
		letters := []rune(text)
		at := g.IntN(len(letters))
		text = string(letters[:at]) + g.oneOf(strings.Split("*?,-/#LW07H +", "")...) + string(letters[at+g.IntN(2):])
	}
	return text
}

// question puts the clock, most of the time, within a few hours of a change of the zone's offset.
func (g cronGenerator) question() cronQuestion {
	name := g.oneOf(cronZones...)
	zone, err := time.LoadLocation(name)
	require.NoError(g.t, err)
	anchor := settledFrom.Add(time.Duration(g.IntN(16*365*24)) * time.Hour).In(zone)
	if _, change := anchor.ZoneBounds(); !change.IsZero() && change.Before(settledUntil) && g.IntN(4) > 0 {
		anchor = change
	}
	span := func(choices ...time.Duration) time.Duration {
		d := time.Duration(g.Int64N(int64(choices[g.IntN(len(choices))])))
		return d.Truncate([]time.Duration{time.Microsecond, time.Minute, 30 * time.Minute}[g.IntN(3)])
	}
	forward, back := span(time.Minute, 2*time.Hour, 30*time.Hour), span(time.Minute, 2*time.Hour, 30*time.Hour)
	clock := anchor.Add(forward - back)
	return cronQuestion{
		Cron: g.expression(anchor.Add(-time.Second)), Zone: name, Clock: clock,
		DueAt: clock.Add(-span(time.Minute, 3*time.Hour, 48*time.Hour, 400*24*time.Hour)),
	}
}

func TestCronMeansWhatItMeantInTheRelease(t *testing.T) {
	t.Parallel()
	g := cronGenerator{rand.New(rand.NewPCG(*cronSeed, 0)), t}
	questions := make([]cronQuestion, *cronCases)
	for i := range questions {
		questions[i] = g.question()
	}
	conn := testdb.Connect(t, testdb.URL(t))
	seen, failures := map[string]int{}, 0
	for i, want := range askReleasedEvaluator(t, questions) {
		q := questions[i]
		var tick, next time.Time
		err := conn.QueryRow(t.Context(), "SELECT coalesce(tick, '0001-01-01Z'), next_tick FROM fenceq.plan_cron($1, $2, $3, $4)",
			q.Cron, q.Zone, q.DueAt, q.Clock).Scan(&tick, &next)
		var ok bool
		switch {
		case want.Error != "" && err != nil:
			seen["refused"]++
			ok = assert.Equal(t, "22023", pgerr.Code(err), "%+v: %v", q, err)
		case want.Error != "":
			// Now accepted: a step as long as its range, and a day that is over nine years away.
			seen["now accepted"]++
			ok = assert.Regexp(t, "must be less than range size|no date matches", want.Error, "%+v", q)
		case next.After(settledUntil) && want.NextTick.After(settledUntil):
			seen["far off"]++
			ok = assert.WithinDuration(t, want.NextTick, next, 3*time.Hour, "%+v", q)
		default:
			seen["same"]++
			ok = assert.NoError(t, err, "%+v", q) &&
				assert.Equal(t, fmt.Sprint(want.Tick.UTC(), want.NextTick.UTC()), fmt.Sprint(tick.UTC(), next.UTC()), "%+v", q)
		}
		if !ok {
			failures++
		}
		require.Less(t, failures, 10)
	}
	t.Log(seen)
	assert.Greater(t, seen["same"], len(questions)/2)
	assert.Positive(t, seen["refused"])
}
