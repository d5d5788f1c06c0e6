package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/command/present"
)

func init() { register(retentionCommand) }

func retentionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "retention QUEUE",
		Short: "Show or change how long a queue keeps ended jobs",
		Example: `  fenceq retention mail
  fenceq retention mail --done 12h --failed 90d
  fenceq retention mail --done default`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeQueues,
	}
	for _, state := range endedStates {
		cmd.Flags().String(state, "", "keep "+state+" jobs for `SPAN`, such as 12h or 30d, or default")
	}
	return operate(cmd, func(ctx context.Context, c *console, args []string) error {
		object := map[string]any{"queue": args[0]}
		var rows [][]any
		err := c.waitingAtMost(ctx, time.Minute, func(q *db.Queries) error {
			rows = [][]any{{"STATE", "KEPT FOR"}}
			for _, state := range endedStates {
				if err := changeRetention(ctx, q, args[0], state, givenFlag(cmd, state)); err != nil {
					return err
				}
				keep, err := q.GetRetention(ctx, db.GetRetentionParams{Queue: args[0], State: state})
				if err != nil {
					return err
				}
				object[state], rows = keep.Seconds(), append(rows, []any{state, keep})
			}
			return nil
		})
		if err != nil {
			return err
		}
		return c.print(object, rows...)
	})
}

func changeRetention(ctx context.Context, q *db.Queries, queue, state string, span *string) error {
	if span == nil {
		return nil
	}
	change := db.SetRetentionParams{Queue: queue, State: state}
	if *span != "default" {
		keep, err := present.ParseDuration(*span)
		if err != nil {
			return usageErrorf("--%s: %w", state, err)
		}
		change.Keep = &keep
	}
	return q.SetRetention(ctx, change)
}
