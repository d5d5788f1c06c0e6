package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/command/present"
)

func init() { register(moveCommand) }

func moveCommand() *cobra.Command {
	var change db.UpdateJobsParams
	cmd := &cobra.Command{
		Use:   "move [ID...]",
		Short: "Give jobs another queue, priority or time",
		Long: `Give jobs another queue, priority or time. Name them by id or with filters. They
keep their ids, their history and their dependents. A running job cannot be moved,
and a suspended workflow cannot be given a time. It exits with 1 if it could not
move one, and says why.`,
		Example: `  fenceq move 42 --priority -10
  fenceq move --tag customer:acme --to-queue slow --dry-run
  fenceq move --kind newsletter --state due --delay 2h`,
		Args: func(cmd *cobra.Command, _ []string) (err error) {
			change, err = destinationOf(cmd)
			return err
		},
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().String("to-queue", "", "move them to `QUEUE`")
	cmd.Flags().Int32("priority", 0, "give them priority `N`, from -100 to 100; smaller runs first")
	cmd.Flags().String("delay", "", "make them due `DURATION` from now, such as 0, 90s or 7d")
	cmd.Flags().String("run-at", "", "make them due at `TIME`, such as 2030-01-31T09:00:00+01:00")
	cmd.MarkFlagsMutuallyExclusive("delay", "run-at")
	_ = cmd.RegisterFlagCompletionFunc("to-queue", completeQueues)
	move := action{
		verb: "move", past: "moved", states: []string{"unfinished", "pending", "due", "scheduled", "waiting", "uncertain"},
		one: func(ctx context.Context, q *db.Queries, id int64, revision *string) (bool, error) {
			runAt := change.RunAt
			if change.Delay != nil {
				session, err := q.DescribeSession(ctx)
				if err != nil {
					return false, err
				}
				runAt = new(session.Clock.Add(*change.Delay))
			}
			return q.UpdateJob(ctx, db.UpdateJobParams{JobID: id, Queue: change.Queue, Priority: change.Priority, RunAt: runAt, Revision: revision})
		},
		many: func(ctx context.Context, q *db.Queries, ids []int64, state *string) ([]int64, error) {
			change.JobIDs, change.State = ids, state
			return q.UpdateJobs(ctx, change)
		},
		obstacle: func(state string) string {
			if state == "running" {
				return "it is running"
			}
			return ""
		},
	}
	return move.command(cmd)
}

func wantsNewTime(cmd *cobra.Command) bool {
	return cmd.Flags().Changed("delay") || cmd.Flags().Changed("run-at")
}

// destinationOf reads the flags that say what to change. Their limits are the database's to check.
func destinationOf(cmd *cobra.Command) (change db.UpdateJobsParams, _ error) {
	change.Queue = givenFlag(cmd, "to-queue")
	if cmd.Flags().Changed("priority") {
		priority, _ := cmd.Flags().GetInt32("priority")
		change.Priority = &priority
	}
	if text := givenFlag(cmd, "delay"); text != nil {
		delay, err := present.ParseDuration(*text)
		if err != nil {
			return change, usageErrorf("--delay: %w", err)
		}
		change.Delay = &delay
	}
	if text := givenFlag(cmd, "run-at"); text != nil {
		at, err := present.ParseTime(*text, time.Local)
		if err != nil {
			return change, usageErrorf("--run-at %w", err)
		}
		change.RunAt = &at
	}
	if change.Queue == nil && change.Priority == nil && !wantsNewTime(cmd) {
		return change, usageErrorf("say what to change, with --to-queue, --priority, --delay or --run-at")
	}
	return change, nil
}
