package worker

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fenceq/fenceq/db"
)

const (
	// A larger group saves little, as its functions run in turn. And if each makes
	// a savepoint, more would overflow the server's cache of subtransactions.
	maxGroup = 64
	// minGroup is how many writes are worth a group beside those in flight. One group at a
	// time would leave the server and the worker waiting for each other at every statement.
	minGroup = 16
	// groupTime is how long a group's functions should take together. Slower ones
	// get smaller groups, and so more connections.
	groupTime = 50 * time.Millisecond
	// maxBusy is how many groups may find a job's row locked, before it waits for the lock alone.
	maxBusy = 3
)

// MaxGroupWait bounds a group's fence and functions. Tests raise it, so that a slow
// machine does not break up the groups that they have lined up.
var MaxGroupWait = time.Second

// A grouper forms the groups of one handler with group commit. A group takes the
// writes that gathered during the previous one, so the only write of an idle
// queue does not wait. Enough of them start at once, beside the others.
//
// Whatever is unusual is left to the plain way of writing: a member that is
// refused, fails or is slow is sent off to write alone, and finds its error there.
type grouper struct {
	lobby[*member]
	w *worker

	// These are under the lobby's lock.
	active    int       // groups in flight, counting a write that found nobody to share with
	lastStart time.Time // of one of them
}

// A member is a Finish, a Checkpoint or a step that waits for a group to carry it out.
type member struct {
	share
	ctx  context.Context
	fn   func(pgx.Tx) error
	fate chan fate // gets one value for each time that the member is taken from the lobby
}

type fate uint8

const (
	committed fate = iota
	inDoubt        // the COMMIT may have landed, and the lease is given up
	nextGroup      // the job's row was locked
	alone          // nothing was committed
	onlyOne        // as alone, but the write counts as an active group
)

func newGrouper(w *worker) *grouper {
	g := &grouper{w: w}
	g.init(maxGroup, g.form)
	g.enough = minGroup
	return g
}

// commit is Attempt.commitAlone for a write that may share its transaction.
func (g *grouper) commit(ctx context.Context, a *Attempt, wr write) (sent time.Time, err error) {
	sent = time.Now()
	if wait, _ := g.patience(ctx); wait < groupTime { // its haste would break up a healthy group
		return a.commitAlone(ctx, wr)
	}
	end := onlyOne
	if !g.startIfIdle() {
		end = g.join(&member{share: share{a: a, progress: wr.progress}, ctx: ctx, fn: wr.begin.shareable, fate: make(chan fate, 1)})
	}
	switch end {
	case committed:
		return sent, nil
	case inDoubt:
		return sent, a.leaseLost(errCommitUnknown)
	case onlyOne:
		defer g.ended()
	}
	return a.commitAlone(ctx, wr)
}

// patience is how long a group may hold up a write with that context: first in the fence and the functions,
// and then in the COMMIT. That leaves it the time to write alone, though a group keeps leases from being renewed.
func (g *grouper) patience(ctx context.Context) (wait, commitWait time.Duration) {
	wait, commitWait = min(MaxGroupWait, g.w.cfg.Lease/8), min(time.Minute, g.w.cfg.Lease/3)
	if deadline, ok := ctx.Deadline(); ok {
		quarter := time.Until(deadline) / 4
		return min(wait, quarter), min(commitWait, quarter)
	}
	return wait, commitWait
}

// join returns the member's fate, which is never nextGroup.
func (g *grouper) join(m *member) (end fate) {
	for range maxBusy {
		g.enter(m)
		select {
		case end = <-m.fate:
		case <-m.ctx.Done():
			if g.leave(m) {
				return alone
			}
			end = <-m.fate
		}
		if end != nextGroup {
			return end
		}
	}
	return alone
}

func (g *grouper) startIfIdle() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	idle := g.active == 0 && !g.hosted && g.coming.Load() == 0
	if idle {
		g.active, g.lastStart = 1, time.Now()
	}
	return idle
}

func (g *grouper) started() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.active++
	g.lastStart = time.Now()
}

func (g *grouper) ended() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.active--; g.active == 0 {
		signal(g.changed)
	}
}

// form is the lobby's host. It takes the members once it has a connection, so
// that groups grow while the pool is busy.
func (g *grouper) form() {
	g.await(func(time.Time) time.Time {
		if g.active == 0 {
			return time.Time{}
		}
		return g.lastStart.Add(maxGather)
	})
	tx, err := acquireTx(g.w.ctx, g.w.conns.user)
	if err != nil {
		dismiss(g.take(), alone)
		return
	}
	g.started()
	members := g.take()
	if len(members) == 1 {
		_ = tx.rollback(g.w.ctx)
		dismiss(members, onlyOne)
		return
	}
	defer g.ended()
	newGroup(g, members).run(tx)
}

// resize notes that n functions took that long together.
func (g *grouper) resize(n int, took time.Duration) {
	fits := int(min(groupTime*time.Duration(n)/max(took, 1), maxGroup))
	g.mu.Lock()
	defer g.mu.Unlock()
	g.size = max((g.size+fits+1)/2, 2)
}

func dismiss(members []*member, end fate) {
	for _, m := range members {
		m.fate <- end
	}
}

// admit keeps the members that the fence accepted, and dismisses the others.
func admit(members []*member) (accepted []*member) {
	accepted = members[:0]
	for _, m := range members {
		switch m.verdict {
		case db.VerdictAccepted:
			accepted = append(accepted, m)
		case db.VerdictBusy:
			m.fate <- nextGroup
		default:
			m.fate <- alone
		}
	}
	return accepted
}
