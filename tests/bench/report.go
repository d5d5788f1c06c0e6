package main

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

const (
	beginMarker = "<!-- bench:begin -->\n"
	endMarker   = "<!-- bench:end -->"
	chartFile   = "performance.svg"
	enoughRuns  = 3
)

// A row is one line of the table of jobs that do nothing: one figure of one workload.
type row struct{ label, workload, figure string }

var rows = []row{
	{"Drain, 2,000 at once", "drain2000", rate},
	{"Drain, 100 at once", "drain100", rate},
	{"Drain, 100 at once, under an old snapshot", "snapshot", rate},
	{"The same among ended, future and long-running jobs", "crowded", rate},
	{"The same beside a queue with limits and dependencies", "beside", rate},
	{"Four worker processes", "four", rate},
	{"Bulk enqueue", "drain2000", bulkRate},
	{"The same with jobs of two priorities", "mixed", bulkRate},
	{"Single enqueues from 32 connections", "single", rate},
	{"Enqueue to start, p50", "latency", p50},
	{"Enqueue to start, p99", "latency", p99},
	{"WAL from enqueue to finish", "drain2000", walBytes},
	{"Worker memory, 2,000 at once", "drain2000", memory},
	{"The same at ten times the backlog", "backlog", memory},
	{"Drain with a limit for each of 1,000 keys", "keys", rate},
	{"The same behind a key with 100,000 waiting jobs", "hotkey", rate},
	{"The same while that key's jobs take 10 ms each", "busykey", rate},
	{"Drain of a fair queue with 10,000 keys", "fair", rate},
	{"Pruning, from one connection", "prune", rate},
	{"Server CPU for a job, 2,000 at once", "drain2000", serverMicros},
	{"Worker CPU for a job, 2,000 at once", "drain2000", workerMicros},
}

var units = map[string]string{
	rate: "jobs/s", bulkRate: "jobs/s", walBytes: "bytes a job", memory: "MB",
	serverMicros: "µs", workerMicros: "µs", p50: "ms", p99: "ms", parentResumeMS: "ms",
}

// publish rewrites what lies between the markers of a page, and the chart beside it.
func publish(r *results, path string) error {
	if len(r.Samples) == 0 {
		return errors.New("there are no results to publish")
	}
	page, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	before, rest, _ := strings.Cut(string(page), beginMarker)
	_, after, found := strings.Cut(rest, endMarker)
	if !found {
		return fmt.Errorf("%s lacks the markers %q and %q", path, beginMarker, endMarker)
	}
	figures := "![Jobs a second for each system, from the tables below](" + chartFile + ")\n\n" + r.markdown()
	return errors.Join(
		os.WriteFile(path, []byte(before+beginMarker+figures+endMarker+after), 0o600),
		os.WriteFile(filepath.Join(filepath.Dir(path), chartFile), []byte(r.chart()), 0o600),
	)
}

func (r *results) markdown() string {
	if len(r.Samples) == 0 {
		return ""
	}
	text := "Medians, with the range of the runs in brackets.\n\n"
	for _, c := range comparisons {
		text += r.writeTable(c)
	}
	text += r.figureTable() + r.workflowTable() + r.typescriptTable() + r.pythonTable()
	if strings.Contains(text, "†") {
		text += "† Stopped at the time limit: the figure covers the jobs finished until then.\n\n"
	}
	if r.Setup.Scale != 1 {
		text += fmt.Sprintf("**Job counts and durations were multiplied by %g.**\n\n", r.Setup.Scale)
	}
	text += fmt.Sprintf("- Hardware: %s.\n- Versions: %s.\n- Server settings: %s.\n\n", r.Setup.Hardware, r.Setup.Versions, r.Setup.Settings)
	return text + r.staleTable() + r.steadyTable()
}

func (r *results) figureTable() string {
	var lines [][]string
	for _, row := range rows {
		var cells []string
		for _, s := range systems {
			cells = append(cells, r.summarize(row.workload, s.name, row.figure).String())
		}
		if strings.Join(cells, "") != "" {
			lines = append(lines, append([]string{row.label, units[row.figure]}, cells...))
		}
	}
	header := []string{"Workload", "Unit"}
	for _, s := range systems {
		header = append(header, s.title)
	}
	return table("### Jobs that do nothing", header, lines)
}

func (r *results) staleTable() string {
	var lines [][]string
	for _, s := range systems {
		for _, got := range r.of("stale", s.name) {
			outcome := "committed, with no error"
			if got.Refusal != "" {
				outcome = "refused: `" + got.Refusal + "`"
			}
			lines = append(lines, []string{s.title, number(got.Figures[effects]), outcome})
		}
	}
	return table("### A stale worker", []string{"System", "Effects for the one job", "The stale worker's write"}, lines)
}

func (r *results) steadyTable() string {
	var lines [][]string
	for _, got := range r.of("steady", fenceqSystem.name) {
		for _, m := range got.Series {
			lines = append(lines, []string{number(m.Seconds), number(m.Rate), number(m.Unfinished),
				number(m.LiveMB), number(m.LiveIndexMB), number(m.RestMB), number(m.RestIndexMB), number(m.Vacuums)})
		}
	}
	return table("### The steady state", []string{"Seconds", "Jobs/s", "Unfinished jobs",
		"Live table, MB", "Its indexes, MB", "Other tables, MB", "Their indexes, MB", "Autovacuums so far"}, lines)
}

func table(title string, header []string, lines [][]string) string {
	if len(lines) == 0 {
		return ""
	}
	text := title + "\n\n| " + strings.Join(header, " | ") + " |\n" + strings.Repeat("|---", len(header)) + "|\n"
	for _, cells := range lines {
		text += "| " + strings.Join(cells, " | ") + " |\n"
	}
	return text + "\n"
}

func (s summary) String() string {
	if s.runs == 0 {
		return ""
	}
	text := number(s.median)
	if s.cut {
		text += "†"
	}
	switch {
	case s.runs == 1:
		return text + " (1 run)"
	case s.runs < enoughRuns:
		return fmt.Sprintf("%s (%s–%s, %d runs)", text, number(s.low), number(s.high), s.runs)
	}
	return fmt.Sprintf("%s (%s–%s)", text, number(s.low), number(s.high))
}

// number rounds to three digits and groups thousands.
func number(v float64) string {
	v, _ = strconv.ParseFloat(fmt.Sprintf("%.3g", v), 64)
	if v < 1000 {
		return strconv.FormatFloat(math.Round(v*100)/100, 'f', -1, 64)
	}
	digits := strconv.Itoa(int(v))
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}
