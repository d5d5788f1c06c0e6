package jobs

import "github.com/fenceq/fenceq/internal/worker"

// A Control is a handle on a worker: give it to [Run] as [Config.Control]. The zero
// value is ready for use, also before Run starts, and is safe for concurrent use.
// It serves one call of Run at a time, and must not be copied.
// Package jobs/probe answers HTTP probes from it.
type Control struct{ shared worker.Control }

// SetConcurrency changes how many handlers run at once in one of the worker's queues.
// A lower number cancels no handler: the worker claims nothing until enough have
// returned. With 0 it claims nothing from that queue.
//
// It returns an error if n is negative or the worker does not work that queue.
// Called before Run, it overrides [Config], and it is Run that refuses such a queue.
func (c *Control) SetConcurrency(queue string, n int) error { return c.shared.SetConcurrency(queue, n) }

// Ready returns nil while the worker is working and its database answers. Otherwise
// it says why not: Run has not started, its context has ended, or the database is out
// of reach or read-only. It makes no call, but goes by those that the worker makes
// each second. A database that falls silent is noticed within 10 s.
func (c *Control) Ready() error { return c.shared.Ready() }

// Live returns nil until Run has returned. It does not follow the database, whose
// outage a restart of the worker cannot mend.
func (c *Control) Live() error { return c.shared.Live() }
