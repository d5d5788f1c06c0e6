// Package retry holds what every loop needs that rides out failures: a pause
// that grows, a sleep that can be cut short, and a log that does not flood.
package retry

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"
)

// Backoff is the pause after a number of failures in a row: from about 2 ms,
// doubling up to limit, with jitter.
func Backoff(failures int, limit time.Duration) time.Duration {
	d := min(time.Millisecond<<min(failures, 20), limit)
	return d/2 + rand.N(d/2+1)
}

// Sleep says whether d passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool { return !Within(d, ctx.Done()) }

// Within waits up to d for done, and says whether it came.
func Within(d time.Duration, done <-chan struct{}) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-done:
		return true
	case <-timer.C:
		return false
	}
}

// A Log warns of each failing activity twice a minute at most. It is safe for concurrent use.
type Log struct {
	logger *slog.Logger

	mu         sync.Mutex
	activities map[string]history
}

type history struct {
	logged   time.Time
	failures int // since then
}

// NewLog returns a Log that writes to logger.
func NewLog(logger *slog.Logger) *Log {
	return &Log{logger: logger, activities: map[string]history{}}
}

// Failed notes a failure of an activity, such as "claim jobs", that will be tried again.
func (l *Log) Failed(activity string, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	h := l.activities[activity]
	h.failures++
	if time.Since(h.logged) > 30*time.Second {
		l.logger.Warn("fenceq: cannot "+activity+"; will try again", "error", err, "failures", h.failures)
		h = history{logged: time.Now()}
	}
	l.activities[activity] = h
}
