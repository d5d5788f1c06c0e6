package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/fenceq/fenceq/db"
)

func init() { register(resumeCommand) }

func resumeCommand() *cobra.Command {
	return operate(&cobra.Command{
		Use:               "resume QUEUE",
		Short:             "End a queue's pause",
		Example:           "  fenceq resume mail",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeQueues,
	}, func(ctx context.Context, c *console, args []string) error {
		if _, known, err := c.queue(ctx, args[0]); err != nil {
			return err
		} else if !known {
			return fmt.Errorf("there is no queue %q: see fenceq queues", args[0])
		}
		err := c.act(ctx, func(q *db.Queries) error { return q.ResumeQueue(ctx, db.ResumeQueueParams{Queue: args[0]}) })
		if err != nil {
			return err
		}
		return c.print(map[string]any{"queue": args[0], "paused": false}, []any{"resumed " + args[0]})
	})
}
