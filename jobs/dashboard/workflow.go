package dashboard

import (
	"context"
	"fmt"
	"slices"

	"github.com/fenceq/fenceq/db"
)

const (
	stepsShown    = 50
	resultLength  = 500 // characters shown of a step's result
	childrenShown = 10
)

// workflow is what a job's page shows of its steps and children.
type workflow struct {
	Steps    []db.PreviewStepsRow // the last ones, oldest first
	StepsCut bool                 // there are earlier steps
	Children children
}

type children struct {
	db.Progress
	Ended, All int64
	Shares     []share
	Table      jobTable // a few of them: the failed, then the unfinished, then the rest
}

// A share is the children in one state, and their part of the bar.
type share struct {
	State    string
	Count    int64
	X, Width string
}

func loadWorkflow(ctx context.Context, s *source, id int64) (w workflow, err error) {
	w.Steps, err = s.PreviewSteps(ctx, db.PreviewStepsParams{JobID: id, MaxSteps: stepsShown, MaxLength: resultLength + 1})
	if err != nil {
		return w, err
	}
	slices.Reverse(w.Steps)
	w.StepsCut = len(w.Steps) > 0 && w.Steps[0].Position > 1
	for i, step := range w.Steps {
		if result := []rune(step.Result); len(result) > resultLength {
			w.Steps[i].Result = string(result[:resultLength]) + "…"
		}
	}
	w.Children, err = loadChildren(ctx, s, id)
	return w, err
}

func loadChildren(ctx context.Context, s *source, parent int64) (c children, err error) {
	if c.Progress, err = s.GetProgress(ctx, db.GetProgressParams{JobID: parent}); err != nil || c.Progress == (db.Progress{}) {
		return c, unlessMissing(err)
	}
	c.Ended = c.Done + c.Failed + c.Cancelled
	c.All = c.Ended + c.Unfinished

	counts := map[string]int64{"done": c.Done, "failed": c.Failed, "cancelled": c.Cancelled, "unfinished": c.Unfinished}
	percent := func(n int64) string { return fmt.Sprintf("%.2f%%", 100*float64(n)/float64(c.All)) }
	var before int64
	for _, state := range []string{"done", "failed", "cancelled", "unfinished"} {
		c.Shares = append(c.Shares, share{state, counts[state], percent(before), percent(counts[state])})
		before += counts[state]
	}

	var ids []int64
	for _, state := range []string{"failed", "unfinished", "cancelled", "done"} {
		if counts[state] == 0 || len(ids) == childrenShown {
			continue
		}
		found, err := filter{"parent": fmt.Sprint(parent), "state": state}.find(ctx, s.View, "", int32(childrenShown-len(ids)))
		if err != nil {
			return c, err
		}
		ids = append(ids, found.JobIDs...)
	}
	c.Table, err = loadJobTable(ctx, s, ids)
	return c, err
}
