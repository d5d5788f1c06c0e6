package dashboard_test

import (
	"net/url"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/localpg"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs/dashboard"
)

// skipAnHour moves the page's clock.
func (b browser) skipAnHour() {
	b.t.Helper()
	b.eval(`(now => Date.now = () => now() + 3600000)(Date.now)`)
}

// awaitFresh waits for the notice of old figures to go. One slow answer is enough to bring it.
func (b browser) awaitFresh() {
	b.t.Helper()
	b.await(`document.getElementById("stale").hidden`)
}

func TestFiguresAreFreshOrMarkedWithTheirAge(t *testing.T) {
	t.Parallel()
	s, b := newSite(t), newBrowser(t)
	s.enqueue("'a'")
	const pause = `[aria-label="Pause default"]`
	point := func(x, y float64) { b.do(chromedp.MouseEvent("mouseMoved", x, y)) }

	for _, c := range []struct {
		why        string
		hold, free func()
	}{
		{"while you point at a button", func() { point(b.place(pause)) }, func() { point(0, 0) }},
		{"while text is selected", func() { b.eval(`getSelection().selectAllChildren(document.querySelector("h1"))`) }, func() { b.eval("getSelection().empty()") }},
		{"Refreshing is off", func() { b.eval(`document.querySelector("#refresh input").click()`) }, func() { b.eval(`document.querySelector("#refresh input").click()`) }},
	} {
		b.open(s.url)
		c.hold()
		b.awaitText("#stale", c.why)
		s.enqueue("'a', queue => 'x: " + c.why + "'")
		b.skipAnHour()
		b.awaitText("#stale", " min old.")
		assert.NotContains(t, b.text(".queues"), c.why)
		c.free()
		b.awaitText(".queues", c.why)
		b.awaitFresh()
	}

	t.Log("a list does not refresh, and says how old it is")
	b.open(s.url + "jobs").skipAnHour()
	b.awaitText("#stale", " min old.")

	t.Log("on a phone, a finger that has left a button does not hold the page")
	b.do(smallPhone)
	question := b.open(s.url).answer(false)
	b.do(chromedp.TapXY(b.place(pause)))
	require.Contains(t, <-question, "Pause default?")
	s.enqueue("'a', queue => 'after the tap'")
	b.awaitText(".queues", "after the tap")
}

func TestAnOutageStaysInViewAndThePagesRecover(t *testing.T) {
	t.Parallel()
	server, b := testdb.OwnServer(t, localpg.Options{}), newBrowser(t)
	pool := testdb.Open(t, server.URL())
	s := site{t: t, pool: pool}.serve(pool, dashboard.Config{})
	s.sql("SELECT count(fenceq.enqueue_job('a', queue => 'q' || i)) FROM generate_series(1, 90) i")
	b.open(s.url).eval("scrollTo(0, 1000)")

	server.Shutdown()
	b.awaitText("#stale", "The database cannot be reached.")
	assert.Contains(t, b.text("#stale"), "These figures are")
	assert.True(t, b.inView("#stale"))
	assert.Len(t, b.texts(".queues tbody tr"), 90)
	reloaded := b.newTab(s.url)
	assert.Contains(t, reloaded.text("main"), "The database cannot be reached.")

	require.NoError(t, server.Restart(t.Context()))
	pool.Reset()
	s.enqueue("'a', queue => 'recovered'")
	for _, tab := range []browser{b, reloaded} {
		tab.awaitText(".queues", "recovered")
		tab.awaitFresh()
		assert.Empty(t, tab.text("#problem"))
		assert.Equal(t, "Overview", tab.text("[aria-current=page]"))
	}
	assert.Equal(t, "1000", b.eval("scrollY"))
}

func TestCredentialsInTheAddressBreakNothing(t *testing.T) {
	t.Parallel()
	s, b := newSite(t), newBrowser(t)
	s.enqueue("'a'")
	s, _ = s.command([]string{"DATABASE_URL=" + s.pool.Config().ConnString(), "FENCEQ_UI_USER=ada", "FENCEQ_UI_PASSWORD=sesame"}, "ui")
	address, err := url.Parse(s.url)
	require.NoError(t, err)
	address.User = url.UserPassword("ada", "sesame")

	b.open(address.String())
	s.enqueue("'a', queue => 'arrived'")
	b.awaitText(".queues", "arrived")
	assert.Contains(t, b.confirm(`[aria-label="Pause default"]`), "Pause default?")
	assert.Equal(t, "The queue default was paused.", b.text("#outcome p"))
}

func TestARefreshKeepsTheFocusOnItsOwnRowsButton(t *testing.T) {
	t.Parallel()
	s, b := newSite(t), newBrowser(t)
	s.enqueue("'a', queue => 'b'")
	s.enqueue("'a', queue => 'c'")
	b.open(s.url).focus(`[aria-label="Pause c"]`)
	s.enqueue("'a', queue => 'arrived'")
	b.awaitText(".queues", "arrived")
	assert.Equal(t, "Pause c", b.eval("document.activeElement.ariaLabel"))
}

func TestARefreshDoesNotSwallowAClick(t *testing.T) {
	t.Parallel()
	s, b := newSite(t), newBrowser(t)
	s.enqueue("'a'")
	x, y := b.open(s.url).place("a[title=default]")
	b.do(chromedp.MouseEvent("mousePressed", x, y, chromedp.ButtonLeft, chromedp.ClickCount(1)))
	b.eval(`document.getElementById("content").dataset.old = "yes"`)
	b.await(`document.dispatchEvent(new Event("visibilitychange")) &&
		(document.getElementById("stale-why").textContent !== "" || !document.getElementById("content").dataset.old)`)
	require.Contains(t, b.text("#stale"), "while you press")
	b.follow(chromedp.MouseEvent("mouseReleased", x, y, chromedp.ButtonLeft, chromedp.ClickCount(1)))
	assert.Equal(t, "Queue default · fenceq", b.eval("document.title"))
}
