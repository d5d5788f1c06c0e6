package worker

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fenceq/fenceq/internal/housekeeping"
	"github.com/fenceq/fenceq/internal/retry"
)

// A worker is one call of Run, on one server.
type worker struct {
	cfg      Config
	handlers *registry
	queues   []*queue
	byName   map[string][]*queue
	cluster  *cluster // nil unless this is the first worker, and its server may lead others
	*process

	values   context.Context // Run's values without its cancellation: the parent of handlers' contexts
	claiming context.Context // ends when the drain begins; set by work
	ctx      context.Context // ends when the drain does
	halt     context.CancelFunc

	conns    *conns
	attempts attemptSet
	finisher finisher

	renewLimit limit

	claimed, ended atomic.Int64 // attempts, ever

	lineTried  chan struct{}  // the line listens, or has failed to
	unsettled  sync.WaitGroup // attempts without an outcome
	background sync.WaitGroup
}

// A process is what the workers of one call of Run share, besides their Control.
type process struct {
	instance string // tells it from others with the same Owner
	suspect  suspectSlot
	others   atomic.Int64  // workers besides the first
	idle     chan struct{} // a queue has run out of work
}

// Run works jobs until ctx ends. jobs.Run states the contract.
func Run(ctx context.Context, pool *pgxpool.Pool, cfg Config, handlers []Handler) error {
	w, err := newWorker(ctx, pool, cfg, handlers)
	if err != nil {
		return err
	}
	defer w.close()
	if err := w.awaitDatabase(ctx); err != nil {
		if ctx.Err() != nil {
			return nil // stopped before the start
		}
		return err
	}
	if w.conns.mayLead {
		w.cluster = newCluster(w, cfg, handlers)
	}
	return w.work(ctx)
}

func newWorker(ctx context.Context, pool *pgxpool.Pool, cfg Config, handlers []Handler) (w *worker, err error) {
	if pool == nil {
		return nil, errors.New("jobs: the pool is nil")
	}
	w = &worker{
		cfg: cfg.withDefaults(), byName: map[string][]*queue{}, lineTried: make(chan struct{}, 1),
		process: &process{instance: rand.Text(), idle: make(chan struct{}, 1)},
	}
	if err := w.cfg.check(); err != nil {
		return nil, err
	}
	if w.handlers, err = newRegistry(handlers); err != nil {
		return nil, err
	}
	for _, h := range w.handlers.all {
		h.batchers = map[string]*batcher{}
		if h.GroupCommit {
			h.grouper = newGrouper(w)
		}
	}
	capacities, err := w.cfg.Control.capacities(w.cfg.concurrencies(handlers), handlers)
	if err != nil {
		return nil, err
	}
	for name, room := range capacities {
		w.addQueue(name, room)
	}
	for _, q := range w.queues {
		w.byName[q.name] = append(w.byName[q.name], q)
	}
	w.values = context.WithoutCancel(ctx)
	w.ctx, w.halt = context.WithCancel(w.values)
	if w.conns, err = connect(w.ctx, pool, w.cfg); err != nil {
		w.halt()
		return nil, fmt.Errorf("jobs: %w", err)
	}
	return w, nil
}

// work claims until ctx ends or the database refuses a queue's claims, and then drains.
func (w *worker) work(ctx context.Context) (err error) {
	w.startFinishers()
	w.startRenewal(ctx)
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	w.claiming = ctx
	w.cfg.Control.started(w)
	var claimers sync.WaitGroup
	refusals := make(chan error, len(w.queues))
	for _, q := range w.queues {
		claimers.Go(func() {
			refusals <- q.claimUntil(ctx)
			stop()
		})
	}
	w.background.Go(w.reportItself)
	keeper := housekeeping.Keeper{Call: w.conns.callForChore}
	w.background.Go(func() { keeper.Run(ctx, w.conns.report) })
	if w.pollsTogether() {
		w.background.Go(func() { w.pollTogether(ctx) })
	}
	if w.cluster != nil {
		var nodes sync.WaitGroup
		defer nodes.Wait()
		nodes.Go(func() { w.cluster.work(ctx) })
	}
	if w.cfg.UntilEmpty {
		w.awaitEmpty(ctx)
		stop()
	}
	<-ctx.Done()

	w.drain(&claimers)
	for range w.queues {
		err = cmp.Or(err, <-refusals)
	}
	return err
}

// drain returns when every attempt has its outcome, or the database has had a
// fair chance to record it.
func (w *worker) drain(claimers *sync.WaitGroup) {
	drained := make(chan struct{})
	go func() {
		claimers.Wait()
		for _, h := range w.handlers.all {
			for _, b := range h.batchers {
				b.hurry()
			}
		}
		w.unsettled.Wait()
		close(drained)
	}()
	if !retry.Within(w.cfg.Grace, drained) {
		w.handBack(drained)
	}
	w.halt()
	<-drained
}

// handBack cancels the handlers, and releases the jobs of those that do not return.
// The fence makes it safe to release a job whose handler still runs.
func (w *worker) handBack(drained <-chan struct{}) {
	w.attempts.cancelAll()
	if retry.Within(time.Second, drained) {
		return
	}
	left := w.attempts.all()
	for _, a := range left {
		w.background.Go(a.abandon)
	}
	retry.Within(5*time.Second+time.Duration(len(left))*2*time.Millisecond, drained)
}

func (w *worker) close() {
	w.halt()
	for _, q := range w.queues {
		q.leavePlaces()
	}
	w.finisher.stop()
	w.background.Wait()
	w.conns.close()
}

// pause sleeps before the next try of a call that has a lease to beat. It says
// whether ctx is still live.
func (w *worker) pause(ctx context.Context, failures int) bool {
	return retry.Sleep(ctx, retry.Backoff(failures, min(w.cfg.Lease/10, time.Second)))
}

// wake has the queue with that name look for work.
func (w *worker) wake(name string) {
	for _, q := range w.byName[name] {
		signal(q.wake)
	}
}

// signal leaves a wake-up in a channel of capacity one.
func signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}
