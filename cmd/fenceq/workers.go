package main

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/command/present"
)

func init() { register(workersCommand) }

func workersCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "workers",
		Short: "List the workers that have reported in the last hour",
		Long: `List the workers that have reported in the last hour. One is live, silent after
30 seconds without a report, or stopped if it has said so.

A worker need not report: one of an earlier release does not, nor one written in SQL
that does not call report_worker. Such a worker runs jobs, and is not listed.`,
		Example: `  fenceq workers --queue mail
  fenceq workers --json | jq -r '.[] | select(.state == "live") | .version'`,
		Args: cobra.NoArgs,
	}
	cmd.Flags().StringP("queue", "q", "", "only the workers of `QUEUE`")
	_ = cmd.RegisterFlagCompletionFunc("queue", completeQueues)
	return operate(cmd, listWorkers)
}

func listWorkers(ctx context.Context, c *console, _ []string) error {
	workers, err := c.ListWorkers(ctx)
	if err != nil {
		return err
	}
	if queue := givenFlag(c.cmd, "queue"); queue != nil {
		if err := c.checkQueue(ctx, *queue); err != nil {
			return err
		}
		workers = slices.DeleteFunc(workers, func(w db.Worker) bool { return !slices.Contains(w.Queues, *queue) })
	}
	session, err := c.DescribeSession(ctx)
	if err != nil {
		return err
	}
	rows := [][]any{{"WORKER", "STATE", "SEEN", "RUNNING", "QUEUES", "KINDS", "VERSION", "STARTED"}}
	for _, w := range workers {
		rows = append(rows, workerRow(w, session.Clock))
	}
	if len(workers) == 0 {
		rows = [][]any{{"no worker has reported in the last hour; one that does not report is not listed"}}
	}
	return c.print(present.Objects(workers), rows...)
}

func workerRow(w db.Worker, now time.Time) []any {
	seen := present.Duration(max(now.Sub(w.SeenAt), 0).Round(time.Second)) + " ago"
	load := "?"
	if w.Running != nil {
		load = present.Cell(w.Running)
	}
	if w.Concurrency != nil {
		load += "/" + present.Cell(w.Concurrency)
	}
	kinds := "(all)"
	if w.Kinds != nil {
		kinds = present.Cut(strings.Join(w.Kinds, ","), 60)
	}
	return []any{w.Worker, w.State, seen, load, present.Cut(strings.Join(w.Queues, ","), 60), kinds, w.Version, w.StartedAt}
}
