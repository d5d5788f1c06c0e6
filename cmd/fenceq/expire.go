package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/fenceq/fenceq/db"
)

func init() { register(expireCommand) }

func expireCommand() *cobra.Command {
	expire := action{verb: "expire", past: "expired", one: func(ctx context.Context, q *db.Queries, id int64, revision *string) (bool, error) {
		return q.ExpireLease(ctx, db.ExpireLeaseParams{JobID: id, Revision: revision})
	}}
	return expire.command(&cobra.Command{
		Use:   "expire ID...",
		Short: "Take running jobs away from their workers",
		Long: `End the leases of running jobs now. Their workers can commit nothing more, and
others may take the jobs over. It costs each job the attempt.`,
		Example: "  fenceq expire 42",
		Args:    cobra.MinimumNArgs(1),
	})
}
