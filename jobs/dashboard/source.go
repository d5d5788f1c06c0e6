package dashboard

import (
	"context"
	"net/url"
	"time"

	"github.com/fenceq/fenceq/db"
)

// A reader is every read that the pages make. Changes go through operator.commit instead.
type reader interface {
	// Of the whole database.
	DescribeSession(context.Context) (db.DescribeSessionRow, error)
	OperatedQueues(context.Context, db.OperatedQueuesParams) ([]string, error)
	ListQueues(context.Context) ([]db.Queue, error)
	QueueActivity(context.Context, db.QueueActivityParams) ([]db.Activity, error)
	ListWorkers(context.Context) ([]db.Worker, error)
	ListSchedules(context.Context) ([]db.Schedule, error)
	ListActions(context.Context, db.ListActionsParams) ([]db.OperatorAction, error)
	GroupDeadLetters(context.Context, db.GroupDeadLettersParams) ([]db.DeadLetters, error)
	FindJobs(context.Context, db.FindJobsParams) (db.Page, error)
	PreviewJobs(context.Context, db.PreviewJobsParams) ([]db.PreviewJobsRow, error)

	// Of one job.
	GetJob(context.Context, db.GetJobParams) (db.Job, error)
	ExplainJob(context.Context, db.ExplainJobParams) ([]db.Reason, error)
	GetDelivery(context.Context, db.GetDeliveryParams) (db.Delivery, error)
	CountDependents(context.Context, db.CountDependentsParams) (db.CountDependentsRow, error)
	LatestAttempts(context.Context, db.LatestAttemptsParams) ([]db.Attempt, error)
	ListJobActions(context.Context, db.ListJobActionsParams) ([]db.OperatorAction, error)
	PreviewSteps(context.Context, db.PreviewStepsParams) ([]db.PreviewStepsRow, error)
	GetProgress(context.Context, db.GetProgressParams) (db.Progress, error)
}

// A source is what a page is loaded from: the database, and what was asked for.
type source struct {
	reader
	query  url.Values
	now    time.Time // by the database's clock
	canAct bool      // on at least one queue
}

// operated says on which of these queues the buttons would work.
func (s *source) operated(ctx context.Context, queues ...string) (map[string]bool, error) {
	allowed := map[string]bool{}
	if !s.canAct || len(queues) == 0 {
		return allowed, nil
	}
	names, err := s.OperatedQueues(ctx, db.OperatedQueuesParams{Queues: queues})
	for _, name := range names {
		allowed[name] = true
	}
	return allowed, err
}
