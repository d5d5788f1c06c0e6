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

// FindJobs gives each node an equal share of the page, so the jobs are newest first only within
// a node. Its cursor holds one for each node that has more, which is empty before that node's first page.
func (v *View) FindJobs(ctx context.Context, arg db.FindJobsParams) (page db.Page, err error) {
	size := orZero(cmp.Or(arg.MaxJobs, new(int32(defaultPage))))
	if len(v.members) == 1 || size < 1 {
		return v.Queries.FindJobs(ctx, arg)
	}
	cursors, err := v.readCursors(arg.After)
	if err != nil {
		return page, err
	}
	asked := slices.Sorted(maps.Keys(cursors))
	asked = asked[:min(len(asked), int(size))]

	type part struct {
		node string
		db.Page
	}
	parts, err := askSome(ctx, v,
		func(node Node) bool { return slices.Contains(asked, strconv.Itoa(node.ID)) },
		func(node Node, q *db.Queries) ([]part, error) {
			own, name := arg, strconv.Itoa(node.ID)
			own.MaxJobs, own.After = new(size/int32(len(asked))), nil
			if cursor := cursors.Get(name); cursor != "" {
				own.After = &cursor
			}
			found, err := q.FindJobs(ctx, own)
			return []part{{name, found}}, err
		})
	if err != nil {
		return page, err
	}
	for _, name := range asked {
		cursors.Del(name) // for good, if the node is missing
	}
	for _, p := range parts {
		page.JobIDs = append(page.JobIDs, p.JobIDs...)
		if p.NextCursor != nil {
			cursors.Set(p.node, *p.NextCursor)
		}
	}
	if len(cursors) > 0 {
		page.NextCursor = new(cursors.Encode())
	}
	return page, nil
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

// SplitByNode cuts ids wherever the next job is on another node.
func SplitByNode(ids []int64) (parts [][]int64) {
	start := 0
	for i := range ids {
		if i+1 == len(ids) || NodeOfJob(ids[i+1]) != NodeOfJob(ids[i]) {
			parts, start = append(parts, ids[start:i+1]), i+1
		}
	}
	return parts
}
