package program

import (
	"bytes"
	"encoding/json"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

func FuzzOutputIsRefusedOrKeptAsJSONOrAsText(f *testing.F) {
	for _, seed := range []string{"", "\n", "{\"a\": 1}\r\n", "two\nlines\n", "{", " ", "<é>", "\xff", "a\x00"} {
		f.Add([]byte(seed), uint(1))
	}
	f.Fuzz(func(t *testing.T, output []byte, cut uint) {
		var h head
		cut %= uint(len(output) + 1)
		_, _ = h.Write(output[:cut])
		_, _ = h.Write(output[cut:])
		result, err := h.result()
		if len(output) > maxOutput || !utf8.Valid(output) || bytes.Contains(output, []byte{0}) {
			require.ErrorIs(t, err, ErrBadOutput)
			return
		}
		require.NoError(t, err)
		kept := string(result)
		if result != nil && !json.Valid(output) {
			require.NoError(t, json.Unmarshal(result, &kept))
		}
		require.Equal(t, string(bytes.TrimRight(output, "\r\n")), kept)
	})
}
