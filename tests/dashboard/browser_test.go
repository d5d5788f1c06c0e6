package dashboard_test

import (
	"context"
	"fmt"
	"os"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

type browser struct {
	t   *testing.T
	ctx context.Context
}

func newBrowser(t *testing.T) browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(testdb.Need(t, "chromium")),
		chromedp.DisableGPU, chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.StartTimeout(patience))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	return browser{t, ctx}
}

func (b browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	require.NoError(b.t, chromedp.Do(b.ctx, steps...))
}

// follow does steps that lead to another page, and waits for that.
func (b browser) follow(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	_, err := chromedp.RunResponse(b.ctx, steps...)
	require.NoError(b.t, err)
}

func (b browser) eval(expression string) string {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+expression+")"))
	require.NoError(b.t, err)
	return value
}

func (b browser) text(selector string) string {
	b.t.Helper()
	return b.eval(fmt.Sprintf("document.querySelector(%q).textContent", selector))
}

func (b browser) await(condition string) {
	b.t.Helper()
	_, err := chromedp.Run(b.ctx, chromedp.Poll[bool](condition, chromedp.WithPollingMutation(), chromedp.WithPollingTimeout(patience)))
	require.NoError(b.t, err, condition)
}

// answer has the next dialog accepted or dismissed. The channel gets its question.
func (b browser) answer(accept bool) <-chan string {
	question := make(chan string, 1)
	dialogs := chromedp.Events(b.ctx, page.JavascriptDialogOpening)
	go func() {
		defer close(question)
		for dialog, err := range dialogs {
			if err == nil {
				_, err = chromedp.Call(b.ctx, page.HandleJavaScriptDialog, page.HandleJavaScriptDialogParams{Accept: accept})
				question <- fmt.Sprint(dialog.Message, err)
			}
			return
		}
	}()
	return question
}

// click aims at a place and not at a node, which a refresh could replace in between.
func (b browser) click(selector string) {
	b.t.Helper()
	at, err := chromedp.Run(b.ctx, chromedp.Evaluate[[]float64](fmt.Sprintf(
		"[document.querySelector(%q).getBoundingClientRect()].flatMap(r => [r.x + 5, r.y + 5])", selector)))
	require.NoError(b.t, err)
	b.follow(chromedp.MouseClickXY(at[0], at[1]))
}

func (b browser) focus(selector string) {
	b.t.Helper()
	b.eval(fmt.Sprintf("document.querySelector(%q).focus()", selector))
}

// One browser serves all the paths, because starting it costs more than they do.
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
	require.Contains(t, b.text("h1"), "#"+id)
	question := b.answer(false)
	b.focus("button[value=cancel]")
	b.do(chromedp.KeyEvent(kb.Enter))
	assert.Contains(t, <-question, "Cancel this job?")
	assert.Equal(t, "due", b.text("#state"))
	assert.Equal(t, "pending", s.state(id))
	b.answer(true)
	b.await(`!document.body.classList.contains("settling")`)
	b.follow(chromedp.KeyEvent(kb.Enter))
	assert.Equal(t, "cancelled", b.text("#state"))

	t.Log("on a phone, in the dark")
	const background = "getComputedStyle(document.body).backgroundColor"
	light := b.eval(background)
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: "dark"}},
	})
	require.NoError(t, err)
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
	b.await(`document.querySelector(".queues").textContent.includes("arrived")`)
	assert.Equal(t, "default", b.text(":focus"))

	// A breach of the content security policy, a missing file or a script's error would show here.
	b.eval(`console.log("the end")`)
	for message, err := range console {
		require.NoError(t, err)
		require.Equal(t, "the end", message.Text)
		break
	}

	t.Log("a page that cannot refresh says so")
	_, err = s.pool.Exec(t.Context(), "ALTER SCHEMA fenceq RENAME TO gone")
	require.NoError(t, err)
	b.eval(`document.dispatchEvent(new Event("visibilitychange"))`)
	b.await(`!document.getElementById("stale").hidden`)
}
