package schedules_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
)

func TestABadScheduleIsRefusedWhenItIsSet(t *testing.T) {
	s := newSite(t)
	for arguments, want := range map[string]string{
		`cron => NULL`:                                          "either cron or every",
		`cron => '@daily', every => '1h'`:                       "either cron or every",
		`cron => ''`:                                            "cron must not be empty",
		`cron => '@daily', time_zone => '+02'`:                  "such as Europe/Berlin",
		`every => '1h', time_zone => 'UTC'`:                     "an interval has none",
		`every => '1 month'`:                                    "use cron",
		`every => '1 year'`:                                     "use cron",
		`every => '10 ms'`:                                      "at least 1 second",
		`every => '9999 days'`:                                  "limit is 3660 days",
		`every => '1h', queue => ''`:                            "queue must not be empty",
		`every => '1h', priority => 101`:                        "priority",
		`every => '1h', max_attempts => 0`:                      "max_attempts",
		`every => '1h', max_attempts => 1000001`:                "max_attempts",
		`every => '1h', metadata => '[]'`:                       "JSON object",
		`every => '1h', unique_while => 'ever'`:                 "unique_while",
		`every => '1h', args => to_jsonb(repeat('x', 1048576))`: "args is",
		`every => '1h', metadata => jsonb_build_object('k', repeat('x', 1048560))`: "metadata is",
	} {
		_, err := s.pool.Exec(t.Context(), `SELECT fenceq.set_schedule('s', 'report', `+arguments+`)`)
		assert.ErrorContains(t, err, want, arguments)
		assert.Regexp(t, `SQLSTATE (22023|54000)`, err, arguments)
	}
	for want, err := range map[string]error{
		"no date matches":     report.Schedule(t.Context(), s.pool, "s", jobs.Cron("0 0 30 2 *", ""), ""),
		"at least 1 second":   report.Schedule(t.Context(), s.pool, "s", jobs.Every(0), ""),
		"Timing is empty":     report.Schedule(t.Context(), s.pool, "s", jobs.Timing{}, ""),
		"After, At or Depend": report.Schedule(t.Context(), s.pool, "s", jobs.Every(time.Hour), "", jobs.After(time.Hour)),
	} {
		assert.ErrorContains(t, err, want)
	}
	all, err := s.q.ListSchedules(t.Context())
	require.NoError(t, err)
	assert.Empty(t, all)
}

func TestEachRoleHasItsPartOfASchedule(t *testing.T) {
	s := newSite(t)
	as := func(access, queue string) site {
		role, url := testdb.Role(t, s.url())
		require.NoError(t, s.q.GrantAccess(t.Context(), db.GrantAccessParams{Grantee: role, Access: access, Queues: []string{queue}}))
		pool := testdb.Open(t, url)
		return site{t, pool, db.New(pool)}
	}
	operator, worker := as("operator", "default"), as("worker", "default")
	operator.set(jobs.Every(time.Hour), "secret", jobs.Unique("secret"), jobs.ConcurrencyKey("secret"))
	assert.JSONEq(t, `"secret"`, string(as("reader", "default").schedule().Args))
	seen := as("monitor", "default").schedule()
	for _, payload := range []any{seen.Args, seen.Metadata, seen.UniqueKey, seen.ConcurrencyKey} {
		assert.Nil(t, payload)
	}

	s.elapse(time.Hour)
	stranger := as("operator", "other")
	assert.Empty(t, stranger.due())
	assert.Nil(t, stranger.sleep())
	stranger.exec(`SELECT fenceq.maintain()`)
	assert.Empty(t, s.ticks(), "both fire only the caller's queues")
	listed, err := stranger.q.ListSchedules(t.Context())
	require.NoError(t, err)
	assert.Empty(t, listed)
	_, err = stranger.q.AdvanceSchedule(t.Context(), step(s.due()[0]))
	assert.ErrorContains(t, err, "42501")
	for _, call := range []string{
		`set_schedule('s', 'report', every => '1h', queue => 'other')`, `set_schedule('new', 'report', every => '1h')`,
		`pause_schedule('s')`, `resume_schedule('s')`, `delete_schedule('s')`,
	} {
		for _, role := range []site{stranger, worker} {
			_, err := role.pool.Exec(t.Context(), `SELECT fenceq.`+call)
			assert.ErrorContains(t, err, "42501", call)
		}
	}

	for _, role := range []site{worker, operator} {
		before := len(s.ticks())
		role.sleep()
		assert.Empty(t, s.due(), "fired without being a producer")
		assert.Len(t, s.ticks(), before+1)
		s.exec(`SELECT fenceq.cancel_job(last_job_id) FROM fenceq.schedules`)
		s.elapse(time.Hour)
	}
}
