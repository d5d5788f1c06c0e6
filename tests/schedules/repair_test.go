package schedules_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/jobs"
)

// stepBack has the effect on the schedules of the clock going back by d.
func (s site) stepBack(d time.Duration) {
	s.Helper()
	s.elapse(-d)
	s.exec(`UPDATE fenceq.timetable SET last_tick = last_tick + $1::interval, revision = revision + $2`, d, d.Microseconds())
}

func TestSettingAScheduleRepairsAWrongNextTick(t *testing.T) {
	s := newSite(t)
	s.set(jobs.Cron("@hourly", ""), "sales")
	far := time.Date(9000, 1, 1, 0, 0, 0, 0, time.UTC)
	require.Equal(t, "planned", s.advance(db.AdvanceScheduleParams{Name: "s", Revision: s.due()[0].Revision, NextTick: &far}))
	s.set(jobs.Cron("@hourly", ""), "sales")
	s.await(func() bool { s.fire(); return s.schedule().NextTick != nil })
	assert.WithinDuration(t, time.Now(), *s.schedule().NextTick, time.Hour)
}

func TestSettingAScheduleRepairsItAfterTheClockWasAhead(t *testing.T) {
	for name, timing := range map[string]jobs.Timing{"interval": jobs.Every(time.Minute), "cron": jobs.Cron("* * * * *", "")} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.set(timing, "sales")
			s.elapse(time.Hour)
			s.await(func() bool { return s.fire() == 1 })
			s.stepBack(time.Hour)
			s.set(timing, "sales")
			s.await(func() bool { s.fire(); return s.schedule().NextTick != nil })
			assert.Less(t, time.Until(*s.schedule().NextTick), time.Minute)
		})
	}
}

func TestACronTickThatFiredEarlyDoesNotFireAgain(t *testing.T) {
	s := newSite(t)
	s.set(jobs.Cron("@yearly", ""), "sales")
	for range 2 {
		s.elapse(2 * 366 * 24 * time.Hour)
		s.fire()
		assert.Empty(t, s.due())
		assert.Len(t, s.ticks(), 1)
	}
}
