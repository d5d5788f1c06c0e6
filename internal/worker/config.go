package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"
)

// Config is jobs.Config without its middleware, which the handlers already include.
type Config struct {
	Concurrency int
	Queues      map[string]int
	Lease       time.Duration
	Poll        time.Duration
	Grace       time.Duration
	UntilEmpty  bool
	Owner       string
	Logger      *slog.Logger

	Version         string
	WaitForDatabase time.Duration
	Control         *Control
}

func (c Config) withDefaults() Config {
	host, _ := os.Hostname()
	c.Concurrency = cmp.Or(c.Concurrency, 10)
	c.Lease = cmp.Or(c.Lease, 30*time.Second)
	c.Poll = cmp.Or(c.Poll, time.Second)
	c.Grace = cmp.Or(c.Grace, 20*time.Second)
	c.Owner = cmp.Or(c.Owner, fmt.Sprintf("%s:%d", host, os.Getpid()))
	c.Logger = cmp.Or(c.Logger, slog.Default())
	c.Version = cmp.Or(c.Version, buildVersion())
	c.Control = cmp.Or(c.Control, new(Control))
	return c
}

func (c Config) check() error {
	switch {
	case c.Concurrency < 0:
		return fmt.Errorf("jobs: Config.Concurrency is %d; it must not be negative", c.Concurrency)
	case c.Poll < 0:
		return fmt.Errorf("jobs: Config.Poll is %v; it must not be negative", c.Poll)
	case c.WaitForDatabase < 0:
		return fmt.Errorf("jobs: Config.WaitForDatabase is %v; it must not be negative", c.WaitForDatabase)
	case len(c.Version) > 255:
		return fmt.Errorf("jobs: Config.Version has %d bytes; the limit is 255", len(c.Version))
	case c.Lease < 100*time.Millisecond || c.Lease > 24*time.Hour:
		return fmt.Errorf("jobs: Config.Lease is %v; it must be from 100ms to 24h", c.Lease)
	}
	for name, n := range c.Queues {
		if n < 0 {
			return fmt.Errorf("jobs: the concurrency of queue %q is %d; it must not be negative", name, n)
		}
	}
	return nil
}

// concurrencies returns the concurrency of each queue to work.
func (c Config) concurrencies(handlers []Handler) map[string]int {
	queues := map[string]int{}
	for name, n := range c.Queues {
		queues[name] = cmp.Or(n, c.Concurrency)
	}
	if len(c.Queues) == 0 {
		for _, h := range handlers {
			queues[cmp.Or(h.Queue, "default")] = c.Concurrency
		}
	}
	return queues
}

// A Handler is what the worker runs for the jobs of a kind.
type Handler struct {
	Kind    string
	AnyKind bool   // it takes every kind that has no handler of its own
	Queue   string // the kind's default queue, or ""
	Call    func(context.Context, *Attempt) error
	Timeout time.Duration                   // zero for none
	Backoff func(attempt int) time.Duration // nil for the database's

	GroupCommit bool
	Batch       *Batching // nil for one job at a time

	// A worker sets these in its own copy.
	grouper  *grouper
	batchers map[string]*batcher // by queue
}

// arrivals returns the count of the lobby that the handler's jobs of a queue head for, or nil.
func (h *Handler) arrivals(queue string) *arrivals {
	switch {
	case h.Batch != nil:
		return &h.batchers[queue].arrivals
	case h.grouper != nil:
		return &h.grouper.arrivals
	}
	return nil
}

// A registry finds the handler for a kind.
type registry struct {
	byKind   map[string]*Handler
	fallback *Handler
	all      []*Handler
	kinds    []string // to claim; nil for every kind
}

func newRegistry(handlers []Handler) (*registry, error) {
	if len(handlers) == 0 {
		return nil, errors.New("jobs: Run needs at least one handler")
	}
	r := &registry{byKind: map[string]*Handler{}}
	for _, h := range handlers {
		if err := r.add(&h); err != nil {
			return nil, err
		}
		r.all = append(r.all, &h)
	}
	if r.fallback != nil {
		r.kinds = nil
	}
	return r, nil
}

func (r *registry) add(h *Handler) error {
	switch {
	case h.Call == nil:
		return fmt.Errorf("jobs: the handler for kind %q has no function; make it with Kind.Handle or HandleAny", h.Kind)
	case h.Timeout < 0:
		return fmt.Errorf("jobs: the timeout for kind %q is %v; it must not be negative", h.Kind, h.Timeout)
	case h.Batch != nil && (h.Batch.Size < 1 || h.Batch.Size > MaxCallJobs):
		return fmt.Errorf("jobs: the batch size for kind %q is %d; it must be from 1 to %d", h.Kind, h.Batch.Size, MaxCallJobs)
	case h.Batch != nil && h.Batch.Wait < 0:
		return fmt.Errorf("jobs: the wait for a batch of kind %q is %v; it must not be negative", h.Kind, h.Batch.Wait)
	case h.AnyKind && r.fallback != nil:
		return errors.New("jobs: two handlers from HandleAny")
	case h.AnyKind:
		r.fallback = h
	case h.Kind == "":
		return errors.New("jobs: a handler's kind has no name; make the kind with Define")
	case r.byKind[h.Kind] != nil:
		return fmt.Errorf("jobs: two handlers for kind %q", h.Kind)
	default:
		r.byKind[h.Kind] = h
		r.kinds = append(r.kinds, h.Kind)
	}
	return nil
}

func (r *registry) find(kind string) *Handler { return cmp.Or(r.byKind[kind], r.fallback) }
