package dashboard

import (
	"context"
	"slices"

	"github.com/fenceq/fenceq/db"
)

type workerList struct {
	Queue   string // if only its workers are shown
	Workers []db.Worker
	ByState map[string]int64
}

func loadWorkers(ctx context.Context, s *source) (_ content, err error) {
	list := workerList{Queue: s.query.Get("queue"), ByState: map[string]int64{}}
	list.Workers, err = loadWorkersOf(ctx, s, list.Queue)
	for _, worker := range list.Workers {
		list.ByState[worker.State]++
	}
	return content{Template: "workers", Title: "Workers", Tab: "workers", Live: true, Body: list}, err
}

// loadWorkersOf returns the workers of a queue or, for "", all.
func loadWorkersOf(ctx context.Context, s *source, queue string) ([]db.Worker, error) {
	workers, err := s.ListWorkers(ctx)
	return slices.DeleteFunc(workers, func(w db.Worker) bool { return queue != "" && !slices.Contains(w.Queues, queue) }), err
}

func liveWorkersByQueue(workers []db.Worker) map[string]int64 {
	live := map[string]int64{}
	for _, worker := range workers {
		if worker.State != "live" {
			continue
		}
		for _, queue := range worker.Queues {
			live[queue]++
		}
	}
	return live
}
