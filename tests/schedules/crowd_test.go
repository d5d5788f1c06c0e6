package schedules_test

import (
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
)

const setMany = `SELECT fenceq.set_schedule('many' || n, 'report', every => '1h') FROM generate_series(1, $1::int) n`

func TestTwentySchedulersFireEachScheduleOnce(t *testing.T) {
	s := newSite(t)
	s.exec(setMany, 1000)
	s.elapse(time.Hour)

	var schedulers sync.WaitGroup
	for range 20 {
		schedulers.Go(func() {
			for due := true; due; {
				_, err := s.pool.Exec(t.Context(), "SELECT fenceq.fire_schedules()")
				err = errors.Join(err, s.pool.QueryRow(t.Context(), "SELECT EXISTS (SELECT FROM fenceq.due_schedules())").Scan(&due))
				if !assert.NoError(t, err) {
					return
				}
			}
		})
	}
	schedulers.Wait()
	assert.Equal(t, "1000 1000", testdb.Get[string](t, s.pool,
		"SELECT count(*) || ' ' || count(DISTINCT metadata->>'fenceq_schedule') FROM fenceq.jobs"))
}

func TestACallFiresOneBatch(t *testing.T) {
	s := newSite(t)
	s.exec(setMany, 1001)
	s.elapse(time.Hour)
	assert.Zero(t, *s.sleep())
	assert.NotEmpty(t, s.due())
}

func TestACallThatIsOutOfTimeStillFiresOneSchedule(t *testing.T) {
	s := newSite(t)
	s.exec(`SELECT fenceq.set_schedule('held', 'report', every => '1h', unique_key => 'k')`)
	s.exec(setMany, 3)
	s.elapse(time.Hour)
	_, err := report.Enqueue(t.Context(), s.begin(), "by hand", jobs.Unique("k"))
	require.NoError(t, err)
	s.exec(`CREATE OR REPLACE FUNCTION fenceq.out_of_time() RETURNS boolean LANGUAGE sql RETURN true`)
	assert.Equal(t, 1, s.fire())
	assert.Equal(t, "1 true", testdb.Get[string](t, s.pool,
		`SELECT count || ' ' || more FROM fenceq.maintain() WHERE task = 'fire_schedules'`))
}

func TestARunOfLockedSchedulesHoldsUpNoOther(t *testing.T) {
	s := newSite(t)
	s.exec(setMany, 100)
	s.exec(`SELECT fenceq.set_schedule('last', 'report', every => '1h')`)
	s.elapse(time.Hour)
	testdb.Exec(t, s.begin(), setMany, 100)
	assert.Equal(t, 1, s.fire())
}

func TestSchedulesThatCannotFireHoldUpNoOtherAndLoseNoTick(t *testing.T) {
	s := newSite(t)
	s.exec(`SELECT fenceq.set_schedule('held' || n, 'report', every => '1h', unique_key => 'k' || n) FROM generate_series(1, 50) n;
		SELECT fenceq.set_schedule('refused', 'refused', every => '1h');
		ALTER TABLE fenceq.live_job ADD CONSTRAINT refuse CHECK (kind <> 'refused')`)
	s.setUnread("unreadable", "at noon", "UTC")
	s.exec(`SELECT fenceq.set_schedule('last', 'report', every => '1h')`)
	s.elapse(time.Hour)
	tx := s.begin()
	testdb.Exec(t, tx, `SELECT fenceq.enqueue_job('report', unique_key => 'k' || n) FROM generate_series(1, 50) n`)
	assert.Equal(t, 1, s.fire())
	assert.Positive(t, *s.sleep(), "no busy loop")

	require.NoError(t, tx.Rollback(t.Context()))
	s.exec(`ALTER TABLE fenceq.live_job DROP CONSTRAINT refuse`)
	s.await(func() bool { s.fire(); return len(s.ticks()) == 52 })
}

func TestAnIdleSchedulerWritesNothingAndLearnsHowLongToSleep(t *testing.T) {
	s := newSite(t)
	assert.Nil(t, s.sleep())
	s.set(jobs.Every(time.Hour), "sales")
	tx := s.begin()
	sleep := testdb.Get[time.Duration](t, tx, "SELECT fenceq.fire_schedules()")
	assert.InDelta(t, 55, sleep.Minutes(), 5)
	assert.True(t, testdb.Get[bool](t, tx, "SELECT pg_current_xact_id_if_assigned() IS NULL"))
	s.exec(`SELECT fenceq.pause_schedule('s')`)
	assert.Nil(t, s.sleep())
}

func TestMaintainAloneFiresCronAndLeavesTheSessionAsItWas(t *testing.T) {
	s := newSite(t)
	s.set(jobs.Cron("@yearly", "Asia/Tokyo"), "sales")
	s.elapse(400 * 24 * time.Hour)
	tx := s.begin()
	testdb.Exec(t, tx, "SET TimeZone = 'America/Lima'; SET lock_timeout = '7s'")
	assert.Equal(t, 1, testdb.Get[int](t, tx, "SELECT count FROM fenceq.maintain() WHERE task = 'fire_schedules'"))
	assert.Equal(t, "America/Lima 7s", testdb.Get[string](t, tx,
		"SELECT current_setting('TimeZone') || ' ' || current_setting('lock_timeout')"))
}
