package jobs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/pgerr"
	"github.com/fenceq/fenceq/internal/session"
)

// A Timing says when a schedule fires. Make one with [Cron] or [Every].
type Timing struct {
	cron, zone *string
	every      *time.Duration
}

// Cron fires at the times of a five-field crontab expression, or of a descriptor
// such as "@daily", read in a zone such as "Europe/Berlin" ("" is UTC). A time
// of day that daylight saving skips or repeats still fires once.
func Cron(expr, zone string) Timing { return Timing{cron: &expr, zone: &zone} }

// Every fires at intervals of d, at least a second, starting d from now.
func Every(d time.Duration) Timing { return Timing{every: &d} }

// Schedule creates or replaces the schedule of that name, which adds one job of
// this kind for each tick. It is stored in the database and fired by any running
// [Run]; after an outage, the latest missed tick gets a job and the others none.
//
// Call it at every start: with an unchanged Timing the schedule keeps its next
// tick, and a pause stays. It needs operator access to the queue. With [Unique],
// a tick adds nothing while the key is held. To pause or delete, use package db.
//
// It refuses the options that a schedule cannot keep, even as defaults of the kind:
// [After], [At], [DependsOn], [ChildOf], [OnDuplicate], [MaxDelay], [StartBy], [Tags]
// and [DistributionKey].
func (k Kind[T]) Schedule(ctx context.Context, conn db.DBTX, name string, when Timing, args T, opts ...Option) error {
	if err := setSchedule(ctx, conn, name, when, k.Request(args, opts...)); err != nil {
		return fmt.Errorf("set schedule %q: %w", name, pgerr.Explain(err))
	}
	return nil
}

func setSchedule(ctx context.Context, conn db.DBTX, name string, when Timing, r Request) error {
	job, err := r.params(ctx)
	switch {
	case err != nil:
		return err
	case job.RunAt != nil || job.Delay != nil || job.DependsOn != nil:
		return errors.New("a job that runs at its tick cannot have the options After, At or DependsOn")
	case job.ParentID != nil:
		return errors.New("the jobs of a schedule cannot have the option ChildOf")
	case job.OnDuplicate != nil && *job.OnDuplicate != "keep" || job.MaxDelay != nil || job.StartBy != nil || job.Tags != nil:
		return errors.New("a schedule cannot keep the options OnDuplicate, MaxDelay, StartBy or Tags")
	case r.settings.distributionKey != nil:
		return errors.New("a schedule cannot keep the option DistributionKey: its jobs are on the coordinator")
	case when == Timing{}:
		return errors.New("the Timing is empty; make it with Cron or Every")
	case when.cron != nil:
		when.zone = orNull(when.zone)
	}
	return session.Borrow(conn).SetSchedule(ctx, db.SetScheduleParams{
		Name: name, Cron: when.cron, TimeZone: when.zone, Every: when.every,
		Kind: job.Kind, Args: job.Args, Queue: job.Queue, Priority: job.Priority, MaxAttempts: job.MaxAttempts,
		Metadata: job.Metadata, UniqueKey: job.UniqueKey, UniqueWhile: job.UniqueWhile, ConcurrencyKey: job.ConcurrencyKey,
	})
}

// Tick returns the time, in UTC, that a schedule added this job for. It is the
// same in every attempt. For a job that no schedule added it is the zero time.
func (j *Job[T]) Tick() time.Time {
	var metadata struct {
		Tick time.Time `json:"fenceq_tick"`
	}
	if json.Unmarshal(j.Metadata, &metadata) != nil {
		return time.Time{}
	}
	return metadata.Tick
}
