package dashboard

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/fenceq/fenceq/db"
)

// How much of each list a queue's page shows.
const (
	queueWorkersShown = 10
	queueGroupsShown  = 5
	queueDeedsShown   = 30
)

type queuePage struct {
	activity
	Summary     queueSummary
	Limits      []string
	Workers     []db.Worker
	MoreWorkers bool
	DeadLetters groupTable
	Deeds       []deed
}

func (p queuePage) lists(name string) bool { return name == p.Summary.Name }

func loadQueue(ctx context.Context, s *source) (content, error) {
	name := s.query.Get("name")
	history, err := loadActivity(ctx, s, &name) // refuses a queue that the role may not see
	if err != nil {
		return content{}, err
	}
	queues, err := s.ListQueues(ctx)
	if err != nil {
		return content{}, err
	}
	workers, err := loadWorkersOf(ctx, s, name)
	if err != nil {
		return content{}, err
	}
	actions, err := s.ListActions(ctx, db.ListActionsParams{Queue: &name, MaxActions: queueDeedsShown})
	if err != nil {
		return content{}, err
	}
	queue := db.Queue{Queue: name}
	if i := slices.IndexFunc(queues, func(q db.Queue) bool { return q.Queue == name }); i >= 0 {
		queue = queues[i]
	} else if len(workers) == 0 && len(actions) == 0 {
		return content{}, problemf(http.StatusNotFound, "There is no queue %q. A queue appears with its first job.", name)
	}
	operated, err := s.operated(ctx, name)
	if err != nil {
		return content{}, err
	}

	p := queuePage{
		activity:    history,
		Summary:     summarize(queue, history, liveWorkersByQueue(workers)[name], operated[name], s.now),
		Limits:      limits(queue),
		Workers:     workers[:min(len(workers), queueWorkersShown)],
		MoreWorkers: len(workers) > queueWorkersShown,
		Deeds:       describeActions(actions),
	}
	p.DeadLetters, err = loadGroups(ctx, s, &name, queueGroupsShown)
	return content{Template: "queue", Title: "Queue " + name, Tab: "overview", Live: true, Body: p}, err
}

func limits(q db.Queue) (words []string) {
	if q.MaxRunning != nil {
		words = append(words, fmt.Sprintf("at most %d running", *q.MaxRunning))
	}
	if q.MaxRunningPerKey != nil {
		words = append(words, fmt.Sprintf("%d for each key", *q.MaxRunningPerKey))
	}
	if q.MaxStarts != nil && q.Per != nil {
		words = append(words, counted(int64(*q.MaxStarts), "start")+" in "+duration(*q.Per))
	}
	if q.MaxStartsPerKey != nil && q.Per != nil {
		words = append(words, counted(int64(*q.MaxStartsPerKey), "start")+" for each key in "+duration(*q.Per))
	}
	if q.Fair {
		words = append(words, "keys take turns")
	}
	if q.Ordered {
		words = append(words, "ordered by key")
	}
	return words
}
