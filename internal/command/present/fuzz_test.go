package present

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzADurationIsRefusedOrReadsBackAsPrinted(f *testing.F) {
	for _, seed := range []string{"90s", "30d", "1d2h", "1h0m0.5s", "0", "-1h", "1d-1h", "d", "65535d", "65535d1000000h", "2562047h"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		d, err := ParseDuration(text)
		if err != nil {
			require.ErrorContains(t, err, "is not a duration")
			return
		}
		require.GreaterOrEqual(t, d.Nanoseconds(), int64(0))
		again, err := ParseDuration(Duration(d))
		require.NoError(t, err)
		require.Equal(t, d, again)
	})
}
