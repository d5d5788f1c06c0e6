package dashboard_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// suspendedWorkflow has two steps and four children, and waits for a signal. Its text is markup.
func (s site) suspendedWorkflow() (id, child string) {
	id = s.enqueue("'order'")
	claim := id + ", " + s.claim(id, "worker")
	s.sql("SELECT fenceq.save_step(" + claim + `, '<i>reserve', '{"secret": "</pre><i>", "n": 9007199254740993}')`)
	s.sql("SELECT fenceq.await_signal(" + claim + ", 'review', 'reviewed', '0')")
	addChild := func() string { return s.enqueue("'parcel', parent_id => " + id) }
	s.drive(addChild(), "finish_job(@)")
	s.drive(addChild(), "finish_job(@)")
	s.drive(addChild(), failForGood)
	child = addChild()
	s.sql("SELECT fenceq.await_signal(" + claim + ", '<i>approval', '<i>approved', '3 days')")
	return id, child
}

func TestAWorkflowsPageShowsItsStepsWaitAndChildren(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	id, child := s.suspendedWorkflow()
	deadline := s.sql("SELECT to_char(until AT TIME ZONE 'UTC', 'YYYY-MM-DD HH24:MI:SS') FROM fenceq.explain_job(" + id + ")")

	reader, monitor := s.as("reader").get("job?id="+id), s.as("monitor").get("job?id="+id)
	for _, page := range []reply{reader, monitor} {
		assert.Contains(t, page.text, "Waiting in step '<i>approval' for the signal '<i>approved'. The wait runs out at "+deadline)
		assert.Contains(t, page.text, "3 of 4 ended 2 done 1 failed 1 unfinished")
		assert.Regexp(t, "Steps 1 <i>reserve done .* 2 review timed out .* Now waiting in step .* Timeline worker suspended", page.text)
		assert.NotContains(t, page.html, "<i>")
		assert.NotRegexp(t, "Due|Parent|Only the latest", page.text)
	}
	assert.Contains(t, reader.text, `{"n": 9007199254740993, "secret": "</pre><i>"}`)
	assert.NotContains(t, monitor.html, "secret")

	page := s.get("job?id=" + child)
	assert.Equal(t, []string{"job?id=" + id}, page.all(`<dt>Parent</dt><dd><a href="([^"]*)"`))
	assert.NotRegexp(t, "Steps|Children", page.text)

	s.expect(http.StatusOK, "4 of 4 ended", "job?id="+id, "do=cancel&id="+id)
	s.expect(http.StatusConflict, "Its parent, job "+id+", is cancelled.", "job?id="+child, "do=retry&id="+child)
}

func TestAWorkflowsStepsAndChildrenAreOnTheFirstScreen(t *testing.T) {
	t.Parallel()
	s, b := newSite(t), newBrowser(t)
	id, child := s.suspendedWorkflow()
	assert.Regexp(t, "waiting 0 of 20 started ", b.open(s.url+"jobs?kind=order").text("tbody"), "the end of its wait is not when it is due")

	b.click("td.main a")
	assert.Equal(t, []string{"<i>reserve", "review", "Now"}, b.texts("#steps b"))
	assert.Equal(t, []string{"failed", "due", "done", "done"}, b.texts(".children .badge"))
	assert.True(t, b.inView("#steps"))
	assert.True(t, b.inView("#children"))

	s.drive(child, "finish_job(@)")
	b.awaitText("#children", "4 of 4 ended")
	b.click("#children a.done")
	assert.Len(t, b.texts("td.main"), 3)
	assert.Equal(t, id, b.text(".chip code"))
}

func TestAWorkflowsPageStaysSmall(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	id := s.enqueue("'long'")
	s.sql(`INSERT INTO fenceq.saved_step (job_id, saved_at, position, step, status, result)
	       SELECT ` + id + `, now(), n, 'step ' || n, 'done', to_jsonb(repeat('é', CASE WHEN n > 9997 THEN 500000 ELSE 1 END))
	       FROM generate_series(1, 10000) n RETURNING 1`)

	page := s.get("job?id=" + id)
	steps := page.all(`<b>step (\d+)</b>`)
	require.Len(t, steps, 50)
	assert.Equal(t, []string{"9951", "10000"}, []string{steps[0], steps[49]})
	assert.Contains(t, page.text, "Only the latest are shown. The view fenceq.steps has them all.")
	assert.Len(t, page.all(`(é{499}…)`), 3)
	assert.Less(t, len(page.html), 50_000)
}
