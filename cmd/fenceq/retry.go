package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/fenceq/fenceq/db"
)

func init() { register(retryCommand) }

func retryCommand() *cobra.Command {
	var restart bool
	cmd := &cobra.Command{
		Use:   "retry [ID...]",
		Short: "Give failed or cancelled jobs fresh attempts, or make pending ones due",
		Long: `Give failed or cancelled jobs fresh attempts, or make pending ones due now. Name
them by id or with filters. It exits with 1 if it could not retry one, and says
why: another job may hold its unique key, one that it needs may have failed, or its
parent may be cancelled.

A workflow resumes after its saved steps. One that is suspended runs now, and then
goes on waiting unless its wait is over.`,
		Example: `  fenceq retry 42 43
  fenceq retry --queue mail --dry-run
  fenceq retry --kind invoice --state scheduled`,
	}
	cmd.Flags().BoolVar(&restart, "drop-checkpoint", false, "start from the beginning: forget the checkpoint and the saved steps")
	retry := action{
		verb: "retry", past: "retried", states: []string{"failed", "cancelled", "scheduled", "pending"},
		one: func(ctx context.Context, q *db.Queries, id int64, revision *string) (bool, error) {
			return q.RetryJob(ctx, db.RetryJobParams{JobID: id, KeepCheckpoint: new(!restart), Revision: revision})
		},
		many: func(ctx context.Context, q *db.Queries, ids []int64, state *string) ([]int64, error) {
			return q.RetryJobs(ctx, db.RetryJobsParams{JobIDs: ids, State: state, KeepCheckpoint: new(!restart)})
		},
		remark: func(ctx context.Context, q *db.Queries, id int64) ([]string, error) {
			return remarkOnRetry(ctx, q, id, restart)
		},
	}
	return retry.command(cmd)
}

// remarkOnRetry names what a retry leaves as it was.
func remarkOnRetry(ctx context.Context, q *db.Queries, id int64, restart bool) (remarks []string, _ error) {
	reasons, err := q.ExplainJob(ctx, db.ExplainJobParams{JobID: id})
	if err != nil {
		return nil, err
	}
	for _, reason := range reasons {
		if reason.Reason == "parent_cancelled" {
			return []string{"it will not start, because " + reason.Detail}, nil
		}
	}

	last, err := q.LatestAttempts(ctx, db.LatestAttemptsParams{JobID: id, MaxAttempts: 1})
	if err != nil {
		return nil, err
	}
	if !restart && len(last) > 0 && last[0].Outcome == "suspended" {
		remarks = append(remarks, "a retry does not end its wait: it runs again, and goes on waiting unless the wait is over")
	}

	dependents, err := cancelledDependents(ctx, q, id)
	if err != nil {
		return nil, err
	}
	if dependents != "" {
		remarks = append(remarks, "those that need it stay cancelled until you retry them too: "+dependents)
	}

	children, err := childrenOf(ctx, q, id)
	if children.Failed+children.Cancelled > 0 {
		remarks = append(remarks, "its children are not retried with it; they are "+describeChildren(children))
	}
	return remarks, err
}
