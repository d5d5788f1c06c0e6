package contract

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	stepSaved = "QF004"
	overLimit = "54000"
	badInput  = "22023"

	saveReserve     write = "SELECT 'accepted' FROM save_step($1, $2, 'reserve', '1')"
	saveReserveMany write = "SELECT verdict FROM save_steps(ARRAY[$1::bigint], ARRAY[$2::bigint], '{reserve}', '{1}')"
	readSteps       write = "SELECT 'accepted' FROM (SELECT count(*) FROM get_steps($1, $2)) s"
	readKey         write = "SELECT 'accepted' FROM step_key($1, $2, 'charge')"
)

func (c *client) save(cl claim, name string) {
	c.t.Helper()
	c.do("SELECT save_step($1, $2, $3)", cl.ID, cl.Epoch, name)
}

// steps returns what get_steps says of each step.
func (c *client) steps(cl claim) []string {
	c.t.Helper()
	return list[string](c, "SELECT concat_ws(' ', step, status, result) FROM get_steps($1, $2)", cl.ID, cl.Epoch)
}

func TestG13AStepIsSavedOnceTogetherWithItsWrites(t *testing.T) {
	c := start(t)
	cl := c.running()
	attempt := func(value, end string) string {
		c.do("BEGIN")
		c.do("INSERT INTO effects VALUES ($1, $2)", cl.ID, value)
		defer c.do(end)
		return c.verdict(saveReserve, cl)
	}
	require.Equal(t, "accepted", attempt("rolled back", "ROLLBACK"))
	require.Empty(t, c.steps(cl))
	require.Equal(t, "accepted", attempt("first", "COMMIT"))
	require.Equal(t, stepSaved, attempt("after a lost reply", "COMMIT"))
	c.expire(cl.ID)
	cl = c.claim(cl.ID)
	require.Equal(t, stepSaved, attempt("after a takeover", "COMMIT"))
	c.expect("saved", saveReserveMany, cl)

	assert.Equal(t, []string{"first"}, c.effects(cl.ID))
	assert.Equal(t, []string{"reserve done 1"}, c.steps(cl))
}

func TestG13OfTwoSavesAtOnceOneLands(t *testing.T) {
	eachRace(t, func(r *race) {
		cl := r.running()
		save := fill("SELECT save_step(:id, :epoch, 'reserve'); INSERT INTO effects VALUES (:id, 'x') RETURNING 'saved'", cl)
		a, b := r.run(save, save)
		assert.ElementsMatch(r.t, []string{"saved", stepSaved}, []string{a, b})
		assert.Len(r.t, r.effects(cl.ID), 1)
	})
}

func TestG13OnlyTheLiveClaimSavesOrReadsSteps(t *testing.T) {
	c := start(t)
	old := c.running()
	refused := func(verdict string) {
		for _, w := range []write{saveReserve, saveReserveMany, readSteps, readKey, nap, listen, gather} {
			c.expect(verdict, w, old)
		}
	}
	c.expire(old.ID)
	refused("expired")
	next := c.claim(old.ID)
	refused("superseded")
	assert.Empty(t, c.steps(next))
	c.expect("accepted", finish, next)
	c.expect("finished", readSteps, next)
	c.expect("unknown", readSteps, claim{next.ID + 1, next.Epoch})
}

func TestG13AClaimWhoseStepsTheDatabaseLostIsRefused(t *testing.T) {
	c := start(t)
	cl := c.running()
	c.save(cl, "first")
	c.expect("rewound", "SELECT 'accepted' FROM save_step($1, $2, 'third', saved_before => 2)", cl)
	c.expect("rewound", "SELECT verdict FROM save_steps(ARRAY[$1::bigint], ARRAY[$2::bigint], '{third}', saved_before => '{2}')", cl)
	c.expect("accepted", "SELECT 'accepted' FROM save_step($1, $2, 'second', saved_before => 1)", cl)
	assert.Equal(t, []string{"first done", "second done"}, c.steps(cl))
	assert.True(t, c.is("count(*) = 2 FROM get_steps($1, $2)", cl.ID, cl.Epoch))
}

func TestG13OnlyTheTransactionThatSavesAStepSetsItsResult(t *testing.T) {
	c := start(t)
	cl := c.running()
	c.do(fill("SELECT save_step(:id, :epoch, 's'); SELECT set_step_results('{:id}', '{s}', '{1}')", cl))
	assert.Equal(t, badInput, c.outcome(fill("SELECT save_step(:id, :epoch, 't'); SELECT set_step_results('{:id}', '{s}', '{2}')", cl)))
	assert.Equal(t, []string{"s done 1"}, c.steps(cl))
}

func TestAStepsKeyIsTheSameInEveryAttemptAndNowhereElse(t *testing.T) {
	c := start(t)
	key := func(cl claim, name string) string {
		return get[string](c, "SELECT step_key($1, $2, $3)::uuid::text", cl.ID, cl.Epoch, name)
	}
	cl := c.running()
	first := key(cl, "charge")
	c.do("SELECT cancel_job($1), retry_job($1)", cl.ID)
	cl = c.claim(cl.ID)
	assert.Equal(t, first, key(cl, "charge"))
	assert.NotEqual(t, first, key(cl, "refund"))
	assert.NotEqual(t, first, key(c.running(), "charge"))
}

func TestABatchSavesTheStepOfEachAcceptedClaim(t *testing.T) {
	c := start(t)
	stale, repeated, live := c.running(), c.running(), c.running()
	c.expire(stale.ID)
	c.save(repeated, "b")
	const call = "SELECT verdict || ' ' || (lease_until IS NOT NULL) FROM save_steps($1, $2, '{a,b,c}', '{1,2,3}')"
	epochs := []int64{stale.Epoch, repeated.Epoch, live.Epoch}
	assert.Equal(t, []string{"expired false", "saved false", "accepted true"}, list[string](c, call, []int64{stale.ID, repeated.ID, live.ID}, epochs))
	assert.Equal(t, []string{"2 b", "3 c 3"}, list[string](c, "SELECT concat_ws(' ', job_id, step, result) FROM steps ORDER BY job_id"))

	assert.Equal(t, badInput, c.outcome(call, []int64{stale.ID, live.ID, live.ID}, epochs))
	assert.Equal(t, badInput, c.outcome(call, []int64{live.ID}, epochs[2:]))
	assert.Empty(t, list[string](c, "SELECT verdict FROM save_steps('{}', '{}', '{}')"))
}

func TestSavingAStepRenewsTheLease(t *testing.T) {
	c := start(t)
	for _, before := range []write{check, renew} { // in the line, and hidden from it
		cl := c.running()
		c.expect("accepted", before, cl)
		since := c.clock()
		assert.True(t, c.is("save_step($1, $2, 's') >= $3::timestamptz + '1 h'", cl.ID, cl.Epoch, since))
		assert.True(t, c.is("lease_until >= $2::timestamptz + '1 h' AND (hidden_until <> lease_until) IS NOT TRUE FROM live_job WHERE id = $1", cl.ID, since))
	}
}

func TestMaxAttemptsCountsTheFailuresSinceTheLastStep(t *testing.T) {
	c := start(t)
	cl := c.running("max_attempts => 2")
	for _, name := range []string{"a", "b", "c"} {
		c.expect("accepted", fail, cl)
		cl = c.claim(cl.ID)
		c.save(cl, name)
	}
	c.expect("accepted", fail, cl)
	c.expect("accepted", fail, c.claim(cl.ID))
	assert.Equal(t, "failed 2", c.job(cl.ID, "state, attempt"))
}

func TestARetryResumesAfterTheSavedStepsUnlessItForgetsThem(t *testing.T) {
	c := start(t)
	for _, stop := range []write{"SELECT 'accepted' FROM fail_job($1, $2, 'boom', permanent => true)", fail, nap} {
		cl := c.running()
		c.save(cl, "z")
		c.save(cl, "a")
		c.expect("accepted", stop, cl)
		require.True(t, c.is("retry_job($1)", cl.ID))
		cl = c.claim(cl.ID)
		assert.Equal(t, []string{"z done", "a done"}, c.steps(cl))
		assert.Equal(t, stepSaved, c.outcome("SELECT save_step($1, $2, 'z')", cl.ID, cl.Epoch))

		c.expect("accepted", stop, cl)
		require.True(t, c.is("retry_job($1, keep_checkpoint => false)", cl.ID))
		assert.True(t, c.is("steps = 0 FROM claim_job('w', job_id => $1)", cl.ID))
		assert.True(t, c.is("count(*) = 0 FROM (SELECT job_id FROM steps UNION ALL SELECT job_id FROM job_wait) s WHERE job_id = $1", cl.ID))
	}
}

func TestAJobHasAtMostTenThousandStepsAndUnreadSignals(t *testing.T) {
	c := start(t)
	cl := c.running()
	c.do(`INSERT INTO saved_step SELECT 1, now(), n, n, 'done' FROM generate_series(1, 9999) n; UPDATE live_job SET steps = 9999;
		INSERT INTO unread_signal (job_id, sent_at, signal) SELECT 1, now(), 'other' FROM generate_series(1, 9999)`)
	c.expect("accepted", step, cl)
	for _, w := range []write{step, nap, listen, gather} {
		c.expect(overLimit, w, cl)
	}
	c.expect("full", stepMany, cl)
	assert.ErrorContains(t, c.try(string(step), cl.ID, cl.Epoch), "the limit of 10000 steps")

	require.True(t, c.is("send_signal(1, 'go')"))
	assert.ErrorContains(t, c.try("SELECT send_signal(1, 'go')"), "the limit of 10000 unread signals (SQLSTATE 54000)")
	c.expect("accepted", finish, cl)
}

func TestWorkflowCallsNameABadArgument(t *testing.T) {
	c := start(t)
	cl := c.running()
	for call, argument := range map[string]string{
		"save_step(:id, :epoch, '')":                        "step",
		"save_step(:id, :epoch, NULL)":                      "step",
		"save_steps('{:id}', '{:epoch}', '{NULL}')":         "step of job 1",
		"save_steps('{:id}', '{:epoch}', NULL)":             "steps",
		"get_steps(NULL, :epoch)":                           "job_id",
		"get_steps(:id, NULL)":                              "epoch",
		"await_timer(:id, :epoch, 's', NULL)":               "duration",
		"await_timer(:id, :epoch, 's', '-1 s')":             "duration",
		"await_signal(:id, :epoch, 's', NULL)":              "signal",
		"await_signal(:id, :epoch, 's', 'go', '-1 s')":      "timeout",
		"await_children(:id, :epoch, '')":                   "step",
		"send_signal(NULL, 'go')":                           "job_id",
		"send_signal(:id, '')":                              "signal",
		"send_signal(:id, 'go', unique_key => '')":          "unique_key",
		"get_progress(NULL)":                                "job_id",
		"expire_wait(NULL)":                                 "job_id",
		"enqueue_job('k', parent_id => 99)":                 "parent_id",
		"enqueue_job('k', parent_id => lastval() + 1)":      "parent_id",
		`enqueue_jobs('[{"kind": "k", "parent_id": "x"}]')`: "parent_id",
	} {
		refusal := pgError(c.try(fill("SELECT "+call, cl)))
		assert.Equal(t, badInput, refusal.Code, call)
		assert.Contains(t, refusal.Message, argument, call)
	}
}

func TestPruningAJobTakesAllOfItsWorkflow(t *testing.T) {
	c := start(t)
	c.do("CREATE PUBLICATION everything FOR ALL TABLES; SELECT set_retention('default', 'cancelled', '0')")
	parent := c.running()
	c.save(parent, "first")
	c.do("SELECT send_signal($1, 'other', unique_key => 'k')", parent.ID)
	c.child(parent, "queue => 'kids'")
	c.expect("accepted", gather, parent)
	late := c.another()
	late.do("BEGIN; SELECT send_signal(1, 'late', unique_key => 'late')")
	c.do("SELECT cancel_job($1)", parent.ID)

	c.maintain()
	assert.Equal(t, "cancelled", c.job(parent.ID, "state"), "a parent stays as long as its child")
	c.do("SELECT set_retention('kids', 'cancelled', '0')")
	c.maintain()
	c.maintain()
	require.True(t, c.is("count(*) = 0 FROM jobs"))
	late.do("COMMIT")
	c.maintain()
	for _, table := range []string{"saved_step", "job_wait", "unread_signal", "signal_key", "child_job", "child_count", "notice"} {
		assert.True(t, c.is("count(*) = 0 FROM "+table), table)
	}
}

func TestG13AJobThatHasLostStepsToPruningCannotBeRetried(t *testing.T) {
	c := start(t)
	cl := c.running()
	c.do("INSERT INTO saved_step SELECT 1, now(), n, n, 'done' FROM generate_series(1, 2500) n")
	c.do("SELECT cancel_job($1), set_retention('default', 'cancelled', '0')", cl.ID)
	old := c.another()
	old.do("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")

	for range 2 { // for its past claim, and then some steps
		c.do(outOfTime + "(SELECT count(*) FROM maintain())")
	}
	require.True(t, c.is("count(*) = 1500 FROM steps"))
	assert.Equal(t, "40001", old.outcome("SELECT retry_job(1)"))
	assert.False(t, c.is("retry_job(1)"))

	c.maintain()
	assert.True(t, c.is("count(*) = 0 FROM (SELECT FROM jobs UNION ALL SELECT FROM saved_step UNION ALL SELECT FROM half_pruned_job) r"))
}
