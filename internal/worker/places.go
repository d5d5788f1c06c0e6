package worker

import (
	"slices"
	"sync"
	"sync/atomic"
)

const backlog = 8 // attempts without an outcome, as a multiple of the places

// A places counts how many more jobs may start. A claimer reserves places before it
// claims, and gives back those that it did not fill, so any number of claimers may share them.
type places struct {
	limit     atomic.Int64
	running   atomic.Int64 // handlers, and reservations
	unsettled atomic.Int64 // the same, and the finishes behind them

	turn semaphore // claimers wait for places one at a time, in order, so that none is starved

	mu       sync.Mutex // for changes of claimers
	claimers atomic.Pointer[[]claimer]
}

// A claimer is told whenever a place may have come free. It must not block.
type claimer interface{ placeFreed() }

func (p *places) join(c claimer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.claimers.Store(new(append(slices.Clone(p.joined()), c)))
}

func (p *places) leave(c claimer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.claimers.Store(new(slices.DeleteFunc(slices.Clone(p.joined()), func(other claimer) bool { return other == c })))
}

func (p *places) joined() []claimer {
	if claimers := p.claimers.Load(); claimers != nil {
		return *claimers
	}
	return nil
}

func (p *places) offer() {
	for _, c := range p.joined() {
		c.placeFreed()
	}
}

// free is negative while more jobs run than the limit allows.
func (p *places) free() int64 { return p.freeBeside(p.running.Load()) }

func (p *places) freeBeside(running int64) int64 {
	limit := p.limit.Load()
	return min(limit-running, backlog*limit-p.unsettled.Load())
}

// reserve takes up to n places, and says how many. Each is given back, or else filled
// by an attempt, which calls handlerReturned and then settled.
func (p *places) reserve(n int64) int64 {
	for {
		running := p.running.Load()
		got := min(n, p.freeBeside(running))
		if got < 1 {
			return 0
		}
		if p.running.CompareAndSwap(running, running+got) {
			p.unsettled.Add(got)
			return got
		}
	}
}

// take is reserve for jobs that are already claimed, and so may exceed the limit.
func (p *places) take(n int64) {
	p.running.Add(n)
	p.unsettled.Add(n)
}

func (p *places) giveBack(n int64) {
	if n > 0 {
		p.take(-n)
		p.offer()
	}
}

func (p *places) handlerReturned() {
	p.running.Add(-1)
	p.offer()
}

func (p *places) settled() {
	p.unsettled.Add(-1)
	p.offer()
}

func (p *places) resize(limit int64) {
	p.limit.Store(limit)
	p.offer()
}

// A capacity is all that one queue's concurrency bounds.
type capacity struct {
	plain   places                    // for the handlers of single jobs
	batches map[string]*batchCapacity // by kind
}

// A batchCapacity is what a batch handler has to itself in a queue.
type batchCapacity struct {
	size  int64
	jobs  places
	calls turnstile
}

func newCapacity(handlers []Handler) *capacity {
	c := &capacity{batches: map[string]*batchCapacity{}}
	c.plain.turn = make(semaphore, 1)
	for _, h := range handlers {
		if h.Batch != nil {
			batch := &batchCapacity{size: int64(h.Batch.Size)}
			batch.jobs.turn = make(semaphore, 1)
			batch.calls.changed.L = &batch.calls.mu
			c.batches[h.Kind] = batch
		}
	}
	return c
}

func (c *capacity) resize(concurrency int) {
	n := int64(min(concurrency, 1<<30))
	c.plain.resize(n)
	for _, batch := range c.batches {
		batch.calls.resize(max(n, 1)) // jobs that are already claimed must still run
		if n == 0 {
			batch.jobs.resize(0)
		} else {
			batch.jobs.resize((n + 1) * batch.size) // the next batch fills while the others run
		}
	}
}

// A turnstile is a semaphore whose size can change.
type turnstile struct {
	mu            sync.Mutex
	changed       sync.Cond
	inside, limit int64
}

func (t *turnstile) enter() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for t.inside >= t.limit {
		t.changed.Wait()
	}
	t.inside++
}

func (t *turnstile) leave() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.inside--
	t.changed.Signal()
}

func (t *turnstile) resize(limit int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.limit = limit
	t.changed.Broadcast()
}
