package dashboard

import (
	"context"
	"slices"
	"time"

	"github.com/fenceq/fenceq/db"
)

type scheduleList []scheduleRow

type scheduleRow struct {
	db.Schedule
	Skipped int64
	CanAct  bool
}

func (l scheduleList) lists(name string) bool {
	return slices.ContainsFunc(l, func(s scheduleRow) bool { return s.Name == name })
}

func loadSchedules(ctx context.Context, s *source) (content, error) {
	schedules, err := s.ListSchedules(ctx)
	if err != nil {
		return content{}, err
	}
	operated, err := s.operated(ctx, each(schedules, func(s db.Schedule) string { return s.Queue })...)
	var list scheduleList
	for _, schedule := range schedules {
		list = append(list, scheduleRow{schedule, int64(schedule.SkippedTicks), operated[schedule.Queue]})
	}
	return content{Template: "schedules", Title: "Schedules", Tab: "schedules", Live: true, Body: list}, err
}

// InZone reads the clock of the schedule's zone. It uses UTC, and says so, for an interval and
// for a zone that this machine does not know.
func (s scheduleRow) InZone(t time.Time) string {
	zone := time.UTC
	if s.TimeZone != nil {
		if known, err := time.LoadLocation(*s.TimeZone); err == nil {
			zone = known
		}
	}
	return t.In(zone).Format("Mon 2 Jan 15:04 MST")
}
