package dashboard_test

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

var (
	laptop     = chromedp.EmulateViewport(1440, 900)
	smallPhone = chromedp.EmulateViewport(320, 640, chromedp.EmulateTouch)
)

type browser struct {
	t   *testing.T
	ctx context.Context
}

func newBrowser(t *testing.T) browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(testdb.Need(t, "chromium")),
		chromedp.DisableGPU, chromedp.Flag("disable-software-rasterizer", true),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.StartTimeout(patience))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*patience)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	b := browser{t, ctx}
	b.do(laptop)
	return b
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

// shown is an expression for the text of each visible element that matches.
func shown(selector string) string {
	return fmt.Sprintf(`[...document.querySelectorAll(%q)].filter(e => e.checkVisibility())
		.map(e => e.innerText.replace(/\s+/g, " ").trim())`, selector)
}

func (b browser) texts(selector string) []string {
	b.t.Helper()
	texts, err := chromedp.Run(b.ctx, chromedp.Evaluate[[]string](shown(selector)))
	require.NoError(b.t, err)
	return texts
}

func (b browser) text(selector string) string {
	b.t.Helper()
	return strings.Join(b.texts(selector), " ")
}

// await does not use chromedp.Poll, which just after a navigation may still aim at the page before.
func (b browser) await(condition string) {
	b.t.Helper()
	testdb.Eventually(b.t, condition, func() bool { return b.eval(condition) == "true" })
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

// newTab opens another tab of the same browser.
func (b browser) newTab(url string) browser {
	ctx, cancel := chromedp.NewContext(b.ctx)
	b.t.Cleanup(cancel)
	return browser{b.t, ctx}.open(url)
}

func (b browser) open(url string) browser {
	b.t.Helper()
	b.do(chromedp.Navigate(url))
	return b
}

// place scrolls an element into view, and returns a point in it. A node could be replaced by a refresh.
func (b browser) place(selector string) (x, y float64) {
	b.t.Helper()
	b.await(`!document.body.classList.contains("settling")`)
	at, err := chromedp.Run(b.ctx, chromedp.Evaluate[[]float64](fmt.Sprintf(`{
		const element = document.querySelector(%q);
		element.scrollIntoView({ block: "nearest" });
		const box = element.getClientRects()[0];
		[box.x + 5, box.y + 5];
	}`, selector)))
	require.NoError(b.t, err, selector)
	return at[0], at[1]
}

// click waits for the page that the click leads to.
func (b browser) click(selector string) {
	b.t.Helper()
	b.follow(chromedp.MouseClickXY(b.place(selector)))
}

// confirm clicks a button that asks first, accepts, and returns the question.
func (b browser) confirm(selector string) string {
	b.t.Helper()
	question := b.answer(true)
	b.click(selector)
	return <-question
}

func (b browser) search(text string) {
	b.t.Helper()
	b.eval(`document.getElementById("find").select()`)
	b.follow(chromedp.KeyEvent(text + kb.Enter))
}

// awaitText has the page refresh, without the wait for its timer, until the element has that text.
func (b browser) awaitText(selector, text string) {
	b.t.Helper()
	b.await(fmt.Sprintf(`document.dispatchEvent(new Event("visibilitychange")) && %s.join(" ").includes(%q)`, shown(selector), text))
}

// awaitAcrossPages waits while one page leads to the next by itself.
func (b browser) awaitAcrossPages(selector, text string) {
	b.t.Helper()
	testdb.Eventually(b.t, text, func() bool {
		texts, err := chromedp.Run(b.ctx, chromedp.Evaluate[[]string](shown(selector)))
		return err == nil && slices.Contains(texts, text) // an error is a page that has just gone
	})
}

// inView says whether all of an element is on the screen.
func (b browser) inView(selector string) bool {
	b.t.Helper()
	return b.eval(fmt.Sprintf(`[document.querySelector(%q).getBoundingClientRect()].every(
		r => r.height > 0 && r.top >= 0 && r.left >= 0 && r.bottom <= innerHeight && r.right <= innerWidth)`, selector)) == "true"
}

func (b browser) setScheme(scheme string) {
	b.t.Helper()
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
	})
	require.NoError(b.t, err)
}

func (b browser) focus(selector string) {
	b.t.Helper()
	b.eval(fmt.Sprintf("document.querySelector(%q).focus()", selector))
}
