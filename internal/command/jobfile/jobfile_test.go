package jobfile

import (
	"encoding/binary"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func readAll(r io.Reader, opts Options) (args []string, lines []int, err error) {
	err = Read(r, opts, func(rec Record) error {
		args, lines = append(args, string(rec.Args)), append(lines, rec.Line)
		return nil
	})
	return args, lines, err
}

func inUTF16(text string, order binary.AppendByteOrder) string {
	var encoded []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		encoded = order.AppendUint16(encoded, unit)
	}
	return string(encoded)
}

func TestEveryWayOfSavingAFileGivesTheSameJobs(t *testing.T) {
	t.Parallel()
	want := []string{`{"id":"007","name":"Zoë 🚀"}`, `{"id":"2","name":"a, \"b\"; c"}`}
	const second = `"a, ""b""; c"`
	layouts := map[string]string{
		"JSON Lines":       want[0] + "\n" + want[1] + "\n",
		"joined files":     want[0] + "\n\uFEFF" + want[1] + "\n",
		"array":            "[\n  " + want[0] + ",\n  " + want[1] + "\n]\n",
		"commas":           "id,name\n007,Zoë 🚀\n2," + second + "\n",
		"semicolons":       "id;name\n007;Zoë 🚀\n2;" + second + "\n",
		"tabs":             "id\tname\n007\tZoë 🚀\n2\t" + second + "\n",
		"bars":             "id|name\n007|Zoë 🚀\n2|" + second + "\n",
		"Excel's hint":     "sep=;\nid;name\n007;Zoë 🚀\n2;" + second + "\n",
		"all quoted":       `"id","name"` + "\n" + `"007","Zoë 🚀"` + "\n" + `"2",` + second + "\n",
		"comma and space":  "id, name\n007, Zoë 🚀\n2, " + second + "\n",
		"spaces in header": "id ,name \n007,Zoë 🚀\n2," + second + "\n",
		"empty cells":      "id,,name,\n007,,Zoë 🚀,\n,,,\n2,," + second + ",\n",
	}
	savings := map[string]func(string) string{
		"as is":            func(s string) string { return s },
		"BOM":              func(s string) string { return "\uFEFF" + s },
		"CRLF":             func(s string) string { return strings.ReplaceAll(s, "\n", "\r\n") },
		"CR":               func(s string) string { return strings.ReplaceAll(s, "\n", "\r") },
		"blank lines":      func(s string) string { return "\n" + strings.ReplaceAll(s, "\n", "\n\n  \n") },
		"no last newline":  func(s string) string { return strings.TrimSuffix(s, "\n") },
		"UTF-16 BE":        func(s string) string { return inUTF16("\uFEFF"+s, binary.BigEndian) },
		"UTF-16 LE no BOM": func(s string) string { return inUTF16(s, binary.LittleEndian) },
		"UTF-16 LE CRLF": func(s string) string {
			return inUTF16("\uFEFF"+strings.ReplaceAll(s, "\n", "\r\n"), binary.LittleEndian)
		},
	}
	for layout, text := range layouts {
		for saving, save := range savings {
			got, _, err := readAll(iotest.OneByteReader(strings.NewReader(save(text))), Options{})
			require.NoError(t, err, "%s, %s", layout, saving)
			assert.Equal(t, want, got, "%s, %s", layout, saving)
		}
	}
}

func TestRecordsKeepTheirTextAndTheirLine(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		opts  Options
		text  string
		args  []string
		lines []int
	}{
		"big numbers":       {text: `{"n":9007199254740993,"x":1.10}`, args: []string{`{"n":9007199254740993,"x":1.10}`}, lines: []int{1}},
		"as jq prints":      {text: "{\n}\n\n{\n\"a\":\"}\"}", args: []string{"{\n}", "{\n\"a\":\"}\"}"}, lines: []int{1, 4}},
		"not quite NUL":     {text: `{"a":"\\u0000"}`, args: []string{`{"a":"\\u0000"}`}, lines: []int{1}},
		"lines of anything": {Options{Format: JSONLines}, "1\n[2]\n\"x\"", []string{`1`, `[2]`, `"x"`}, []int{1, 2, 3}},
		"array of anything": {Options{Format: JSONArray}, "[1,\nnull]", []string{`1`, `null`}, []int{1, 2}},
		"cells stay text":   {text: "a,b,c\n true ,1e3,", args: []string{`{"a":" true ","b":"1e3","c":""}`}, lines: []int{2}},
		"line break in cell": {
			text: "a,b\r\n\"x\r\ny\",1\r\nz,2", args: []string{`{"a":"x\ny","b":"1"}`, `{"a":"z","b":"2"}`}, lines: []int{2, 4},
		},
		"decimal commas":   {text: "a;b\n1,5;2", args: []string{`{"a":"1,5","b":"2"}`}, lines: []int{2}},
		"one column":       {Options{Name: "X.CSV"}, "a\n1\n\n\"\"", []string{`{"a":"1"}`, `{"a":""}`}, []int{2, 4}},
		"chosen delimiter": {Options{Delimiter: ';'}, "a,b;c\n1;2", []string{`{"a,b":"1","c":"2"}`}, []int{2}},
		"empty file":       {},
		"empty array":      {text: " [ ] "},
		"header only":      {text: "a,b\n"},
	} {
		args, lines, err := readAll(strings.NewReader(c.text), c.opts)
		require.NoError(t, err, name)
		assert.Equal(t, c.args, args, name)
		assert.Equal(t, c.lines, lines, name)
	}
}

func TestAFaultIsReportedWithItsLineAndCause(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name, text string
		line       int
		cause      string
	}{
		{"", "{}\n{\"a\":x}", 2, "invalid character 'x'"},
		{"", "{}\n{\"a\":1\n{}\n", 3, "starts on line 2"},
		{"", "{}\n{\"a\":\"x\n{}\n", 2, "not valid JSON"},
		{"", "{}\n{\"a\":", 2, "ends before the value"},
		{"", "{},\n{}", 1, "where the line should end"},
		{"", "{}\n12abc", 2, "invalid character 'a'"},
		{"", "{}\n{\n\"a\":\"\\u0000\"}", 3, "NUL"},
		{"", "{}\n{}\x00", 2, "NUL"},
		{"", "[{},\n]", 2, "where a JSON value should be"},
		{"", "[{},\n{}", 2, "closing ]"},
		{"", "[{}\n{}]", 2, "where , or ] should be"},
		{"", "[{}]\n[{}]", 2, "--format jsonl"},
		{"", "[1,2]", 1, "not a JSON object"},
		{"", "1\n2\n3", 1, "cannot tell the format"},
		{"a.jsonl", "id,name\n", 1, "not valid JSON"},
		{"", "a,b\n1,2\nJos\xE9,3", 3, "UTF-8"},
		{"", "a,b\r1,2\r3", 3, "2 columns, but this row has 1"},
		{"", "a,b\n1,5,", 2, "2 columns, but this row has 3"},
		{"", "a,b\n1,\"x\n2,y\n", 2, "never closed"},
		{"", "a,b\n1,5\" disk", 2, "not quoted"},
		{"", "a,b\n1,\"x\"y", 2, "after the quote"},
		{"", "a,b,a\n", 1, "two columns named `a`"},
		{"", "a,b;c\n", 1, "--delimiter"},
		{"", "a,b\n1,2\n\uFEFFa,b\n", 3, "repeats the header"},
		{"", "Report,,\na,b,c\n", 2, "no name"},
		{"a.csv", "Report\na;b\n1;2", 2, "title"},
		{"", inUTF16("\uFEFFa,b\n1,", binary.BigEndian) + "\xD8\x00\x00x", 2, "surrogate"},
		{"", inUTF16("\uFEFFa,b\n1,2", binary.BigEndian) + "\x00", 2, "middle of a character"},
		{"", "\xFF\xFE\x00\x00a\x00\x00\x00", 1, "UTF-32"},
		{"", "PK\x03\x04", 1, "spreadsheet"},
		{"", "\x1F\x8B\x08", 1, "gzip"},
	} {
		_, _, err := readAll(strings.NewReader(c.text), Options{Name: c.name})
		var fault *Error
		require.ErrorAs(t, err, &fault, "%q", c.text)
		assert.Equal(t, c.line, fault.Line, "%q", c.text)
		assert.Contains(t, fault.Cause, c.cause, "%q", c.text)
	}
}

func TestAFailedReadIsNotTakenForTheEndOfTheFile(t *testing.T) {
	t.Parallel()
	broken := errors.New("disk on fire")
	args, _, err := readAll(io.MultiReader(strings.NewReader("a,b\n1,2\n3,4"), iotest.ErrReader(broken)), Options{})
	require.ErrorIs(t, err, broken)
	assert.Equal(t, []string{`{"a":"1","b":"2"}`}, args)
}

func TestAnOversizedRecordIsRefusedBeforeItIsRead(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ start, filler, cause string }{
		{"{}\n{\"a\":\"", "x", "1 MiB"},
		{"[{},\n{\"a\":", " ", "1 MiB"},
		{"{}\n", "[", "max depth"},
		{"a,b\n1,", "x", "1 MiB"},
		{"a,b\n1,\"", "\n", "1 MiB"},
		{"a,b\n", ",", "more than 16384 cells"},
	} {
		file := strings.NewReader(c.start + strings.Repeat(c.filler, 3*MaxRecord))
		_, _, err := readAll(file, Options{})
		require.ErrorContains(t, err, "line 2: ", "%q", c.start)
		require.ErrorContains(t, err, c.cause, "%q", c.start)
		assert.Greater(t, file.Len(), MaxRecord, "%q was read on past the limit", c.start)
	}
}

func TestRecordsAreHandedOnLongBeforeTheFileIsRead(t *testing.T) {
	for _, file := range []struct{ start, record, end string }{
		{"", "{\"a\": 1}\n", ""}, {"[", `{"a": 1},`, "{}]"}, {"a,b\n", "1,234567\n", ""},
	} {
		in := strings.NewReader(file.start + strings.Repeat(file.record, 300_000) + file.end)
		records, ahead := 0, 0
		require.NoError(t, Read(in, Options{}, func(Record) error {
			records++
			ahead = max(ahead, int(in.Size())-in.Len()-records*len(file.record))
			return nil
		}))
		assert.GreaterOrEqual(t, records, 300_000, file.record)
		assert.Less(t, ahead, 256<<10, file.record)
	}
}

func TestTheLimitIsExact(t *testing.T) {
	t.Parallel()
	for _, layout := range []string{`{"a":"…"}`, "a\n…"} {
		fill := strings.Repeat("x", MaxRecord-len(`{"a":""}`))
		opts := Options{Name: map[byte]string{'a': "a.csv"}[layout[0]]}
		args, _, err := readAll(strings.NewReader(strings.Replace(layout, "…", fill, 1)), opts)
		require.NoError(t, err)
		assert.Len(t, args[0], MaxRecord)
		_, _, err = readAll(strings.NewReader(strings.Replace(layout, "…", fill+"x", 1)), opts)
		require.ErrorContains(t, err, "1 MiB")
	}
}
