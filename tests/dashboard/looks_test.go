package dashboard_test

import (
	_ "embed"
	"flag"
	"os"
	"path/filepath"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/localpg"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs/dashboard"
)

//go:embed testdata/shop.sql
var shop string

// docs/dashboard.png is the top of overview-light.png.
var screenshots = flag.String("screenshots", "", "a folder in which to save a picture of each page")

func (b browser) screenshot(name string) {
	b.t.Helper()
	if *screenshots == "" {
		return
	}
	png, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
	require.NoError(b.t, err)
	require.NoError(b.t, os.WriteFile(filepath.Join(*screenshots, name+".png"), png, 0o600))
}

// spilling finds the elements whose content is wider than they are, and is not cut off with an ellipsis.
const spilling = `[document.documentElement, ...document.querySelectorAll(".bar *, main *:not(svg, svg *, input, select, .unseen)")]
	.filter(e => e.clientWidth > 0 && e.scrollWidth > e.clientWidth + 1 && getComputedStyle(e).textOverflow !== "ellipsis")
	.map(e => e.outerHTML.slice(0, 80))`

func TestEveryPageFitsALaptopAndASmallPhone(t *testing.T) {
	t.Parallel()
	b := newBrowser(t)
	pool := testdb.Open(t, testdb.OwnServer(t, localpg.Options{}).URL()) // or the pictures would name a test's database
	s := site{t: t, pool: pool}.serve(pool, dashboard.Config{})
	testdb.Exec(t, pool, shop)
	check := func(name string) {
		require.Empty(t, b.text("#problem"), name)
		assert.Empty(t, b.eval(spilling), name)
		b.screenshot(name)
	}
	for _, look := range []struct {
		name, scheme string
		screen       chromedp.Action[chromedp.Void]
	}{
		{"light", "light", chromedp.EmulateViewport(1200, 600, chromedp.EmulateScale(1.5))},
		{"dark", "dark", chromedp.EmulateViewport(1010, 600)},
		{"phone", "light", smallPhone},
	} {
		b.setScheme(look.scheme)
		b.do(look.screen)
		for _, page := range [][2]string{
			{"overview", ""}, {"queue", "queue?name=billing"}, {"paused", "queue?name=exports"}, {"jobs", "jobs?queue=shipping"},
			{"workflow", "job?id=1"}, {"delivery", "job?id=2"}, {"search", "search?q=48213"}, {"dead-letters", "dead-letters"},
			{"group", "jobs?state=failed&kind=refund&error=order+%23+has+no+payment"}, {"uncertain", "jobs?state=uncertain"},
			{"workers", "workers"}, {"schedules", "schedules"},
		} {
			b.open(s.url + page[1])
			check(page[0] + "-" + look.name)
		}
	}

	b.open(s.url + "jobs?state=uncertain")
	s.sql("SELECT fenceq.resolve_delivery(2, false)")
	b.confirm("button[value=resend]")
	check("refusal-phone")
	b.open(s.url + "dead-letters").confirm("button[value=retry]")
	check("bulk-phone")
}

func TestThirtyQueuesFitAScreenWithTheTroubledOnesFirst(t *testing.T) {
	t.Parallel()
	s, b := newSite(t), newBrowser(t)
	s.sql("SELECT count(fenceq.enqueue_job('a', queue => 'queue-' || i, delay => '1 h')) FROM generate_series(11, 40) i")
	s.drive(s.enqueue("'a', queue => 'queue-20'"), failForGood)
	s.enqueue("'a', queue => 'queue-30', run_at => now() - interval '5 min'")
	s.enqueue("'a', queue => 'queue-39', run_at => now() - interval '1 h'")

	b.open(s.url).screenshot("thirty")
	names := b.texts(".queues tbody th")
	require.Len(t, names, 30)
	assert.Equal(t, []string{"queue-39 backed up", "queue-30 backed up", "queue-20 dead letters", "queue-11"}, names[:4])
	assert.True(t, b.inView(".queues"))

	t.Log("on a smaller screen, a pause names its queue and keeps the reader's place")
	b.do(chromedp.EmulateViewport(1200, 400))
	const pause = `[aria-label="Pause queue-38"]`
	b.place(pause)
	scrolled := b.eval("scrollY")
	require.NotEqual(t, "0", scrolled)
	assert.Contains(t, b.confirm(pause), "Pause queue-38?")
	assert.Equal(t, "The queue queue-38 was paused.", b.text("#outcome p"))
	assert.True(t, b.inView("#outcome"))
	assert.Equal(t, scrolled, b.eval("scrollY"))

	s.sql("SELECT fenceq.set_queue_limits('queue-38', max_starts => 1, per => '1 h')")
	b.click("a[title=queue-38]")
	assert.Equal(t, "Limits: 1 start in 1 h", b.text(".heading p"))
	assert.Equal(t, "queue-38 paused", b.text("h1"))
	assert.Contains(t, b.text("#actions"), "paused the queue")
}
