package worker

import (
	"context"
	"slices"
	"time"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/retry"
)

const (
	fewQueues     = 4   // up to this many, each polls for itself
	queuesPerPoll = 200 // in one call
)

func (w *worker) pollsTogether() bool { return len(w.queues) > fewQueues }

// longestRest is how long a queue sleeps with no job in sight, unless it is woken.
func (w *worker) longestRest() time.Duration {
	if w.pollsTogether() {
		return max(w.cfg.Poll, time.Minute)
	}
	return w.cfg.Poll
}

// pollTogether asks about all resting queues in one call, and wakes those that have
// a job due before the next one. Each of them would make two calls of its own.
func (w *worker) pollTogether(ctx context.Context) {
	for retry.Sleep(ctx, w.cfg.Poll) {
		var resting []string
		for name, queues := range w.byName {
			if slices.ContainsFunc(queues, func(q *queue) bool { return q.resting.Load() }) {
				resting = append(resting, name)
			}
		}
		for names := range slices.Chunk(resting, queuesPerPoll) {
			var due []string
			err := w.conns.callForChore(ctx, func(ctx context.Context, q *db.Queries) (err error) {
				due, err = q.QueuesDue(ctx, db.QueuesDueParams{Queues: names, Kinds: w.handlers.kinds, Within: w.cfg.Poll})
				return err
			})
			if err != nil { // their own claims find out which queue is to blame, and report it
				due = names
			}
			for _, name := range due {
				w.wake(name)
			}
		}
		signal(w.idle)
	}
}
