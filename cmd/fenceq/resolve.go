package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/fenceq/fenceq/db"
)

func init() { register(resolveCommand) }

func resolveCommand() *cobra.Command {
	var delivered, resend bool
	cmd := &cobra.Command{
		Use:   "resolve ID... (--delivered | --resend)",
		Short: "Settle uncertain deliveries",
		Long: `Settle deliveries that may or may not have arrived, once you have asked the receiver.
fenceq show gives the idempotency key to ask for. It also gives the job's revision:
with --revision, nothing is sent if somebody else has settled the job meanwhile.`,
		Example: `  fenceq jobs --state uncertain
  fenceq resolve 42 --delivered`,
		Args: cobra.MatchAll(cobra.MinimumNArgs(1), func(*cobra.Command, []string) error {
			if delivered == resend {
				return usageErrorf("give either --delivered or --resend")
			}
			return nil
		}),
	}
	cmd.Flags().BoolVar(&delivered, "delivered", false, "it arrived: end the job as done")
	cmd.Flags().BoolVar(&resend, "resend", false, "it did not: send it again, under the same idempotency key")
	resolve := action{verb: "resolve", past: "resolved", one: func(ctx context.Context, q *db.Queries, id int64, revision *string) (bool, error) {
		return q.ResolveDelivery(ctx, db.ResolveDeliveryParams{JobID: id, Delivered: delivered, Revision: revision})
	}}
	return resolve.command(cmd)
}
