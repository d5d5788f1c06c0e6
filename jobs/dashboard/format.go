package dashboard

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"html/template"
	"strconv"
	"strings"
	"time"
)

// formats are the templates' functions. All return plain values, which html/template escapes.
var formats = template.FuncMap{
	"asset":    func(name string) string { return name + "?v=" + assetVersions[name] },
	"counted":  counted,
	"jobsLink": jobsLink,
	"count":    count,
	"duration": duration,
	"items":    func(list string) []string { return strings.SplitAfter(list, ",") },
	"json":     indentJSON,
	"list":     func(values ...any) []any { return values },
	"relative": relative,
	"sentence": func(text string) string {
		return strings.ToUpper(text[:min(1, len(text))]) + text[min(1, len(text)):] + "."
	},
	"since": func(t, now time.Time) string { return duration(max(now.Sub(t), 0)) },
	"utc":   func(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") },
}

// assetVersions has a hash for each static file, so that a browser may keep one until it changes.
var assetVersions = func() map[string]string {
	versions := map[string]string{}
	entries, _ := files.ReadDir("static") // embedded, so neither read can fail
	for _, entry := range entries {
		content, _ := files.ReadFile("static/" + entry.Name())
		versions[entry.Name()] = fmt.Sprintf("%.6x", sha256.Sum256(content))
	}
	return versions
}()

// count groups digits in threes.
func count(n int64) string {
	text := strconv.FormatInt(n, 10)
	for i := len(text) - 3; i > 0; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}

// counted puts a number before a noun whose plural ends in s.
func counted(n int64, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return count(n) + " " + noun + "s"
}

// duration keeps the two largest units.
func duration(d time.Duration) string {
	two := func(big time.Duration, bigName string, small time.Duration, smallName string) string {
		if d%big < small {
			return fmt.Sprintf("%d %s", d/big, bigName)
		}
		return fmt.Sprintf("%d %s %d %s", d/big, bigName, d%big/small, smallName)
	}
	switch {
	case d < time.Second:
		return fmt.Sprintf("%d ms", d.Milliseconds())
	case d < 10*time.Second:
		return fmt.Sprintf("%g s", float64(d.Milliseconds()/100)/10)
	case d < time.Minute:
		return fmt.Sprintf("%d s", d/time.Second)
	case d < time.Hour:
		return two(time.Minute, "min", time.Second, "s")
	case d < 24*time.Hour:
		return two(time.Hour, "h", time.Minute, "min")
	}
	return two(24*time.Hour, "d", time.Hour, "h")
}

func relative(t, now time.Time) string {
	switch d := t.Sub(now); {
	case d.Abs() < time.Second:
		return "just now"
	case d > 0:
		return "in " + duration(d.Truncate(time.Second))
	default:
		return duration(d.Abs().Truncate(time.Second)) + " ago"
	}
}

// indentJSON never decodes, so numbers keep their digits.
func indentJSON(raw json.RawMessage) string {
	// Indenting multiplies the size by the depth, at worst.
	depth := int64(bytes.Count(raw, []byte("[")) + bytes.Count(raw, []byte("{")))
	var out bytes.Buffer
	if depth*int64(len(raw)) > 8<<20 || json.Indent(&out, raw, "", "  ") != nil {
		return string(raw)
	}
	return out.String()
}
