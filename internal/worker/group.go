package worker

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// A group is one transaction for the writes of several jobs. It has no savepoints,
// so one member's failure rolls back all, and the others try again without it.
type group struct {
	grouper        *grouper
	members        []*member
	deadline       time.Time // for the fence and the functions. Then the group is broken up
	commitDeadline time.Time // for the COMMIT, in which a member's deferred trigger may wait

	mu      sync.Mutex
	current int  // the member whose function runs
	broken  bool // by breakUp
}

// newGroup takes its deadlines from the least patient member.
func newGroup(g *grouper, members []*member) *group {
	wait, commitWait := g.patience(context.Background())
	for _, m := range members {
		its, itsCommit := g.patience(m.ctx)
		wait, commitWait = min(wait, its), min(commitWait, itsCommit)
	}
	now := time.Now()
	return &group{grouper: g, members: members, deadline: now.Add(wait), commitDeadline: now.Add(wait + commitWait)}
}

// run gives each member its fate, or hands it to a smaller group that will.
func (g *group) run(tx *pgxTx) {
	ctx, cancel := context.WithDeadline(g.grouper.w.ctx, g.commitDeadline)
	defer cancel()
	defer tx.rollback(ctx) //nolint:errcheck // after a commit or a rollback it does nothing

	tx.sealed = true // a function's own COMMIT would finish the later members without their writes
	if len(g.members) == 0 || g.fence(ctx, tx) != nil {
		dismiss(g.members, alone)
		return
	}
	if g.members = admit(g.members); len(g.members) > 0 && g.callFunctions(ctx, tx) {
		g.commit(ctx, tx)
	}
}

func (g *group) fence(ctx context.Context, tx *pgxTx) error {
	ctx, cancel := context.WithDeadline(ctx, g.deadline)
	defer cancel()
	return fenceShares(ctx, tx, sharesOf(g.members))
}

// callFunctions says whether all of them succeeded. If not, it has dealt with the members.
func (g *group) callFunctions(ctx context.Context, tx *pgxTx) (ok bool) {
	conn, began := tx.Conn().PgConn(), time.Now()
	brokenUp := make(chan struct{})
	watchdog := time.AfterFunc(time.Until(g.deadline), func() {
		defer close(brokenUp)
		g.breakUp(conn)
	})
	defer func() { // also runs if a function calls runtime.Goexit
		culprit := g.current
		g.grouper.resize(culprit+1, time.Since(began))
		if !watchdog.Stop() {
			<-brokenUp
			ok = false
			g.members[culprit].fate <- alone
		} else if !ok {
			_ = tx.rollback(ctx)
			g.members[culprit].fate <- alone // its failure may be another member's doing
			g.retry(g.members[:culprit])
			g.retry(g.members[culprit+1:])
		}
	}()
	lent := &lentTx{Tx: tx.tx}
	for i, m := range g.members {
		if !g.advance(i) || !m.call(lent, conn) {
			return false
		}
	}
	return true
}

// advance says whether the function of member i may run.
func (g *group) advance(i int) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.broken {
		g.current = i
	}
	return !g.broken
}

// call runs the member's function, and says whether it left the transaction fit to commit.
func (m *member) call(tx *lentTx, conn *pgconn.PgConn) (ok bool) {
	if m.ctx.Err() != nil {
		return false
	}
	m.a.shield("a function of a group commit, which is called again alone", func() {
		ok = m.fn(tx) == nil
	})
	ok = ok && !tx.misused && !conn.IsClosed() && !conn.IsBusy() && conn.TxStatus() == txOpen
	return ok && (!m.finishes() || m.a.refusedResult() == nil)
}

// breakUp frees the other members from one whose function is still running. That function
// has the connection, so the transaction can only be ended from outside. The cancel
// stops a statement, during which the server would not notice a closed socket.
func (g *group) breakUp(conn *pgconn.PgConn) {
	g.mu.Lock()
	g.broken = true
	slow := g.current
	g.mu.Unlock()

	ctx, cancel := context.WithTimeout(context.Background(), min(time.Second, g.grouper.w.cfg.Lease/8))
	defer cancel()
	_ = conn.CancelRequest(ctx)
	_ = conn.Conn().Close()
	dismiss(g.members[:slow], alone)
	dismiss(g.members[slow+1:], alone)
}

func (g *group) commit(ctx context.Context, tx *pgxTx) {
	switch err := commitShares(ctx, tx, sharesOf(g.members)); {
	case err == nil:
		g.announceFinishes()
		dismiss(g.members, committed)
	case errors.Is(err, errCommitUnknown):
		dismiss(g.members, inDoubt)
	default: // as a rule a deferred constraint, which does not say whose write broke it
		half := len(g.members) / 2
		g.retry(g.members[:half])
		g.retry(g.members[half:])
	}
}

// announceFinishes tells the queue how many slots are about to come free.
func (g *group) announceFinishes() {
	q, n := g.members[0].a.queue, int64(0)
	for _, m := range g.members {
		if m.a.queue == q && m.finishes() {
			n++
		}
	}
	q.together.Store(n)
}

// retry runs some of the members as a group of their own, by the same deadlines.
func (g *group) retry(members []*member) {
	if len(members) < 2 {
		dismiss(members, alone)
		return
	}
	part := &group{grouper: g.grouper, members: slices.Clone(members), deadline: g.deadline, commitDeadline: g.commitDeadline}
	go func() {
		w := g.grouper.w
		ctx, cancel := context.WithDeadline(w.ctx, part.deadline)
		defer cancel()
		if tx, err := acquireTx(ctx, w.conns.user); err != nil {
			dismiss(part.members, alone)
		} else {
			part.run(tx)
		}
	}()
}

func sharesOf(members []*member) []*share {
	shares := make([]*share, len(members))
	for i, m := range members {
		shares[i] = &m.share
	}
	return shares
}
