package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/fenceq/fenceq/db"
)

func init() { register(cancelCommand) }

func cancelCommand() *cobra.Command {
	cancel := action{
		verb: "cancel", past: "cancelled", states: liveStates,
		newestFirst: true, // a job before its parent and those it depends on, whose cancellation would take it along uncounted
		apply: func(ctx context.Context, q *db.Queries, ids []int64, state *string) ([]int64, error) {
			return q.CancelJobs(ctx, db.CancelJobsParams{JobIDs: ids, State: state})
		},
		remark: remarkOnCancel,
	}
	return cancel.command(&cobra.Command{
		Use:   "cancel [ID...]",
		Short: "Cancel jobs, running ones too",
		Long: `Cancel jobs, named by id or with filters, and with them their descendants and the
jobs that need them, which are not counted. The worker of a running job can commit
nothing more for it. It exits with 1 if it could not cancel one, and says why.`,
		Example: `  fenceq cancel 42
  fenceq cancel --tag customer:acme
  fenceq cancel --queue mail --kind newsletter --dry-run`,
	})
}

func remarkOnCancel(ctx context.Context, q *db.Queries, id int64) ([]string, error) {
	children, err := childrenOf(ctx, q, id)
	if err != nil || children == (db.Progress{}) {
		return nil, err
	}
	remarks := []string{"its unfinished descendants are cancelled with it; its children are now " + describeChildren(children)}
	if children.Unfinished > 0 {
		remarks = append(remarks, "its unfinished children will not start, and workers or fenceq maintain will cancel them")
	}
	return remarks, nil
}
