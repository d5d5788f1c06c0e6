package dashboard

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/fenceq/fenceq/db"
)

const eventsShown = 200 // of claims, and of operators' actions

// A timeline is what workers and operators have done to a job.
type timeline struct {
	Events      []event // oldest first
	Claimed     bool
	Cut         bool // there are earlier events
	lastOutcome string
}

// An event is either a claim or a deed.
type event struct {
	at    time.Time
	Claim *claim
	Deed  *deed
}

type claim struct {
	db.Attempt
	Open     bool          // not in the view attempts yet, so its epoch is not known
	Gap      time.Duration // since the claim before
	Held     time.Duration
	X, Width string // as shares of the whole timeline
}

func loadTimeline(ctx context.Context, s *source, job db.Job) (timeline, error) {
	past, err := s.LatestAttempts(ctx, db.LatestAttemptsParams{JobID: job.ID, MaxAttempts: eventsShown + 1})
	if err != nil {
		return timeline{}, err
	}
	deeds, err := loadJobDeeds(ctx, s.View, job.ID, eventsShown+1)
	if err != nil {
		return timeline{}, err
	}

	t := timeline{Cut: len(past) > eventsShown || len(deeds) > eventsShown}
	for _, c := range layOut(job, past[:min(len(past), eventsShown)], s.now) {
		t.Events = append(t.Events, event{at: c.StartedAt, Claim: &c})
		t.Claimed, t.lastOutcome = true, c.Outcome
	}
	for _, d := range slices.Backward(deeds[:min(len(deeds), eventsShown)]) {
		t.Events = append(t.Events, event{at: d.At, Deed: &d})
	}
	slices.SortStableFunc(t.Events, func(a, b event) int { return a.at.Compare(b.at) })
	return t, nil
}

// layOut puts a job's claims on one axis, oldest first. past is newest first.
func layOut(job db.Job, past []db.Attempt, now time.Time) (claims []claim) {
	for _, attempt := range slices.Backward(past) {
		claims = append(claims, claim{Attempt: attempt})
	}
	// The job was read first, so its claim may have ended since.
	if job.LeaseUntil != nil && job.StartedAt != nil && job.Owner != nil && (len(past) == 0 || past[0].StartedAt.Before(*job.StartedAt)) {
		open := db.Attempt{Attempt: job.Attempt, Owner: *job.Owner, Outcome: "running", StartedAt: *job.StartedAt, EndedAt: now}
		if !job.LeaseUntil.After(now) {
			open.Outcome, open.EndedAt = "expired", *job.LeaseUntil
		}
		claims = append(claims, claim{Attempt: open, Open: true})
	}
	for i := range claims {
		c, start := &claims[i], claims[0].StartedAt
		whole := float64(max(claims[len(claims)-1].EndedAt.Sub(start), 1))
		if i > 0 {
			c.Gap = c.StartedAt.Sub(claims[i-1].EndedAt)
		}
		c.Held = max(c.EndedAt.Sub(c.StartedAt), 0)
		width := min(max(100*float64(c.Held)/whole, 1), 100)
		c.X = fmt.Sprintf("%.2f%%", min(100*float64(c.StartedAt.Sub(start))/whole, 100-width))
		c.Width = fmt.Sprintf("%.2f%%", width)
	}
	return claims
}
