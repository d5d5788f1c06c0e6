package jobfile

import (
	"encoding/csv"
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

func FuzzAnyInputGivesValidRecordsOrALine(f *testing.F) {
	for _, seed := range []string{
		"{\"a\":1}\r\n\n{\"b\":[\"\\\"}\"]}", "[{}, {\"a\":\"\\u0000\"}]", "[1,\"x\",null]", "sep=;\na;b\n\"1\"\"\"; 2\n",
		"\xFF\xFEa\x00,\x00b\x00\n\x001\x00,\x00=\xD8\x80\xDE", "a, b,\r1, \"2\",\r",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, format := range []Format{Detect, JSONLines, JSONArray, CSV} {
			args, lines, err := readAll(strings.NewReader(text), Options{Format: format})
			for _, arg := range args {
				require.True(t, json.Valid([]byte(arg)) && utf8.ValidString(arg), "%q", arg)
			}
			if err != nil {
				var fault *Error
				require.ErrorAs(t, err, &fault)
				lines = append(lines, fault.Line)
			}
			require.IsNonDecreasing(t, append(append([]int{1}, lines...), 1+strings.Count(text, "\n")+strings.Count(text, "\r")))
		}
	})
}

func FuzzAnArrayReadsAsEncodingJSONReadsIt(f *testing.F) {
	f.Add(`[{"a":"]\\"}, 1e9 ,"x",[[]],null]`)
	f.Fuzz(func(t *testing.T, text string) {
		if !utf8.ValidString(text) || strings.ContainsAny(text, "\r\x00\uFEFF") || strings.Contains(text, `\u0000`) {
			t.Skip("differs on purpose")
		}
		got, _, err := readAll(strings.NewReader(text), Options{Format: JSONArray})
		var want []json.RawMessage
		if json.Unmarshal([]byte(text), &want) != nil || want == nil {
			require.Error(t, err)
			return
		}
		require.NoError(t, err)
		require.Len(t, got, len(want))
		for i := range want {
			require.Equal(t, string(want[i]), got[i])
		}
	})
}

func FuzzCellsSurviveARoundTripThroughCSV(f *testing.F) {
	f.Add(" x", "a,\"b\"\n;", uint8(0))
	f.Fuzz(func(t *testing.T, a, b string, delimiter uint8) {
		if !utf8.ValidString(a) || !utf8.ValidString(b) || strings.Contains(a+b, "\x00") || strings.Contains(a+b, "\r\n") {
			t.Skip("refused or changed on purpose")
		}
		var file strings.Builder
		writer := csv.NewWriter(&file)
		writer.Comma = rune(delimiters[int(delimiter)%len(delimiters)])
		require.NoError(t, writer.WriteAll([][]string{{"a", "n", "b"}, {a, "1", b}}))

		args, _, err := readAll(strings.NewReader(file.String()), Options{})
		require.NoError(t, err)
		require.Len(t, args, 1)
		var got map[string]string
		require.NoError(t, json.Unmarshal([]byte(args[0]), &got))
		require.Equal(t, map[string]string{"a": a, "n": "1", "b": b}, got)
	})
}
