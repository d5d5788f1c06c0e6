// Package scheduler fires schedules, for jobs.Run and for fenceq maintain. It
// only works out times: the database sees to it that a tick has one job.
package scheduler

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/pgerr"
)

const (
	poll     = time.Second // how soon a new or changed schedule is noticed
	lostRace = poll / 4    // the pause after another process had a schedule first
)

// A Caller runs fn once against the database.
type Caller func(ctx context.Context, fn func(context.Context, *db.Queries) error) error

// A Result is what one [Pass] did.
type Result struct {
	Fired    int
	Rejected int
	Wait     time.Duration // until the next pass should start; zero if this one moved a schedule on
}

// Pass advances each schedule that is due. One that the database refuses does
// not hold up the others. The Result is valid beside an error too.
//
// A pass that finds another scheduler ahead of it leaves the rest to that one.
// Otherwise every scheduler would make a call for every schedule.
func Pass(ctx context.Context, call Caller, log *slog.Logger) (Result, error) {
	result := Result{Wait: poll}
	schedules, err := readDue(ctx, call)
	if err != nil {
		return result, err
	}
	var firstErr error
	lost, nextCheck := 0, 1
	for _, s := range schedules {
		if s.DueAt.After(s.Clock) {
			result.Wait = min(result.Wait, s.DueAt.Sub(s.Clock))
			break
		}
		step := Plan(s)
		var verdict string
		err := call(ctx, func(ctx context.Context, q *db.Queries) (err error) {
			verdict, err = q.AdvanceSchedule(ctx, step)
			return err
		})
		switch {
		case verdict == "stale", pgerr.SerializationFailure(err):
			result.Wait = min(result.Wait, lostRace)
			// The schedule may only be locked, as by an open edit. So may a
			// thousand, and that is why the checks get rarer.
			if lost++; lost == nextCheck {
				nextCheck *= 2
				if moved, err := movedOn(ctx, call, s); moved || err != nil {
					result.Wait = lostRace
					return result, errors.Join(firstErr, err)
				}
			}
		case err != nil && pgerr.Code(err) == "": // no answer from the server
			result.Wait = poll
			return result, err
		case err != nil:
			if firstErr == nil {
				firstErr = fmt.Errorf("schedule %q: %w", s.Name, err)
			}
		case verdict == "rejected":
			result.Wait, result.Rejected = 0, result.Rejected+1
			log.ErrorContext(ctx, "fenceq: a schedule is stopped until it is set again", "schedule", s.Name, "error", *step.Error)
		case verdict == "fired":
			result.Wait, result.Fired = 0, result.Fired+1
		default:
			result.Wait = 0
		}
	}
	return result, firstErr
}

func readDue(ctx context.Context, call Caller) (schedules []db.DueSchedule, err error) {
	err = call(ctx, func(ctx context.Context, q *db.Queries) (err error) {
		schedules, err = q.DueSchedules(ctx, db.DueSchedulesParams{Within: poll})
		return err
	})
	return schedules, err
}

// movedOn reports whether a schedule has changed since it was read.
func movedOn(ctx context.Context, call Caller, s db.DueSchedule) (bool, error) {
	schedules, err := readDue(ctx, call)
	unchanged := slices.ContainsFunc(schedules, func(now db.DueSchedule) bool {
		return now.Name == s.Name && now.Revision == s.Revision
	})
	return !unchanged, err
}

// Plan works out the call that moves a due schedule on.
func Plan(s db.DueSchedule) db.AdvanceScheduleParams {
	step := db.AdvanceScheduleParams{Name: s.Name, Revision: s.Revision}
	if s.Cron == nil {
		return step // the database steps an interval itself
	}
	c, err := ParseCron(*s.Cron, *s.TimeZone)
	if err != nil {
		step.Error = new(strings.ToValidUTF8(err.Error(), "\uFFFD"))
		return step
	}
	next := c.Next(s.Clock)
	if next.IsZero() {
		step.Error = new(fmt.Sprintf("cron %q: %v", *s.Cron, errNever))
		return step
	}
	step.NextTick = &next
	if tick := c.Latest(s.DueAt, s.Clock); !tick.IsZero() {
		step.Tick = &tick
	}
	return step
}
