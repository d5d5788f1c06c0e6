package command_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// items enqueues a file, and returns the field "item" of each job.
func (s shell) items(file string, flags ...string) []string {
	s.t.Helper()
	ids := s.enqueue(append([]string{"k", "--file", file}, flags...)...)
	return s.query("SELECT args->>'item' FROM fenceq.jobs WHERE id = ANY($1) ORDER BY id", ids)
}

func TestAQuoteInsideATSVCellIsText(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	const text = "id\titem\tsize \"\n1\tmonitor 27\" matte\t\n2\t\"a \"\"b\"\"\"\t\n"
	want := []string{`monitor 27" matte`, `a "b"`}
	assert.Equal(t, want, sh.items(writeFile(t, "a.tsv", text)))
	assert.Equal(t, want, sh.reading(text).items("-"))
	assert.Equal(t, want, sh.reading(text).items("-", "--format", "tsv"))
	assert.Equal(t, []string{`27"`}, sh.items(writeFile(t, "a.tsv", "item\n27\"\n")))
}

func TestATSVCellThatSpansLinesGetsAWarning(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	file := writeFile(t, "a.tsv", "id\titem\n1\t\"Ultra\n2\tcable\n3\tmonitor 27\"\n")
	out := sh.ok("enqueue", "k", "--file", file)
	assert.Len(t, strings.Fields(out.stdout), 1)
	assert.Regexp(t, `warning: .*a.tsv: line 2: .* line 4.*--no-quotes`, out.stderr)
	assert.Equal(t, []string{`"Ultra`, "cable", `monitor 27"`}, sh.items(file, "--no-quotes"))

	assert.Empty(t, sh.reading("id,item\n1,\"a\nb\"\n").ok("enqueue", "k", "--file", "-").stderr, "CSV always quotes")
}

func TestARowOfTotalsGetsAWarning(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	out := sh.reading("item,price\ncable,5\nTotal,5\n").ok("enqueue", "k", "--file", "-")
	assert.Len(t, strings.Fields(out.stdout), 2)
	assert.Contains(t, out.stderr, "warning: standard input: line 3: the last row starts with `Total`")
	assert.Empty(t, sh.reading("item,price\nTotal,5\ncable,5\n").ok("enqueue", "k", "--file", "-").stderr)
}

func TestATitleIsNamedWithTheFlagThatSkipsIt(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	for title, skip := range map[string]string{
		"Customer export,,\n":                       "1",
		"Customer export\r\n\r\n":                   "2",
		"Customer export,,\nMade on Monday,,\n,,\n": "3",
		"Customer export,2031-03-04\n":              "1",
	} {
		file := writeFile(t, "a.csv", title+"id,item,price\n1,cable,5\n")
		out := sh.fails(1, "--skip-rows "+skip+"\n", "enqueue", "k", "--file", file)
		assert.Contains(t, out.stderr, "`Customer export` on line 1 is a title")
		assert.Equal(t, []string{"cable"}, sh.items(file, "--skip-rows", skip))
	}
	sh.reading("Title\nid,item\n1\n").fails(1, "line 3: ", "enqueue", "k", "--file", "-", "--skip-rows", "1")
}

func TestAFlagNamesTheEncoding(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	for name, text := range map[string]string{"a.csv": "id,item\n1,Zo\xEB \x80\n", "a.jsonl": "\n{\"item\": \"Zo\xEB \x80\"}"} {
		file := writeFile(t, name, text)
		sh.fails(1, "line 2: not valid UTF-8: name the file's encoding, as in --encoding", "enqueue", "k", "--file", file)
		sh.fails(1, "line 2: not valid in the encoding", "enqueue", "k", "--file", file, "--encoding", "utf-8")
		assert.Equal(t, []string{"Zoë €"}, sh.items(file, "--encoding", "Windows-1252"))
	}
}

func TestRunAtTakesWhatPostgreSQLPrints(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	id := sh.enqueue("k", "--run-at", "2031-03-04 09:00:00.25+01")[0]
	require.Equal(t, "true", sh.job(id, "run_at = '2031-03-04T08:00:00.25Z'"))
	printed := sh.job(id, "run_at")
	assert.Equal(t, printed, sh.job(sh.enqueue("k", "--run-at", printed)[0], "run_at"))
}

func TestBadUsageExitsWithTwoWhoeverFindsIt(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	long := strings.Repeat("x", 2000)
	for line, cause := range map[string]string{
		"enqueue k --priority 999":                    "priority",
		"enqueue k --priority 99999999999":            "priority",
		"enqueue k --max-attempts 0":                  "max_attempts",
		"enqueue k --unique-key u --unique-while no":  "unique_while",
		"enqueue k --metadata [1]":                    "metadata",
		"enqueue k --queue " + long:                   "queue",
		"enqueue k 1e999999":                          "overflows",
		"enqueue k {} --unique-field id":              "no field",
		"enqueue k --run-at 2031-03-04":               "zone",
		"enqueue k --file - --encoding klingon":       "--encoding",
		"enqueue k --file - --skip-rows -1":           "--skip-rows",
		"enqueue k --no-quotes":                       "--file",
		"work --queue " + long + " true":              "queue",
		"work --kind " + long + " true":               "kind",
		"help nothing":                                "unknown command",
		"completion nothing":                          "unknown command",
		"limits q --max-running -1":                   "max_running",
		"schedules set s k --every 1h --priority 999": "priority",
	} {
		sh.fails(2, cause, strings.Fields(line)...)
	}
	assert.Empty(t, sh.query("SELECT id FROM fenceq.jobs"))
}
