package contract

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func (c *client) actions(id int64) []string {
	return list[string](c, "SELECT action FROM operator_actions WHERE job_id = $1 ORDER BY at", id)
}

func TestEveryOperatorsFunctionIsRecordedWithRoleAndActor(t *testing.T) {
	c := start(t)
	var called []string
	recorded := func(function, want string, call func()) {
		t.Helper()
		called = append(called, function)
		since := c.clock()
		c.do("BEGIN; SET LOCAL fenceq.actor = 'Zoë O''Neil'")
		call()
		c.do("COMMIT")
		assert.Equal(t, []string{want}, list[string](c, `SELECT concat_ws(' ', action, queue, schedule, detail) FROM operator_actions
			WHERE at > $1 AND role = session_user AND actor = 'Zoë O''Neil'`, since))
	}
	details := map[string]string{"update_job": ` {"priority": 1}`, "resolve_delivery": ` {"delivered": false}`}
	for name, b := range buttons {
		id := b.job(c)
		recorded(name, name+" default"+details[name], func() { c.press(name, id, c.revision(id)) })
	}
	for _, tc := range [][2]string{
		{"cancel_jobs(ARRAY[enqueue_job('k')])", "cancel_job default"},
		{"pause_queue('q')", "pause_queue q"},
		{"resume_queue('q')", "resume_queue q"},
		{"set_queue_limits('q', max_running => 2)", `set_queue_limits q {"max_running": 2}`},
		{"update_queue_limits('q', fair => true)", `set_queue_limits q {"fair": true, "max_running": 2}`},
		{"set_retention('q', 'done', '1 day')", `set_retention q {"keep": "1 day", "state": "done"}`},
		{`set_schedule('s', 'k', every => '1 h', queue => 'q', args => '"secret"')`, `set_schedule q s {"kind": "k", "every": "01:00:00"}`},
		{"pause_schedule('s')", "pause_schedule q s"},
		{"resume_schedule('s')", "resume_schedule q s"},
		{"run_schedule('s')", "run_schedule q s"},
		{"delete_schedule('s')", "delete_schedule q s"},
	} {
		function, _, _ := strings.Cut(tc[0], "(")
		recorded(function, tc[1], func() { c.do("SELECT " + tc[0]) })
	}
	assert.ElementsMatch(t, called, list[string](c, "SELECT name FROM public_object WHERE accesses = '{operator}'"))
}

func TestWhatChangesNothingIsNotRecorded(t *testing.T) {
	c := start(t)
	const set = "SELECT set_schedule('s', 'k', every => '1 h')"
	c.do(set)
	done := c.after(finish)
	c.do(set)
	c.do("SELECT cancel_job($1), retry_job($1), dismiss_job($1), expire_lease($1), pause_schedule('absent'), run_schedule('absent')", done)
	c.do("BEGIN; SELECT pause_queue('q'); ROLLBACK")
	assert.Equal(t, []string{"set_schedule"}, list[string](c, "SELECT action FROM operator_actions"))
}

func TestAnActorLastsAsLongAsItsSettingAndIsCutShort(t *testing.T) {
	c := start(t)
	c.do("BEGIN; SELECT set_config('fenceq.actor', repeat('é', 999), true); SELECT pause_queue('q'); COMMIT")
	c.do("SELECT resume_queue('q')")
	assert.Equal(t, []string{strings.Repeat("é", 255), "nobody"}, list[string](c, "SELECT coalesce(actor, 'nobody') FROM operator_actions ORDER BY at"))
}

func TestActionsOutliveTheirJobsAndArePrunedAfterTheLongestRetention(t *testing.T) {
	c := start(t)
	id := c.enqueue("queue => 'brief'")
	c.do("SELECT cancel_job($1), delete_job($1), pause_queue('other')", id)
	c.do("SELECT pause_queue('brief') FROM generate_series(1, 5500)")
	c.do("SELECT set_retention('brief', s, '0') FROM unnest('{done,cancelled}'::text[]) s")
	c.maintain()
	assert.Equal(t, []string{"cancel_job", "delete_job"}, c.actions(id))

	c.do("SELECT set_retention('brief', 'failed', '0')")
	assert.True(t, c.is("more AND count <= 5000 FROM maintain() WHERE task = 'prune_actions'"))
	c.maintain()
	assert.Equal(t, []string{"other"}, list[string](c, "SELECT queue FROM operator_actions"))

	c.do("UPDATE action_record SET at = at - interval '31 days'")
	c.maintain()
	assert.Empty(t, list[string](c, "SELECT queue FROM operator_actions"))
}

func TestAnAttemptSaysWhetherAnOperatorEndedItsLease(t *testing.T) {
	c := start(t)
	const lapse = "UPDATE live_job SET lease_until = clock_timestamp() WHERE id = $1"
	id := c.running("max_attempts => 3").ID
	c.expire(id)
	c.claim(id)
	assert.Contains(t, c.job(id, "last_error"), "an operator ended it")
	c.do(lapse, id)
	c.expire(id) // too late to be the cause
	c.claim(id)
	c.expire(id)
	require.Empty(t, c.claims("claim_job('w')"))
	const operator, worker = "the lease expired: an operator ended it", "the lease expired: the worker died, stalled or was cut off"
	assert.Equal(t, []string{operator, worker, operator}, list[string](c, "SELECT error FROM attempts WHERE job_id = $1 ORDER BY epoch", id))
	assert.Equal(t, "failed "+operator, c.job(id, "state, last_error"))
}

func TestALostLeaseIsCountedAsWhatBecameOfItAndWhenThatHappened(t *testing.T) {
	c := start(t)
	retaken := c.running()
	c.running("max_attempts => 1")
	c.do("UPDATE live_job SET started_at = now() - interval '7 min', lease_until = now() - interval '6 min'")
	activity := func(span string) string {
		return get[string](c, "SELECT concat_ws(' ', sum(failed), sum(takeovers)) FROM queue_activity($1::text::interval, 1, until => clock_timestamp())", span)
	}
	assert.Empty(t, activity("1 h"))
	assert.Equal(t, []int64{retaken.ID}, c.claimedIDs("claim_jobs('w')"))
	assert.Equal(t, "1 1", activity("5 min"))
	assert.Equal(t, "1 1", activity("1 h"), "and not again at the deadline")

	c.do("SELECT cancel_job($1), set_retention('default', 'cancelled', '0'), set_retention('default', 'failed', '0')", retaken.ID)
	c.maintain()
	assert.True(t, c.is("NOT EXISTS (SELECT FROM lost_lease)"), "pruned with their jobs")
}

func TestRunScheduleAddsItsJobNowAndLeavesItsTicks(t *testing.T) {
	c := start(t)
	c.do(`SELECT set_schedule('s', 'report', every => '1 h', args => '7', queue => 'q', priority => 3, unique_key => 'one'), pause_schedule('s')`)
	const timing, run = "SELECT s::text FROM schedules s", "SELECT job_id || ' ' || duplicate FROM run_schedule('s')"
	before := get[string](c, timing)
	assert.Equal(t, "1 false", get[string](c, run))
	assert.Equal(t, "report 7 q 3 s t", c.job(1, "kind, args, queue, priority, metadata->>'fenceq_schedule', run_at <= now()"))
	assert.Equal(t, "1 true", get[string](c, run), "its unique key is held")
	assert.Equal(t, before, get[string](c, timing))
	assert.Equal(t, []string{"run_schedule"}, c.actions(1))
}

func TestAScheduleCountsTheTicksThatAddedNoJob(t *testing.T) {
	c := start(t)
	c.do("SELECT set_schedule('s', 'k', every => '1 h', unique_key => 'one')")
	tick := func() int {
		c.do("UPDATE timetable SET due_at = now(), next_tick = now(); SELECT fire_schedules()")
		return get[int](c, "SELECT skipped_ticks FROM schedules")
	}
	assert.Equal(t, []int{0, 1, 2}, []int{tick(), tick(), tick()})
	c.do("SELECT cancel_job(last_job_id) FROM schedules")
	assert.Equal(t, 0, tick())
}
