package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/fenceq/fenceq/internal/command/present"
)

func init() { register(queuesCommand) }

func queuesCommand() *cobra.Command {
	return operate(&cobra.Command{
		Use:   "queues",
		Short: "List the queues with their backlog and limits",
		Example: `  fenceq queues
  fenceq queues --json | jq '.[] | select(.failed > 0) | .queue'`,
		Args: cobra.NoArgs,
	}, func(ctx context.Context, c *console, _ []string) error {
		queues, err := c.ListQueues(ctx)
		if err != nil {
			return err
		}
		rows := [][]any{{"QUEUE", "STATUS", "DUE", "OLDEST", "SCHEDULED", "WAITING", "RUNNING", "EXPIRED", "UNCERTAIN", "FAILED", "LIMITS"}}
		for _, q := range queues {
			status, oldest := "open", "-"
			if q.Paused {
				status = "paused"
			}
			if q.OldestDueAt != nil {
				oldest = present.Duration(max(time.Since(*q.OldestDueAt), 0).Round(time.Second))
			}
			rows = append(rows, []any{q.Queue, status, q.Due, oldest, q.Scheduled, q.Waiting, q.Running, q.Expired, q.Uncertain, q.Failed, limitsInWords(q)})
		}
		if len(queues) == 0 {
			rows = [][]any{{"no queue has jobs or settings"}}
		}
		return c.print(present.Objects(queues), rows...)
	})
}
