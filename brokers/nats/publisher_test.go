package nats_test

import (
	"cmp"
	"strings"
	"testing"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/brokers/brokertest"
	"github.com/semel-go/semel/brokers/nats"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/outbox"
	"github.com/semel-go/semel/retry"
	"github.com/semel-go/semel/store"
)

func (h *harness) published(t *testing.T) (messages []consumer.Message) {
	info, err := h.stream.Info(t.Context())
	require.NoError(t, err)
	for sequence := range info.State.LastSeq {
		stored, err := h.stream.GetMsg(t.Context(), sequence+1)
		require.NoError(t, err)
		m := consumer.Message{Body: stored.Data}
		for name, values := range stored.Header {
			for _, value := range values {
				m.Headers = append(m.Headers, consumer.HeaderField{Name: name, Value: value})
			}
		}
		messages = append(messages, m)
	}
	return messages
}

func TestPublisherContract(t *testing.T) {
	t.Parallel()
	brokertest.RunPublisher(t, func(t *testing.T) brokertest.Destination {
		const limit = 8192
		h := newHarness(t, testenv.NATS(t), func(c *jetstream.StreamConfig) { c.MaxMsgSize = limit })
		return brokertest.Destination{
			Publisher: nats.NewPublisher(connect(t, h.url)), Topic: h.Topic(), Stored: h.published, MissingTopic: "elsewhere", MaxSize: limit,
		}
	})
}

// openPublisher returns a function that publishes one event.
func openPublisher(t *testing.T, publisher outbox.Publisher) func(subject, key, body string) error {
	connection, err := publisher.Open(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, connection.Close()) })
	return func(subject, key, body string) (reported error) {
		events := []outbox.Event{{Topic: subject, Key: key, Body: []byte(body)}}
		err := connection.Publish(t.Context(), events, func(_ int, err error) { reported = err })
		return cmp.Or(reported, err)
	}
}

func TestTheStreamDropsAResendButNoOtherEventInSilence(t *testing.T) {
	t.Parallel()
	h := newHarness(t, testenv.NATS(t))
	publish := openPublisher(t, nats.NewPublisher(connect(t, h.url)))
	require.NoError(t, publish("pay.paid", "order-7", "7"))
	require.NoError(t, publish("pay.paid", "order-7", "7"))
	for _, err := range []error{publish("pay.shipped", "order-7", "7"), publish("pay.paid", "order-7", "8")} {
		assert.True(t, retry.IsPermanent(err))
		assert.ErrorContains(t, err, `another event with the key "order-7"`)
	}
	stored := h.published(t)
	require.Len(t, stored, 1)
	assert.Equal(t, "order-7", stored[0].Headers.Get("Nats-Msg-Id"))
}

func TestAFullStreamIsAnOutageAndAClosedConnectionTheEnd(t *testing.T) {
	t.Parallel()
	h := newHarness(t, testenv.NATS(t), func(c *jetstream.StreamConfig) { c.MaxMsgs, c.Discard = 1, jetstream.DiscardNew })
	conn := connect(t, h.url)
	publish := openPublisher(t, nats.NewPublisher(conn))
	require.NoError(t, publish("pay.in", "1", ""))
	err := publish("pay.in", "2", "")
	assert.ErrorContains(t, err, "maximum messages")
	assert.False(t, retry.IsPermanent(err))

	conn.Close()
	assert.ErrorIs(t, publish("pay.in", "2", ""), store.ErrUnusable)
}

func TestCheckRefusesWhatNATSCantCarry(t *testing.T) {
	t.Parallel()
	conn := connect(t, testenv.NATS(t))
	check := nats.NewPublisher(conn).Check
	for _, subject := range []string{"a b", "a\r\nPUB b 0", "a.*", "a.>", "a..b", "$JS.API.STREAM.DELETE.PAY", "_INBOX.a", strings.Repeat("a", 5000)} {
		assert.ErrorContains(t, check(&outbox.Event{Topic: subject}), "a subject", subject)
	}
	assert.NoError(t, check(&outbox.Event{Topic: "pay.é*"}))
	assert.ErrorContains(t, check(&outbox.Event{Topic: "pay", Body: make([]byte, conn.MaxPayload())}), "max_payload")
	assert.ErrorContains(t, check(&outbox.Event{Topic: "pay", Headers: consumer.Headers{{Name: "a", Value: strings.Repeat("a", 1<<16)}}}), "its headers take")
}

func TestOnlyAStreamsAnswerAcknowledgesAnEvent(t *testing.T) {
	t.Parallel()
	conn := connect(t, testenv.NATS(t))
	_, err := conn.Subscribe("echo", func(m *natsgo.Msg) { assert.NoError(t, m.Respond(m.Data)) })
	require.NoError(t, err)
	publish := openPublisher(t, nats.NewPublisher(conn))
	for _, answer := range []string{"", "ok", "{}", `{"seq":1}`} {
		assert.ErrorIs(t, publish("echo", "1", answer), outbox.ErrNoTopic, answer)
	}
}
