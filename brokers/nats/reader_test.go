package nats_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/semel-go/semel/brokers/nats"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/testing/testenv"
)

// gate returns a handler that waits until open is called.
func gate() (handler func(context.Context, *consumer.Message) error, open func()) {
	opened := make(chan struct{})
	return func(ctx context.Context, _ *consumer.Message) error {
		select {
		case <-opened:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}, func() { close(opened) }
}

func holding(n int) func(*jetstream.ConsumerInfo) bool {
	return func(info *jetstream.ConsumerInfo) bool { return info.NumAckPending == n }
}

func TestMessageThatLooksLikeAControlFrameIsHandled(t *testing.T) {
	t.Parallel()
	h := newHarness(t, testenv.NATS(t))
	statuses := []string{"100", "400", "404", "408", "409", "503", "paid"}
	for _, status := range statuses {
		h.Publish(t, consumer.Message{Headers: consumer.Headers{{Name: "Status", Value: status}, {Name: "Description", Value: "Consumer Deleted"}}})
	}
	v := newService(t)
	v.start(h.source(t), func(_ context.Context, m *consumer.Message) error {
		m.Body = []byte(m.Headers.Get("Status"))
		return nil
	})
	assert.Equal(t, statuses, v.await(len(statuses)))
	h.awaitDurable(t, settled)
}

func TestWaitingMessagesAreKeptAliveAtThePaceOfBackOff(t *testing.T) {
	t.Parallel()
	const deadline = 2 * time.Second
	h := newHarness(t, testenv.NATS(t))
	h.createDurable(t, jetstream.ConsumerConfig{AckWait: 30 * time.Second, BackOff: []time.Duration{deadline, time.Minute}})
	bodies, v := h.publishRange(t, 0, 10), newService(t)
	handler, open := gate()
	v.start(h.source(t), handler)
	h.awaitDurable(t, holding(10))
	time.Sleep(2 * deadline)
	open()
	assert.Equal(t, bodies, v.await(10))
	assert.EqualValues(t, 10, h.awaitDurable(t, settled).Delivered.Consumer)
}

func TestASlowInstanceLeavesWorkForAnother(t *testing.T) {
	t.Parallel()
	h := newHarness(t, testenv.NATS(t))
	bodies, v := h.publishRange(t, 0, 30), newService(t)
	v.config.Concurrency, v.config.OrderBy = 1, consumer.Unordered
	slow, open := gate()
	v.start(h.source(t), slow)
	h.awaitDurable(t, func(info *jetstream.ConsumerInfo) bool { return info.NumAckPending > 0 })
	v.start(h.source(t), succeed)
	v.await(20)
	open()
	assert.ElementsMatch(t, bodies, v.await(30))
}

func TestAPullAllowsForWhatHeadersTakeOnceTheyAreParsed(t *testing.T) {
	t.Parallel()
	h, v := newHarness(t, testenv.NATS(t)), newService(t)
	m := consumer.Message{Headers: slices.Repeat(consumer.Headers{{Name: "a", Value: "b"}}, 5000)}
	h.Publish(t, slices.Repeat([]consumer.Message{m}, 100)...)
	v.config.MaxBytes, v.config.ShutdownTimeout = 20*m.Size(), time.Millisecond
	stuck, _ := gate()
	v.start(h.source(t), stuck)
	held := h.awaitDurable(t, func(info *jetstream.ConsumerInfo) bool { return info.NumAckPending >= 10 && info.NumWaiting == 0 })
	assert.LessOrEqual(t, held.NumAckPending, 21)
}

func TestRedeliveryJoinsTheHeldMessage(t *testing.T) {
	t.Parallel()
	h := newHarness(t, testenv.NATS(t))
	h.publishRange(t, 0, 1)
	var deliveries atomic.Int32
	v := newService(t)
	v.config.Key = func(*consumer.Message) (string, error) { return fmt.Sprint(deliveries.Add(1)), nil }
	handler, open := gate()
	in := v.start(h.source(t), handler)
	h.awaitDurable(t, holding(1))

	require.NoError(t, h.js.Conn().Publish("$JS.ACK.PAY.billing.1.1.1.0.0", []byte("-NAK")))
	h.awaitDurable(t, func(info *jetstream.ConsumerInfo) bool { return info.Delivered.Consumer == 2 })
	h.publishRange(t, 1, 2)
	require.Eventually(t, func() bool { return deliveries.Load() >= 2 }, patience, poll)
	open()
	h.awaitDurable(t, settled)
	require.NoError(t, in.stop())
	assert.Equal(t, []string{"0", "1"}, v.await(2))
}

func TestLargeMessagesThatWereGivenBackKeepTheirOrder(t *testing.T) {
	t.Parallel()
	h, v := newHarness(t, testenv.NATS(t)), newService(t)
	var bodies []string
	for n := range 40 {
		bodies = append(bodies, fmt.Sprint(n, strings.Repeat(" ", 100+n%7*1000)))
		h.Publish(t, consumer.Message{Body: []byte(bodies[n])})
	}
	v.config.ShutdownTimeout = time.Millisecond
	stuck, _ := gate()
	in := v.start(h.source(t), stuck)
	h.awaitDurable(t, holding(40))
	require.NoError(t, in.stop())

	v.config.MaxBytes = 20_000
	v.start(h.source(t), succeed)
	assert.Equal(t, bodies, v.await(40))
}

func TestStoppingPartWayThroughRedeliveriesKeepsTheirOrder(t *testing.T) {
	t.Parallel()
	h, v := newHarness(t, testenv.NATS(t)), newService(t)
	bodies := h.publishRange(t, 0, 60)
	v.config.ShutdownTimeout = time.Millisecond
	stuck, _ := gate()
	in := v.start(h.source(t), stuck)
	h.awaitDurable(t, holding(60))
	require.NoError(t, in.stop())

	v.config.MaxInFlight = 10
	in = v.start(h.source(t), stuck)
	h.awaitDurable(t, func(info *jetstream.ConsumerInfo) bool { return info.Delivered.Consumer > 60 })
	require.NoError(t, in.stop())

	v.start(h.source(t), succeed)
	assert.Equal(t, bodies, v.await(60))
}

func TestServerRestartPausesAndLosesNothing(t *testing.T) {
	t.Parallel()
	s := testenv.StartNATS(t)
	h, v := newHarness(t, s.URL), newService(t)
	v.config.Lease = 2 * time.Second
	bodies := h.publishRange(t, 0, 20)
	handler, open := gate()
	in := v.start(h.source(t), handler)
	h.awaitDurable(t, holding(20))

	require.NoError(t, s.Stop())
	open()
	v.await(20)
	require.Eventually(t, func() bool { return v.config.Health.Err() != nil }, patience, poll)
	require.NoError(t, s.Start())
	require.Eventually(t, h.js.Conn().IsConnected, patience, poll)

	bodies = append(bodies, h.publishRange(t, 20, 40)...)
	h.awaitDurable(t, settled)
	require.Eventually(t, func() bool { return v.config.Health.Err() == nil }, patience, poll)
	require.NoError(t, in.stop())
	assert.Equal(t, bodies, v.await(40))
}

func TestMessagesLostInTransitComeAgain(t *testing.T) {
	t.Parallel()
	s := testenv.StartNATS(t)
	h, v, proxy := newHarness(t, s.URL), newService(t), testenv.Proxy(t, s.Addr)
	v.config.Lease = time.Second
	v.start(nats.NewSource(connect(t, proxy.Via(s.URL)), nats.Config{Stream: "PAY"}), succeed)
	h.awaitDurable(t, func(info *jetstream.ConsumerInfo) bool { return info.NumWaiting > 0 })
	proxy.DropReplies()
	bodies := h.publishRange(t, 0, 10)
	require.Eventually(t, func() bool { return v.config.Health.Err() != nil }, patience, poll)
	proxy.Restore()
	h.awaitDurable(t, settled)
	assert.ElementsMatch(t, bodies, v.await(10))
}

func TestStoppingDuringAnOutageIsClean(t *testing.T) {
	t.Parallel()
	s := testenv.StartNATS(t)
	h, v := newHarness(t, s.URL), newService(t)
	in := v.start(h.source(t), succeed)
	h.publishRange(t, 0, 1)
	v.await(1)
	require.NoError(t, s.Stop())
	assert.NoError(t, in.stop())
}

func TestClusterLosesItsLeaderAndNoMessage(t *testing.T) {
	t.Parallel()
	cluster := testenv.StartNATSCluster(t)
	h, v := newHarness(t, cluster.URL, func(c *jetstream.StreamConfig) { c.Replicas = 3 }), newService(t)
	v.config.Lease = 2 * time.Second
	bodies := h.publishRange(t, 0, 100)
	held, open := gate()
	in := v.start(h.source(t), func(ctx context.Context, m *consumer.Message) error {
		if string(m.Body) == "50" {
			return errors.Join(held(ctx, m), failUntilReplayed(ctx, m))
		}
		return nil
	})
	v.await(50)

	leader := h.awaitDurable(t, func(info *jetstream.ConsumerInfo) bool { return info.Cluster.Leader != "" }).Cluster.Leader
	for _, node := range cluster.Nodes {
		if node.Server.Name() == leader {
			require.NoError(t, node.Stop())
		}
	}
	open()
	h.awaitDurable(t, settled)
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		dead, err := nats.NewSource(h.js.Conn(), nats.Config{}).DeadLetters(t.Context(), "billing")
		require.NoError(c, err)
		replayed := 0
		for l, err := range dead.List(t.Context()) {
			require.NoError(c, err)
			require.NoError(c, dead.Replay(t.Context(), []*consumer.Letter{l}))
			replayed++
		}
		require.Equal(c, 1, replayed)
	}, patience, poll)
	assert.ElementsMatch(t, bodies, v.await(100))
	assert.NoError(t, in.stop())
}

func TestWhatNoRetryCanMendEndsRunWithTheCause(t *testing.T) {
	t.Parallel()
	for cause, harm := range map[string]func(*harness, *natsgo.Conn) error{
		"consumer not found": func(h *harness, _ *natsgo.Conn) error { return h.stream.DeleteConsumer(t.Context(), "billing") },
		"stream not found":   func(h *harness, _ *natsgo.Conn) error { return h.js.DeleteStream(t.Context(), "PAY") },
		"SEMEL_DEAD_billing": func(h *harness, _ *natsgo.Conn) error { return h.js.DeleteStream(t.Context(), "SEMEL_DEAD_billing") },
		"MaxReconnects":      func(_ *harness, conn *natsgo.Conn) error { conn.Close(); return nil },
		"MaxDeliver": func(h *harness, _ *natsgo.Conn) error {
			_, err := h.stream.UpdateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "billing", FilterSubject: h.Topic(), MaxDeliver: 3})
			return err
		},
	} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			h := newHarness(t, testenv.NATS(t))
			conn := connect(t, h.url)
			in := newService(t).start(nats.NewSource(conn, nats.Config{Subjects: []string{h.Topic()}}), succeed)
			require.NoError(t, harm(h, conn))
			assert.ErrorContains(t, in.wait(), cause)
		})
	}
}

func TestMissingPermissionEndsRunNamingTheSubject(t *testing.T) {
	t.Parallel()
	for _, denied := range []string{"$JS.API.CONSUMER.MSG.NEXT.PAY.", "$JS.ACK.", "_SEMEL.billing."} {
		t.Run(denied, func(t *testing.T) {
			t.Parallel()
			s := testenv.StartNATS(t, func(o *server.Options) {
				o.NoAuthUser = "admin"
				o.Users = []*server.User{{Username: "admin"}, {
					Username: "app", Password: "secret",
					Permissions: &server.Permissions{Publish: &server.SubjectPermission{Deny: []string{denied + ">"}}},
				}}
			})
			h := newHarness(t, s.URL)
			conn := connect(t, s.URL, natsgo.UserInfo("app", "secret"), natsgo.ErrorHandler(func(*natsgo.Conn, *natsgo.Subscription, error) {}))
			h.Publish(t, consumer.Message{Topic: "pay.good", Body: []byte("good")}, consumer.Message{Body: []byte("bad")})
			in := newService(t).start(nats.NewSource(conn, nats.Config{Stream: "PAY"}), failUntilReplayed)
			assert.ErrorContains(t, in.wait(), denied)
		})
	}
}

func TestRecreatedStreamReusesSequencesAndNothingIsSkipped(t *testing.T) {
	t.Parallel()
	url, v := testenv.NATS(t), newService(t)
	var bodies []string
	for round := range 2 {
		h := newHarness(t, url)
		bodies = append(bodies, h.publishRange(t, 100*round, 100*round+100)...)
		in := v.start(h.source(t), succeed)
		assert.Equal(t, bodies, v.await(len(bodies)))
		require.NoError(t, in.stop())
		require.NoError(t, h.js.DeleteStream(t.Context(), "PAY"))
	}
}

// It isn't parallel, so that the only new goroutines are its own.
func TestNoGoroutineOrSubscriptionOutlivesRun(t *testing.T) {
	h, v := newHarness(t, testenv.NATS(t)), newService(t)
	conn := h.js.Conn()
	run := func(first int) {
		in := v.start(nats.NewSource(conn, nats.Config{Stream: "PAY"}), succeed)
		h.publishRange(t, first, first+5)
		v.await(first + 5)
		require.NoError(t, in.stop())
	}
	run(0) // starts what belongs to the store, the connection and the server
	before, subscriptions := goleak.IgnoreCurrent(), conn.NumSubscriptions()
	run(5)
	goleak.VerifyNone(t, before)
	assert.Equal(t, subscriptions, conn.NumSubscriptions())
}
