package present

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

// Duration is like time.Duration's String, with days and without trailing zeros: 30d, 1d2h, 5m.
func Duration(d time.Duration) string {
	days := ""
	if d >= day {
		if days, d = fmt.Sprintf("%dd", d/day), d%day; d == 0 {
			return days
		}
	}
	return days + strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}

// ParseDuration reads what Duration prints. It refuses a negative duration.
func ParseDuration(text string) (time.Duration, error) {
	days, rest, found := strings.Cut(text, "d")
	if !found {
		days, rest = "0", text
	} else if rest == "" {
		rest = "0"
	}
	n, daysErr := strconv.ParseUint(days, 10, 32)
	d, err := time.ParseDuration(rest)
	if total := time.Duration(n)*day + d; daysErr == nil && n <= uint64(math.MaxInt64/day) && err == nil && d >= 0 && total >= 0 {
		return total, nil
	}
	return 0, fmt.Errorf("%q is not a duration such as 90s, 12h or 30d", text)
}
