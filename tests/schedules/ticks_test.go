package schedules_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/jobs"
)

// An hour stands for a second, so that the test's own time does not count.
func TestAnIntervalKeepsItsPhaseThroughRestarts(t *testing.T) {
	s := newSite(t)
	for now := 0; now <= 60; now += 3 {
		s.set(jobs.Every(10*time.Hour), "sales") // as a process does at its start
		s.fire()
		require.Len(t, s.ticks(), now/10, "after %d", now)
		s.elapse(3 * time.Hour)
	}
}

func TestAFrozenSchedulerAddsNoSecondJob(t *testing.T) {
	s := newSite(t)
	s.set(jobs.Every(time.Hour), "sales")
	s.elapse(time.Hour)
	frozen := step(s.due()[0])

	for tick := 1; tick <= 20; tick++ {
		var racers sync.WaitGroup
		for _, call := range []string{
			"fenceq.fire_schedules()", "fenceq.fire_schedules()", "fenceq.maintain()",
			"fenceq.advance_schedule(name, revision) FROM fenceq.due_schedules()",
		} {
			racers.Go(func() {
				_, err := s.pool.Exec(t.Context(), "SELECT "+call)
				assert.NoError(t, err)
			})
		}
		racers.Wait()
		require.Len(t, s.ticks(), tick)
		s.elapse(time.Hour)
		require.Equal(t, "stale", s.advance(frozen), "though the schedule is due again")
	}
}

func TestASchedulerThatSleptPastItsPlanMustReadAgain(t *testing.T) {
	s := newSite(t)
	s.set(jobs.Cron("@hourly", ""), "sales")
	s.elapse(5 * time.Hour)
	row := s.due()[0]
	planAt := func(clock time.Time) db.AdvanceScheduleParams {
		tick := clock.Truncate(time.Hour)
		return db.AdvanceScheduleParams{Name: "s", Revision: row.Revision, Tick: &tick, NextTick: new(tick.Add(time.Hour))}
	}
	assert.Equal(t, "stale", s.advance(planAt(row.Clock.Add(-3*time.Hour))))
	assert.Equal(t, "stale", s.advance(planAt(row.Clock.Add(3*time.Hour))), "nor can a tick fire early")
	assert.Empty(t, s.ticks())
}

func TestAnOutageEndsInOneJobForTheLatestTick(t *testing.T) {
	const year = 366 * 24 * time.Hour
	t.Run("interval", func(t *testing.T) {
		s := newSite(t)
		s.set(jobs.Every(time.Hour), "sales")
		first := *s.schedule().NextTick
		s.elapse(3*time.Hour + time.Minute)
		assert.Equal(t, 1, s.fire()+s.fire())
		assert.Equal(t, []time.Time{first.Add(-time.Hour - time.Minute)}, s.ticks())
		assert.Equal(t, first.Add(-time.Minute), *s.schedule().NextTick)
	})
	t.Run("cron", func(t *testing.T) {
		s := newSite(t)
		s.set(jobs.Cron("@yearly", "Asia/Tokyo"), "sales")
		s.elapse(3 * year)
		assert.Equal(t, 1, s.fire()+s.fire())
		tokyo := time.FixedZone("", 9*3600)
		newYear := time.Date(time.Now().In(tokyo).Year(), 1, 1, 0, 0, 0, 0, tokyo)
		assert.Equal(t, []time.Time{newYear.Local()}, s.ticks())
		assert.Equal(t, newYear.AddDate(1, 0, 0).Local(), *s.schedule().NextTick)
	})
}

func TestAnEditWinsOverAFrozenScheduler(t *testing.T) {
	s := newSite(t)
	const set = `SELECT fenceq.set_schedule('s', 'report', every => '1h', args => '"new"');`
	for _, edit := range []string{
		set,
		`SELECT fenceq.pause_schedule('s')`,
		`SELECT fenceq.pause_schedule('s'); SELECT fenceq.resume_schedule('s')`,
		`SELECT fenceq.delete_schedule('s')`,
		`SELECT fenceq.delete_schedule('s');` + set,
	} {
		s.exec(`SELECT fenceq.delete_schedule('s')`)
		s.set(jobs.Every(time.Hour), "old")
		s.elapse(time.Hour)
		frozen := step(s.due()[0])
		s.exec(edit)
		s.elapse(time.Hour)
		assert.Equal(t, "stale", s.advance(frozen), edit)
	}
	assert.Empty(t, s.ticks())
}

func TestAnOpenEditHoldsUpNoScheduler(t *testing.T) {
	s := newSite(t)
	s.set(jobs.Every(time.Hour), "sales")
	s.elapse(time.Hour)
	tx, err := s.pool.Begin(t.Context())
	require.NoError(t, err)
	defer func() { _ = tx.Rollback(t.Context()) }()
	require.NoError(t, report.Schedule(t.Context(), tx, "s", jobs.Every(time.Minute), "sales"))
	assert.Zero(t, s.fire())
	assert.Positive(t, *s.sleep(), "no busy loop")
	assert.Less(t, *s.sleep(), time.Second)
	require.NoError(t, tx.Rollback(t.Context()))
	assert.Equal(t, 1, s.fire())
}

func TestAPauseSurvivesASetAndItsTicksAreSkipped(t *testing.T) {
	s := newSite(t)
	s.set(jobs.Every(time.Hour), "sales")
	first := *s.schedule().NextTick
	s.exec(`SELECT fenceq.pause_schedule('s')`)
	s.set(jobs.Every(time.Hour), "stock")
	s.elapse(3*time.Hour + time.Minute)
	assert.Empty(t, s.due())
	s.exec(`SELECT fenceq.resume_schedule('s')`)
	assert.Empty(t, s.due())
	assert.Equal(t, first.Add(-time.Minute), *s.schedule().NextTick)

	s.elapse(time.Hour)
	s.exec(`SELECT fenceq.resume_schedule('s')`)
	assert.Equal(t, 1, s.fire(), "resuming a schedule that is not paused loses no tick")
}

func TestANewTimingStartsFromNow(t *testing.T) {
	s := newSite(t)
	s.set(jobs.Every(time.Hour), "sales")
	s.elapse(400 * 24 * time.Hour)
	s.set(jobs.Cron("@yearly", ""), "sales")
	assert.Nil(t, s.schedule().NextTick)
	assert.Zero(t, s.fire())
	next := s.schedule().NextTick
	require.NotNil(t, next)
	s.set(jobs.Cron("@yearly", "UTC"), "stock")
	assert.Equal(t, next, s.schedule().NextTick)
}

// setUnread stores a schedule as schema 18 did, which read no expression.
func (s site) setUnread(name, cron, zone string) {
	s.Helper()
	s.exec(`SELECT fenceq.set_schedule($1, 'report', cron => '@yearly')`, name)
	s.exec(`UPDATE fenceq.timetable SET cron = $2, time_zone = $3, next_tick = NULL, due_at = now() WHERE name = $1`, name, cron, zone)
}

func TestAStoredScheduleThatCannotBeReadIsStoppedUntilItIsSetAgain(t *testing.T) {
	s := newSite(t)
	for want, timing := range map[string][2]string{
		`cron "61 * * * *": the minute`: {"61 * * * *", "UTC"},
		"Mars/Olympus":                  {"@yearly", "Mars/Olympus"},
	} {
		s.setUnread("s", timing[0], timing[1])
		assert.Nil(t, s.sleep())
		assert.Contains(t, *s.schedule().Error, want)
		assert.Empty(t, s.due())
		s.set(jobs.Cron("@yearly", ""), "sales")
		s.fire()
		assert.Nil(t, s.schedule().Error)
		assert.NotNil(t, s.schedule().NextTick)
	}
}

func TestAUniqueKeySkipsTicksThatWouldOverlap(t *testing.T) {
	s := newSite(t)
	s.set(jobs.Every(time.Hour), "sales", jobs.Unique("k"))
	for _, want := range []int{1, 1} {
		s.elapse(time.Hour)
		s.fire()
		assert.Len(t, s.ticks(), want)
	}
	s.exec(`SELECT fenceq.cancel_job(last_job_id) FROM fenceq.schedules`)
	s.elapse(time.Hour)
	s.fire()
	assert.Len(t, s.ticks(), 2)
}

func TestWorkersFireSchedulesAndJobsSeeTheirTick(t *testing.T) {
	s := newSite(t)
	s.set(jobs.Every(time.Hour), "sales",
		jobs.Queue("night"), jobs.Priority(-3), jobs.MaxAttempts(2), jobs.Metadata(map[string]any{"tenant": 7, "fenceq_tick": "mine"}))
	seen := make(chan *jobs.Job[string], 10)
	ctx, stop := context.WithCancel(t.Context())
	var workers sync.WaitGroup
	defer workers.Wait()
	defer stop()
	for range 3 {
		workers.Go(func() {
			assert.NoError(t, jobs.Run(ctx, s.pool, jobs.Config{Queues: map[string]int{"night": 1}},
				report.Handle(func(_ context.Context, job *jobs.Job[string]) error { seen <- job; return nil })))
		})
	}
	s.elapse(time.Hour)
	s.await(func() bool { return len(seen) > 0 })
	stop()
	workers.Wait()

	job, schedule := <-seen, s.schedule()
	assert.Len(t, s.ticks(), 1)
	assert.Equal(t, schedule.LastTick.UTC(), job.Tick())
	assert.Equal(t, []any{*schedule.LastJobID, "sales", 2}, []any{job.ID, job.Args, job.MaxAttempts})
	assert.JSONEq(t, `{"tenant": 7, "fenceq_schedule": "s", "fenceq_tick": "`+job.Tick().Format("2006-01-02T15:04:05.000000Z")+`"}`, string(job.Metadata))
	stored, err := s.q.GetJob(t.Context(), db.GetJobParams{JobID: job.ID})
	require.NoError(t, err)
	assert.EqualValues(t, -3, stored.Priority)
	assert.Zero(t, new(jobs.Job[string]).Tick())
}
