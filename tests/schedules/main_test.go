// Package schedules_test checks that each tick of a schedule has one job.
package schedules_test

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/scheduler"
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

func (s site) tryPass() (scheduler.Result, error) {
	call := func(ctx context.Context, fn func(context.Context, *db.Queries) error) error { return fn(ctx, s.q) }
	return scheduler.Pass(s.Context(), call, slog.Default())
}

func (s site) pass() scheduler.Result {
	s.Helper()
	result, err := s.tryPass()
	require.NoError(s, err)
	return result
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
