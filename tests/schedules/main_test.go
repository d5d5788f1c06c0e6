// Package schedules_test checks that each tick of a schedule has one job.
package schedules_test

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	testdb.Main(m)
}

var report = jobs.Define[string]("report")

// A site is a database with, at most, one schedule named s.
type site struct {
	*testing.T
	pool *pgxpool.Pool
	q    *db.Queries
}

func newSite(t *testing.T) site {
	t.Parallel()
	pool := testdb.New(t)
	return site{t, pool, db.New(pool)}
}

func (s site) url() string { return s.pool.Config().ConnString() }

func (s site) exec(sql string, args ...any) {
	s.Helper()
	testdb.Exec(s, s.pool, sql, args...)
}

func (s site) set(when jobs.Timing, args string, opts ...jobs.Option) {
	s.Helper()
	require.NoError(s, report.Schedule(s.Context(), s.pool, "s", when, args, opts...))
}

// elapse has the effect on the schedules of d passing.
func (s site) elapse(d time.Duration) {
	s.Helper()
	s.exec(`UPDATE fenceq.timetable SET due_at = due_at - $1::interval, next_tick = next_tick - $1::interval`, d)
}

func (s site) schedule() db.Schedule {
	s.Helper()
	all, err := s.q.ListSchedules(s.Context())
	require.NoError(s, err)
	require.Len(s, all, 1)
	return all[0]
}

func (s site) due() []db.DueSchedule {
	s.Helper()
	due, err := s.q.DueSchedules(s.Context(), db.DueSchedulesParams{})
	require.NoError(s, err)
	return due
}

func (s site) advance(step db.AdvanceScheduleParams) string {
	s.Helper()
	verdict, err := s.q.AdvanceSchedule(s.Context(), step)
	require.NoError(s, err)
	return verdict
}

// fire calls fire_schedules, and returns how many jobs that added.
func (s site) fire() int {
	s.Helper()
	before := len(s.ticks())
	s.sleep()
	return len(s.ticks()) - before
}

// sleep calls fire_schedules, and returns its result.
func (s site) sleep() *time.Duration {
	s.Helper()
	return testdb.Get[*time.Duration](s, s.pool, "SELECT fenceq.fire_schedules()")
}

// step is what a scheduler that has read an interval's row would pass to advance_schedule.
func step(row db.DueSchedule) db.AdvanceScheduleParams {
	return db.AdvanceScheduleParams{Name: row.Name, Revision: row.Revision}
}

// begin opens a transaction that lasts until the test ends.
func (s site) begin() pgx.Tx {
	s.Helper()
	tx, err := s.pool.Begin(s.Context())
	require.NoError(s, err)
	s.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	return tx
}

// ticks returns the tick of each job, in order.
func (s site) ticks() (ticks []time.Time) {
	s.Helper()
	require.NoError(s, s.pool.QueryRow(s.Context(),
		`SELECT array(SELECT (metadata->>'fenceq_tick')::timestamptz FROM fenceq.jobs ORDER BY 1)`).Scan(&ticks))
	return ticks
}

func (s site) await(condition func() bool) {
	s.Helper()
	for end := time.Now().Add(time.Minute); !condition(); time.Sleep(10 * time.Millisecond) {
		require.True(s, time.Now().Before(end), "the condition never came true")
	}
}
