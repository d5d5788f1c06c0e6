package main

import (
	"fmt"
	"math/big"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/command/present"
	"github.com/fenceq/fenceq/internal/localpg"
)

func FuzzARateIsRefusedOrMeansWhatItSays(f *testing.F) {
	for _, seed := range []string{"100/1m", "100/s", "7/d", "5/90s", "1/1d2h", "0", "5", "5/", "5/0", "/s", "1/2/s", "-1/h", "4294967297/s"} {
		f.Add(seed)
	}
	plain := regexp.MustCompile(`^\d{1,9}/(\d{0,4})([smhd])$`)
	units := map[string]time.Duration{"s": time.Second, "m": time.Minute, "h": time.Hour, "d": 24 * time.Hour}
	f.Fuzz(func(t *testing.T, text string) {
		starts, per, err := parseRate(text)
		if parts := plain.FindStringSubmatch(text); parts != nil {
			n := 1
			_, _ = fmt.Sscanf(parts[1], "%d", &n)
			require.NoError(t, err)
			require.Equal(t, time.Duration(n)*units[parts[2]], *per)
		}
		if err != nil {
			require.ErrorContains(t, err, "is not a count and a span")
			return
		}
		if starts == nil || per == nil {
			require.Equal(t, "0", text, "nothing else removes the limit")
			return
		}
		count, ok := new(big.Int).SetString(text[:strings.Index(text, "/")], 10)
		require.True(t, ok)
		require.Equal(t, count.String(), fmt.Sprint(*starts))
		startsAgain, perAgain, err := parseRate(fmt.Sprintf("%d/%s", *starts, present.Duration(*per)))
		require.NoError(t, err)
		require.Equal(t, []any{starts, per}, []any{startsAgain, perAgain})
	})
}

// The password is pasted in unescaped. A failed connection prints the host, the user and the database.
func FuzzNoPasswordSpillsIntoAnError(f *testing.F) {
	const secret = "hunter2"
	for _, seed := range [][2]string{{"", ""}, {"x@", ""}, {"1/", ""}, {"1?", ""}, {"", "%zz"}, {"", "#"}, {"a b", "'"}, {"[", ","}} {
		f.Add(seed[0], seed[1])
	}
	localpg.ClearEnv()
	f.Fuzz(func(t *testing.T, before, after string) {
		password := before + secret + after
		if strings.Contains(password, "=") {
			t.Skip("it may spell out a parameter, which no parser could tell from a meant one")
		}
		for _, form := range []string{"postgres://me:%s@127.0.0.1/db", "postgres://me:%s@127.0.0.1?sslmode=disable", "host=127.0.0.1 password=%s user=me"} {
			config, err := poolConfig(fmt.Sprintf(form, password))
			if err != nil {
				require.NotContains(t, err.Error(), secret, form)
				continue
			}
			c := config.ConnConfig
			shown := []string{c.Host, c.User, c.Database}
			for _, fallback := range c.Fallbacks {
				shown = append(shown, fallback.Host)
			}
			for name := range c.RuntimeParams { // the server names one that it does not know
				shown = append(shown, name)
			}
			require.NotContains(t, fmt.Sprint(shown), secret, form)
		}
	})
}
