package worker

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
)

// A Control is what jobs.Control, which documents it, shares with the workers of one
// call of jobs.Run. It owns their places. The zero value is ready for use.
type Control struct {
	mu       sync.Mutex
	inUse    bool
	returned bool
	chosen   map[string]int       // by SetConcurrency, for each queue
	queues   map[string]*capacity // nil until a worker is set up
	first    *worker              // nil until it is about to claim
}

// Begin marks the start of jobs.Run. Unless it fails, End must follow.
func (c *Control) Begin() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.inUse {
		return errors.New("jobs: Config.Control is in use by another call of Run")
	}
	c.inUse, c.returned = true, false
	return nil
}

// End marks the return of jobs.Run.
func (c *Control) End() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.inUse, c.returned, c.queues, c.first = false, true, nil, nil
}

// capacities returns the capacity of each queue. The first worker to ask sets them up.
func (c *Control) capacities(concurrencies map[string]int, handlers []Handler) (map[string]*capacity, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.queues != nil {
		return c.queues, nil
	}
	queues := map[string]*capacity{}
	for name, n := range concurrencies {
		queues[name] = newCapacity(handlers)
		queues[name].resize(n)
	}
	for name, n := range c.chosen {
		if queues[name] == nil {
			return nil, notWorked(name, queues)
		}
		queues[name].resize(n)
	}
	c.queues = queues
	return queues, nil
}

func notWorked(name string, queues map[string]*capacity) error {
	return fmt.Errorf("jobs: SetConcurrency names queue %q, and this worker's queues are %q", name, slices.Sorted(maps.Keys(queues)))
}

// SetConcurrency changes the concurrency of a queue, now or from the start.
func (c *Control) SetConcurrency(queue string, n int) error {
	if n < 0 {
		return fmt.Errorf("jobs: the concurrency of queue %q is %d; it must not be negative", queue, n)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.queues != nil {
		if c.queues[queue] == nil {
			return notWorked(queue, c.queues)
		}
		c.queues[queue].resize(n)
	}
	if c.chosen == nil {
		c.chosen = map[string]int{}
	}
	c.chosen[queue] = n
	return nil
}

// started is for a worker that has found its database, and is about to claim.
func (c *Control) started(w *worker) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.first = cmp.Or(c.first, w)
}

// The errors of probes quote nothing from the database, since anyone may read them.
var (
	errStarting = errors.New("the worker has not started")
	errStopping = errors.New("the worker is stopping")
	errStopped  = errors.New("the worker has stopped")
)

// Ready returns nil if the first worker can claim. The loss of another node is no reason to replace a process.
func (c *Control) Ready() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.returned:
		return errStopped
	case c.first == nil:
		return errStarting
	case c.first.claiming.Err() != nil:
		return errStopping
	}
	return c.first.conns.health.check()
}

// Live returns nil until jobs.Run has returned.
func (c *Control) Live() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.returned {
		return errStopped
	}
	return nil
}
