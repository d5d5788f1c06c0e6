package main

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/command/present"
)

func init() { register(jobsCommand) }

var (
	liveStates  = []string{"unfinished", "pending", "due", "scheduled", "waiting", "running", "expired", "uncertain"}
	endedStates = []string{"done", "failed", "cancelled"}
)

func jobsCommand() *cobra.Command {
	var (
		limit int
		after string
	)
	cmd := &cobra.Command{
		Use:   "jobs",
		Short: "List jobs, newest first",
		Long: `List live jobs, the last enqueued first, and then ended jobs, the last ended
first. With --tag, all are in the order of enqueueing. If there may be more,
standard error says how to go on.`,
		Example: `  fenceq jobs --state failed --queue mail
  fenceq jobs --tag order:4711
  fenceq jobs --queue mail --search 'mailbox full'
  fenceq jobs --kind invoice --limit 500 --json | jq '.jobs[].args'`,
		Args: cobra.NoArgs,
	}
	addFilterFlags(cmd, append(liveStates, endedStates...))
	cmd.Flags().IntVarP(&limit, "limit", "n", 50, "list at most this many jobs, up to 10000")
	cmd.Flags().StringVar(&after, "after", "", "go on from the `CURSOR` that the last page gave")
	return operate(cmd, func(ctx context.Context, c *console, _ []string) error {
		if limit < 1 || limit > 10000 {
			return usageErrorf("--limit must be from 1 to 10000")
		}
		filter := filterOf(cmd)
		filter.After = givenFlag(cmd, "after")
		ids, next, err := c.findJobs(ctx, filter, limit)
		if err != nil {
			return err
		}
		jobs, err := c.GetJobs(ctx, db.GetJobsParams{JobIDs: ids})
		if err != nil {
			return err
		}
		rows := [][]any{{"ID", "QUEUE", "KIND", "STATE", "ATTEMPT", "DUE OR ENDED", "ARGS", "LAST ERROR"}}
		for _, j := range jobs {
			rows = append(rows, []any{
				j.ID, j.Queue, j.Kind, j.State, attemptOf(j), cmp.Or(j.FinishedAt, &j.RunAt),
				present.Cut(present.Cell(j.Args), 40), present.Cut(present.Cell(j.LastError), 60),
			})
		}
		if len(jobs) == 0 {
			rows = [][]any{{"no job matches"}}
		}
		err = c.print(map[string]any{"jobs": present.Objects(jobs), "next_cursor": next}, rows...)
		if next != nil && !c.json {
			c.note("for more, add --after %s", *next)
		}
		return err
	})
}

func addFilterFlags(cmd *cobra.Command, states []string) {
	cmd.Flags().StringP("queue", "q", "", "only jobs in `QUEUE`")
	cmd.Flags().StringP("kind", "k", "", "only jobs of `KIND`")
	cmd.Flags().StringP("state", "s", "", "only jobs in `STATE`: "+strings.Join(states, ", "))
	cmd.Flags().VarP(new(singleValue), "tag", "t", "only jobs with `TAG`")
	cmd.Flags().Var(new(singleValue), "unique-key", "only jobs with the unique key `KEY`")
	cmd.Flags().Var(new(singleValue), "concurrency-key", "only jobs with the concurrency key `KEY`")
	cmd.Flags().Var(new(singleValue), "search", "only jobs with `TEXT` in their args or errors, in any case; not indexed")
	_ = cmd.RegisterFlagCompletionFunc("queue", completeQueues)
	_ = cmd.RegisterFlagCompletionFunc("state", cobra.FixedCompletions(states, cobra.ShellCompDirectiveNoFileComp))
}

// A singleValue is a string flag that refuses a second value: to drop the first would match other jobs than were meant.
type singleValue struct {
	text  string
	given bool
}

func (v *singleValue) String() string { return v.text }
func (v *singleValue) Type() string   { return "string" }

func (v *singleValue) Set(text string) error {
	if v.given {
		return errors.New("it may be given only once")
	}
	v.text, v.given = text, true
	return nil
}

// filterOf keeps an empty value, which the database refuses: an unset shell variable must not match every job.
func filterOf(cmd *cobra.Command) db.FindJobsParams {
	return db.FindJobsParams{
		Queue: givenFlag(cmd, "queue"), Kind: givenFlag(cmd, "kind"), State: givenFlag(cmd, "state"),
		Tag: givenFlag(cmd, "tag"), Search: givenFlag(cmd, "search"),
		UniqueKey: givenFlag(cmd, "unique-key"), ConcurrencyKey: givenFlag(cmd, "concurrency-key"),
	}
}

func givenFlag(cmd *cobra.Command, name string) *string {
	if !cmd.Flags().Changed(name) {
		return nil
	}
	return new(cmd.Flag(name).Value.String())
}

// findJobs reads pages until it has limit jobs or there are no more.
func (c *console) findJobs(ctx context.Context, filter db.FindJobsParams, limit int) (ids []int64, next *string, _ error) {
	progress := newProgressLine(c.cmd.ErrOrStderr())
	defer progress.clear()
	for {
		filter.MaxJobs = new(int32(min(limit-len(ids), 10000)))
		page, err := c.FindJobs(ctx, filter)
		if err != nil {
			return nil, nil, err
		}
		ids, filter.After = append(ids, page.JobIDs...), page.NextCursor
		if page.NextCursor == nil || len(ids) == limit {
			return ids, page.NextCursor, nil
		}
		progress.update("searching: %s so far", countOf(len(ids), "job"))
	}
}
