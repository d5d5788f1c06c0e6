package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/fenceq/fenceq/db"
)

func init() { register(dismissCommand) }

// dismissInstead is what cancel says of failed jobs, which it leaves as they are.
const dismissInstead = "to cancel dead letters, use fenceq dismiss"

func dismissCommand() *cobra.Command {
	dismiss := action{
		verb: "dismiss", past: "dismissed", states: []string{"failed"},
		one: func(ctx context.Context, q *db.Queries, id int64, revision *string) (bool, error) {
			return q.DismissJob(ctx, db.DismissJobParams{JobID: id, Revision: revision})
		},
		remark: remarkOnCancel,
	}
	return dismiss.command(&cobra.Command{
		Use:   "dismiss [ID...]",
		Short: "Cancel failed jobs, so that they are dead letters no more",
		Long: `Cancel failed jobs, named by id or with filters, and with them their unfinished
descendants. They keep their errors, and can be retried for as long as the queue
keeps cancelled jobs. It exits with 1 if it could not dismiss one, and says why.`,
		Example: `  fenceq dismiss 42
  fenceq dismiss --queue mail --search 'no such mailbox' --dry-run`,
	})
}
