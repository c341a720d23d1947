package console_test

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var screenshots = flag.String("screenshots", "", "`directory` for pictures of each page: light, dark and narrow")

// A tab shows one console. Its test fails on any error in a script, or breach of the content policy.
type tab struct {
	t      *testing.T
	ctx    context.Context
	server *httptest.Server
}

// open mounts the handler as a service would, and shows it in a window of its own, so that none is hidden.
func open(t *testing.T, browser context.Context, handler http.Handler) *tab {
	routes := http.NewServeMux()
	routes.Handle("/admin/semel/", http.StripPrefix("/admin/semel", handler))
	b := &tab{t: t, server: httptest.NewServer(routes)}
	t.Cleanup(b.server.Close)
	ctx, closeTab := chromedp.NewContext(browser, chromedp.WithNewWindow(true))
	b.ctx = ctx
	require.NoError(t, chromedp.Do(ctx))

	var listening sync.WaitGroup
	messages := chromedp.Console(ctx)
	listening.Go(func() {
		for message, err := range messages {
			if err == nil && !strings.HasPrefix(message.Text, "Failed to load resource") {
				assert.Fail(t, "the browser complained", "%s at %s:%d", message.Text, message.URL, message.Line+1)
			}
		}
	})
	t.Cleanup(func() { closeTab(); listening.Wait() })
	b.look(1280, "light")
	b.do(chromedp.Navigate(b.server.URL + "/admin/semel/"))
	return b
}

func run[T any](b *tab, action chromedp.Action[T]) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	require.NoError(b.t, err)
	return result
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	run(b, chromedp.Steps(steps...))
}

func (b *tab) look(width int64, scheme string) {
	b.do(chromedp.EmulateViewport(width, 720))
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
	})
	require.NoError(b.t, err)
}

// text returns what the elements that match a selector show.
func (b *tab) text(selector string) string {
	return run(b, chromedp.Evaluate[string](fmt.Sprintf(`[...document.querySelectorAll(%q)].map(e => e.innerText).join('\n')`, selector)))
}

// see waits until the elements show all of the texts.
func (b *tab) see(selector string, texts ...string) {
	b.t.Helper()
	require.EventuallyWithT(b.t, func(c *assert.CollectT) {
		shown := b.text(selector)
		for _, text := range texts {
			assert.Contains(c, shown, text)
		}
	}, patience, poll)
}

// find waits for the enabled link or button with that text, in the dialog if one is open.
func (b *tab) find(text string) chromedp.JSPath {
	b.t.Helper()
	element := fmt.Sprintf(`[...(document.querySelector('dialog[open]') ?? document).querySelectorAll('a[href], button:enabled')]
		.find(e => e.innerText.startsWith(%q))`, text)
	require.Eventually(b.t, func() bool { return run(b, chromedp.Evaluate[bool]("!!"+element)) }, patience, poll, "nothing to click says %q", text)
	return chromedp.JSPath(element)
}

func (b *tab) click(text string) {
	b.t.Helper()
	b.do(chromedp.Click(b.find(text)))
}

func (b *tab) press(keys string) { b.do(chromedp.KeyEvent(keys)) }

// lookUp goes to the search box by its shortcut. That key's character is sent by itself here, so it has to be typed over.
func (b *tab) lookUp(term string) {
	b.press("/")
	run(b, chromedp.Evaluate[bool]("document.activeElement.select(), true"))
	b.press(term + kb.Enter)
}

// tabTo presses the tab key until the link or button with that text has the focus.
func (b *tab) tabTo(text string) {
	b.t.Helper()
	focused := fmt.Sprintf("document.activeElement === %s", b.find(text))
	for presses := 0; !run(b, chromedp.Evaluate[bool](focused)); presses++ {
		require.Less(b.t, presses, 100, "the keyboard can't reach %q", text)
		b.press("\t")
	}
}

// inspect checks that the page fits a narrow window, and takes pictures of it if asked to.
func (b *tab) inspect(name string) {
	b.t.Helper()
	picture := func(look string) {
		if *screenshots != "" {
			require.NoError(b.t, os.WriteFile(filepath.Join(*screenshots, name+"-"+look+".png"), run(b, chromedp.FullScreenshot(100)), 0o600))
		}
	}
	b.look(375, "light")
	assert.Zero(b.t, run(b, chromedp.Evaluate[int]("document.documentElement.scrollWidth - document.documentElement.clientWidth")), "%s is too wide", name)
	picture("narrow")
	b.look(1280, "dark")
	picture("dark")
	b.look(1280, "light")
	picture("light")
}
