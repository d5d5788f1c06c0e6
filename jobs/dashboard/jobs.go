package dashboard

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fenceq/fenceq/db"
)

const (
	pageSize    = 50
	claimsShown = 200
)

var states = strings.Fields("unfinished pending due scheduled running expired waiting uncertain done failed cancelled")

type jobList struct {
	Queue, State, Kind string
	States             []string
	Jobs               []db.PreviewJobsRow
	Newest, Older      string // links, if there is such a page
}

func loadJobs(ctx context.Context, q *db.Queries, p *page) error {
	optional := func(name string) *string {
		if value := p.Query.Get(name); value != "" {
			return &value
		}
		return nil
	}
	found, err := q.FindJobs(ctx, db.FindJobsParams{
		Queue: optional("queue"), State: optional("state"), Kind: optional("kind"), After: optional("after"), MaxJobs: new(int32(pageSize)),
	})
	if err != nil {
		return err
	}
	list := jobList{Queue: p.Query.Get("queue"), State: p.Query.Get("state"), Kind: p.Query.Get("kind"), States: states}
	if list.Jobs, err = q.PreviewJobs(ctx, db.PreviewJobsParams{JobIDs: found.JobIDs}); err != nil {
		return err
	}
	query := maps.Clone(p.Query)
	if query.Has("after") {
		query.Del("after")
		list.Newest = "jobs?" + query.Encode()
	}
	if found.NextCursor != nil {
		query.Set("after", *found.NextCursor)
		list.Older = "jobs?" + query.Encode()
	}

	// A list does not refresh by itself: rows would move under the pointer.
	p.template, p.Title, p.Tab, p.Body = "jobs", "Jobs", "jobs", list
	switch list.State {
	case "failed":
		p.Title, p.Tab = "Dead letters", list.State
	case "uncertain":
		p.Title, p.Tab = "Uncertain deliveries", list.State
	}
	return nil
}

func parseID(text string) (int64, error) {
	id, err := strconv.ParseInt(strings.TrimPrefix(strings.TrimSpace(text), "#"), 10, 64)
	if err != nil {
		return 0, problemf(http.StatusBadRequest, "%q is not a job id.", text)
	}
	return id, nil
}

type jobPage struct {
	db.Job
	Reasons []db.Reason
	Claims  []claim
	Cut     bool // there are earlier claims
	workflow
}

// Suspended says whether the job waits in a step. Its RunAt then does not say when it will run.
func (j jobPage) Suspended() bool {
	return j.State == "waiting" && len(j.Claims) > 0 && j.Claims[len(j.Claims)-1].Outcome == "suspended"
}

// A claim is a row of the timeline.
type claim struct {
	db.Attempt
	Open     bool          // not in the view attempts yet, so its epoch is not known
	Gap      time.Duration // since the claim before
	Held     time.Duration
	X, Width string // as shares of the whole timeline
}

func loadJob(ctx context.Context, q *db.Queries, p *page) error {
	id, err := parseID(p.Query.Get("id"))
	if err != nil {
		return err
	}
	var j jobPage
	if j.Job, err = q.GetJob(ctx, db.GetJobParams{JobID: id}); errors.Is(err, pgx.ErrNoRows) {
		return problemf(http.StatusNotFound, "There is no job %d. It may have been pruned.", id)
	} else if err != nil {
		return err
	}
	if j.Reasons, err = q.ExplainJob(ctx, db.ExplainJobParams{JobID: id}); err != nil {
		return err
	}
	past, err := q.LatestAttempts(ctx, db.LatestAttemptsParams{JobID: id, MaxAttempts: claimsShown + 1})
	if err != nil {
		return err
	}
	if j.Cut = len(past) > claimsShown; j.Cut {
		past = past[:claimsShown]
	}
	j.Claims = timeline(j.Job, past, p.Now)
	if j.workflow, err = loadWorkflow(ctx, q, id); err != nil {
		return err
	}
	p.template, p.Title, p.Tab, p.Live, p.Body = "job", fmt.Sprint("Job ", id), "jobs", j.FinishedAt == nil, j
	return nil
}

// timeline lays a job's claims on one axis, oldest first. past is newest first.
func timeline(job db.Job, past []db.Attempt, now time.Time) (claims []claim) {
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

// shownState is the narrowest state by which find_jobs finds the job.
func shownState(state string, runAt time.Time, leaseUntil *time.Time, now time.Time) string {
	switch {
	case state == "pending" && runAt.After(now):
		return "scheduled"
	case state == "pending":
		return "due"
	case leaseUntil != nil && !leaseUntil.After(now):
		return "expired"
	}
	return state
}
