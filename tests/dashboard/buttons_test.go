package dashboard_test

import (
	"net/http"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestASecondTabsButtonIsRefusedOnceTheJobHasMovedOn(t *testing.T) {
	t.Parallel()
	s, b := newSite(t).signedIn("ada"), newBrowser(t)
	for _, c := range []struct {
		verb, end, state, did string // end is how each attempt ends
		asks                  bool
	}{
		{"resend", holdInDoubt, "uncertain", "had the delivery sent again", true},
		{"expire", "", "running", "expired the lease", true},
		{"retry", failForGood, "failed", "queued the job to run", false},
	} {
		button := "button[value=" + c.verb + "]"
		press := func(tab browser) {
			if c.asks {
				tab.confirm(button)
			} else {
				tab.click(button)
			}
		}
		id := s.drive(s.enqueue("'"+c.verb+"'"), c.end)
		list, page := b.newTab(s.url+"jobs?kind="+c.verb), b.newTab(s.url+"job?id="+id)
		press(b.open(s.url + "job?id=" + id))
		s.drive(id, c.end)
		revision := s.sql("SELECT revision FROM fenceq.get_job(" + id + ")")

		// A refresh leaves a button that looks the same, so it must stay the button for the earlier attempt.
		page.awaitText("#timeline", c.did)
		page.await(`document.querySelector("[name=revision]").value === "` + revision + `"`)
		for _, stale := range []browser{list, page} {
			press(stale)
			assert.Contains(t, stale.text(".refusal"), "it has moved on since you saw it, and is "+c.state+" now")
			assert.Contains(t, stale.text(".refusal"), "ada "+c.did)
			assert.Equal(t, revision, s.sql("SELECT revision FROM fenceq.get_job("+id+")"))
		}
		assert.Equal(t, "1", s.sql("SELECT count(*) FROM fenceq.operator_actions WHERE job_id = "+id))

		press(page) // the refusal came with the job as it is now
		assert.Contains(t, page.text("#outcome"), "Job "+id+" was")
	}
}

func TestADoubleClickOnARowRetriesOneJob(t *testing.T) {
	t.Parallel()
	s, b := newSite(t), newBrowser(t)
	for range 3 {
		s.drive(s.enqueue("'a'"), failForGood)
	}
	x, y := b.open(s.url + "jobs?state=failed").place("td button[value=retry]")
	b.follow(chromedp.MouseClickXY(x, y))
	nextX, nextY := b.place("td button[value=retry]")
	require.Equal(t, []float64{x, y}, []float64{nextX, nextY}, "the next row's button has taken the place")

	b.eval(`addEventListener("submit", event => { window.posted ||= !event.defaultPrevented; event.preventDefault() })`)
	b.do(chromedp.MouseClickXY(x, y, chromedp.ClickCount(2)))
	assert.Equal(t, "undefined", b.eval("window.posted"))
	assert.Equal(t, "2", s.sql("SELECT failed FROM fenceq.queues"))
	b.do(chromedp.MouseClickXY(x, y))
	assert.Equal(t, "true", b.eval("window.posted"), "a click of its own still counts")
}

func TestACancelCountsTheDependentsAndARetryBringsThemBack(t *testing.T) {
	t.Parallel()
	s, b := newSite(t), newBrowser(t)
	id := s.enqueue("'first'")
	s.sql("SELECT count(fenceq.enqueue_job('then', depends_on => '{" + id + "}')) FROM generate_series(1, 25)")
	dependents := func() string {
		return s.sql("SELECT string_agg(DISTINCT state, ' ') FROM fenceq.jobs WHERE kind = 'then'")
	}

	t.Log("on the job's page")
	b.open(s.url + "job?id=" + id)
	assert.Contains(t, b.confirm("button[value=cancel]"), "That also cancels 25 dependent jobs.")
	assert.Equal(t, "cancelled", dependents())
	assert.Equal(t, "Retry with 25 dependents", b.text("button[value=retry-with-dependents]"))
	b.click("button[value=retry-with-dependents]")
	assert.Equal(t, "waiting", dependents())

	t.Log("in a list, which has not counted them")
	b.open(s.url + "jobs?kind=first").confirm("button[value=cancel]")
	assert.Contains(t, b.text(".refusal"), "that would also cancel 25 dependent jobs")
	assert.Equal(t, "waiting", dependents())
	b.click(".refusal button")
	assert.Equal(t, "cancelled", dependents())
	b.click("button[value=retry]")
	assert.Equal(t, "Bring back 25 cancelled dependents", b.text("button[value=retry-dependents]"))
	b.click("button[value=retry-dependents]")
	assert.Equal(t, "waiting", dependents())
}

func TestARetrySaysWithItsDependentsOnlyIfTheyCameBack(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	id := s.enqueue("'first'")
	s.enqueue("'then', unique_key => 'k', depends_on => '{" + id + "}'")
	s.sql("SELECT fenceq.cancel_job(" + id + ")")
	rival := s.enqueue("'then', unique_key => 'k'")
	s.expect(http.StatusOK, "Job "+id+" was queued to run.", "jobs", "do=retry-with-dependents&id="+id)

	s.sql("SELECT fenceq.cancel_jobs('{" + id + "," + rival + "}')")
	s.expect(http.StatusOK, "Job "+id+" was queued to run with its dependents.", "jobs", "do=retry-with-dependents&id="+id)
}

func TestTheTimelineSaysWhoDidWhat(t *testing.T) {
	t.Parallel()
	s, b := newSite(t), newBrowser(t)
	id := s.drive(s.enqueue("'a'"), "")
	b.open(s.signedIn("ada").url + "job?id=" + id).confirm("button[value=expire]")
	claim := id + ", " + s.claim(id, "successor")
	key := s.sql("SELECT idempotency_key FROM fenceq.begin_delivery(" + claim + ")")
	s.sql("SELECT fenceq.hold_delivery(" + claim + ", 'no answer')")

	b.open(s.url + "job?id=" + id)
	assert.Contains(t, b.text("#why"), "Ask the receiver for the idempotency key "+key)
	b.confirm("button[value=delivered]")
	role := s.sql("SELECT current_user")
	assert.Regexp(t, "worker expired .* ada expired the lease .* As role "+role+" .* successor held .* Role "+role+" marked the delivery as arrived",
		b.text("#timeline"))
	assert.NotContains(t, b.text("main"), "the worker died")
}

func TestAnOperatorOfOneQueueGetsOnlyTheButtonsThatWork(t *testing.T) {
	t.Parallel()
	s, b := newSite(t), newBrowser(t)
	ids := map[string]string{}
	for _, queue := range []string{"mine", "theirs"} {
		ids[queue] = s.drive(s.enqueue("'a', queue => '"+queue+"'"), failForGood)
		s.sql("SELECT fenceq.set_schedule($1, 'a', every => '1 h', queue => $1)", queue)
	}
	s = s.as("operator", "mine")
	s.sql("SELECT fenceq.grant_access($1::text::regrole, 'monitor')", s.role)

	for _, path := range []string{"", "jobs", "jobs?state=failed", "dead-letters", "schedules"} {
		b.open(s.url + path)
		assert.Contains(t, b.text("tbody tr:has(button)"), "mine", path)
		assert.NotContains(t, b.text("tbody tr:has(button)"), "theirs", path)
		assert.Contains(t, b.text("tbody"), "theirs", path)
		assert.Empty(t, b.texts(".heading button"), path)
	}
	for _, path := range []string{"queue?name=theirs", "job?id=" + ids["theirs"]} {
		assert.Empty(t, b.open(s.url+path).texts("main button"), path)
	}
	b.open(s.url + "job?id=" + ids["mine"]).click("button[value=retry]")
	assert.Equal(t, "pending", s.state(ids["mine"]))
}
