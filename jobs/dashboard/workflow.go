package dashboard

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/fenceq/fenceq/db"
)

const (
	stepsShown   = 50
	resultLength = 500 // characters shown of a step's result
)

// workflow is what a job's page shows of its steps and children.
type workflow struct {
	Steps    []db.PreviewStepsRow // the last ones, oldest first
	StepsCut bool                 // there are earlier steps
	Children *children            // nil if it has had none
}

type children struct {
	db.Progress
	Ended, All int64
}

func loadWorkflow(ctx context.Context, q *db.Queries, id int64) (w workflow, err error) {
	w.Steps, err = q.PreviewSteps(ctx, db.PreviewStepsParams{JobID: id, MaxSteps: stepsShown, MaxLength: resultLength + 1})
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

	progress, err := q.GetProgress(ctx, db.GetProgressParams{JobID: id})
	if err != nil && !errors.Is(err, pgx.ErrNoRows) { // no rows if the job has just been pruned
		return w, err
	}
	if progress != (db.Progress{}) {
		ended := progress.Done + progress.Failed + progress.Cancelled
		w.Children = &children{Progress: progress, Ended: ended, All: ended + progress.Unfinished}
	}
	return w, nil
}
