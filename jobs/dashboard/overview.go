package dashboard

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/fenceq/fenceq/db"
)

type overview struct {
	activity
	Total  db.Queue
	Charts charts
	Queues []queueSummary // the troubled ones first
}

func (o overview) lists(name string) bool {
	return slices.ContainsFunc(o.Queues, func(q queueSummary) bool { return q.Name == name })
}

func loadOverview(ctx context.Context, s *source) (content, error) {
	history, err := loadActivity(ctx, s, nil)
	if err != nil {
		return content{}, err
	}
	queues, err := s.ListQueues(ctx)
	if err != nil {
		return content{}, err
	}
	workers, err := s.ListWorkers(ctx)
	if err != nil {
		return content{}, err
	}
	operated, err := s.operated(ctx, each(queues, func(q db.Queue) string { return q.Queue })...)
	if err != nil {
		return content{}, err
	}

	o := overview{activity: history, Charts: history.charts(history.total())}
	live := liveWorkersByQueue(workers)
	for _, queue := range queues {
		o.Queues = append(o.Queues, summarize(queue, history, live[queue.Queue], operated[queue.Queue], s.now))
		o.Total.Due += queue.Due
		o.Total.Running += queue.Running
		o.Total.Failed += queue.Failed
		o.Total.Uncertain += queue.Uncertain
		if at := queue.OldestDueAt; at != nil && (o.Total.OldestDueAt == nil || at.Before(*o.Total.OldestDueAt)) {
			o.Total.OldestDueAt = at
		}
	}
	slices.SortStableFunc(o.Queues, worstFirst)
	return content{Template: "overview", Title: "Overview", Tab: "overview", Live: true, Body: o}, nil
}

// A queueSummary is a row of the overview, and the head of a queue's own page.
type queueSummary struct {
	db.Queue
	Name     string
	Charts   charts
	Workers  int64     // the live ones that report
	Troubles []trouble // the worst first
	CanAct   bool
}

type trouble struct {
	Label, Class string
	rank         int // the higher, the worse
}

// backedUpAfter is how long a job may be due before its queue counts as backed up.
const backedUpAfter = time.Minute

func summarize(q db.Queue, history activity, workers int64, canAct bool, now time.Time) queueSummary {
	s := queueSummary{Queue: q, Name: q.Queue, Charts: history.charts(history.byQueue[q.Queue]), Workers: workers, CanAct: canAct}
	failed := s.Charts.Failed.Total
	signs := []struct {
		applies      bool
		label, class string
	}{
		{!q.Paused && q.OldestDueAt != nil && now.Sub(*q.OldestDueAt) > backedUpAfter, "backed up", "bad"},
		{failed > 10 && failed > s.Charts.Done.Total/10, "failing", "bad"},
		{q.Expired > 0, "expired leases", "expired"},
		{q.Paused, "paused", "paused"},
		{q.Uncertain > 0, "uncertain", "uncertain"},
		{q.Failed > 0, "dead letters", "failed"},
	}
	for i, sign := range signs {
		if sign.applies {
			s.Troubles = append(s.Troubles, trouble{sign.label, sign.class, len(signs) - i})
		}
	}
	return s
}

func (s queueSummary) worst() trouble {
	if len(s.Troubles) == 0 {
		return trouble{}
	}
	return s.Troubles[0]
}

// Badges is what a row has room for: the worst trouble, and a pause.
func (s queueSummary) Badges() []trouble {
	return slices.DeleteFunc(slices.Clone(s.Troubles), func(t trouble) bool { return t != s.worst() && t.Label != "paused" })
}

// worstFirst leaves queues with the same trouble in their order, but for those that are backed up.
func worstFirst(a, b queueSummary) int {
	if a.worst() == b.worst() && a.worst().Label == "backed up" {
		return a.OldestDueAt.Compare(*b.OldestDueAt)
	}
	return cmp.Compare(b.worst().rank, a.worst().rank)
}

func each[Row, Value any](rows []Row, pick func(Row) Value) []Value {
	values := make([]Value, len(rows))
	for i, row := range rows {
		values[i] = pick(row)
	}
	return values
}
