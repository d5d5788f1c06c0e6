package main

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/fenceq/fenceq/db"
)

func init() { register(deleteCommand) }

func deleteCommand() *cobra.Command {
	erase := action{
		verb: "delete", past: "deleted", states: append([]string{"any"}, endedStates...),
		newestFirst: true, // a job before its parent and those it depends on, whose ends may still be on their way to it
		one: func(ctx context.Context, q *db.Queries, id int64, revision *string) (bool, error) {
			return q.DeleteJob(ctx, db.DeleteJobParams{JobID: id, Revision: revision})
		},
		many: func(ctx context.Context, q *db.Queries, ids []int64, state *string) ([]int64, error) {
			return q.DeleteJobs(ctx, db.DeleteJobsParams{JobIDs: ids, State: state})
		},
		obstacle: func(state string) string {
			if slices.Contains(endedStates, state) {
				return ""
			}
			return "it is " + state + ": cancel it first, or let it end"
		},
	}
	return erase.command(&cobra.Command{
		Use:   "delete [ID...]",
		Short: "Erase ended jobs, with all that is stored about them",
		Long: `Erase ended jobs with their args, results, keys, tags, errors, steps and signals.
Name them by id or with filters. It cannot be undone, so look first with --dry-run.

A job that has not ended is left as it is, and so are the children and dependents
of an erased job. It exits with 1 if a job that matches is still there, and says why.`,
		Example: `  fenceq delete 42
  fenceq delete --queue mail --state failed --dry-run
  fenceq cancel --tag customer:acme && fenceq delete --tag customer:acme`,
	})
}
