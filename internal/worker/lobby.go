package worker

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A lobby is where jobs wait to be taken into a group or a batch. While any wait,
// exactly one goroutine, the host, is on its way to take them.
type lobby[T comparable] struct {
	arrivals
	host   func() // decides when to go, and calls take once
	enough int    // if set, so many need not wait for their time

	mu      sync.Mutex
	waiting []guest[T] // in order of arrival
	size    int        // of a full group or batch
	hosted  bool       // a host has yet to call take
}

type guest[T any] struct {
	who  T
	came time.Time
}

// arrivals counts the claimed jobs that are about to reach a lobby, and so are worth waiting for.
type arrivals struct {
	coming  atomic.Int64
	changed chan struct{} // the host should look again
}

func (r *arrivals) arrived() {
	if r.coming.Add(-1) == 0 {
		signal(r.changed)
	}
}

func (l *lobby[T]) init(size int, host func()) {
	l.size, l.host, l.changed = size, host, make(chan struct{}, 1)
}

func (l *lobby[T]) enter(v T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting = append(l.waiting, guest[T]{v, time.Now()})
	if !l.hosted {
		l.hosted = true
		go l.host()
	} else if len(l.waiting) == l.size || len(l.waiting) == l.enough {
		signal(l.changed)
	}
}

// leave says whether v was still waiting. If not, a host has taken it.
func (l *lobby[T]) leave(v T) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	i := slices.IndexFunc(l.waiting, func(g guest[T]) bool { return g.who == v })
	if i >= 0 {
		l.waiting = slices.Delete(l.waiting, i, i+1)
	}
	return i >= 0
}

// await returns when the lobby is full or empty, or the time has come that due names. due is called under
// the lock after each change, with the time of the first arrival. Jobs that are coming get a moment longer.
func (l *lobby[T]) await(due func(since time.Time) time.Time) {
	for {
		l.mu.Lock()
		if len(l.waiting) == 0 || len(l.waiting) >= l.size {
			l.mu.Unlock()
			return
		}
		since := l.waiting[0].came
		end := since
		if l.enough == 0 || len(l.waiting) < l.enough {
			end = later(due(since), since)
		}
		l.mu.Unlock()
		if l.coming.Load() > 0 {
			end = end.Add(maxGather)
		}
		left := time.Until(end)
		if left <= 0 {
			return
		}
		select {
		case <-l.changed:
		case <-time.After(left):
		}
	}
}

// take returns those who have waited longest, and starts a host for the rest.
func (l *lobby[T]) take() []T {
	l.mu.Lock()
	defer l.mu.Unlock()
	n := min(len(l.waiting), l.size)
	taken := make([]T, n)
	for i := range taken {
		taken[i] = l.waiting[i].who
	}
	l.waiting = slices.Delete(l.waiting, 0, n)
	if l.hosted = len(l.waiting) > 0; l.hosted {
		go l.host()
	}
	return taken
}
