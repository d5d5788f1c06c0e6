package dashboard

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/fenceq/fenceq/db"
)

func parseID(text string) (int64, error) {
	id, err := strconv.ParseInt(strings.TrimPrefix(strings.TrimSpace(text), "#"), 10, 64)
	if err != nil {
		return 0, problemf(http.StatusBadRequest, "%q is not a job id.", text)
	}
	return id, nil
}

type jobPage struct {
	db.Job
	Shown          string // its state
	CanAct         bool
	Controls       controls
	Reasons        []db.Reason
	IdempotencyKey string // if it has begun a delivery
	Dependents     db.CountDependentsRow
	Timeline       timeline
	workflow
}

// Suspended says whether the job waits in a step. Its RunAt then does not say when it will run.
func (j jobPage) Suspended() bool {
	return j.State == "waiting" && j.Timeline.lastOutcome == "suspended"
}

func loadJob(ctx context.Context, s *source) (content, error) {
	id, err := parseID(s.query.Get("id"))
	if err != nil {
		return content{}, err
	}
	s.View = s.OfJob(id)
	var j jobPage
	if j.Job, err = s.GetJob(ctx, db.GetJobParams{JobID: id}); errors.Is(err, pgx.ErrNoRows) {
		return content{}, problemf(http.StatusNotFound, "There is no job %d. It may have been pruned.", id)
	} else if err != nil {
		return content{}, err
	}
	j.Shown = shownState(j.State, j.RunAt, j.LeaseUntil, s.now)
	if j.Reasons, err = s.ExplainJob(ctx, db.ExplainJobParams{JobID: id}); err != nil {
		return content{}, err
	}
	delivery, err := s.GetDelivery(ctx, db.GetDeliveryParams{JobID: id})
	if unlessMissing(err) != nil {
		return content{}, err
	}
	j.IdempotencyKey = delivery.IdempotencyKey
	if j.Dependents, err = s.CountDependents(ctx, db.CountDependentsParams{JobID: id}); unlessMissing(err) != nil {
		return content{}, err
	}
	if j.Timeline, err = loadTimeline(ctx, s, j.Job); err != nil {
		return content{}, err
	}
	if j.workflow, err = loadWorkflow(ctx, s, id); err != nil {
		return content{}, err
	}

	operated, err := s.operated(ctx, j.Queue)
	if j.CanAct = operated[j.Queue]; j.CanAct {
		j.Controls = newControls(id, j.Revision, j.Shown, relatives{j.Dependents, j.Children.Unfinished})
	}
	// Only a job that is done can change no more. Another operator may retry any other.
	return content{Template: "job", Title: fmt.Sprint("Job ", id), Tab: "jobs", Live: j.State != "done", Body: j}, err
}

// unlessMissing drops the error of a query that found no row, as any may once its job is pruned.
func unlessMissing(err error) error {
	if errors.Is(err, pgx.ErrNoRows) {
		return nil
	}
	return err
}
