package citus

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/url"
	"slices"
	"strconv"

	"github.com/fenceq/fenceq/db"
)

// ErrBadCursor is for a cursor that is not from FindJobs on a cluster.
var ErrBadCursor = errors.New("after must be the next_cursor of an earlier page")

const defaultPage = 50 // as in fenceq.find_jobs

// FindJobs gives each node an equal share of the page, and what one leaves unused to the others. So the
// jobs are newest first only within a node. Its cursor holds one for each node that has more, which is
// empty before that node's first page.
func (v *View) FindJobs(ctx context.Context, arg db.FindJobsParams) (page db.Page, err error) {
	if arg.ParentID != nil {
		return v.OfJob(*arg.ParentID).Queries.FindJobs(ctx, arg)
	}
	size := int(orZero(cmp.Or(arg.MaxJobs, new(int32(defaultPage)))))
	if len(v.members) == 1 || size < 1 {
		return v.Queries.FindJobs(ctx, arg)
	}
	cursors, err := v.readCursors(arg.After)
	if err != nil {
		return page, err
	}

	waiting := slices.Sorted(maps.Keys(cursors)) // the nodes that may add to this page
	for room := size; room > 0 && len(waiting) > 0; room = size - len(page.JobIDs) {
		asked := waiting[:min(len(waiting), room)]
		waiting = waiting[len(asked):]
		share := room / len(asked)
		parts, err := v.findParts(ctx, arg, asked, cursors, share)
		if err != nil {
			return page, err
		}
		for _, name := range asked {
			cursors.Del(name) // for good, if the node is missing
		}
		for _, part := range parts {
			page.JobIDs = append(page.JobIDs, part.JobIDs...)
			if part.NextCursor == nil {
				continue
			}
			cursors.Set(part.node, *part.NextCursor)
			if len(part.JobIDs) == share { // or else it has searched for as long as one call may
				waiting = append(waiting, part.node)
			}
		}
	}
	if len(cursors) > 0 {
		page.NextCursor = new(cursors.Encode())
	}
	return page, nil
}

// A part is one node's share of a page.
type part struct {
	node string
	db.Page
}

func (v *View) findParts(ctx context.Context, arg db.FindJobsParams, asked []string, cursors url.Values, share int) ([]part, error) {
	return askSome(ctx, v,
		func(node Node) bool { return slices.Contains(asked, strconv.Itoa(node.ID)) },
		func(node Node, q *db.Queries) ([]part, error) {
			own, name := arg, strconv.Itoa(node.ID)
			own.MaxJobs, own.After = new(int32(share)), nil
			if cursor := cursors.Get(name); cursor != "" {
				own.After = &cursor
			}
			found, err := q.FindJobs(ctx, own)
			return []part{{name, found}}, err
		})
}

func (v *View) readCursors(after *string) (url.Values, error) {
	given, err := url.ParseQuery(orZero(after))
	cursors := url.Values{}
	for _, m := range v.members {
		if name := strconv.Itoa(m.ID); after == nil || given.Has(name) {
			cursors.Set(name, given.Get(name))
		}
	}
	if err != nil || len(cursors) == 0 {
		return nil, ErrBadCursor
	}
	return cursors, nil
}

// GetJobs keeps the order of the ids.
func (v *View) GetJobs(ctx context.Context, arg db.GetJobsParams) ([]db.Job, error) {
	return byIDs(ctx, v, arg.JobIDs,
		func(_ Node, q *db.Queries) ([]db.Job, error) { return q.GetJobs(ctx, arg) },
		func(job db.Job) int64 { return job.ID })
}

// PreviewJobs keeps the order of the ids.
func (v *View) PreviewJobs(ctx context.Context, arg db.PreviewJobsParams) ([]db.PreviewJobsRow, error) {
	return byIDs(ctx, v, arg.JobIDs,
		func(_ Node, q *db.Queries) ([]db.PreviewJobsRow, error) { return q.PreviewJobs(ctx, arg) },
		func(job db.PreviewJobsRow) int64 { return job.ID })
}

// GetJobStates keeps the order of the ids.
func (v *View) GetJobStates(ctx context.Context, arg db.GetJobStatesParams) ([]db.GetJobStatesRow, error) {
	return byIDs(ctx, v, arg.JobIDs,
		func(_ Node, q *db.Queries) ([]db.GetJobStatesRow, error) { return q.GetJobStates(ctx, arg) },
		func(job db.GetJobStatesRow) int64 { return job.ID })
}

// byIDs asks the nodes that have one of the jobs.
func byIDs[T any](ctx context.Context, v *View, ids []int64, ask func(Node, *db.Queries) ([]T, error), idOf func(T) int64) ([]T, error) {
	places, nodes := map[int64]int{}, map[int]bool{}
	for place, id := range slices.Backward(ids) {
		places[id], nodes[NodeOfJob(id)] = place, true
	}
	rows, err := askSome(ctx, v, func(node Node) bool { return nodes[node.ID] }, ask)
	slices.SortFunc(rows, func(a, b T) int { return places[idOf(a)] - places[idOf(b)] })
	return rows, err
}

// Batches cuts jobs into runs of up to size, and wherever the next one is on another node.
func Batches[T any](jobs []T, size int, idOf func(T) int64) (batches [][]T) {
	start := 0
	for end := 1; end <= len(jobs); end++ {
		if end == len(jobs) || end-start == size || NodeOfJob(idOf(jobs[end])) != NodeOfJob(idOf(jobs[start])) {
			batches, start = append(batches, jobs[start:end]), end
		}
	}
	return batches
}
