package dashboard

import (
	"context"
	"maps"
	"net/url"
	"strings"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/citus"
)

// A filter says which jobs a list shows, or a bulk action changes. Its keys are those of the query.
type filter map[string]string

// A criterion is a part of a filter that has no field in the form, but comes from a link.
type criterion struct{ Key, Label string }

var criteria = []criterion{
	{"tag", "Tag"}, {"unique_key", "Unique key"}, {"concurrency_key", "Concurrency key"},
	{"error", "Error"}, {"parent", "Child of job"},
}

// readFilter drops the spaces that come along with pasted text, unless the link says that they are meant.
func readFilter(query url.Values) filter {
	f := filter{}
	for _, key := range []string{"queue", "kind", "state", "search", "tag", "unique_key", "concurrency_key", "parent"} {
		value := query.Get(key)
		if !query.Has("exact") {
			value = strings.TrimSpace(value)
		}
		if value != "" {
			f[key] = value
		}
	}
	if query.Has("error") { // a pattern may be empty, and is never typed
		f["error"] = query.Get("error")
	}
	return f
}

func (f filter) values() url.Values {
	query := url.Values{}
	for key, value := range f {
		query.Set(key, value)
		if key != "error" && value != strings.TrimSpace(value) {
			query.Set("exact", "1")
		}
	}
	return query
}

// Link leads to that page with this filter.
func (f filter) Link(page string) string {
	return strings.TrimSuffix(page+"?"+f.values().Encode(), "?")
}

// linkAfter leads on through the list from a cursor.
func (f filter) linkAfter(cursor string) string {
	query := f.values()
	query.Set("after", cursor)
	return "jobs?" + query.Encode()
}

// scanLink is linkAfter for a search that goes on, page after page, until it finds a job.
func (f filter) scanLink(cursor string) string { return f.linkAfter(cursor) + "&scan=1" }

// jobsLink leads to a list. Its arguments are keys and values in turn, and an empty value is left out.
func jobsLink(pairs ...string) string {
	f := filter{}
	for i := 0; i+1 < len(pairs); i += 2 {
		if pairs[i+1] != "" {
			f[pairs[i]] = pairs[i+1]
		}
	}
	return f.Link("jobs")
}

func (f filter) without(keys ...string) filter {
	rest := maps.Clone(f)
	for _, key := range keys {
		delete(rest, key)
	}
	return rest
}

func (f filter) optional(key string) *string {
	if value, ok := f[key]; ok {
		return &value
	}
	return nil
}

// find returns up to most of the jobs that match. after is "" or the cursor of an earlier page.
func (f filter) find(ctx context.Context, q *citus.View, after string, most int32) (db.Page, error) {
	params := db.FindJobsParams{
		Queue: f.optional("queue"), Kind: f.optional("kind"), State: f.optional("state"), Search: f.optional("search"),
		Tag: f.optional("tag"), UniqueKey: f.optional("unique_key"), ConcurrencyKey: f.optional("concurrency_key"),
		ErrorPattern: f.optional("error"), MaxJobs: &most,
	}
	if after != "" {
		params.After = &after
	}
	if text, ok := f["parent"]; ok {
		id, err := parseID(text)
		if err != nil {
			return db.Page{}, err
		}
		params.ParentID = &id
	}
	return q.FindJobs(ctx, params)
}

// A chip shows a criterion that is in force.
type chip struct {
	criterion
	Value, Remove string
}

func (f filter) Chips() (chips []chip) {
	for _, c := range criteria {
		if value, ok := f[c.Key]; ok {
			chips = append(chips, chip{c, value, f.without(c.Key).Link("jobs")})
		}
	}
	return chips
}
