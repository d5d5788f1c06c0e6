package worker

import (
	"sync"
	"time"

	"github.com/fenceq/fenceq/internal/pgerr"
)

// A limit is how many jobs one kind of call may take. It falls when a call takes
// too long, and grows back while calls are quick. The zero value is no limit.
type limit struct {
	mu      sync.Mutex
	jobs    int           // 0 until a call has taken too long
	tooLong time.Duration // how long that was
	fell    time.Time
}

// of returns how many of n jobs the next call may take.
func (l *limit) of(n int) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.jobs == 0 {
		return n
	}
	return min(n, l.jobs)
}

// note takes the end of a call for n jobs.
func (l *limit) note(n int, took time.Duration, err error) {
	if err == nil {
		l.grow(n, took)
	} else if pgerr.TimedOut(err) {
		l.shrink(n, took)
	}
}

// shrink notes that a call for n jobs took too long.
func (l *limit) shrink(n int, took time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.jobs, l.tooLong, l.fell = max(n/4, 1), took, time.Now()
}

// grow notes that a call for n jobs succeeded. The limit doubles if the call used all of it and
// twice that looks safe, or if the trouble is long past. It holds for a second after a fall.
func (l *limit) grow(n int, took time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	since := time.Since(l.fell)
	if n >= l.jobs && since > time.Second && (took < l.tooLong/3 || since > time.Minute) {
		l.jobs *= 2
	}
}
