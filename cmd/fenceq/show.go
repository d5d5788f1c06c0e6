package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/spf13/cobra"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/command/present"
)

func init() { register(showCommand) }

func showCommand() *cobra.Command {
	return operate(&cobra.Command{
		Use:   "show ID",
		Short: "Show a job, its attempts, and why it is not running",
		Example: `  fenceq show 42
  fenceq show 42 --json | jq -r '.reasons[].reason'`,
		Args: cobra.ExactArgs(1),
	}, func(ctx context.Context, c *console, args []string) error {
		ids, err := parseJobIDs(args)
		if err != nil {
			return err
		}
		job, err := c.GetJob(ctx, db.GetJobParams{JobID: ids[0]})
		if errors.Is(err, pgx.ErrNoRows) {
			return fmt.Errorf("job %d is unknown, or has been pruned", ids[0])
		} else if err != nil {
			return err
		}
		reasons, err := c.ExplainJob(ctx, db.ExplainJobParams{JobID: job.ID})
		if err != nil {
			return err
		}
		attempts, err := c.ListAttempts(ctx, db.ListAttemptsParams{JobID: job.ID})
		if err != nil {
			return err
		}

		object := present.Object(job)
		object["reasons"], object["attempts"] = present.Objects(reasons), present.Objects(attempts)
		if err := c.print(object, jobFacts(job, reasons)...); err != nil || c.json || len(attempts) == 0 {
			return err
		}
		rows := [][]any{{}, {"ATTEMPT", "EPOCH", "OWNER", "STARTED", "TOOK", "OUTCOME", "ERROR"}}
		for _, a := range attempts {
			took := a.EndedAt.Sub(a.StartedAt).Round(time.Millisecond)
			rows = append(rows, []any{a.Attempt, a.Epoch, a.Owner, a.StartedAt, took, a.Outcome, present.Cut(present.Cell(a.Error), 80)})
		}
		return c.print(nil, rows...)
	})
}

func attemptOf(j db.Job) string { return fmt.Sprintf("%d/%d", j.Attempt, j.MaxAttempts) }

// jobFacts lists what is known of the job, and leaves out what is blank.
func jobFacts(j db.Job, reasons []db.Reason) (rows [][]any) {
	add := func(name string, value any) {
		if text := present.Cell(value); text != "" {
			rows = append(rows, []any{name, text})
		}
	}
	add("job", j.ID)
	add("queue", j.Queue)
	add("kind", j.Kind)
	add("state", j.State)
	for _, reason := range reasons {
		if j.FinishedAt == nil {
			add("why", reason.Detail)
		} else {
			add("no retry", reason.Detail)
		}
	}
	add("attempt", attemptOf(j))
	add("priority", j.Priority)
	add("created", j.CreatedAt)
	add("due", j.RunAt)
	add("started", j.StartedAt)
	add("owner", j.Owner)
	add("lease until", j.LeaseUntil)
	add("ended", j.FinishedAt)
	add("unique key", j.UniqueKey)
	add("unique while", j.UniqueWhile)
	add("concurrency key", j.ConcurrencyKey)
	add("depends on", strings.Trim(fmt.Sprint(j.DependsOn), "[]"))
	if j.Args == nil {
		add("args", "(hidden from a monitor)")
	}
	add("args", j.Args)
	if string(j.Metadata) != "{}" {
		add("metadata", j.Metadata)
	}
	add("checkpoint", j.Checkpoint)
	add("result", j.Result)
	if j.LastError != nil {
		name := "last error"
		for line := range strings.Lines(*j.LastError) {
			rows = append(rows, []any{name, strings.ReplaceAll(strings.TrimSuffix(line, "\n"), "\t", "    ")})
			name = ""
		}
	}
	return rows
}
