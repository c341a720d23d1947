package main

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/internal/testing/servers"
)

func TestMetricsAndReadinessAreServed(t *testing.T) {
	t.Parallel()
	url, send := onJetStream(t, "payments")
	addr, file := servers.FreeAddr(), filepath.Join(t.TempDir(), "shop.db")
	service, log := start(t, []string{"-broker", url, "-store", "sqlite:" + file, "-metrics", addr, "-emit", "booked"})
	awaitConsuming(t, log)
	get := func(t require.TestingT, path string) string {
		response, err := http.Get("http://" + addr + path)
		require.NoError(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		require.Equal(t, http.StatusOK, response.StatusCode, "%s", body)
		return string(body)
	}
	assert.Equal(t, "ok\n", get(t, "/ready"))

	for range 3 {
		send("k", `{"account":"a1","cents":100,"ref":"r1"}`)
	}
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		assert.Contains(c, get(c, "/metrics"),
			`semel_messages_total{semel_consumer="payments",semel_key_origin="idempotency_key",semel_outcome="duplicate"} 2`)
		assert.Contains(c, get(c, "/metrics"), `semel_outbox_sent_total{semel_outbox="semel_outbox"} 1`)
	}, patience, tick)

	// The alerts in the manual name only metrics and labels that exist.
	manual, err := os.ReadFile("../../docs/telemetry.md")
	require.NoError(t, err)
	names, metrics := regexp.MustCompile(`semel_[a-z_]+`).FindAllString(string(manual), -1), get(t, "/metrics")
	require.NotEmpty(t, names)
	for _, name := range names {
		assert.Regexp(t, `\b`+name+`\b`, metrics)
	}

	require.NoError(t, service.Process.Signal(syscall.SIGTERM))
	assert.NoError(t, service.Wait())
}
