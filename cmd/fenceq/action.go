package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/spf13/cobra"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/citus"
	"github.com/fenceq/fenceq/internal/pgerr"
)

// An action changes the jobs that its command line names or, if it has states, that filters match.
type action struct {
	verb, past  string
	states      []string // that --state accepts; the first is the default, and "any" is no filter
	newestFirst bool
	// one changes a job, unless a revision is given and the job has another.
	one func(ctx context.Context, q *db.Queries, id int64, revision *string) (bool, error)
	// many, if not nil, changes in one call those of the jobs that are in state, or all if it is nil,
	// and returns their ids.
	many func(ctx context.Context, q *db.Queries, ids []int64, state *string) ([]int64, error)
	// obstacle, if not nil, says why a job in that state is left as it is, or "". Such a job is
	// reported as refused, also if a filter matched it, and also in a dry run.
	obstacle func(state string) string
	// remark, if not nil, says what else a user should know of a job that was named by id and changed.
	remark func(ctx context.Context, q *db.Queries, id int64) ([]string, error)

	wait     time.Duration
	dryRun   bool
	revision *string
}

// The outcome of an action, as --json prints it.
type actionReport struct {
	DryRun  bool      `json:"dry_run"`
	Matched int       `json:"matched"`
	JobIDs  []int64   `json:"job_ids"`
	Skipped int       `json:"skipped"`
	Refused []jobNote `json:"refused"`
	Remarks []jobNote `json:"remarks,omitempty"`
}

type jobNote struct {
	JobID  int64  `json:"job_id"`
	Detail string `json:"detail"`
}

// A batch holds its rows until it commits, so it is small, and does not wait long for a row.
const (
	actionBatch     = 500
	actionBatchWait = 100 * time.Millisecond
)

func (a *action) command(cmd *cobra.Command) *cobra.Command {
	if a.states != nil {
		addFilterFlags(cmd, a.states)
		cmd.Flag("state").Usage += " (default " + a.states[0] + ")"
		cmd.Flags().BoolVar(&a.dryRun, "dry-run", false, "say which jobs match, and change nothing")
	}
	cmd.Flags().Var(new(singleValue), "revision", "refuse if the job has moved on since fenceq show gave this `REVISION`")
	cmd.Flags().DurationVar(&a.wait, "wait", 5*time.Second, "how long to wait for a job whose row is held")
	return operate(cmd, a.run)
}

// choose returns the jobs in the order to change them, and the state that they must still be in.
func (a *action) choose(ctx context.Context, c *console, args []string) (ids []int64, state *string, err error) {
	filter := filterOf(c.cmd)
	switch filtered := filter != (db.FindJobsParams{}); {
	case filtered == (len(args) > 0):
		return nil, nil, usageErrorf("name the jobs to %s either by id, or with filters such as --queue, --kind, --state or --tag", a.verb)
	case !filtered:
		ids, err = parseJobIDs(args)
	default:
		filter.State = cmp.Or(filter.State, &a.states[0])
		if a.verb == "cancel" && *filter.State == "failed" {
			return nil, nil, usageErrorf("%s", dismissInstead)
		}
		if !slices.Contains(a.states, *filter.State) {
			return nil, nil, usageErrorf("to %s jobs, --state must be one of %s", a.verb, strings.Join(a.states, ", "))
		}
		switch *filter.State {
		case "any":
			filter.State = nil
		case "unfinished":
		case "due", "scheduled":
			state = new("pending")
		default:
			state = filter.State
		}
		if filter == (db.FindJobsParams{}) {
			return nil, nil, usageErrorf("--state any is every job: to %s jobs, add another filter", a.verb)
		}
		ids, _, err = c.findJobs(ctx, filter, math.MaxInt)
	}
	slices.Sort(ids)
	if a.newestFirst {
		slices.Reverse(ids)
	}
	return slices.Compact(ids), state, err
}

func (a *action) run(ctx context.Context, c *console, args []string) error {
	if a.revision = givenFlag(c.cmd, "revision"); a.revision != nil {
		if len(args) != 1 {
			return usageErrorf("--revision is that of one job, so name one job by its id")
		}
		if *a.revision == "" {
			return usageErrorf("--revision is empty")
		}
	}
	ids, state, err := a.choose(ctx, c, args)
	if err != nil {
		return err
	}
	report := actionReport{DryRun: a.dryRun, Matched: len(ids), JobIDs: []int64{}, Refused: []jobNote{}}
	if a.obstacle != nil {
		if ids, report.Refused, err = a.setAside(ctx, c, ids); err != nil {
			return err
		}
	}
	if a.dryRun {
		return a.preview(ctx, c, ids, len(args) > 0, report)
	}

	progress := newProgressLine(c.cmd.ErrOrStderr())
	for _, batch := range citus.Batches(ids, actionBatch, func(id int64) int64 { return id }) {
		progress.update("%s %d of %s", a.past, len(report.JobIDs), countOf(len(ids), "job"))
		if err = a.change(ctx, c.ofJob(batch[0]), batch, state, len(args) == 0, &report); err != nil {
			break
		}
	}
	progress.clear()

	if err == nil && len(args) > 0 && a.remark != nil {
		err = a.addRemarks(ctx, c, &report)
	}
	a.noteRefusals(c, report)
	if err != nil && len(report.JobIDs) == 0 {
		return err
	}
	summary := a.past + " " + countOf(len(report.JobIDs), "job")
	if report.Skipped > 0 {
		summary += fmt.Sprintf(", skipped %d that no longer matched", report.Skipped)
	}
	if len(report.Refused) > 0 {
		summary += fmt.Sprintf(", could not %s %d", a.verb, len(report.Refused))
	}
	// Earlier batches have committed, so they are reported even after an error.
	if err = cmp.Or(err, c.print(report, []any{summary})); err == nil && len(report.Refused) > 0 {
		return exitWith(exitFailed, nil)
	}
	return err
}

// setAside parts the jobs whose state is an obstacle from the rest, which keep their order.
func (a *action) setAside(ctx context.Context, c *console, ids []int64) (rest []int64, refused []jobNote, _ error) {
	refused, aside := []jobNote{}, map[int64]bool{}
	for batch := range slices.Chunk(ids, 10000) {
		jobs, err := c.GetJobStates(ctx, db.GetJobStatesParams{JobIDs: batch})
		if err != nil {
			return nil, nil, err
		}
		for _, job := range jobs {
			if why := a.obstacle(job.State); why != "" {
				refused, aside[job.ID] = append(refused, jobNote{job.ID, why}), true
			}
		}
	}
	slices.SortFunc(refused, func(a, b jobNote) int { return cmp.Compare(a.JobID, b.JobID) })
	return slices.DeleteFunc(ids, func(id int64) bool { return aside[id] }), refused, nil
}

func (a *action) noteRefusals(c *console, report actionReport) {
	shown := report.Refused[:min(len(report.Refused), 20)]
	for _, r := range shown {
		c.note("fenceq: cannot %s job %d: %s", a.verb, r.JobID, r.Detail)
	}
	if more := len(report.Refused) - len(shown); more > 0 {
		c.note("fenceq: and %d more, which --json lists", more)
	}
}

func (a *action) addRemarks(ctx context.Context, c *console, report *actionReport) error {
	for _, id := range report.JobIDs {
		remarks, err := a.remark(ctx, c.OfJob(id).Queries, id)
		if err != nil {
			return fmt.Errorf("%s %s, but could not read job %d afterwards: %w", a.past, countOf(len(report.JobIDs), "job"), id, err)
		}
		for _, remark := range remarks {
			report.Remarks = append(report.Remarks, jobNote{id, remark})
			c.note("fenceq: job %d: %s", id, remark)
		}
	}
	return nil
}

func (a *action) preview(ctx context.Context, c *console, ids []int64, named bool, report actionReport) error {
	shown := ids
	if !named {
		shown = ids[:min(len(ids), 10)]
	}
	jobs, err := c.GetJobs(ctx, db.GetJobsParams{JobIDs: shown})
	if err != nil {
		return err
	}
	var rows [][]any
	for _, j := range jobs {
		rows = append(rows, []any{j.ID, j.Queue, j.Kind, j.State})
	}
	if named {
		ids = slices.DeleteFunc(ids, func(id int64) bool {
			return !slices.ContainsFunc(jobs, func(j db.Job) bool { return j.ID == id })
		})
	} else if len(ids) > len(shown) {
		rows = append(rows, []any{"…"})
	}
	report.Matched, report.JobIDs = len(ids)+len(report.Refused), append(report.JobIDs, ids...)
	a.noteRefusals(c, report)
	summary := "would try to " + a.verb + " " + countOf(len(ids), "job")
	if len(report.Refused) > 0 {
		summary += fmt.Sprintf(", and could not %s %d", a.verb, len(report.Refused))
	}
	return c.print(report, append(rows, []any{summary})...)
}

// change commits one batch. If a row is held, a conflict persists or a job is still needed, it halves
// the batch, so that only that job is left out.
func (a *action) change(ctx context.Context, c *console, ids []int64, state *string, filtered bool, report *actionReport) error {
	wait := a.wait
	if len(ids) > 1 {
		wait = min(wait, actionBatchWait)
	}
	var changed []int64
	err := c.waitingAtMost(ctx, wait, func(q *db.Queries) (err error) {
		changed, err = a.apply(ctx, q, ids, state)
		return err
	})
	held := pgerr.LockTimeout(err)
	switch {
	case (held || pgerr.Conflict(err) || pgerr.InUse(err)) && len(ids) > 1:
		if err := a.change(ctx, c, ids[:len(ids)/2], state, filtered, report); err != nil {
			return err
		}
		return a.change(ctx, c, ids[len(ids)/2:], state, filtered, report)
	case pgerr.Conflict(err):
		why := fmt.Sprintf("it conflicted with other transactions %d times: %s", conflictTries, pgerr.Server(err).Message)
		report.Refused = append(report.Refused, jobNote{ids[0], why})
		return nil
	case db.HasMovedOn(err):
		report.Refused = append(report.Refused, jobNote{ids[0], pgerr.Server(err).Message + ": look again with fenceq show"})
		return nil
	case pgerr.InUse(err):
		why := pgerr.Server(err).Message + ": workers or fenceq maintain carry that on, so try again"
		report.Refused = append(report.Refused, jobNote{ids[0], why})
		return nil
	case held:
		changed = nil
	case err != nil:
		return err
	}
	report.JobIDs = append(report.JobIDs, changed...)
	for _, id := range ids {
		if slices.Contains(changed, id) {
			continue
		}
		why, hindered, err := a.whyUnchanged(ctx, c, id, held)
		switch {
		case err != nil:
			return err
		case filtered && !hindered:
			report.Skipped++
		default:
			report.Refused = append(report.Refused, jobNote{id, why})
		}
	}
	return nil
}

// whyUnchanged says what is in the job's way, or else, with hindered false, what state it is in.
func (a *action) whyUnchanged(ctx context.Context, c *console, id int64, held bool) (why string, hindered bool, _ error) {
	job, err := c.GetJob(ctx, db.GetJobParams{JobID: id})
	if errors.Is(err, pgx.ErrNoRows) {
		return "it is unknown, or has been pruned", false, nil
	} else if err != nil {
		return "", false, err
	}
	if a.obstacle != nil && a.obstacle(job.State) != "" { // it has come up since setAside
		return a.obstacle(job.State), true, nil
	}
	if !held && job.State == "waiting" && c.cmd.Name() == "move" && wantsNewTime(c.cmd) {
		return "it is suspended, and its wait decides when it is due", true, nil
	}
	if job.State == "failed" && a.verb == "cancel" {
		return "it is failed: " + dismissInstead, false, nil
	}
	reasons, err := c.ExplainJob(ctx, db.ExplainJobParams{JobID: id})
	for _, r := range reasons {
		if held && r.Reason == "row_held" || !held && job.FinishedAt != nil && c.cmd.Name() == "retry" {
			return r.Detail, true, nil
		}
	}
	if err != nil || !held {
		return "it is " + job.State, false, err
	}
	children, err := childrenOf(ctx, c.Queries, id)
	if children != (db.Progress{}) && c.cmd.Name() == "cancel" {
		return "it waited too long for a lock, perhaps on one of its descendants: see fenceq doctor", true, err
	}
	return "it waited too long for a lock: see fenceq doctor", true, err
}

// apply changes the jobs, and returns the ids of those that it has changed.
func (a *action) apply(ctx context.Context, q *db.Queries, ids []int64, state *string) (changed []int64, _ error) {
	if a.many != nil && a.revision == nil {
		return a.many(ctx, q, ids, state)
	}
	for _, id := range ids {
		if ok, err := a.one(ctx, q, id, a.revision); err != nil {
			return nil, err
		} else if ok {
			changed = append(changed, id)
		}
	}
	return changed, nil
}
