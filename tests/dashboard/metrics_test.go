package dashboard_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func (s site) samples() []string {
	s.t.Helper()
	return strings.Split(s.get("metrics").html, "\n")
}

// loseLease claims a job, and has its lease end six minutes ago.
func (s site) loseLease(id string) {
	s.t.Helper()
	s.claim(id, "lost")
	s.sql("SELECT fenceq.expire_lease(" + id + ")")
	s.sql(`UPDATE fenceq.live_job SET started_at = now() - interval '7 min', lease_until = now() - interval '6 min'
		WHERE id = ` + id + " RETURNING 1")
}

func TestMetricsCountALateTakeoverAtOnceAndForFiveMinutes(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	id := s.enqueue("'a'")
	s.loseLease(id)
	assert.Subset(t, s.samples(), []string{`fenceq_jobs{queue="default",state="expired"} 1`, `fenceq_recent_takeovers{queue="default"} 0`})

	s.drive(id, "finish_job(@)")
	assert.Subset(t, s.samples(), []string{
		`fenceq_recent_takeovers{queue="default"} 1`, `fenceq_recent_failures{queue="default"} 0`, `fenceq_recent_done{queue="default"} 1`,
	})
	s.sql("UPDATE fenceq.lost_lease SET noticed_at = now() - interval '4 min' RETURNING 1")
	assert.Contains(t, s.samples(), `fenceq_recent_takeovers{queue="default"} 1`)
	s.sql("UPDATE fenceq.lost_lease SET noticed_at = now() - interval '301 s' RETURNING 1")
	assert.Contains(t, s.samples(), `fenceq_recent_takeovers{queue="default"} 0`)
}

func TestMetricsCountExpiredLastAttemptsAsFailures(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	for range 4 {
		s.loseLease(s.enqueue("'a', max_attempts => 1"))
	}
	assert.Equal(t, "0", s.sql("SELECT count(*) FROM fenceq.claim_jobs('next', max_jobs => 10)"))
	assert.Subset(t, s.samples(), []string{
		`fenceq_recent_takeovers{queue="default"} 0`, `fenceq_recent_failures{queue="default"} 4`, `fenceq_jobs{queue="default",state="failed"} 4`,
	})
}

func TestMetricsCountTheReportingWorkersOfEachQueue(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.enqueue("'a', queue => 'unworked'")
	s.sql(`SELECT fenceq.report_worker('both', '{mail,idle}')::text || fenceq.report_worker('one', '{mail}')::text ||
		fenceq.report_worker('killed', '{mail}')::text || fenceq.report_worker('stopped', '{mail}', stopped => true)::text`)
	s.sql("UPDATE fenceq.worker_report SET seen_at = now() - interval '1 min' WHERE worker = 'killed' RETURNING 1")
	s.sql("UPDATE fenceq.worker_report SET seen_at = now() + interval '1 h' WHERE worker <> 'killed' RETURNING 1") // however slow the test
	assert.Subset(t, s.as("monitor").samples(), []string{
		`fenceq_reporting_workers{queue="mail",state="live"} 2`,
		`fenceq_reporting_workers{queue="mail",state="silent"} 1`,
		`fenceq_reporting_workers{queue="idle",state="live"} 1`,
		`fenceq_reporting_workers{queue="unworked",state="live"} 0`,
	})
	scoped := s.as("monitor", "idle").get("metrics").html
	assert.Contains(t, scoped, `fenceq_reporting_workers{queue="idle",state="live"} 1`)
	assert.NotContains(t, scoped, `"mail"`)
}

func TestMetricsCountSkippedTicks(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.sql("SELECT fenceq.set_schedule('pulse', 'a', every => '1 h', unique_key => 'k')")
	for _, skipped := range []string{"0", "1", "2"} {
		s.sql("UPDATE fenceq.timetable SET next_tick = now() - interval '1 s', due_at = now() - interval '1 s' RETURNING 1")
		s.sql("SELECT count(*) FROM fenceq.fire_schedules()")
		assert.Contains(t, s.samples(), `fenceq_schedule_skipped_ticks{schedule="pulse"} `+skipped)
	}
}
