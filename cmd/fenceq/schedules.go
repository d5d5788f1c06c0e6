package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/spf13/cobra"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/command/present"
)

func init() { register(schedulesCommand) }

func schedulesCommand() *cobra.Command {
	list := func(ctx context.Context, c *console, _ []string) error { return printSchedules(ctx, c, "") }
	cmd := &cobra.Command{
		Use:   "schedules",
		Short: "List and change recurring jobs",
		Long: `List and change schedules. They are fired by any worker, fenceq work or
fenceq maintain, which notice a change within a second.`,
		Example: `  fenceq schedules
  fenceq schedules set nightly report --cron '5 2 * * *' --time-zone Europe/Berlin
  fenceq schedules run nightly
  fenceq schedules pause nightly`,
		Args: cobra.NoArgs,
	}
	cmd.AddCommand(
		operate(&cobra.Command{Use: "list", Short: "List the schedules", Example: "  fenceq schedules list --json", Args: cobra.NoArgs}, list),
		setScheduleCommand(),
		runScheduleCommand(),
		changeScheduleCommand("delete", "Delete a schedule and leave its jobs",
			func(ctx context.Context, q *db.Queries, name string) (bool, error) {
				return q.DeleteSchedule(ctx, db.DeleteScheduleParams{Name: name})
			}),
		changeScheduleCommand("pause", "Stop a schedule from firing",
			func(ctx context.Context, q *db.Queries, name string) (bool, error) {
				return q.PauseSchedule(ctx, db.PauseScheduleParams{Name: name})
			}),
		changeScheduleCommand("resume", "End a pause, skipping the ticks that fell in it",
			func(ctx context.Context, q *db.Queries, name string) (bool, error) {
				return q.ResumeSchedule(ctx, db.ResumeScheduleParams{Name: name})
			}),
	)
	return operate(cmd, list)
}

func changeScheduleCommand(verb, short string, change func(context.Context, *db.Queries, string) (bool, error)) *cobra.Command {
	return operate(&cobra.Command{
		Use:               verb + " NAME",
		Short:             short,
		Example:           "  fenceq schedules " + verb + " nightly",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeSchedules,
	}, func(ctx context.Context, c *console, args []string) error {
		var found bool
		err := c.act(ctx, func(q *db.Queries) (err error) {
			found, err = change(ctx, q, args[0])
			return err
		})
		switch {
		case err != nil:
			return err
		case !found:
			return noSchedule(args[0])
		case verb == "delete":
			return c.print(map[string]string{"deleted": args[0]}, []any{"Deleted schedule " + args[0] + "."})
		}
		return printSchedules(ctx, c, args[0])
	})
}

func noSchedule(name string) error {
	return fmt.Errorf("there is no schedule %q; fenceq schedules lists them", name)
}

func runScheduleCommand() *cobra.Command {
	return operate(&cobra.Command{
		Use:   "run NAME",
		Short: "Add a schedule's job now",
		Long: `Add a schedule's job now, also during a pause. Its ticks stay as they are. If another
job holds its unique key, it adds nothing and exits with 1.`,
		Example:           "  fenceq schedules run nightly",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeSchedules,
	}, func(ctx context.Context, c *console, args []string) error {
		var added db.Enqueued
		err := c.act(ctx, func(q *db.Queries) (err error) {
			added, err = q.RunSchedule(ctx, db.RunScheduleParams{Name: args[0]})
			return err
		})
		switch {
		case errors.Is(err, pgx.ErrNoRows):
			return noSchedule(args[0])
		case err != nil:
			return err
		case added.Duplicate:
			return fmt.Errorf("added nothing: job %d holds the unique key of schedule %q", added.JobID, args[0])
		}
		return c.print(map[string]any{"schedule": args[0], "job_id": added.JobID}, []any{fmt.Sprintf("added job %d", added.JobID)})
	})
}

func completeSchedules(cmd *cobra.Command, args []string, prefix string) (names []string, _ cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), 3*time.Second)
	defer cancel()
	cmd.SetContext(ctx)
	if pool, err := connect(cmd); err == nil {
		defer pool.Close()
		all, _ := db.New(pool).ListSchedules(ctx)
		for _, s := range all {
			if strings.HasPrefix(s.Name, prefix) && present.Text(s.Name) == s.Name {
				names = append(names, s.Name)
			}
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

func setScheduleCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set NAME KIND [JSON]",
		Short: "Create or replace a schedule",
		Long: `Create or replace a schedule that adds a job of KIND, with JSON as its args, for
each tick. What you leave out returns to its default. If the timing is unchanged
the schedule keeps its next tick, and a pause always stays.`,
		Example: `  fenceq schedules set nightly report '{"of": "sales"}' --cron '5 2 * * *' --time-zone Europe/Berlin
  fenceq schedules set pulse sync --every 30s --unique-key pulse    # no tick overlaps the last`,
		Args:              cobra.RangeArgs(2, 3),
		ValidArgsFunction: completeSchedules,
	}
	flags := cmd.Flags()
	cron := flags.String("cron", "", "a five-field crontab `EXPRESSION`, or @hourly, @daily, @weekly, @monthly or @yearly")
	zone := flags.String("time-zone", "UTC", "the `ZONE` of --cron, such as Europe/Berlin")
	every := flags.String("every", "", "an `INTERVAL`, such as 30s, 12h or 7d, counted from now")
	metadata := flags.String("metadata", "{}", "a `JSON` object to keep beside the args")
	uniqueKey := flags.String("unique-key", "", "skip a tick while a job of this kind holds `KEY`")
	groupKey := flags.String("concurrency-key", "", "the `KEY` for the queue's per-key limit and order")
	set := db.SetScheduleParams{
		UniqueWhile: flags.String("unique-while", "unfinished", "hold the key while the job is in `STATE`: pending, unfinished or retained"),
		Queue:       flags.StringP("queue", "q", "default", "the `QUEUE` to add to"),
		Priority:    flags.Int32("priority", 0, "from -100 to 100; smaller runs first"),
		MaxAttempts: flags.Int32("max-attempts", 20, "attempts before a job has failed for good"),
	}
	cmd.MarkFlagsOneRequired("cron", "every")
	cmd.MarkFlagsMutuallyExclusive("cron", "every")
	cmd.MarkFlagsMutuallyExclusive("time-zone", "every")

	return operate(cmd, func(ctx context.Context, c *console, args []string) error {
		set.Name, set.Kind, set.Metadata = args[0], args[1], json.RawMessage(*metadata)
		if len(args) == 3 {
			if set.Args = json.RawMessage(args[2]); !json.Valid(set.Args) {
				return usageErrorf("the args are not valid JSON")
			}
		}
		if !json.Valid(set.Metadata) {
			return usageErrorf("--metadata is not valid JSON")
		}
		if flags.Changed("unique-key") {
			set.UniqueKey = uniqueKey
		}
		if flags.Changed("concurrency-key") {
			set.ConcurrencyKey = groupKey
		}
		if flags.Changed("every") {
			interval, err := present.ParseDuration(*every)
			if err != nil {
				return usageErrorf("--every: %w", err)
			}
			set.Every = &interval
		} else {
			if set.Cron = cron; *zone != "" {
				set.TimeZone = zone
			}
		}
		if err := c.act(ctx, func(q *db.Queries) error { return q.SetSchedule(ctx, set) }); err != nil {
			return err
		}
		return printSchedules(ctx, c, set.Name)
	})
}

// printSchedules prints the schedule of that name, or all of them.
func printSchedules(ctx context.Context, c *console, only string) error {
	all, err := c.ListSchedules(ctx)
	if err != nil {
		return err
	}
	rows := [][]any{{"NAME", "WHEN", "QUEUE", "KIND", "LAST TICK", "LAST JOB", "NEXT TICK", "SKIPPED"}}
	for _, s := range all {
		if s.Name == only {
			return c.print(present.Object(s), rows[0], scheduleRow(s))
		}
		rows = append(rows, scheduleRow(s))
	}
	if len(all) == 0 && !c.json {
		c.note("There are no schedules. Add one with fenceq schedules set.")
		return nil
	}
	return c.print(present.Objects(all), rows...)
}

func scheduleRow(s db.Schedule) []any {
	when := "every " + present.Cell(s.Every)
	if s.Cron != nil {
		when = *s.Cron + " " + *s.TimeZone
	}
	var next any = s.NextTick
	switch {
	case s.Error != nil:
		next = "stopped: " + *s.Error
	case s.Paused:
		next = "paused"
	case s.NextTick == nil:
		next = "not read by a scheduler yet"
	}
	skipped := ""
	if s.SkippedTicks > 0 {
		skipped = countOf(int(s.SkippedTicks), "tick") + ": the last job held the unique key"
	}
	return []any{s.Name, when, s.Queue, s.Kind, s.LastTick, s.LastJobID, next, skipped}
}
