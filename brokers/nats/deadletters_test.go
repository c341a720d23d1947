package nats_test

import (
	"bytes"
	"context"
	"fmt"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/brokers/nats"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/store"
)

func (h *harness) awaitEmptyLetterStream(t *testing.T) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		dead, err := h.js.Stream(t.Context(), "SEMEL_DEAD_billing")
		require.NoError(c, err)
		assert.Zero(c, dead.CachedInfo().State.Msgs)
	}, patience, poll)
}

func TestTheOriginalsControlHeadersActOnNoLetterOrReplay(t *testing.T) {
	t.Parallel()
	h := newHarness(t, testenv.NATS(t))
	headers := consumer.Headers{
		{Name: "Nats-Expected-Last-Subject-Sequence", Value: "0"}, {Name: "Nats-Expected-Stream", Value: "PAY"},
		{Name: "Nats-Msg-Id", Value: "same"},
	}
	// The stream would drop a repeated Nats-Msg-Id, so it takes two streams to carry one twice.
	_, err := h.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "REFUND", Subjects: []string{"refund"}})
	require.NoError(t, err)
	h.Publish(t, consumer.Message{Body: []byte("pay"), Headers: headers}, consumer.Message{Topic: "refund", Body: []byte("refund"), Headers: headers[2:]})

	for _, name := range []string{"billing", "audit"} {
		v := newService(t)
		v.config.Name = name
		for _, stream := range []string{"PAY", "REFUND"} {
			v.start(nats.NewSource(h.js.Conn(), nats.Config{Stream: stream}), func(ctx context.Context, m *consumer.Message) error {
				assert.Equal(t, stream, m.Position.Stream, "a replay reached the namesake on another stream")
				return failUntilReplayed(ctx, m)
			})
		}
		dead, letters := h.awaitLetters(t, name, 2)
		require.NoError(t, dead.Replay(t.Context(), letters))
		assert.ElementsMatch(t, []string{"pay", "refund"}, v.await(2))
	}
}

func TestReplayFollowsAConsumerThatMovedToAnotherStream(t *testing.T) {
	t.Parallel()
	h, v := newHarness(t, testenv.NATS(t)), newService(t)
	bodies := h.publishRange(t, 0, 1)
	in := v.start(h.source(t), failUntilReplayed)
	h.awaitLetters(t, "billing", 1)
	require.NoError(t, in.stop())
	require.NoError(t, h.js.DeleteStream(t.Context(), "PAY"))

	h = newHarness(t, h.url, func(c *jetstream.StreamConfig) { c.Name = "PAY2" })
	v.start(h.source(t), failUntilReplayed)
	newHarness(t, h.url, func(c *jetstream.StreamConfig) { c.Name, c.Subjects = "RIVAL", nil })
	_, err := nats.NewSource(h.js.Conn(), nats.Config{Stream: "RIVAL"}).Open(t.Context(), subscription())
	require.NoError(t, err)
	dead, letters := h.awaitLetters(t, "billing", 1)
	require.ErrorContains(t, dead.Replay(t.Context(), letters), `["PAY2" "RIVAL"]`)

	require.NoError(t, h.js.DeleteStream(t.Context(), "RIVAL"))
	dead, letters = h.awaitLetters(t, "billing", 1)
	require.NoError(t, dead.Replay(t.Context(), letters))
	assert.Equal(t, bodies, v.await(1))
}

func TestReplaysThatWaitForADeletedStreamAreReportedAndKept(t *testing.T) {
	t.Parallel()
	h, v := newHarness(t, testenv.NATS(t)), newService(t)
	bodies := h.publishRange(t, 0, 2)
	in := v.start(h.source(t), failUntilReplayed)
	dead, letters := h.awaitLetters(t, "billing", 2)
	h.awaitDurable(t, settled)
	require.NoError(t, in.stop())
	require.NoError(t, dead.Replay(t.Context(), letters))
	check := func() error { return store.Failed(h.source(t).Check(t.Context(), subscription())) }
	require.NoError(t, check())

	require.NoError(t, h.js.DeleteStream(t.Context(), "PAY"))
	h = newHarness(t, h.url, func(c *jetstream.StreamConfig) { c.Name = "PAY2" })
	require.ErrorContains(t, check(), `stream "PAY" is gone, and replays still wait for its reader (2)`)

	newHarness(t, h.url, func(c *jetstream.StreamConfig) { c.Subjects = nil })
	v.start(nats.NewSource(h.js.Conn(), nats.Config{Stream: "PAY"}), failUntilReplayed)
	assert.Equal(t, bodies, v.await(2))
	h.awaitEmptyLetterStream(t)
}

func TestSplitLettersLeaveNothingBehindWithSeveralInstances(t *testing.T) {
	t.Parallel()
	h := newHarness(t, testenv.StartNATS(t, func(o *server.Options) { o.MaxPayload = 2048 }).URL)
	v := newService(t)
	var bodies []string
	for n := range 12 {
		body := bytes.Repeat([]byte{byte('a' + n)}, h.MaxBodySize())
		h.Publish(t, consumer.Message{Body: body})
		bodies = append(bodies, string(body))
	}
	v.start(h.source(t), failUntilReplayed)
	dead, letters := h.awaitLetters(t, "billing", 12)
	for range 2 {
		v.start(h.source(t), failUntilReplayed)
	}
	require.NoError(t, dead.Discard(t.Context(), letters[:2]))
	for range 2 {
		require.NoError(t, dead.Replay(t.Context(), letters[2:]))
	}
	h.awaitEmptyLetterStream(t)
	assert.ElementsMatch(t, bodies[2:], v.await(10))
}

func TestUnreadableReplayIsKeptAndStopsNothing(t *testing.T) {
	t.Parallel()
	h, v := newHarness(t, testenv.NATS(t)), newService(t)
	v.start(h.source(t), failUntilReplayed)
	records := []string{"", "not a replay", "semel\x7ffrom a later release"}
	for i, record := range records {
		h.Publish(t, consumer.Message{Topic: fmt.Sprint("_SEMEL.billing.replay.PAY.", i), Body: []byte(record)})
	}
	_, letters := h.awaitLetters(t, "billing", 3)
	for i, l := range letters {
		assert.Equal(t, consumer.ReasonUnreadable, l.Reason)
		assert.Equal(t, records[i], string(l.Message.Body))
	}

	bodies := h.publishRange(t, 0, 1)
	dead, letters := h.awaitLetters(t, "billing", 4)
	require.NoError(t, dead.Replay(t.Context(), letters[3:]))
	assert.Equal(t, bodies, v.await(1))
	require.NoError(t, dead.Discard(t.Context(), letters[:3]))
	h.awaitEmptyLetterStream(t)
}

func TestListingGoesPastALetterOfANewerFormatAndCreatesNothing(t *testing.T) {
	t.Parallel()
	h := newHarness(t, testenv.NATS(t))
	// An operator need not know the prefix.
	feed, err := nats.NewSource(h.js.Conn(), nats.Config{Stream: "PAY", DeadLetterPrefix: "ops.dead"}).Open(t.Context(), subscription())
	require.NoError(t, err)
	h.Publish(t, consumer.Message{Topic: "ops.dead.billing.dead.x.letter", Body: []byte("semel\x7f")})
	const count = 20
	body := make([]byte, 256<<10) // for more than a page
	for n := range count {
		require.NoError(t, feed.Put(t.Context(), &consumer.Letter{ID: fmt.Sprintf("%020x", n), Message: consumer.Message{Body: body}}))
	}

	dead, err := h.source(t).DeadLetters(t.Context(), "billing")
	require.NoError(t, err)
	seen := 0
	for l, err := range dead.List(t.Context()) {
		if seen++; seen == 1 {
			require.ErrorIs(t, err, store.ErrNewerFormat)
			require.NoError(t, feed.Put(t.Context(), &consumer.Letter{ID: fmt.Sprintf("%020x", count)}))
			continue
		}
		require.NoError(t, err)
		require.Equal(t, fmt.Sprintf("%020x", seen-2), l.ID)
	}
	assert.Equal(t, count+1, seen, "what came after the listing began is left out")
	require.ErrorContains(t, dead.Discard(t.Context(), []*consumer.Letter{{ID: "*"}}), "not the ID")

	stream, err := h.js.Stream(t.Context(), "SEMEL_DEAD_billing")
	require.NoError(t, err)
	assert.Equal(t, 1, stream.CachedInfo().State.Consumers)
	assert.EqualValues(t, count+2, stream.CachedInfo().State.Msgs)
}

func TestFullDeadLetterStreamHoldsTheMessageBack(t *testing.T) {
	t.Parallel()
	h, v := newHarness(t, testenv.NATS(t)), newService(t)
	v.start(h.source(t), failUntilReplayed)
	stream, err := h.js.Stream(t.Context(), "SEMEL_DEAD_billing")
	require.NoError(t, err)
	config := stream.CachedInfo().Config
	config.MaxMsgs = 1
	_, err = h.js.UpdateStream(t.Context(), config)
	require.NoError(t, err)

	h.publishRange(t, 0, 2)
	require.Eventually(t, func() bool { return v.config.Health.Err() != nil }, patience, poll)
	h.awaitDurable(t, holding(1))
	dead, letters := h.awaitLetters(t, "billing", 1)
	require.NoError(t, dead.Discard(t.Context(), letters))
	h.awaitDurable(t, settled)
	_, letters = h.awaitLetters(t, "billing", 1)
	assert.Equal(t, "1", string(letters[0].Message.Body))
}
