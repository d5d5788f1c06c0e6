package dashboard

import (
	"context"
	"strings"
	"time"

	"github.com/fenceq/fenceq/db"
)

const pageSize = 50

var states = strings.Fields("unfinished pending due scheduled running expired waiting uncertain done failed cancelled")

type jobList struct {
	Filter   filter
	Narrowed bool // by more than a state
	States   []string
	Table    jobTable
	All      bulkOffer // for dead letters

	// Links, if there is such a page. Older has jobs, and Unread has yet to be searched.
	Newest, Older, Unread string
	Scanning              bool // an empty page goes on to the next by itself
}

func loadJobs(ctx context.Context, s *source) (content, error) {
	f := readFilter(s.query)
	list := jobList{Filter: f, Narrowed: len(f.without("state")) > 0, States: states, Scanning: s.query.Has("scan")}
	found, err := f.find(ctx, s.View, s.query.Get("after"), pageSize)
	if err != nil {
		return content{}, err
	}
	if list.Table, err = loadJobTable(ctx, s, found.JobIDs); err != nil {
		return content{}, err
	}
	if s.query.Has("after") {
		list.Newest = f.Link("jobs")
	}
	if list.Older, list.Unread, err = lookAhead(ctx, s, f, found); err != nil {
		return content{}, err
	}

	// A list does not refresh by itself: rows would move under the pointer.
	c := content{Template: "jobs", Title: "Jobs", Tab: "jobs"}
	switch f["state"] {
	case "failed":
		c.Title, c.Tab = "Dead letters", "failed"
		list.All, err = loadBulkOffer(ctx, s, f)
	case "uncertain":
		c.Title, c.Tab = "Uncertain deliveries", "uncertain"
	}
	c.Body = list
	return c, err
}

// lookAhead returns a link to the next page if that has jobs, or else one that searches on, or neither.
func lookAhead(ctx context.Context, s *source, f filter, found db.Page) (older, unread string, _ error) {
	cursor := found.NextCursor
	if cursor != nil && len(found.JobIDs) == pageSize {
		next, err := f.find(ctx, s.View, *cursor, 1)
		if err != nil || len(next.JobIDs) > 0 {
			return f.linkAfter(*cursor), "", err
		}
		cursor = next.NextCursor
	}
	if cursor == nil {
		return "", "", nil
	}
	return "", f.scanLink(*cursor), nil
}

// A jobTable is a list of jobs on any page.
type jobTable struct {
	Jobs   []jobRow
	CanAct bool // on any of them
	Now    time.Time
}

type jobRow struct {
	db.PreviewJobsRow
	Shown    string // its state
	Controls controls
}

func loadJobTable(ctx context.Context, s *source, ids []int64) (jobTable, error) {
	table := jobTable{Now: s.now}
	if len(ids) == 0 {
		return table, nil
	}
	jobs, err := s.PreviewJobs(ctx, db.PreviewJobsParams{JobIDs: ids})
	if err != nil {
		return table, err
	}
	operated, err := s.operated(ctx, each(jobs, func(j db.PreviewJobsRow) string { return j.Queue })...)
	for _, job := range jobs {
		row := jobRow{PreviewJobsRow: job, Shown: shownState(job.State, job.RunAt, job.LeaseUntil, s.now)}
		if operated[job.Queue] {
			row.Controls = newControls(job.ID, job.Revision, row.Shown, relatives{})
		}
		table.CanAct = table.CanAct || len(row.Controls.Buttons) > 0
		table.Jobs = append(table.Jobs, row)
	}
	return table, err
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
