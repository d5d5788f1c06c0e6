package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/spf13/cobra"

	"github.com/fenceq/fenceq/db"
)

func init() { register(cancelCommand) }

func cancelCommand() *cobra.Command {
	cancel := action{
		verb: "cancel", past: "cancelled", states: liveStates,
		newestFirst: true, // a job before its parent and those it depends on, whose cancellation would take it along uncounted
		one: func(ctx context.Context, q *db.Queries, id int64, revision *string) (bool, error) {
			return q.CancelJob(ctx, db.CancelJobParams{JobID: id, Revision: revision})
		},
		many: func(ctx context.Context, q *db.Queries, ids []int64, state *string) ([]int64, error) {
			return q.CancelJobs(ctx, db.CancelJobsParams{JobIDs: ids, State: state})
		},
		remark: remarkOnCancel,
	}
	return cancel.command(&cobra.Command{
		Use:   "cancel [ID...]",
		Short: "Cancel jobs, running ones too",
		Long: `Cancel jobs, named by id or with filters, and with them their descendants and the
jobs that need them, which are not counted. The worker of a running job can commit
nothing more for it. It exits with 1 if it could not cancel one, and says why.
For jobs that have failed, see fenceq dismiss.`,
		Example: `  fenceq cancel 42
  fenceq cancel --tag customer:acme
  fenceq cancel --queue mail --kind newsletter --dry-run`,
	})
}

func remarkOnCancel(ctx context.Context, q *db.Queries, id int64) (remarks []string, _ error) {
	dependents, err := cancelledDependents(ctx, q, id)
	if err != nil {
		return nil, err
	}
	if dependents != "" {
		remarks = append(remarks, "cancelled because they need it: "+dependents)
	}

	children, err := childrenOf(ctx, q, id)
	if err != nil || children == (db.Progress{}) {
		return remarks, err
	}
	remarks = append(remarks, "its unfinished descendants are cancelled with it; its children are now "+describeChildren(children))
	if children.Unfinished > 0 {
		remarks = append(remarks, "its unfinished children will not start, and workers or fenceq maintain will cancel them")
	}
	return remarks, nil
}

// cancelledDependents counts and names the jobs that an end of this one has cancelled, or returns "".
func cancelledDependents(ctx context.Context, q *db.Queries, id int64) (string, error) {
	dependents, err := q.GetDependents(ctx, db.GetDependentsParams{JobID: id})
	if errors.Is(err, pgx.ErrNoRows) { // it has just been pruned
		return "", nil
	}
	ids := dependents.CancelledIDs
	if err != nil || len(ids) == 0 {
		return "", err
	}
	count, shown := countOf(len(ids), "job"), ids[:min(len(ids), 50)]
	if dependents.More {
		count = "at least " + count
	}
	list := strings.Trim(fmt.Sprint(shown), "[]")
	if len(shown) < len(ids) {
		list += " …"
	}
	return count + " (" + list + ")", nil
}
