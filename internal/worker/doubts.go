package worker

import (
	"maps"
	"strconv"
	"time"
)

const revokedChannel = "fenceq_revoked"

const (
	gatherNotices = 20 * time.Millisecond  // so that a cancel of many jobs leads to one renewal
	askAgain      = 200 * time.Millisecond // about a doubt that a renewal has not settled
)

// doubts are the reasons to renew a lease before it is due. A notice that a job was revoked is
// only a hint: anyone can send one, and it may be about another attempt. The renewal's verdict
// decides. They belong to the goroutine that renews.
type doubts struct {
	notices   map[int64]time.Time // when each job was last named
	deafUntil time.Time           // when listening last began; any notice before it was missed
	due       time.Time           // when to renew for them; zero if there are none
}

func (d *doubts) noteNotice(payload string) {
	id, err := strconv.ParseInt(payload, 10, 64)
	if err != nil {
		return
	}
	if d.notices == nil {
		d.notices = map[int64]time.Time{}
	}
	d.notices[id] = time.Now()
	d.dueWithin(gatherNotices)
}

func (d *doubts) noteListening() {
	d.deafUntil = time.Now()
	d.dueWithin(gatherNotices)
}

func (d *doubts) dueWithin(wait time.Duration) { d.due = d.dueBy(time.Now().Add(wait)) }

// dueBy returns the earlier of t and the time to renew for the doubts.
func (d *doubts) dueBy(t time.Time) time.Time {
	if !d.due.IsZero() && d.due.Before(t) {
		return d.due
	}
	return t
}

// concern says that the attempt's handler runs on a lease that has not been confirmed since a doubt arose.
func (d *doubts) concern(a *Attempt, now time.Time) bool {
	if d.due.IsZero() {
		return false
	}
	arose := later(d.deafUntil, d.notices[a.Claim.JobID])
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.holdsLease() && !a.phase.handlerOver() && !a.overdue(now) && a.lease.renewed.Before(arose)
}

// review drops what is settled, after a round that asked about those attempts. A notice can overtake
// the answer to a claim, so it stays if it came after oldestClaim, the earliest that the round could not see.
func (d *doubts) review(asked []*Attempt, oldestClaim time.Time) {
	if d.due.IsZero() {
		return
	}
	now := time.Now()
	open := map[int64]bool{}
	for _, a := range asked {
		if d.concern(a, now) { // its row was locked, or a write of its own was in flight
			open[a.Claim.JobID] = true
		}
	}
	maps.DeleteFunc(d.notices, func(id int64, heard time.Time) bool { return !open[id] && !heard.After(oldestClaim) })
	d.due = time.Time{}
	if len(open) > 0 || len(d.notices) > 0 || d.deafUntil.After(oldestClaim) {
		d.dueWithin(askAgain)
	}
}

// oldestClaim returns when the oldest claim was sent whose jobs are not yet among the attempts, or else now.
func (w *worker) oldestClaim(now time.Time) time.Time {
	for _, q := range w.queues {
		if sent := q.claimSent.Load(); sent != nil && sent.Before(now) {
			now = *sent
		}
	}
	return now
}
