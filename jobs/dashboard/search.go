package dashboard

import (
	"context"
	"regexp"
	"strings"

	"github.com/fenceq/fenceq/internal/pgerr"
)

const matchesShown = 10 // for each way in which the text may be meant

// searchResults keeps the meanings of a text apart, since a number may be an order's as well as a job's.
type searchResults struct {
	Text    string
	IsID    bool     // the text could be a job's id,
	ByID    jobTable // and this is that job
	Matches []matches
	Denied  bool // the role may search only by id
}

// matches is the jobs that have the text in one place.
type matches struct {
	Place        string
	Table        jobTable
	More, Unread string // links to all of them if there are more, or to the jobs that were not read
}

var idWithSign = regexp.MustCompile(`^\s*#([0-9]+)\s*$`)

// jobNamedBy returns the id in "#42", which is the only text that leads straight to a job.
func jobNamedBy(text string) (id string, ok bool) {
	if match := idWithSign.FindStringSubmatch(text); match != nil {
		return match[1], true
	}
	return "", false
}

func loadSearch(ctx context.Context, s *source) (content, error) {
	results := &searchResults{Text: strings.TrimSpace(s.query.Get("q"))}
	c := content{Template: "search", Title: "Search", Body: results}
	if results.Text == "" {
		return c, nil
	}
	if id, err := parseID(results.Text); err == nil {
		results.IsID = true
		if results.ByID, err = loadJobTable(ctx, s, []int64{id}); err != nil {
			return c, err
		}
	}

	for _, place := range []criterion{
		{"tag", "Tag"}, {"unique_key", "Unique key"}, {"concurrency_key", "Concurrency key"}, {"search", "Text in args or errors"},
	} {
		f := filter{place.Key: results.Text}
		found, err := f.find(ctx, s.View, "", matchesShown+1)
		if pgerr.Denied(err) {
			results.Denied = true
			break
		} else if err != nil {
			return c, err
		}
		m := matches{Place: place.Label}
		if len(found.JobIDs) > matchesShown {
			found.JobIDs, m.More = found.JobIDs[:matchesShown], f.Link("jobs")
		} else if found.NextCursor != nil {
			m.Unread = f.scanLink(*found.NextCursor)
		}
		if m.Table, err = loadJobTable(ctx, s, found.JobIDs); err != nil {
			return c, err
		}
		results.Matches = append(results.Matches, m)
	}
	return c, nil
}
