package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/command/present"
)

func init() { register(actionsCommand) }

func actionsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "actions",
		Short: "List what operators have done, newest first",
		Long: `List what operators have done to jobs, queues and schedules, newest first, whether
with this command, the dashboard or SQL. The record outlives an erased job.

For its own changes the command gives the name in FENCEQ_ACTOR, else SUDO_USER,
else that of the operating system's user. The database adds the role.`,
		Example: `  fenceq actions --queue mail
  fenceq actions --job 42 --json`,
		Args: cobra.NoArgs,
	}
	cmd.Flags().StringP("queue", "q", "", "only those in `QUEUE`")
	cmd.Flags().String("job", "", "only those on the job with this `ID`")
	limit := cmd.Flags().Int32P("limit", "n", 50, "list at most this many, up to 10000")
	cmd.MarkFlagsMutuallyExclusive("queue", "job")
	_ = cmd.RegisterFlagCompletionFunc("queue", completeQueues)
	return operate(cmd, func(ctx context.Context, c *console, _ []string) error {
		if *limit < 1 || *limit > 10000 {
			return usageErrorf("--limit must be from 1 to 10000")
		}
		actions, err := readActions(ctx, c, *limit+1)
		if err != nil {
			return err
		}
		if len(actions) > int(*limit) {
			actions = actions[:*limit]
			defer c.note("there are earlier ones: raise --limit, or read the view fenceq.operator_actions")
		}
		rows := [][]any{{"WHEN", "WHO", "ACTION", "QUEUE", "JOB", "SCHEDULE", "DETAIL"}}
		for _, a := range actions {
			rows = append(rows, []any{a.At, whoDid(a), a.Action, a.Queue, a.JobID, a.Schedule, a.Detail})
		}
		if len(actions) == 0 {
			rows = [][]any{{"no action is on record"}}
		}
		return c.print(present.Objects(actions), rows...)
	})
}

func readActions(ctx context.Context, c *console, limit int32) ([]db.OperatorAction, error) {
	if job := givenFlag(c.cmd, "job"); job != nil {
		ids, err := parseJobIDs([]string{*job})
		if err != nil {
			return nil, err
		}
		return c.OfJob(ids[0]).ListJobActions(ctx, db.ListJobActionsParams{JobID: ids[0], MaxActions: limit})
	}
	queue := givenFlag(c.cmd, "queue")
	if queue != nil {
		if err := c.checkQueue(ctx, *queue); err != nil {
			return nil, err
		}
	}
	return c.ListActions(ctx, db.ListActionsParams{Queue: queue, MaxActions: limit})
}

// whoDid always gives the role, because a caller may call itself by any name.
func whoDid(a db.OperatorAction) string {
	if a.Actor == nil {
		return "role " + a.Role
	}
	return *a.Actor + " (role " + a.Role + ")"
}
