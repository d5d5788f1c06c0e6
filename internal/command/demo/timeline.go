package demo

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgconn"
)

const (
	narrator = "demo"
	database = "PostgreSQL"

	shownRows = 20
	nameWidth = 36
)

// ANSI styles.
const (
	bold  = "1"
	faint = "2"
	red   = "31"
	green = "32"
)

var actorStyles = map[string]string{narrator: faint, "worker A": "33", "worker B": "36", database: red}

// A timeline prints the story.
type timeline struct {
	Options
	start time.Time
}

func (t *timeline) printf(format string, args ...any) {
	t.Progress(0, 0)
	fmt.Fprintf(t.Out, format, args...)
}

func (t *timeline) styled(style, text string) string {
	if !t.Color {
		return text
	}
	return "\x1b[" + style + "m" + text + "\x1b[0m"
}

func (t *timeline) heading(text string) { t.printf("%s\n\n", t.styled(bold, text)) }

func (t *timeline) say(actor, format string, args ...any) {
	t.printf("%s  %s  %s\n", t.styled(faint, fmt.Sprintf("%5.1fs", time.Since(t.start).Seconds())),
		t.styled(actorStyles[actor], fmt.Sprintf("%-10s", actor)), fmt.Sprintf(format, args...))
}

// more adds a line to the last one said.
func (t *timeline) more(format string, args ...any) {
	t.printf("%20s%s\n", "", fmt.Sprintf(format, args...))
}

// refusal prints the server's error as psql would.
func (t *timeline) refusal(err *pgconn.PgError) {
	t.more("%s", t.styled(red, fmt.Sprintf("%s:  %s: %s", err.Severity, err.Code, err.Message)))
	t.more("%s", t.styled(red, "DETAIL:  "+err.Detail))
}

func (t *timeline) verdict(format string, args ...any) {
	t.printf("\n%s %s\n", t.styled(green, "OK:"), fmt.Sprintf(format, args...))
}

func (t *timeline) table(results []result, contested int64) {
	shown, width := results[:min(len(results), shownRows)], len("file")
	for _, r := range shown {
		width = max(width, utf8.RuneCountInString(shorten(printable(string(r.Path)))))
	}
	line := func(job, name, sum, worker, epoch any) string {
		return fmt.Sprintf("%6v  %-*v  %-12v  %-6v  %v", job, width, name, sum, worker, epoch)
	}

	t.printf("\n")
	t.heading("The results table, read back. No unique constraint protects it.")
	t.printf("%s\n", t.styled(faint, line("job", "file", "sha256", "worker", "epoch")))
	for _, r := range shown {
		sum := "unreadable"
		if r.Problem == "" {
			sum = r.SHA256[:12]
		}
		text := line(r.JobID, shorten(printable(string(r.Path))), sum, r.Worker, r.Epoch)
		if r.JobID == contested {
			text = t.styled(bold, text+"  <- contested")
		}
		t.printf("%s\n", text)
	}
	if len(results) > len(shown) {
		t.printf("%8sand %s\n", "", count(len(results)-len(shown), "more row"))
	}
	if unread := slices.DeleteFunc(slices.Clone(results), func(r result) bool { return r.Problem == "" }); len(unread) > 0 {
		t.printf("\nCould not read %s, such as %s: %s.\n", count(len(unread), "file"), printable(string(unread[0].Path)), unread[0].Problem)
	}
}

// printable quotes a name that holds control characters or bytes that are no text.
func printable(name string) string {
	if utf8.ValidString(name) && !strings.ContainsFunc(name, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return name
	}
	return strconv.Quote(name)
}

// shorten keeps the end of a long path.
func shorten(name string) string {
	if chars := []rune(name); len(chars) > nameWidth {
		return "…" + string(chars[len(chars)-nameWidth+1:])
	}
	return name
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
