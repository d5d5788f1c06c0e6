package contract

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const movedOn = "QF005"

// A button is an operator's call on job $1 with revision $2, and a way to make a job that it works on.
type button struct {
	call string
	job  func(*client) int64
}

var buttons = map[string]button{
	"cancel_job":       {"cancel_jobs(ARRAY[$1::bigint], ARRAY[$2]) <> '{}'", func(c *client) int64 { return c.enqueue() }},
	"update_job":       {"update_job($1, priority => 1, revision => $2)", func(c *client) int64 { return c.enqueue() }},
	"expire_lease":     {"expire_lease($1, $2)", func(c *client) int64 { return c.running().ID }},
	"expire_wait":      {"expire_wait($1, $2)", func(c *client) int64 { return c.after(nap) }},
	"resolve_delivery": {"resolve_delivery($1, false, $2)", func(c *client) int64 { return c.after(hold) }},
	"retry_job":        {"retry_job($1, revision => $2)", func(c *client) int64 { return c.failed("boom") }},
	"dismiss_job":      {"dismiss_job($1, $2)", func(c *client) int64 { return c.failed("boom") }},
	"delete_job":       {"delete_job($1, $2)", func(c *client) int64 { return c.failed("boom") }},
}

// after adds a job whose claim has made that write.
func (c *client) after(w write) int64 {
	cl := c.running()
	c.expect("accepted", w, cl)
	return cl.ID
}

func (c *client) revision(id int64) string { return c.job(id, "revision") }

// press returns true, false or the SQLSTATE.
func (c *client) press(name string, id int64, revision string) (answer string) {
	if err := c.conn.QueryRow(c.t.Context(), "SELECT ("+buttons[name].call+")::text", id, revision).Scan(&answer); err != nil {
		return pgError(err).Code
	}
	return answer
}

func TestAnActionNeedsTheJobsPresentRevision(t *testing.T) {
	c := start(t)
	for name, b := range buttons {
		id := b.job(c)
		before := c.job(id, "jobs")
		for _, wrong := range []string{"", "nonsense", c.revision(b.job(c))} {
			assert.Equal(t, movedOn, c.press(name, id, wrong), name)
		}
		assert.Equal(t, before, c.job(id, "jobs"), name)
		assert.Empty(t, c.actions(id), name)

		assert.Equal(t, "true", c.press(name, id, c.revision(id)), name)
		assert.Equal(t, []string{name}, c.actions(id))
		assert.Equal(t, "false", c.press(name, -1, "any"), "%s of an unknown job", name)
	}
}

func TestASecondTabIsRefusedThoughTheJobIsInTheSameStateAgain(t *testing.T) {
	c := start(t)
	for name, again := range map[string]write{
		"resolve_delivery": hold,
		"expire_lease":     renew,
		"expire_wait":      "SELECT 'accepted' FROM await_timer($1, $2, 'second nap', '1 h')",
		"retry_job":        "SELECT 'accepted' FROM fail_job($1, $2, 'boom', permanent => true)",
	} {
		id := buttons[name].job(c)
		state, seen := c.job(id, "state"), c.revision(id)
		require.Equal(t, "true", c.press(name, id, seen), name)
		c.expect("accepted", again, c.claim(id))
		require.Equal(t, state, c.job(id, "state"), name)
		assert.Equal(t, movedOn, c.press(name, id, seen), name)
	}
}

func TestARevisionChangesWithEachClaimAndMoveButNotWithProgress(t *testing.T) {
	c := start(t)
	cl := c.running()
	seen := c.revision(cl.ID)
	for _, w := range []write{renew, checkpoint, step, begin} {
		c.expect("accepted", w, cl)
	}
	c.do("SET timezone = 'Asia/Tokyo'; SET datestyle = 'German'; SET extra_float_digits = -9")
	assert.Equal(t, seen, c.revision(cl.ID))

	all := []string{seen}
	for _, change := range []string{
		"expire_lease($1); claim_job('w', lease => '1 h', job_id => $1)",
		"release_job(id, epoch) FROM live_job WHERE id = $1",
		"update_job($1, priority => 1)", "update_job($1, 'other')", "update_job($1, run_at => now() + '1 h')",
		"cancel_job($1)", "retry_job($1)", "cancel_job($1)",
	} {
		for call := range strings.SplitSeq(change, "; ") {
			c.do("SELECT "+call, cl.ID)
		}
		assert.NotContains(t, all, c.revision(cl.ID), change)
		all = append(all, c.revision(cl.ID))
	}
}

func TestARevisionIsCheckedAfterTheLock(t *testing.T) {
	c := start(t)
	tab := c.another()
	for name, b := range buttons {
		id := b.job(c)
		seen := c.revision(id)
		c.do("BEGIN")
		switch name {
		case "expire_lease":
			c.expire(id)
			c.claim(id)
		case "delete_job":
			require.True(t, c.is("dismiss_job($1)", id))
		default:
			require.Equal(t, "true", c.press(name, id, seen))
		}
		answer := c.blocked(tab, func() string { return tab.press(name, id, seen) })
		c.do("COMMIT")
		assert.Equal(t, movedOn, <-answer, name)
	}

	id := c.failed("boom")
	seen := c.revision(id)
	c.do("BEGIN")
	require.True(t, c.is("dismiss_job($1)", id))
	answer := c.blocked(tab, func() string { return tab.press("retry_job", id, seen) })
	c.do("COMMIT")
	assert.Equal(t, movedOn, <-answer, "a retry behind a dismissal")
}

func TestCancelJobsCancelsNoneIfOneHasMovedOn(t *testing.T) {
	c := start(t)
	ids := []int64{c.enqueue(), c.enqueue()}
	first, second := c.revision(ids[0]), c.revision(ids[1])
	c.claim(ids[1])
	const cancel = "SELECT cancel_jobs($1, $2)"
	err := pgError(c.try(cancel, ids, []string{first, second}))
	assert.Equal(t, movedOn, err.Code)
	assert.Contains(t, err.Message, "job 2 has moved on since that revision, and is running now")
	assert.Equal(t, "22023", pgError(c.try(cancel, ids, []string{first})).Code)
	assert.Equal(t, ids, get[[]int64](c, cancel, ids, []*string{&first, nil}), "NULL is any revision")
}

func TestTakingARunningJobAwayIsAnnouncedAtCommit(t *testing.T) {
	c := start(t)
	worker := c.another()
	parent, evicted, quiet := c.running(), c.running(), c.running()
	c.running("parent_id => 1")
	pending := c.enqueue()
	worker.do("LISTEN fenceq; LISTEN fenceq_revoked")

	c.do("BEGIN; SELECT cancel_job(1); ROLLBACK")
	c.do("SELECT cancel_job($1)", pending)
	assert.Empty(t, worker.heard())
	c.do("SELECT cancel_job($1)", parent.ID)
	assert.Equal(t, []string{"1", "4"}, worker.heard(), "the job and its running child")
	c.expire(evicted.ID)
	assert.Equal(t, []string{"2"}, worker.heard())
	c.do("SET fenceq.notify = off")
	c.do("SELECT cancel_job($1)", quiet.ID)
	assert.Empty(t, worker.heard())
}
