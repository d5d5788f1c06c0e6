package dashboard_test

import (
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMainPathsInABrowser(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	b := newBrowser(t)
	console := chromedp.Console(b.ctx)
	id := s.drive(s.enqueue(`'invoice', jsonb_build_object('n', 9007199254740993, 'html', '<img src=x>', 'long', repeat('w', 300))`), failForGood)
	s.sql("SELECT fenceq.set_schedule(repeat('w', 200), repeat('w', 200), every => '1 h')")

	t.Log("from the overview to a dead letter, which is retried")
	b.do(chromedp.EmulateViewport(1200, 800), chromedp.Navigate(s.url))
	b.click(".totals .failed")
	assert.Equal(t, "Dead letters", b.text("h1"))
	b.click(".groups td.main a")
	b.click("td.main a")
	assert.Contains(t, b.text(".timeline"), "secret error")
	assert.Contains(t, b.text("main"), `"n": 9007199254740993`)
	assert.Contains(t, b.text("main"), "<img src=x>")
	b.click("button[value=retry]")
	assert.Equal(t, "Job "+id+" was queued to run.", b.text("[role=status]"))
	assert.Equal(t, "pending", s.state(id))
	assert.Equal(t, s.url+"job?id="+id, b.eval("location.href"))

	t.Log("by keyboard to the job, whose cancel asks first")
	b.do(chromedp.Navigate(s.url), chromedp.KeyEvent(kb.Tab))
	assert.Equal(t, "Skip to content", b.text(":focus"))
	b.follow(chromedp.KeyEvent("/" + kb.Backspace + "#" + id + kb.Enter)) // chromedp types the / even if the page takes the key
	b.focus("#by-id td.main a")
	b.follow(chromedp.KeyEvent(kb.Enter))
	require.Contains(t, b.text("h1"), "#"+id)
	question := b.answer(false)
	b.focus("button[value=cancel]")
	b.do(chromedp.KeyEvent(kb.Enter))
	assert.Contains(t, <-question, "Cancel this job?")
	assert.Equal(t, "due", b.text("#state"))
	assert.Equal(t, "pending", s.state(id))
	b.answer(true)
	b.follow(chromedp.KeyEvent(kb.Enter))
	assert.Equal(t, "cancelled", b.text("#state"))

	t.Log("on a phone, in the dark")
	const background = "getComputedStyle(document.body).backgroundColor"
	light := b.eval(background)
	b.setScheme("dark")
	b.do(chromedp.EmulateViewport(360, 700))
	s.enqueue("repeat('w', 200), queue => repeat('w', 200)")
	workflow, _ := s.suspendedWorkflow()
	for _, path := range []string{"job?id=" + id, "job?id=" + workflow, "jobs", "schedules", ""} {
		b.do(chromedp.Navigate(s.url + path))
		assert.Equal(t, "360", b.eval("document.documentElement.scrollWidth"), "%q must not scroll sideways", path)
	}
	assert.NotEqual(t, light, b.eval(background))

	t.Log("the overview refreshes by itself, and keeps the focus")
	b.do(chromedp.MouseEvent("mouseMoved", 0, 0))
	b.focus(".queues tbody th a")
	s.enqueue("'a', queue => 'arrived'")
	b.awaitText(".queues", "arrived")
	assert.Equal(t, "default", b.text(":focus"))

	// A breach of the content security policy, a missing file or a script's error would show here.
	b.eval(`console.log("the end")`)
	for message, err := range console {
		require.NoError(t, err)
		require.Equal(t, "the end", message.Text)
		break
	}
}
