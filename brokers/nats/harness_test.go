package nats_test

import (
	"cmp"
	"flag"
	"testing"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/semel-go/semel/brokers/brokertest"
	"github.com/semel-go/semel/brokers/nats"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/testing/testenv"
)

func TestMain(m *testing.M) {
	// These tests mostly wait, so more can run at once than there are processors.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m, testenv.IgnoreServers()...)
}

func TestContract(t *testing.T) {
	t.Parallel()
	brokertest.Run(t, func(t *testing.T) brokertest.Harness { return newHarness(t, testenv.NATS(t)) })
}

// harness is the stream PAY, which holds pay.>, on a server of the test's own.
type harness struct {
	url    string
	js     jetstream.JetStream
	stream jetstream.Stream
}

func connect(t *testing.T, url string, options ...natsgo.Option) *natsgo.Conn {
	t.Helper()
	conn, err := natsgo.Connect(url, append(options, natsgo.MaxReconnects(-1), natsgo.ReconnectWait(20*time.Millisecond))...)
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	return conn
}

func newHarness(t *testing.T, url string, changes ...func(*jetstream.StreamConfig)) *harness {
	t.Helper()
	js, err := jetstream.New(connect(t, url))
	require.NoError(t, err)
	config := jetstream.StreamConfig{Name: "PAY", Subjects: []string{"pay.>"}}
	for _, change := range changes {
		change(&config)
	}
	stream, err := js.CreateStream(t.Context(), config)
	require.NoError(t, err)
	return &harness{url, js, stream}
}

func (h *harness) Topic() string { return "pay.in" }

func (h *harness) MaxBodySize() int { return int(h.js.Conn().MaxPayload()) }

func (h *harness) Source(t *testing.T) brokertest.Source { return h.source(t) }

func (h *harness) source(t *testing.T) *nats.Source {
	return nats.NewSource(connect(t, h.url), nats.Config{Subjects: []string{h.Topic()}})
}

func (h *harness) Publish(t *testing.T, messages ...consumer.Message) {
	t.Helper()
	for _, m := range messages {
		msg := natsgo.NewMsg(cmp.Or(m.Topic, h.Topic()))
		msg.Data = m.Body
		for _, field := range m.Headers {
			msg.Header.Add(field.Name, field.Value)
		}
		_, err := h.js.PublishMsg(t.Context(), msg)
		require.NoError(t, err)
	}
}

func (h *harness) Drop(t *testing.T) { require.NoError(t, h.stream.Purge(t.Context())) }
