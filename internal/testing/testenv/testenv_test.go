package testenv_test

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/internal/testing/servers"
	"github.com/semel-go/semel/internal/testing/testenv"
)

func TestACrashedPostgresComesBackWithItsData(t *testing.T) {
	t.Parallel()
	pg := testenv.StartPostgres(t)
	require.NoError(t, servers.Exec(t.Context(), pg.URL, "create table kept ()"))
	require.NoError(t, pg.Kill())
	require.Error(t, servers.Exec(t.Context(), pg.URL, "select 1"))
	require.NoError(t, pg.Start())
	require.NoError(t, servers.Exec(t.Context(), pg.URL, "table kept"))
	assert.Contains(t, pg.LogTail(), "automatic recovery")
}

func TestADroppedReplyHidesAWriteThatLanded(t *testing.T) {
	t.Parallel()
	server := testenv.StartNATS(t)
	proxy := testenv.Proxy(t, server.Addr)
	direct, proxied := connect(t, server.URL), connect(t, proxy.Via(server.URL))
	stream, err := direct.CreateStream(t.Context(), jetstream.StreamConfig{Name: "s"})
	require.NoError(t, err)

	proxy.DropReplies()
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	_, err = proxied.Publish(ctx, "s", nil)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.Eventually(t, func() bool {
		_, err := stream.GetMsg(t.Context(), 1)
		return err == nil
	}, time.Minute, 10*time.Millisecond)

	proxy.Cut()
	_, err = net.Dial("tcp", proxy.Addr)
	require.Error(t, err)
	proxy.Restore()
	_, err = connect(t, proxy.Via(server.URL)).Publish(t.Context(), "s", nil)
	require.NoError(t, err)
}

func connect(t *testing.T, url string) jetstream.JetStream {
	conn, err := nats.Connect(url, nats.Timeout(time.Minute))
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	require.NoError(t, err)
	return js
}
