package worker

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/pgerr"
	"github.com/fenceq/fenceq/internal/retry"
)

const maxClaim = 1000 // jobs in one claim, so that the first start while the next are claimed

// A queue is the state of one claiming goroutine. Each batch handler has its own for each
// name, since a claim that is large enough for its batches must bring no other kind.
type queue struct {
	w      *worker
	name   string
	kinds  []string // to claim; nil for every kind
	places *places  // which belong to the Control

	// Only a claim for every kind cannot leave out the jobs of batch handlers. They count
	// in their handlers' queues, so that a batch that is filling holds up no other kind.
	batchQueues []*queue // of the same name, if this one claims every kind

	claimSent atomic.Pointer[time.Time] // nil unless a claim is in flight, or its jobs have yet to start
	resting   atomic.Bool               // it sleeps for longer than Poll, so pollTogether must ask for it
	need      atomic.Int64              // free slots that the claimer waits for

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
func (w *worker) addQueue(name string, room *capacity) {
	var plain []string
	var batchQueues []*queue
	for _, h := range w.handlers.all {
		if h.Batch == nil {
			plain = append(plain, h.Kind)
			continue
		}
		batches := room.batches[h.Kind]
		h.batchers[name] = newBatcher(h, &batches.calls)
		batchQueues = append(batchQueues, newQueue(w, name, []string{h.Kind}, &batches.jobs, nil))
	}
	w.queues = append(w.queues, batchQueues...)
	if w.handlers.fallback != nil {
		w.queues = append(w.queues, newQueue(w, name, nil, &room.plain, batchQueues))
	} else if plain != nil {
		w.queues = append(w.queues, newQueue(w, name, plain, &room.plain, nil))
	}
}

func newQueue(w *worker, name string, kinds []string, places *places, batchQueues []*queue) *queue {
	q := &queue{
		w: w, name: name, kinds: kinds, places: places, batchQueues: batchQueues,
		freed: make(chan struct{}, 1), wake: make(chan struct{}, 1),
	}
	places.join(q)
	for _, home := range batchQueues {
		home.places.join(q)
	}
	return q
}

func (q *queue) leavePlaces() {
	q.places.leave(q)
	for _, home := range q.batchQueues {
		home.places.leave(q)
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
	free := q.places.free()
	for _, home := range q.batchQueues {
		free += min(home.free(), 0) // the jobs that it has no room for
	}
	return free
}

// placeFreed tells the claiming goroutine if it has the slots that it waits for.
func (q *queue) placeFreed() {
	if q.free() >= q.need.Load() {
		signal(q.freed)
	}
}

func (q *queue) settled() {
	q.w.ended.Add(1)
	q.places.settled()
	signal(q.wake) // its end may have lifted a limit or met a dependency
	q.w.unsettled.Done()
}

// claimUntil claims and starts jobs until ctx ends or the database refuses outright.
func (q *queue) claimUntil(ctx context.Context) error {
	q.timer = time.NewTimer(0)
	defer q.timer.Stop()
	failures := 0
	for ctx.Err() == nil {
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
			q.w.awaitNode(ctx)
		}
	}
	return nil
}

// reserveSlots waits for free slots and for a place to claim in. Unless it fails, leave must follow.
func (q *queue) reserveSlots(ctx context.Context) (slots int, leave func(), err error) {
	if err := q.places.turn.enter(ctx); err != nil {
		return 0, nil, err
	}
	defer q.places.turn.leave()
	if !q.awaitSlots(ctx, int64(q.lastClaimed)) {
		return 0, nil, ctx.Err()
	}
	if leave, err = q.w.conns.awaitClaimPlace(ctx, q.lastClaimed == 0); err != nil {
		return 0, nil, err
	}
	return int(q.places.reserve(int64(q.limit.of(int(min(q.free(), maxClaim)))))), leave, nil
}

// fillSlots makes one claim, starts its jobs, and says how long the queue can rest.
func (q *queue) fillSlots(ctx context.Context) (rest time.Duration, err error) {
	want, leave, err := q.reserveSlots(ctx)
	if err != nil {
		return 0, err
	}
	defer leave()
	select {
	case <-q.wake: // this claim answers it
	default:
	}
	if want < 1 { // another queue's claim has taken the slots
		return 0, nil
	}
	sent := time.Now()
	q.claimSent.Store(&sent)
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
		q.w.finisher.expect(int(min(q.places.limit.Load(), fullFinish)) * backlog / 2)
	} else {
		q.w.finisher.expect(0)
	}
	q.places.giveBack(int64(want - len(attempts)))
	if len(attempts) > 0 {
		q.start(attempts)
		q.shortClaims = 0
	}
	q.claimSent.Store(nil)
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
	q.need.Store(math.MaxInt64) // never met: nobody waits now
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
	ctx, cancel := w.claimContext()
	defer cancel()
	err = w.conns.call(ctx, func(ctx context.Context, dbq *db.Queries) error {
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

// start runs a batch, for which q has reserved places. Each goroutine makes sure that a
// spare one is on its way before it calls a handler, so no job waits for another, and
// yet quick handlers share a goroutine and reach the finisher together.
func (q *queue) start(attempts []*Attempt) {
	w, n := q.w, int64(len(attempts))
	w.claimed.Add(n)
	var moved int64
	for _, a := range attempts {
		if a.queue != q {
			a.queue.places.take(1)
			moved++
		}
	}
	q.places.giveBack(moved)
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
