//go:build linux

package main_test

import (
	"crypto/rand"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/status"
	"github.com/semel-go/semel/internal/testing/browser"
	"github.com/semel-go/semel/internal/testing/testenv"
)

// BenchmarkConsole times how soon each page shows its content in Chromium, with
// 100,000 letters and a million records. Use -benchtime 1x.
func BenchmarkConsole(b *testing.B) {
	const letters = 100_000
	name, storeURL := testenv.Name(b), testenv.Postgres(b)
	var keys strings.Builder
	for n := range 1_000_000 {
		fmt.Fprintln(&keys, "key", n)
	}
	shell{t: b, stdin: keys.String()}.ok("mark", "--topic", "pay", "--name", name, "--store", storeURL)
	require.NoError(b, status.NewWriter(openStore(b, storeURL).Store, name).Write(b.Context(), status.Report{State: status.Running}))

	chromium := browser.Start(b)
	for broker, newBroker := range brokers {
		b.Run(broker, func(b *testing.B) {
			body := make([]byte, 250)
			rand.Read(body)
			sh := bury(b, newBroker(b), name, letters, func(n int, l *consumer.Letter) {
				l.Message.Body, l.Error = body, fmt.Sprintf("charge %d cents to acct-%d: status %d", n, n%1000, 500+n%4)
			})
			url, ui := startUI(b, sh, "--store", storeURL, "--name", "")
			timed := func(label string, step func()) {
				start := time.Now()
				step()
				b.ReportMetric(time.Since(start).Seconds(), label+"-s")
			}
			opens := func(label, page, selector string) {
				require.NoError(b, chromedp.Do(chromium, chromedp.Navigate("about:blank")))
				timed(label, func() {
					require.NoError(b, chromedp.Do(chromium, chromedp.Navigate(url+page), chromedp.WaitVisible(chromedp.CSS(selector))))
				})
			}
			opens("overview", "", "[data-key=Lag]")
			opens("first-page", "#/letters", "tbody tr:nth-child(25)")
			opens("all-groups", "#/letters", "button[data-key=replay]:enabled")
			opens("search", "#/letters?text=acct-417:", "button[data-key=replay]:enabled")
			timed("100-polls", func() {
				for range 100 {
					require.Contains(b, fetch(b, "GET", url+"api/consumers", ""), name)
				}
			})
			timed("count", func() {
				var bytes float64
				_, err := fmt.Sscanf(fetch(b, "GET", url+"api/count?consumer="+name, ""), `200 {"value":{"letters":100000,"bytes":%f`, &bytes)
				require.NoError(b, err)
				b.ReportMetric(bytes/1e6, "count-MB") // The page rests a second for each.
			})
			b.ReportMetric(float64(peakKiB(ui.Process.Pid)>>10), "browsing-MiB")
			timed("replay", func() {
				const all = `{"count":100000,"newest":"2999-01-01T00:00:00Z"}`
				require.Contains(b, fetch(b, "POST", url+"api/replay?consumer="+name, all), `"done":100000`)
			})
			b.ReportMetric(float64(peakKiB(ui.Process.Pid)>>10), "replay-MiB")
		})
	}
}

// peakKiB returns the most memory that a running process has had, or zero once it has ended.
func peakKiB(pid int) (peak int) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if _, after, found := strings.Cut(string(status), "VmHWM:"); found {
		_, _ = fmt.Sscan(after, &peak)
	}
	return peak
}
