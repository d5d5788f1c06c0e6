package dashboard

import (
	"context"
	"strings"

	"github.com/fenceq/fenceq/internal/pgerr"
)

const (
	matchesShown  = 10  // for each way in which the text may be meant
	longestSought = 255 // the most bytes that find_jobs takes
)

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

func loadSearch(ctx context.Context, s *source) (content, error) {
	results := &searchResults{Text: strings.TrimSpace(s.query.Get("q"))}
	c := content{Template: "search", Title: "Search", Body: results}
	if results.Text == "" {
		return c, nil
	}
	places := placesOf(results.Text, "")
	number, signed := strings.CutPrefix(results.Text, "#")
	if id, err := parseID(number); err == nil {
		results.IsID = true
		if results.ByID, err = loadJobTable(ctx, s, []int64{id}); err != nil {
			return c, err
		}
		if signed {
			places = append(places, placesOf(number, ", without the #")...)
		}
	}

	for _, place := range places {
		f := place.filter
		found, err := f.find(ctx, s.View, "", matchesShown+1)
		if pgerr.Denied(err) {
			results.Denied = true
			break
		} else if err != nil {
			return c, err
		}
		m := matches{Place: place.label}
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

// A place is one way in which the text may be meant.
type place struct {
	label  string
	filter filter
}

func placesOf(text, note string) []place {
	if len(text) > longestSought { // so it is no tag or key
		beginning := strings.ToValidUTF8(text[:longestSought], "")
		return []place{{"Beginning of the text in args or errors" + note, filter{"search": beginning}}}
	}
	return []place{
		{"Tag" + note, filter{"tag": text}},
		{"Unique key" + note, filter{"unique_key": text}},
		{"Concurrency key" + note, filter{"concurrency_key": text}},
		{"Text in args or errors" + note, filter{"search": text}},
	}
}
