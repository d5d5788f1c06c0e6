package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/fenceq/fenceq/db"
)

func init() { register(pauseCommand) }

func pauseCommand() *cobra.Command {
	return operate(&cobra.Command{
		Use:               "pause QUEUE",
		Short:             "Stop all claims on a queue",
		Long:              "Stop all claims on a queue. Running jobs go on, and jobs can still be enqueued.",
		Example:           "  fenceq pause mail",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeQueues,
	}, func(ctx context.Context, c *console, args []string) error {
		_, known, err := c.queue(ctx, args[0])
		if err != nil {
			return err
		}
		err = c.act(ctx, func(q *db.Queries) error { return q.PauseQueue(ctx, db.PauseQueueParams{Queue: args[0]}) })
		if err != nil {
			return err
		}
		if !known {
			c.note("queue %s has no jobs yet: check its spelling", args[0])
		}
		return c.print(map[string]any{"queue": args[0], "paused": true}, []any{"paused " + args[0]})
	})
}
