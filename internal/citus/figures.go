package citus

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/fenceq/fenceq/db"
)

// merged asks every node, adds up the rows that have the same key, and sorts them. The rows of a
// single server are left as they are.
func merged[T any, K comparable](
	ctx context.Context, v *View, ask func(Node, *db.Queries) ([]T, error),
	key func(T) K, add func(sum *T, row T), order func(a, b T) int,
) ([]T, error) {
	rows, err := askAll(ctx, v, ask)
	if err != nil || len(v.members) == 1 {
		return rows, err
	}
	sums, places := []T{}, map[K]int{}
	for _, row := range rows {
		if place, ok := places[key(row)]; ok {
			add(&sums[place], row)
		} else {
			places[key(row)], sums = len(sums), append(sums, row)
		}
	}
	slices.SortStableFunc(sums, order)
	return sums, nil
}

// ListQueues has the limits of the first node that knows the queue. A queue is paused if it is on any node.
func (v *View) ListQueues(ctx context.Context) ([]db.Queue, error) {
	return merged(ctx, v,
		func(_ Node, q *db.Queries) ([]db.Queue, error) { return q.ListQueues(ctx) },
		func(row db.Queue) string { return row.Queue },
		func(sum *db.Queue, row db.Queue) {
			sum.Paused = sum.Paused || row.Paused
			sum.Due += row.Due
			sum.Scheduled += row.Scheduled
			sum.Running += row.Running
			sum.Expired += row.Expired
			sum.Failed += row.Failed
			sum.Waiting += row.Waiting
			sum.Uncertain += row.Uncertain
			if sum.OldestDueAt == nil || row.OldestDueAt != nil && row.OldestDueAt.Before(*sum.OldestDueAt) {
				sum.OldestDueAt = row.OldestDueAt
			}
		},
		func(a, b db.Queue) int { return cmp.Compare(a.Queue, b.Queue) })
}

// QueueActivity needs arg.Until, or the nodes may not agree on the buckets.
func (v *View) QueueActivity(ctx context.Context, arg db.QueueActivityParams) ([]db.Activity, error) {
	type bucket struct {
		queue string
		start time.Time
	}
	return merged(ctx, v,
		func(_ Node, q *db.Queries) ([]db.Activity, error) { return q.QueueActivity(ctx, arg) },
		func(row db.Activity) bucket { return bucket{row.Queue, row.BucketStart.UTC()} },
		func(sum *db.Activity, row db.Activity) {
			sum.Done += row.Done
			sum.Failed += row.Failed
			sum.Takeovers += row.Takeovers
			sum.Estimated = sum.Estimated || row.Estimated
		},
		func(a, b db.Activity) int {
			return cmp.Or(cmp.Compare(a.Queue, b.Queue), a.BucketStart.Compare(b.BucketStart))
		})
}

// GroupDeadLetters has one group for the jobs that failed alike, on whichever nodes.
func (v *View) GroupDeadLetters(ctx context.Context, arg db.GroupDeadLettersParams) ([]db.DeadLetters, error) {
	return merged(ctx, v,
		func(_ Node, q *db.Queries) ([]db.DeadLetters, error) { return q.GroupDeadLetters(ctx, arg) },
		func(row db.DeadLetters) [3]string { return [3]string{row.Queue, row.Kind, orZero(row.ErrorPattern)} },
		func(sum *db.DeadLetters, row db.DeadLetters) {
			sum.Jobs += row.Jobs
			sum.More = sum.More || row.More
			if row.FirstAt.Before(sum.FirstAt) {
				sum.FirstAt = row.FirstAt
			}
			if row.LastAt.After(sum.LastAt) {
				sum.LastAt = row.LastAt
			}
		},
		func(a, b db.DeadLetters) int { return cmp.Or(cmp.Compare(b.Jobs, a.Jobs), b.LastAt.Compare(a.LastAt)) })
}

// ListWorkers has one row for a worker that reports to several nodes, in the state of its last report.
func (v *View) ListWorkers(ctx context.Context) ([]db.Worker, error) {
	return merged(ctx, v,
		func(_ Node, q *db.Queries) ([]db.Worker, error) { return q.ListWorkers(ctx) },
		func(row db.Worker) [3]string { return [3]string{row.Worker, row.Instance, row.Role} },
		func(sum *db.Worker, row db.Worker) {
			if row.Running != nil {
				sum.Running = new(orZero(sum.Running) + *row.Running)
			}
			if row.SeenAt.After(sum.SeenAt) {
				sum.SeenAt, sum.State, sum.Concurrency = row.SeenAt, row.State, row.Concurrency
			}
		},
		func(a, b db.Worker) int {
			return cmp.Or(cmp.Compare(a.State, b.State), cmp.Compare(a.Worker, b.Worker))
		})
}

// ListActions lists once what has reached every node, such as a pause.
func (v *View) ListActions(ctx context.Context, arg db.ListActionsParams) ([]db.OperatorAction, error) {
	answers, err := askAll(ctx, v, func(_ Node, q *db.Queries) ([][]db.OperatorAction, error) {
		actions, err := q.ListActions(ctx, arg)
		return [][]db.OperatorAction{actions}, err
	})
	if err != nil {
		return nil, err
	}
	coordinators, all := answers[0], answers[0]
	for _, action := range slices.Concat(answers[1:]...) {
		if !slices.ContainsFunc(coordinators, func(original db.OperatorAction) bool { return repeats(action, original) }) {
			all = append(all, action)
		}
	}
	slices.SortStableFunc(all, func(a, b db.OperatorAction) int { return b.At.Compare(a.At) })
	return all[:min(len(all), int(arg.MaxActions))], nil
}

func repeats(a, b db.OperatorAction) bool {
	return a.JobID == nil && a.Action == b.Action && a.Queue == b.Queue && a.Role == b.Role &&
		orZero(a.Actor) == orZero(b.Actor) && bytes.Equal(a.Detail, b.Detail) && a.At.Sub(b.At).Abs() < time.Minute
}

// Diagnose names the node in the detail of each finding.
func (v *View) Diagnose(ctx context.Context, arg db.DiagnoseParams) ([]db.Finding, error) {
	findings, err := askAll(ctx, v, func(node Node, q *db.Queries) ([]db.Finding, error) {
		findings, err := q.Diagnose(ctx, arg)
		if len(v.members) > 1 {
			for i := range findings {
				findings[i].Detail = fmt.Sprintf("on %s, %s", node, findings[i].Detail)
			}
		}
		return findings, err
	})
	for _, node := range v.Missing() {
		findings = append(findings, db.Finding{
			Finding: "missing_node", Detail: fmt.Sprintf("%s cannot be examined: %v", node.Node, node.Err),
			Advice: "Its jobs wait until it is back, or until its standby has taken its place.",
		})
	}
	return findings, err
}

func orZero[T any](p *T) (value T) {
	if p != nil {
		value = *p
	}
	return value
}
