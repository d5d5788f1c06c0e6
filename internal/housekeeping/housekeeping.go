// Package housekeeping runs the chores that every worker and fenceq maintain
// share. There is no leader: the database makes each chore safe to race.
package housekeeping

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/pgerr"
	"github.com/fenceq/fenceq/internal/retry"
)

const (
	schedulePoll  = time.Second      // how soon a new or changed schedule is noticed
	maintainEvery = 10 * time.Second // on average
	onceLimit     = 30 * time.Second // for work that falls due as fast as it is done
)

// A Keeper does the chores for every queue that its role may work.
type Keeper struct {
	// Call runs fn once against the database.
	Call func(ctx context.Context, fn func(context.Context, *db.Queries) error) error
}

// Counts says how much each task did, by the task's name.
type Counts map[string]int64

// Run repeats the chores side by side until ctx ends. It gives each error to report, and goes on.
func (k Keeper) Run(ctx context.Context, report func(activity string, err error)) {
	// A step does a bounded amount of work, and says how long to rest, also beside an error.
	repeat := func(activity string, step func() (rest time.Duration, err error)) {
		for ctx.Err() == nil {
			rest, err := step()
			if err != nil && ctx.Err() == nil {
				report(activity, err)
			}
			retry.Sleep(ctx, rest)
		}
	}
	var running sync.WaitGroup
	running.Go(func() {
		repeat("fire schedules", func() (time.Duration, error) { return k.fireSchedules(ctx) })
	})
	running.Go(func() {
		repeat("run housekeeping", func() (time.Duration, error) { return k.maintain(ctx, Counts{}) })
	})
	running.Wait()
}

// Once does what is due now, schedules included.
func (k Keeper) Once(ctx context.Context) (Counts, error) {
	counts := Counts{"fire_schedules": 0, "reject_schedules": 0}
	for end := time.Now().Add(onceLimit); time.Now().Before(end); {
		if rest, err := k.maintain(ctx, counts); err != nil || rest > 0 {
			return counts, err
		}
	}
	return counts, nil
}

func (k Keeper) fireSchedules(ctx context.Context) (rest time.Duration, err error) {
	err = k.Call(ctx, func(ctx context.Context, q *db.Queries) (err error) {
		rest, err = q.FireSchedules(ctx, db.FireSchedulesParams{AtMost: schedulePoll})
		return err
	})
	switch {
	case pgerr.SerializationFailure(err): // another process fired the schedule first
		return schedulePoll / 4, nil
	case err != nil:
		return schedulePoll, err
	}
	return rest, nil
}

func (k Keeper) maintain(ctx context.Context, counts Counts) (time.Duration, error) {
	rest := maintainEvery/2 + rand.N(maintainEvery)
	var tasks []db.Task
	err := k.Call(ctx, func(ctx context.Context, q *db.Queries) (err error) {
		tasks, err = q.Maintain(ctx)
		return err
	})
	if err != nil {
		return rest, err
	}
	for _, task := range tasks {
		counts[task.Task] += task.Count
		if task.More {
			rest = 0
		}
	}
	return rest, nil
}
