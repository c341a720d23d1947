//go:build linux

package main_test

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/testing/testenv"
)

// measure reports how long one run of the command takes, and its peak memory.
// Each run changes what the next would find, so use -benchtime 1x.
func measure(b *testing.B, sh shell, label string, wantLines int, args ...string) {
	var lines lineCounter
	cmd := sh.command(args...)
	cmd.Stdout = &lines
	start := time.Now()
	require.NoError(b, cmd.Start())
	// A child's own account of its peak starts at its parent's, so ask the kernel while it runs.
	peak, ended := 0, make(chan error)
	go func() { ended <- cmd.Wait() }()
	for {
		select {
		case err := <-ended:
			require.NoError(b, err)
			require.EqualValues(b, wantLines, lines)
			b.ReportMetric(time.Since(start).Seconds(), label+"-s")
			b.ReportMetric(float64(peak>>10), label+"-MiB")
			b.ReportMetric((cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds(), label+"-cpu-s")
			return
		case <-time.After(5 * time.Millisecond):
			peak = max(peak, peakKiB(cmd.Process.Pid))
		}
	}
}

type lineCounter int

func (c *lineCounter) Write(p []byte) (int, error) {
	*c += lineCounter(bytes.Count(p, []byte("\n")))
	return len(p), nil
}

func BenchmarkHundredThousandLetters(b *testing.B) {
	const count = 100_000
	for name, newBroker := range brokers {
		for _, size := range []int{250, 4000} {
			b.Run(fmt.Sprintf("%s/%dB", name, size), func(b *testing.B) {
				body := make([]byte, size)
				rand.Read(body)
				sh := bury(b, newBroker(b), testenv.Name(b), count, func(_ int, l *consumer.Letter) { l.Message.Body = body })
				measure(b, sh, "list", count, "dlq", "list", "--json")
				measure(b, sh, "replay", count, "dlq", "replay", "--all", "--json")
				require.Empty(b, sh.json("dlq", "list"))
			})
		}
	}
}

func BenchmarkMillionRecords(b *testing.B) {
	var keys strings.Builder
	for n := range 1_000_000 {
		fmt.Fprintln(&keys, "key", n)
	}
	for name, newURL := range stores {
		b.Run(name, func(b *testing.B) {
			if name == "redis" { // the shared server would keep the records
				newURL = func(t testing.TB) string { return testenv.StartRedis(t).URL }
			}
			sh := storeShell(b, newURL(b))
			sh.stdin = keys.String()
			measure(b, sh, "mark", 1, "mark", "--topic", "pay")
			sh.stdin = ""
			measure(b, sh, "explain", 1, "explain", "key 654321", "--json")
			require.Equal(b, []string{"done"}, sh.column("state", "explain", "key 654321"))
			measure(b, sh, "status", 1, "status", "--json")
		})
	}
}
