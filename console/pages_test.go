package console_test

import (
	"context"
	"net/http"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/console"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/testing/browser"
)

func TestInABrowser(t *testing.T) {
	t.Parallel()
	chromium := browser.Start(t)
	for name, test := range map[string]func(*testing.T, context.Context){
		"a letter is found by its error and read, and its group is replayed": findReadAndReplay,
		"chosen letters are discarded, and a mismatch gets a new key":        discardAndRekey,
		"the keyboard pauses and resumes, and looks up what is stuck":        pauseResumeAndLookUp,
		"markup is text, and passwords are masked":                           markupIsText,
		"each state has a page":                                              eachState,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, chromium)
		})
	}
}

func findReadAndReplay(t *testing.T, chromium context.Context) {
	s := newShop(t).run()
	declined := s.refuse(30, "pay-%d", "charge acct-%d: the card was declined")
	s.refuse(4, "tax-%d", `no tax rate for region "r%d"`)
	s.awaitLetters(34)

	b := open(t, chromium, s.console(console.Config{}))
	b.click("34")
	b.see(".groups", "charge …: the card was declined\n30", "no tax rate for region \"…\"\n4")
	b.inspect("letters")
	b.click("Next")
	b.see("main", "Page 2 of 2", "tax-3")

	b.do(chromedp.SendKeys(chromedp.CSS(".filter input"), "ACCT-17: the card"+kb.Enter))
	b.see("main h2", "1 letter")
	b.click("pay-17")
	b.see("pre.error", "charge acct-17: the card was declined")
	b.see("[aria-label=Headers]", "Idempotency-Key", "pay-17")
	assert.Equal(t, "{\n  \"account\": \"acct-17\",\n  \"cents\": 12345678901234567890\n}", b.text("pre.body"))
	b.inspect("letter")

	b.click("← Dead letters")
	b.click("charge …")
	b.see("main h2", "30 letters")
	b.click("Replay all")
	b.see("dialog", "Replay 30 dead letters of billing?")
	b.inspect("confirm")
	s.refuse(1, "late-%d", "charge acct-%d: the card was declined") // It joins the group after the count was given.
	s.awaitLetters(35)
	b.do(chromedp.SendKeys(chromedp.CSS("dialog input"), "100"))
	b.click("Replay 30")
	b.see("dialog", "Replayed 30 dead letters.")
	s.awaitHandled(declined...)
	b.click("Close")
	b.see("main", "All letters\n5", "late-0")
}

func discardAndRekey(t *testing.T, chromium context.Context) {
	s := newShop(t).run()
	s.refuse(3, "pay-%d", "no account %d")
	s.publish("twice", `{"cents":1}`)
	s.publish("twice", `{"cents":2}`)
	s.awaitLetters(4)

	b := open(t, chromium, s.console(console.Config{}))
	b.click("Dead letters")
	b.do(chromedp.Click(chromedp.CSS(`[aria-label="Select pay-0"]`)), chromedp.Click(chromedp.CSS(`[aria-label="Select pay-2"]`)))
	b.click("Discard 2 selected")
	b.click("Cancel")
	s.awaitLetters(4)
	b.click("Discard 2 selected")
	b.click("Discard 2")
	b.see("dialog", "Discarded 2 dead letters.")
	b.click("Close")
	b.see("main", "All letters\n2", "pay-1")

	b.do(chromedp.SendKeys(chromedp.CSS("#lookup input"), "twice"+kb.Enter))
	b.see("main", "done", "mismatch", "First message", `{"cents":2}`)
	b.inspect("mismatch")
	b.click("Open the letter")
	b.click("Replay")
	b.do(chromedp.SendKeys(chromedp.CSS("dialog input"), "twice-2"+kb.Enter))
	s.awaitHandled("twice", "twice-2")
}

func pauseResumeAndLookUp(t *testing.T, chromium context.Context) {
	s := newShop(t).run()
	s.publish("pay-1", "", "Account", "acct-42", "Stuck", "the account is locked")
	s.publish("pay-2", "", "Account", "acct-42")
	b := open(t, chromium, s.console(console.Config{}))
	b.see(".held-up", "PAY/0/1", "pay-1", "acct-42", "the account is locked")
	b.see("[data-key=Lag] .figure", "2")
	b.inspect("overview")

	b.tabTo("Pause")
	b.press(kb.Enter)
	b.tabTo("Cancel")
	b.do(chromedp.SendKeys(chromedp.CSS("dialog input"), "moving the ledger"+kb.Enter))
	b.see("main", "paused", "moving the ledger")
	b.do(chromedp.Click(chromedp.CSS("summary")))
	b.see("details", "paused") // The instance has heard of it.
	s.publish("pay-3", "", "Account", "acct-7")
	b.see("[data-key=Lag] .figure", "3")
	b.inspect("paused")
	s.awaitHandled()

	b.tabTo("Resume")
	b.press(kb.Enter)
	b.see("dialog", "Resume billing?")
	b.press(kb.Enter)
	s.awaitHandled("pay-3")

	b.lookUp("PAY/0/1")
	b.see("main", "What became of PAY/0/1", "pay-1", "acct-42", "the account is locked")
	b.inspect("explain")
	b.lookUp("PAY/0/3")
	b.see("main", "done", "pay-3")
}

func markupIsText(t *testing.T, chromium context.Context) {
	const markup = `<script>window.ran = true</script><img src=x onerror="window.ran = true">`
	s := newShop(t).run()
	s.publish(markup, markup, "Refuse", markup+" at postgres://app:hunter2@db/shop", "Note", markup+"\u202e", "Authorization", "Bearer hunter2")
	s.publish("binary", "\x00\x01\xffPNG", "Refuse", "not JSON")
	s.publish(markup+"2", "", "Account", markup, "Stuck", markup+" with password=hunter2")
	s.awaitLetters(2)

	b := open(t, chromium, s.console(console.Config{}))
	showsAsText := func(selectors ...string) {
		for _, selector := range selectors {
			b.see(selector, markup)
		}
		assert.Zero(t, run(b, chromedp.Evaluate[int]("document.querySelectorAll('main script, main img').length + (window.ran ? 1 : 0)")))
		assert.NotContains(t, b.text("body"), "hunter2")
	}
	showsAsText(".held-up .error")
	b.click("Dead letters")
	showsAsText("a.open", ".clipped", ".groups + * table")
	b.click("binary")
	b.see("pre.body", "00000000  00 01 ff 50 4e 47")
	b.inspect("binary")
	b.click("← Dead letters")
	b.click("<script>window.ran = true</script><img src=x onerror=\"window")
	showsAsText("pre.body", "pre.error", "[aria-label=Headers]", "[aria-label=Message]")
	b.see("[aria-label=Headers]", `\u202e`)
	b.inspect("markup")
	b.click("<script>")
	showsAsText("h1", ".facts .error")
}

func eachState(t *testing.T, chromium context.Context) {
	s := newShop(t)
	handler, answer := s.console(console.Config{ReadOnly: true}), make(chan struct{})
	b := open(t, chromium, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/consumers") {
			select {
			case <-answer:
			case <-r.Context().Done():
			}
		}
		handler.ServeHTTP(w, r)
	}))
	b.see("main", "Looking for consumers")
	b.inspect("loading")
	close(answer)
	b.see("main", "No consumer has reported yet")
	b.inspect("empty")

	s.run()
	b.see("main", "billing", "running")
	b.click("Dead letters")
	b.see("main", "No dead letters")
	b.inspect("no-letters")
	b.lookUp("nothing")
	b.see("main", "Nothing is known of it")
	b.inspect("unknown")

	s.refuse(1, "pay-%d", "no account %d")
	s.awaitLetters(1)
	b.click("Dead letters")
	b.see("body", "read-only", "pay-0")
	assert.Equal(t, "Search", b.text("main button"))

	require.NoError(t, s.server.Stop())
	b.click("pay-0")
	b.see("main", "The broker is out of reach")
	b.inspect("broker-down")
	require.NoError(t, s.server.Start())
	s.awaitLetters(1)
	b.click("Try again")
	b.see("pre.error", "no account 0")

	b.click("Overview")
	b.see("main", "billing")
	assert.Empty(t, b.text("main button"))
	s.link.down.Store(true)
	b.see("main", "The store is out of reach", "postgres://app:xxxxx@db/shop")
	b.inspect("store-down")
	s.link.down.Store(false)
	require.NoError(t, consumer.Pause(t.Context(), s.store, "billing", "back again"))
	b.see("main", "back again")

	b.server.CloseClientConnections()
	require.NoError(t, b.server.Listener.Close())
	b.server.Config.SetKeepAlivesEnabled(false)
	b.see("main", "The console is out of reach")
	b.inspect("console-down")
}
