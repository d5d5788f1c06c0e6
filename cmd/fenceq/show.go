package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/spf13/cobra"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/command/present"
)

func init() { register(showCommand) }

func showCommand() *cobra.Command {
	var maxSteps int32
	cmd := &cobra.Command{
		Use:   "show ID",
		Short: "Show a job, its history, and why it is not running",
		Example: `  fenceq show 42
  fenceq show 42 --json | jq -r '.reasons[].reason'`,
		Args: cobra.ExactArgs(1),
	}
	cmd.Flags().Int32Var(&maxSteps, "steps", 50, "list the last `N` steps of a workflow, up to 10000")
	return operate(cmd, func(ctx context.Context, c *console, args []string) error {
		if maxSteps < 1 || maxSteps > 10000 {
			return usageErrorf("--steps must be from 1 to 10000")
		}
		ids, err := parseJobIDs(args)
		if err != nil {
			return err
		}
		job, err := readJob(ctx, c.OfJob(ids[0]).Queries, ids[0], maxSteps)
		if err != nil {
			return err
		}
		if c.json {
			return c.print(job.object())
		}
		for _, table := range [][][]any{job.facts(), job.stepRows(), job.attemptRows(), job.actionRows()} {
			if err := c.print(nil, table...); err != nil {
				return err
			}
		}
		return nil
	})
}

// A shownJob is all that show knows of a job.
type shownJob struct {
	db.Job
	reasons     []db.Reason
	attempts    []db.Attempt
	steps       []db.Step // the last ones, oldest first
	children    db.Progress
	actions     []db.OperatorAction // the last ones, oldest first
	deliveryKey *string
}

const shownActions = 200

func readJob(ctx context.Context, q *db.Queries, id int64, maxSteps int32) (j shownJob, err error) {
	if j.actions, err = q.ListJobActions(ctx, db.ListJobActionsParams{JobID: id, MaxActions: shownActions}); err != nil {
		return j, err
	}
	if j.Job, err = q.GetJob(ctx, db.GetJobParams{JobID: id}); errors.Is(err, pgx.ErrNoRows) {
		if len(j.actions) > 0 && j.actions[0].Action == "delete_job" {
			return j, fmt.Errorf("job %d is unknown: %s erased it at %s", id, present.Text(whoDid(j.actions[0])), present.Cell(j.actions[0].At))
		}
		return j, fmt.Errorf("job %d is unknown, or has been pruned", id)
	} else if err != nil {
		return j, err
	}
	if j.reasons, err = q.ExplainJob(ctx, db.ExplainJobParams{JobID: id}); err != nil {
		return j, err
	}
	if j.attempts, err = q.ListAttempts(ctx, db.ListAttemptsParams{JobID: id}); err != nil {
		return j, err
	}
	if j.steps, err = q.ListSteps(ctx, db.ListStepsParams{JobID: id, MaxSteps: maxSteps}); err != nil {
		return j, err
	}
	slices.Reverse(j.steps)
	slices.Reverse(j.actions)
	if delivery, err := q.GetDelivery(ctx, db.GetDeliveryParams{JobID: id}); err == nil {
		j.deliveryKey = &delivery.IdempotencyKey
	} else if !errors.Is(err, pgx.ErrNoRows) {
		return j, err
	}
	j.children, err = childrenOf(ctx, q, id)
	return j, err
}

// childrenOf counts a job's children. A job that has just been pruned has none.
func childrenOf(ctx context.Context, q *db.Queries, id int64) (db.Progress, error) {
	children, err := q.GetProgress(ctx, db.GetProgressParams{JobID: id})
	if errors.Is(err, pgx.ErrNoRows) {
		return db.Progress{}, nil
	}
	return children, err
}

func describeChildren(p db.Progress) string {
	return fmt.Sprintf("%d unfinished, %d done, %d failed, %d cancelled", p.Unfinished, p.Done, p.Failed, p.Cancelled)
}

func (j shownJob) object() map[string]any {
	object := present.Object(j.Job)
	object["reasons"], object["attempts"] = present.Objects(j.reasons), present.Objects(j.attempts)
	object["steps"], object["children"] = present.Objects(j.steps), present.Object(j.children)
	object["actions"], object["idempotency_key"] = present.Objects(j.actions), j.deliveryKey
	return object
}

func (j shownJob) stepRows() [][]any {
	if len(j.steps) == 0 {
		return nil
	}
	rows := [][]any{{}, {"STEP", "NAME", "STATUS", "SAVED", "RESULT"}}
	for _, s := range j.steps {
		rows = append(rows, []any{s.Position, s.Step, s.Status, s.SavedAt, present.Cut(present.Cell(s.Result), 80)})
	}
	if earlier := j.steps[0].Position - 1; earlier > 0 {
		rows = append(rows, []any{fmt.Sprintf("and %s: raise --steps for more", countOf(int(earlier), "earlier step"))})
	}
	return rows
}

func (j shownJob) attemptRows() [][]any {
	if len(j.attempts) == 0 {
		return nil
	}
	rows := [][]any{{}, {"ATTEMPT", "EPOCH", "OWNER", "STARTED", "TOOK", "OUTCOME", "ERROR"}}
	for _, a := range j.attempts {
		took := a.EndedAt.Sub(a.StartedAt).Round(time.Millisecond)
		rows = append(rows, []any{a.Attempt, a.Epoch, a.Owner, a.StartedAt, took, a.Outcome, present.Cut(present.Cell(a.Error), 80)})
	}
	return rows
}

func (j shownJob) actionRows() [][]any {
	if len(j.actions) == 0 {
		return nil
	}
	rows := [][]any{{}, {"WHEN", "WHO", "ACTION", "DETAIL"}}
	for _, a := range j.actions {
		rows = append(rows, []any{a.At, whoDid(a), a.Action, a.Detail})
	}
	if len(j.actions) == shownActions {
		rows = append(rows, []any{fmt.Sprintf("for earlier ones: fenceq actions --job %d --limit 10000", j.ID)})
	}
	return rows
}

// suspended says whether the job waits in a step. Its run_at then does not say when it will run.
func (j shownJob) suspended() bool {
	return j.State == "waiting" && len(j.attempts) > 0 && j.attempts[len(j.attempts)-1].Outcome == "suspended"
}

func attemptOf(j db.Job) string { return fmt.Sprintf("%d/%d", j.Attempt, j.MaxAttempts) }

// facts lists what is known of the job, and leaves out what is blank.
func (j shownJob) facts() (rows [][]any) {
	add := func(name string, value any) {
		if text := present.Cell(value); text != "" {
			rows = append(rows, []any{name, text})
		}
	}
	add("job", j.ID)
	add("queue", j.Queue)
	add("kind", j.Kind)
	add("state", j.State)
	for _, reason := range j.reasons {
		if j.FinishedAt == nil {
			add("why", reason.Detail)
		} else {
			add("no retry", reason.Detail)
		}
		if reason.Reason == "waiting" {
			add("until", reason.Until)
		}
	}
	add("parent", j.ParentID)
	if j.children != (db.Progress{}) {
		add("children", describeChildren(j.children))
	}
	add("revision", j.Revision)
	add("attempt", attemptOf(j.Job))
	add("priority", j.Priority)
	add("created", j.CreatedAt)
	if !j.suspended() {
		add("due", j.RunAt)
	}
	add("start by", j.StartBy)
	add("started", j.StartedAt)
	add("owner", j.Owner)
	add("lease until", j.LeaseUntil)
	add("ended", j.FinishedAt)
	add("idempotency key", j.deliveryKey)
	add("unique key", j.UniqueKey)
	add("unique while", j.UniqueWhile)
	add("concurrency key", j.ConcurrencyKey)
	for _, tag := range j.Tags {
		add("tag", tag)
	}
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
