// Package housekeeping runs the chores that every worker and fenceq maintain
// share. There is no leader: the database makes each chore safe to race.
package housekeeping

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/retry"
	"github.com/fenceq/fenceq/internal/scheduler"
)

const (
	maintainEvery = 10 * time.Second // on average
	onceLimit     = 30 * time.Second // for a chore whose work falls due as fast as it is done
)

// A Keeper does the chores for every queue that its role may work.
type Keeper struct {
	Call scheduler.Caller
	Log  *slog.Logger
}

// Counts says how much each task did, by the task's name.
type Counts map[string]int64

type chore struct {
	activity string // completes "cannot ..." in the log

	// step does a bounded amount of work and adds it to counts. It says how long
	// the chore can rest, also beside an error. Zero means that more is to be done.
	step func(ctx context.Context, counts Counts) (rest time.Duration, err error)
}

func (k Keeper) chores() []chore {
	return []chore{
		{"fire schedules", k.fireSchedules},
		{"run housekeeping", k.maintain},
	}
}

// Run repeats the chores side by side until ctx ends. It gives each error to report, and goes on.
func (k Keeper) Run(ctx context.Context, report func(activity string, err error)) {
	var running sync.WaitGroup
	for _, c := range k.chores() {
		running.Go(func() {
			for ctx.Err() == nil {
				rest, err := c.step(ctx, Counts{})
				if err != nil && ctx.Err() == nil {
					report(c.activity, err)
				}
				retry.Sleep(ctx, rest)
			}
		})
	}
	running.Wait()
}

// Once does what is due now. A chore that fails does not keep the others from running.
func (k Keeper) Once(ctx context.Context) (Counts, error) {
	counts := Counts{}
	var errs error
	for _, c := range k.chores() {
		for end := time.Now().Add(onceLimit); time.Now().Before(end); {
			rest, err := c.step(ctx, counts)
			errs = errors.Join(errs, err)
			if err != nil || rest > 0 {
				break
			}
		}
	}
	return counts, errs
}

func (k Keeper) fireSchedules(ctx context.Context, counts Counts) (time.Duration, error) {
	pass, err := scheduler.Pass(ctx, k.Call, k.Log)
	counts["fire_schedules"] += int64(pass.Fired)
	counts["reject_schedules"] += int64(pass.Rejected)
	return pass.Wait, err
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
