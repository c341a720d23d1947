package main

import (
	"context"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/semel-go/semel/internal/testing/testenv"
)

func TestTheTutorialBooksEachPaymentOnce(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	natsURL, file := testenv.NATS(t), filepath.Join(t.TempDir(), "billing.db")
	ctx, stop := context.WithCancel(t.Context())
	var service errgroup.Group
	service.Go(func() error { defer stop(); return run(ctx, natsURL, file, listener) })
	defer func() { stop(); assert.NoError(t, service.Wait()) }()

	call := func(method, path, body string) string {
		req, err := http.NewRequestWithContext(ctx, method, "http://"+listener.Addr().String()+path, strings.NewReader(body))
		require.NoError(t, err)
		resp, err := http.DefaultClient.Do(req)
		require.NoError(t, err)
		defer resp.Body.Close()
		text, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		return strings.TrimSpace(string(text))
	}
	for _, payment := range [][2]string{{"p1", "100"}, {"p1", "100"}, {"p1", "900"}, {"p2", "-5"}, {"p3", "1"}} {
		require.Empty(t, call(http.MethodPost, "/payments/"+payment[0], `{"account":"a","cents":`+payment[1]+`}`))
	}
	// They share a lane, so an odd total means that the last has been booked, and all before it settled.
	total := "0"
	for deadline := time.Now().Add(time.Minute); !strings.HasSuffix(total, "1") && time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		total = call(http.MethodGet, "/total", "")
	}
	assert.Equal(t, "101", total)
	assert.Equal(t, "ok", call(http.MethodGet, "/ready", ""))
}
