package nats_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/brokers/nats"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/testing/testenv"
)

// A tally is an engine that has room for a fixed number of bytes, and counts.
type tally struct {
	bytes                     int
	delivered, largestBacklog atomic.Int64
	outages                   witness
}

func (y *tally) Assign() consumer.Partition { return y }
func (*tally) Drain()                       {}
func (*tally) Release()                     {}
func (*tally) Lost(int, error)              {}
func (*tally) StandBy(string)               {}

func (y *tally) Backlog(messages int64) {
	y.largestBacklog.Store(max(y.largestBacklog.Load(), messages))
}

func (y *tally) Outage(_ string, err error) {
	if err != nil {
		fmt.Fprintln(&y.outages, err)
	}
}

func (y *tally) Room(ctx context.Context) (messages, bytes int, err error) {
	return 100, y.bytes, ctx.Err()
}

func (y *tally) Deliver(_ consumer.Message, receipt consumer.Receipt) {
	receipt.Ack()
	y.delivered.Add(1)
}

func TestPullWhoseBytesAreMetExactlyIsNoOutage(t *testing.T) {
	t.Parallel()
	const count = 5
	h := newHarness(t, testenv.NATS(t))
	for range count {
		h.Publish(t, consumer.Message{Body: []byte("paid"), Headers: consumer.Headers{{Name: "A", Value: "b"}}})
	}
	// A durable with as long a name shows what the server counts for each message.
	twin, err := h.stream.CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "filling"})
	require.NoError(t, err)
	msg, err := twin.Next()
	require.NoError(t, err)
	size := (&natsgo.Msg{Subject: msg.Subject(), Reply: msg.Reply(), Header: msg.Headers(), Data: msg.Data()}).Size()

	engine := &tally{bytes: 2 * size}
	engine.consume(t, h, count)
	assert.Empty(t, engine.outages.String())
}

// consume runs a feed until it has delivered count messages.
func (y *tally) consume(t *testing.T, h *harness, count int64) {
	feed, err := h.source(t).Open(t.Context(), subscription())
	require.NoError(t, err)
	y.run(t, feed, count)
}

func (y *tally) run(t *testing.T, feed consumer.Feed, count int64) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	ended := make(chan error, 1)
	go func() { ended <- feed.Run(ctx, y) }()
	require.Eventually(t, func() bool { return y.delivered.Load() >= count }, patience, poll)
	cancel()
	require.NoError(t, <-ended)
}

func TestRefusalOfALongerNameOnTheSameConnectionIsNotOurs(t *testing.T) {
	t.Parallel()
	const denied = "$JS.API.CONSUMER.MSG.NEXT.PAY.billing2"
	s := testenv.StartNATS(t, func(o *server.Options) {
		o.NoAuthUser = "app"
		o.Users = []*server.User{{Username: "app", Permissions: &server.Permissions{Publish: &server.SubjectPermission{Deny: []string{denied}}}}}
	})
	h, v := newHarness(t, s.URL), newService(t)
	conn := connect(t, s.URL, natsgo.ErrorHandler(func(*natsgo.Conn, *natsgo.Subscription, error) {}))
	h.publishRange(t, 0, 1)
	in := v.start(nats.NewSource(conn, nats.Config{Stream: "PAY"}), succeed)
	v.await(1)

	require.NoError(t, conn.Publish(denied, nil))
	require.Eventually(t, func() bool { return conn.LastError() != nil }, patience, poll)
	looks := make(chan *natsgo.Msg, 16)
	_, err := h.js.Conn().ChanSubscribe("$JS.API.CONSUMER.INFO.PAY.billing", looks)
	require.NoError(t, err)
	select {
	case <-looks:
	case <-in.ended:
	case <-time.After(patience):
		require.FailNow(t, "the durable was not looked at")
	}
	assert.NoError(t, in.stop())
}
