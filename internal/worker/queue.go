package worker

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/pgerr"
	"github.com/fenceq/fenceq/internal/retry"
)

const (
	maxClaim = 1000 // jobs in one claim, so that the first start while the next are claimed
	backlog  = 8    // attempts without an outcome, as a multiple of the concurrency
)

// A queue is the state of one claiming goroutine. Each batch handler has its own for each
// name, since a claim that is large enough for its batches must bring no other kind.
type queue struct {
	w           *worker
	name        string
	kinds       []string // to claim; nil for every kind
	concurrency int64    // jobs at once

	// Only a claim for every kind cannot leave out the jobs of batch handlers. They count
	// in their handlers' queues, so that a batch that is filling holds up no other kind.
	batchQueues []*queue // of the same name, if this one claims every kind
	anyKind     *queue   // the other way round

	running   atomic.Int64 // handlers
	unsettled atomic.Int64 // handlers, and finishes behind them
	claimed   atomic.Int64 // ever
	resting   atomic.Bool  // it sleeps for longer than Poll, so pollTogether must ask for it
	need      atomic.Int64 // free slots that the claimer waits for

	together     atomic.Int64 // handlers that a group or a batch has just let go
	awaitingPool atomic.Int64 // writes that wait for a connection

	freed chan struct{} // need is met
	wake  chan struct{} // there may be new work

	// These belong to the claiming goroutine.
	timer       *time.Timer
	scan        scan
	limit       limit
	lastClaimed int // jobs in the latest claim
	shortClaims int // claims that got less than they asked for, since one got any job
}

// addQueue sets up the claims and the batches of the queue with that name.
func (w *worker) addQueue(name string, concurrency int) {
	concurrency = min(concurrency, 1<<30)
	var plain []string
	var batchQueues []*queue
	for _, h := range w.handlers.all {
		if h.Batch == nil {
			plain = append(plain, h.Kind)
			continue
		}
		h.batchers[name] = newBatcher(h, concurrency)
		held := int64(concurrency+1) * int64(h.Batch.Size) // the next batch fills while the others run
		batchQueues = append(batchQueues, newQueue(w, name, []string{h.Kind}, held))
	}
	w.queues = append(w.queues, batchQueues...)
	if w.handlers.fallback != nil {
		anyKind := newQueue(w, name, nil, int64(concurrency))
		anyKind.batchQueues = batchQueues
		for _, q := range batchQueues {
			q.anyKind = anyKind
		}
		w.queues = append(w.queues, anyKind)
	} else if plain != nil {
		w.queues = append(w.queues, newQueue(w, name, plain, int64(concurrency)))
	}
}

func newQueue(w *worker, name string, kinds []string, concurrency int64) *queue {
	return &queue{
		w: w, name: name, kinds: kinds, concurrency: concurrency,
		freed: make(chan struct{}, 1), wake: make(chan struct{}, 1),
	}
}

// homeOf returns the queue in which a job of that kind counts, if q has claimed it.
func (q *queue) homeOf(kind string) *queue {
	for _, home := range q.batchQueues {
		if home.kinds[0] == kind {
			return home
		}
	}
	return q
}

// free is how many more attempts may start.
func (q *queue) free() int64 {
	free := min(q.concurrency-q.running.Load(), backlog*q.concurrency-q.unsettled.Load())
	for _, home := range q.batchQueues {
		free += min(home.free(), 0) // the jobs that it has no room for
	}
	return free
}

// offerSlots tells the claimers if they have the slots that they wait for.
func (q *queue) offerSlots() {
	if q.free() >= q.need.Load() {
		signal(q.freed)
	}
	if q.anyKind != nil {
		q.anyKind.offerSlots()
	}
}

func (q *queue) handlerReturned() {
	q.running.Add(-1)
	q.offerSlots()
}

func (q *queue) settled() {
	q.unsettled.Add(-1)
	q.offerSlots()
	signal(q.wake) // its end may have lifted a limit or met a dependency
	q.w.unsettled.Done()
}

// claimUntil claims and starts jobs until ctx ends or the database refuses outright.
func (q *queue) claimUntil(ctx context.Context) error {
	q.timer = time.NewTimer(0)
	defer q.timer.Stop()
	failures := 0
	for q.awaitSlots(ctx, int64(q.lastClaimed)) {
		rest, err := q.fillSlots(ctx)
		switch {
		case err == nil:
			failures = 0
			q.resting.Store(rest > q.w.cfg.Poll)
			q.await(ctx, q.wake, rest)
			q.resting.Store(false)
		case ctx.Err() != nil:
		case pgerr.BadValue(err) || pgerr.Denied(err):
			return fmt.Errorf("jobs: claim from queue %q: %w", q.name, err)
		default:
			failures++
			q.w.conns.report("claim jobs", err)
			retry.Sleep(ctx, retry.Backoff(failures, 2*time.Second))
		}
	}
	return nil
}

// fillSlots makes one claim, starts its jobs, and says how long the queue can rest.
func (q *queue) fillSlots(ctx context.Context) (rest time.Duration, err error) {
	leave, err := q.w.conns.awaitClaimPlace(ctx, q.lastClaimed == 0)
	if err != nil {
		return 0, err
	}
	defer leave()
	select {
	case <-q.wake: // this claim answers it
	default:
	}
	want := q.limit.of(int(min(q.free(), maxClaim)))
	if want < 1 { // another queue's claim has taken the slots
		return 0, nil
	}
	sent := time.Now()
	attempts, err := q.claim(want)
	took := time.Since(sent)
	if err == nil && len(attempts) > 0 && took > q.w.cfg.Lease/2 { // a slower one would bring leases that have run out
		q.limit.shrink(len(attempts), took)
	} else {
		q.limit.note(want, took, err)
	}
	q.lastClaimed = len(attempts)
	full := len(attempts) == want
	if full {
		q.w.finisher.expect(int(min(q.concurrency, fullFinish)) * backlog / 2)
	} else {
		q.w.finisher.expect(0)
	}
	if len(attempts) > 0 {
		q.start(attempts)
		q.shortClaims = 0
	}
	if err != nil || full {
		return 0, err
	}
	q.shortClaims++
	return q.idle(ctx, took)
}

// awaitSlots waits for a free slot, and says whether to go on. It then gives
// the last batch a moment to end, as claiming each slot when it comes free would
// cost a round trip for every few jobs.
func (q *queue) awaitSlots(ctx context.Context, lastBatch int64) bool {
	q.need.Store(1)
	for q.free() < 1 && ctx.Err() == nil {
		select {
		case <-q.freed:
		case <-ctx.Done():
		}
	}
	// The slots of a large group are worth a claim by themselves, which then overlaps with the other groups.
	if n := q.together.Swap(0); n >= minGroup {
		lastBatch = n
	}
	q.gatherSlots(ctx, lastBatch, 2*time.Millisecond)
	// More jobs would only join the writes that wait for a connection, until half of those have had their turn.
	q.gatherSlots(ctx, (q.free()+q.awaitingPool.Load())/2, maxGather)
	q.need.Store(q.concurrency + 1) // never met: nobody waits now
	return ctx.Err() == nil
}

// gatherSlots waits up to d for n slots to be free.
func (q *queue) gatherSlots(ctx context.Context, n int64, d time.Duration) {
	q.need.Store(n)
	for end := time.Now().Add(d); q.free() < n; {
		if !q.await(ctx, q.freed, time.Until(end)) {
			return
		}
	}
}

// await waits up to d for a signal, and says whether it came.
func (q *queue) await(ctx context.Context, ch <-chan struct{}, d time.Duration) bool {
	if d <= 0 {
		return false
	}
	q.timer.Reset(d)
	defer q.timer.Stop()
	select {
	case <-ch:
		return true
	case <-q.timer.C:
	case <-ctx.Done():
	}
	return false
}

// claim returns once the claim has committed. Shutdown does not interrupt it,
// which would leave jobs leased to nobody. It waits only a second for a lock, since
// other queues need its place; claimUntil then backs off without one.
func (q *queue) claim(want int) (attempts []*Attempt, err error) {
	w := q.w
	arg := db.ClaimJobsPromptlyParams{
		Owner: w.cfg.Owner, Queue: &q.name, Lease: &w.cfg.Lease, Kinds: q.kinds,
		MaxJobs: new(int32(want)), MaxSuspects: new(int32(0)),
	}
	var suspect *Attempt
	if w.suspect.reserve() {
		*arg.MaxSuspects = 1
		defer func() { w.suspect.fill(suspect) }()
	}
	q.scan.resume(&arg)

	var rows []db.Claim
	sent := time.Now()
	err = w.conns.call(w.ctx, func(ctx context.Context, dbq *db.Queries) error {
		rows, err = dbq.ClaimJobsPromptly(ctx, arg)
		return err
	})
	if err != nil {
		return nil, err
	}
	q.scan.advance(rows, want, sent)
	attempts = make([]*Attempt, len(rows))
	for i := range rows {
		attempts[i] = newAttempt(q.homeOf(rows[i].Kind), &rows[i], sent)
		if rows[i].Suspect {
			suspect = attempts[i]
		}
	}
	return attempts, nil
}

// laborious is how much longer than a round trip a claim takes if it has spent the
// server's budget for one call: on large args, on parking, or on failing expired jobs.
const laborious = 10 * time.Millisecond

// idle says how long to sleep after a claim that took that long and got less than it asked for.
func (q *queue) idle(ctx context.Context, took time.Duration) (time.Duration, error) {
	w := q.w
	laboured := took > time.Duration(w.conns.quickest.Load())+laborious
	if len(q.wake) > 0 || laboured && q.lastClaimed > 0 {
		return 0, nil
	}
	signal(w.idle)
	longest := w.longestRest()
	if q.scan.resumed { // it may have missed a job, so a claim from the head must follow
		longest = min(w.cfg.Poll, time.Until(q.scan.headDue))
		if !laboured { // next_due would cost as much as that claim
			return longest, nil
		}
	}
	var due db.NextDueRow
	sent := time.Now()
	err := w.conns.call(ctx, func(ctx context.Context, dbq *db.Queries) (err error) {
		due, err = dbq.NextDue(ctx, db.NextDueParams{Queue: &q.name, Kinds: q.kinds})
		return err
	})
	q.scan.charge(time.Since(sent))
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return longest, nil
	case due.DueIn > 0:
		return min(longest, due.DueIn), err
	}
	// Due, yet not claimed: it has just arrived, its row is locked, or the claim
	// is clearing the way to it. The last is worth half of the time, from the head.
	rest := min(w.cfg.Poll, retry.Backoff(q.shortClaims-1, 250*time.Millisecond))
	if laboured {
		rest = min(rest, took)
		q.scan.headDue = time.Now()
	}
	return rest, err
}

// start runs a batch. Each goroutine makes sure that a spare one is on its way
// before it calls a handler, so no job waits for another, and yet quick handlers
// share a goroutine and reach the finisher together.
func (q *queue) start(attempts []*Attempt) {
	w, n := q.w, int64(len(attempts))
	q.claimed.Add(n)
	for _, a := range attempts {
		a.queue.unsettled.Add(1)
		a.queue.running.Add(1)
	}
	w.unsettled.Add(len(attempts))
	w.attempts.add(attempts)

	var next atomic.Int64 // the first attempt that no goroutine has taken
	var spare atomic.Bool // a goroutine is on its way
	var work func()
	work = func() {
		defer w.finisher.flush()
		spare.Store(false)
		for i := next.Add(1) - 1; i < n; i = next.Add(1) - 1 {
			if n > 1 && !spare.Load() && spare.CompareAndSwap(false, true) {
				go work()
			}
			a := attempts[i]
			attempts[i] = nil // a slow handler must not keep its batch's args alive
			a.run()
		}
	}
	go work()
}
