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

	// The alerts name only metrics and labels that exist.
	alerts, err := os.ReadFile("../../telemetry/alerts.yml")
	require.NoError(t, err)
	names := regexp.MustCompile(`semel_[a-z_]+`).FindAllString(string(alerts), -1)
	require.NotEmpty(t, names)
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		metrics := get(c, "/metrics")
		for _, name := range names {
			assert.True(c, regexp.MustCompile(`\b`+name+`\b`).MatchString(metrics), name)
		}
	}, patience, tick)

	require.NoError(t, service.Process.Signal(syscall.SIGTERM))
	assert.NoError(t, service.Wait())
}
