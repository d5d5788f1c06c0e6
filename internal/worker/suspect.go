package worker

import (
	"sync"
	"time"
)

// A suspectSlot lets a worker run one suspect at a time. A suspect is a job on its
// last attempt whose previous lease ran out: it may be what killed that process,
// and must not take the jobs that died beside it along again. It leaves the slot
// when it has ended or has outlived a lease.
type suspectSlot struct {
	mu       sync.Mutex
	reserved bool // for a claim in flight
	holder   *Attempt
	until    time.Time
}

// reserve says whether the next claim may bring a suspect. If so, fill must follow.
func (s *suspectSlot) reserve() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.reserved || s.holder != nil && time.Now().Before(s.until) {
		return false
	}
	s.reserved = true
	return true
}

// fill ends a reservation. a is nil if the claim brought no suspect.
func (s *suspectSlot) fill(a *Attempt) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reserved, s.holder = false, a
	if a != nil {
		s.until = time.Now().Add(a.w.cfg.Lease)
	}
}

func (s *suspectSlot) release(a *Attempt) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.holder == a {
		s.holder = nil
	}
}
