package dashboard

import (
	"context"
	"time"

	"github.com/fenceq/fenceq/db"
)

const (
	groupsShown = 100
	mostCounted = 10000 // the most jobs that find_jobs returns
)

type deadLetterPage struct {
	Queue string // if only its dead letters are shown
	All   bulkOffer
	Table groupTable
}

func loadDeadLetters(ctx context.Context, s *source) (_ content, err error) {
	p := deadLetterPage{Queue: s.query.Get("queue")}
	f := filter{"state": "failed"}
	if p.Queue != "" {
		f["queue"] = p.Queue
	}
	if p.Table, err = loadGroups(ctx, s, f.optional("queue"), groupsShown); err != nil {
		return content{}, err
	}
	p.All, err = loadBulkOffer(ctx, s, f)
	return content{Template: "deadletters", Title: "Dead letters", Tab: "failed", Body: p}, err
}

// A groupTable is dead letters by queue, kind and error, the largest group first.
type groupTable struct {
	Groups  []group
	Omitted int64 // smaller groups
	Partial bool  // older dead letters were not read
	CanAct  bool  // on any group
	Now     time.Time
}

type group struct {
	db.DeadLetters
	All bulkOffer
}

func loadGroups(ctx context.Context, s *source, queue *string, most int) (groupTable, error) {
	rows, err := s.GroupDeadLetters(ctx, db.GroupDeadLettersParams{Queue: queue})
	if err != nil {
		return groupTable{}, err
	}
	table := groupTable{Omitted: int64(max(len(rows)-most, 0)), Now: s.now}
	rows = rows[:min(len(rows), most)]
	operated, err := s.operated(ctx, each(rows, func(g db.DeadLetters) string { return g.Queue })...)
	for _, row := range rows {
		f := filter{"state": "failed", "queue": row.Queue, "kind": row.Kind}
		if row.ErrorPattern != nil {
			f["error"] = *row.ErrorPattern
		}
		table.Groups = append(table.Groups, group{row, bulkOffer{f, row.Jobs, row.More, operated[row.Queue], s.now}})
		table.Partial = table.Partial || row.More
		table.CanAct = table.CanAct || operated[row.Queue]
	}
	return table, err
}

// A bulkOffer counts the dead letters that match a filter, for the buttons that change them all.
type bulkOffer struct {
	Filter filter
	Count  int64
	More   bool // Count is the least that there are
	CanAct bool
	Seen   time.Time
}

// Amount is the count as a button has it.
func (o bulkOffer) Amount() string {
	if o.More {
		return count(o.Count) + "+"
	}
	return count(o.Count)
}

// InWords is the count as a sentence has it.
func (o bulkOffer) InWords() string {
	if o.More {
		return "at least " + counted(o.Count, "dead letter")
	}
	return counted(o.Count, "dead letter")
}

// loadBulkOffer offers the buttons only if they would work in every queue that the filter reaches.
func loadBulkOffer(ctx context.Context, s *source, f filter) (bulkOffer, error) {
	offer := bulkOffer{Filter: f, Seen: s.now}
	queues, err := s.ListQueues(ctx)
	if err != nil {
		return offer, err
	}
	var reached []string
	for _, queue := range queues {
		if queue.Failed > 0 && (f["queue"] == "" || f["queue"] == queue.Queue) {
			offer.Count += queue.Failed
			reached = append(reached, queue.Queue)
		}
	}
	if len(f.without("state", "queue")) > 0 {
		found, err := f.find(ctx, s.View, "", mostCounted)
		if err != nil {
			return offer, err
		}
		offer.Count, offer.More = int64(len(found.JobIDs)), found.NextCursor != nil
	}
	operated, err := s.operated(ctx, reached...)
	offer.CanAct = offer.Count > 0 && len(operated) == len(reached)
	return offer, err
}
