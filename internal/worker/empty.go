package worker

import (
	"context"
	"slices"

	"github.com/fenceq/fenceq/db"
)

// awaitEmpty returns when no queue has a job that is due or running, or ctx ends.
func (w *worker) awaitEmpty(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-w.idle:
		}
		workers, all := w.workers(ctx)
		before, settled := claimedSoFar(workers)
		if !all || !settled || slices.ContainsFunc(workers, func(w *worker) bool { return !w.queuesEmpty(ctx) }) {
			continue
		}
		// A job that ran meanwhile may have fed a queue that was already asked about.
		if after, settled := claimedSoFar(workers); settled && after == before {
			return
		}
	}
}

// queuesEmpty asks the database about each queue in turn. Without an answer it says no.
func (w *worker) queuesEmpty(ctx context.Context) bool {
	for name := range w.byName {
		var busy bool
		err := w.conns.callForChore(ctx, func(ctx context.Context, q *db.Queries) (err error) {
			busy, err = q.QueueBusy(ctx, db.QueueBusyParams{Queue: &name, Kinds: w.handlers.kinds})
			return err
		})
		if err != nil && ctx.Err() == nil {
			w.conns.report("see whether a queue is empty", err)
		}
		if err != nil || busy {
			return false
		}
	}
	return true
}

// claimedSoFar also says whether all those claims are settled.
func claimedSoFar(workers []*worker) (claimed int64, settled bool) {
	var ended int64
	for _, w := range workers {
		ended += w.ended.Load()
		claimed += w.claimed.Load()
	}
	return claimed, ended == claimed
}
