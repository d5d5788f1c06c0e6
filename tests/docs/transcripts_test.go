package docs_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

var update = flag.Bool("update", false, "write what psql prints into the transcripts that differ")

var (
	prompt       = regexp.MustCompile(`^\w*=[*!]?[>#] `)
	continuation = regexp.MustCompile(`^\w*[-('"$][*!]?[>#]( |$)`)
	createRole   = regexp.MustCompile(`(?m)^CREATE ROLE (\w+)`)

	// What differs from run to run, and the column widths that follow from it.
	masks = []struct {
		pattern *regexp.Regexp
		with    string
	}{
		{regexp.MustCompile(`\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(\.\d+)?([+-]\d\d(:\d\d)?)?`), "TIME"},
		{regexp.MustCompile(`\b[1-8]\d{15}\b`), "EPOCH"},
		{regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\b[0-9a-f]{32,}\b`), "RANDOM"},
		{regexp.MustCompile(`--+`), "--"},
		{regexp.MustCompile(`\s+`), " "},
	}
)

// An exchange is one command of a transcript, and what the page says that it prints.
type exchange struct {
	part, line int
	typed      []string // with prompts
	output     []string
}

func exchanges(p page) (all []exchange, err error) {
	for n, part := range p.parts {
		if part.language() != "psql" {
			continue
		}
		for i, line := range part.lines {
			if prompt.MatchString(line) {
				all = append(all, exchange{part: n, line: part.line + i, typed: []string{line}})
				continue
			}
			if i == 0 {
				return nil, fmt.Errorf("%s:%d: a psql block begins with the prompt =>", p.path, part.line)
			}
			if last := &all[len(all)-1]; last.output == nil && continuation.MatchString(line) {
				last.typed = append(last.typed, line)
			} else {
				last.output = append(last.output, line)
			}
		}
	}
	return all, nil
}

// replay types the commands into one psql session on a new database, and returns what each printed.
func replay(t *testing.T, all []exchange) []string {
	const divider = "--end of exchange--"
	var script strings.Builder
	for _, e := range all {
		fmt.Fprintln(&script, prompt.ReplaceAllString(e.typed[0], ""))
		for _, line := range e.typed[1:] {
			fmt.Fprintln(&script, continuation.ReplaceAllString(line, ""))
		}
		fmt.Fprintln(&script, `\echo`, divider)
	}
	url := testdb.URL(t)
	// Roles outlive databases, so a repeated run would find them there.
	for _, role := range createRole.FindAllStringSubmatch(script.String(), -1) {
		testdb.Exec(t, testdb.Connect(t, url), "DROP ROLE IF EXISTS "+role[1])
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	psql := exec.CommandContext(ctx, testdb.Server(t).Bin("psql"), "-X", "-v", "SHOW_CONTEXT=never", url)
	psql.Env = append(os.Environ(), "PGTZ=UTC", "LC_ALL=C", "PGCLIENTENCODING=UTF8")
	psql.Stdin = strings.NewReader(script.String())
	out, err := psql.CombinedOutput()
	require.NoError(t, err, "%s", out)
	printed := strings.Split(string(out), divider+"\n")
	require.Len(t, printed, len(all)+1, "a quote is left open:\n%s", out)
	require.Empty(t, printed[len(all)], "the last command lacks its semicolon")
	return printed[:len(all)]
}

func masked(output string) (lines []string) {
	for line := range strings.Lines(output) {
		for _, m := range masks {
			line = m.pattern.ReplaceAllString(line, m.with)
		}
		if line = strings.TrimSpace(line); line != "" {
			lines = append(lines, line)
		}
	}
	return lines
}

// corrected returns the page with psql's real output, and a complaint for each place where that differs.
func corrected(t *testing.T, p page) (_ page, complaints []string) {
	all, err := exchanges(p)
	require.NoError(t, err)
	if all == nil {
		return p, nil
	}
	p.parts = slices.Clone(p.parts)
	for _, e := range all {
		p.parts[e.part].lines = nil
	}
	for i, printed := range replay(t, all) {
		e := all[i]
		if shown := strings.Join(e.output, "\n"); !slices.Equal(masked(shown), masked(printed)) {
			complaints = append(complaints, fmt.Sprintf("%s:%d: %s\nthe page shows:\n%s\npsql prints:\n%s", p.path, e.line, e.typed[0], shown, printed))
			e.output = nil
			for line := range strings.Lines(strings.TrimRight(printed, "\n")) {
				e.output = append(e.output, strings.TrimRight(line, " \n"))
			}
		}
		p.parts[e.part].lines = slices.Concat(p.parts[e.part].lines, e.typed, e.output)
	}
	return p, complaints
}

func TestTranscriptsAreWhatPsqlPrints(t *testing.T) {
	t.Parallel()
	eachPage(t, func(t *testing.T, p page) {
		right, complaints := corrected(t, p)
		if *update && complaints != nil {
			require.NoError(t, os.WriteFile(p.path, []byte(right.String()), 0o644))
			return
		}
		for _, complaint := range complaints {
			t.Error(complaint)
		}
	})
}

func TestAWrongTranscriptIsCaughtAndCorrected(t *testing.T) {
	t.Parallel()
	const text = "Prose.\n\n```psql\n=> SELECT\n-> now();\n now\n-----\n 2001-02-03 04:05:06+00\n(1 row)\n=> SELECT 1/0;\n%s\n```\n"
	right, complaints := corrected(t, parse("a.md", fmt.Sprintf(text, " 7")))
	require.Len(t, complaints, 1)
	assert.Contains(t, complaints[0], "a.md:10:")
	assert.Equal(t, fmt.Sprintf(text, "ERROR:  division by zero"), right.String())
}
