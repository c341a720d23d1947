package nats_test

import (
	"context"
	"strings"
	"sync"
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
	"github.com/semel-go/semel/observe"
	"github.com/semel-go/semel/store"
)

// A witness keeps what a service logs, and counts the messages that it reports as lost.
type witness struct {
	observe.Nop
	lost atomic.Int64

	mu  sync.Mutex
	log strings.Builder
}

func (w *witness) Observe(e observe.Event) {
	if e.Kind == observe.Lost {
		w.lost.Add(int64(e.Count))
	}
}

func (w *witness) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.Write(line)
}

func (w *witness) String() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.String()
}

func (s *service) awaitLog(text string) {
	s.t.Helper()
	require.EventuallyWithT(s.t, func(c *assert.CollectT) { assert.Contains(c, s.seen.String(), text) }, patience, poll)
}

func (h *harness) wholeStream(t *testing.T) *nats.Source {
	return nats.NewSource(connect(t, h.url), nats.Config{Subjects: []string{"pay.>"}})
}

func (h *harness) awaitStored(t *testing.T, messages uint64) {
	t.Helper()
	require.Eventually(t, func() bool {
		stream, err := h.js.Stream(t.Context(), "PAY")
		return err == nil && stream.CachedInfo().State.Msgs == messages
	}, patience, poll)
}

func (h *harness) edit(t *testing.T, change func(*jetstream.StreamConfig)) {
	t.Helper()
	config := h.stream.CachedInfo().Config
	change(&config)
	_, err := h.js.UpdateStream(t.Context(), config)
	require.NoError(t, err)
}

func TestMessagesThatTheStreamDropsAreReportedOnce(t *testing.T) {
	t.Parallel()
	type config = jetstream.StreamConfig
	limit := func(change func(*config)) func(*testing.T, *harness) {
		return func(t *testing.T, h *harness) { h.edit(t, change); h.publishRange(t, 1, 6) }
	}
	// Sequence 1 is handled before the stop, and 2 to 6 arrive during it.
	for name, c := range map[string]struct {
		drop   func(*testing.T, *harness)
		left   uint64
		lost   int
		report string
	}{
		"MaxMsgs":     {limit(func(c *config) { c.MaxMsgs = 2 }), 2, 3, "sequences 2 to 4"},
		"MaxBytes":    {limit(func(c *config) { c.MaxBytes = 100 }), 2, 3, "MaxBytes"},
		"MaxAge":      {limit(func(c *config) { c.MaxAge, c.Duplicates = 100*time.Millisecond, 0 }), 0, 5, "sequences 2 to 6"},
		"per subject": {limit(func(c *config) { c.MaxMsgsPerSubject = 1 }), 2, 4, "4 of the sequences 2 to 6"},
		"purge": {func(t *testing.T, h *harness) {
			h.publishRange(t, 1, 6)
			require.NoError(t, h.stream.Purge(t.Context()))
		}, 0, 5, "sequences 2 to 6"},
		"TTL": {func(t *testing.T, h *harness) {
			h.edit(t, func(c *config) { c.AllowMsgTTL = true })
			h.Publish(t, consumer.Message{Headers: consumer.Headers{{Name: "Nats-TTL", Value: "1s"}}})
			h.publishRange(t, 2, 6)
		}, 5, 1, "1 of the sequences 2 to 6"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h, v := newHarness(t, testenv.NATS(t)), newService(t)
			run := func() {
				in := v.start(h.wholeStream(t), succeed)
				h.awaitDurable(t, func(info *jetstream.ConsumerInfo) bool { return settled(info) && info.NumWaiting > 0 })
				require.NoError(t, in.stop())
			}
			h.Publish(t, consumer.Message{Topic: "pay.first"})
			run()
			c.drop(t, h)
			h.awaitStored(t, c.left)
			run()
			run()
			assert.EqualValues(t, c.lost, v.seen.lost.Load())
			assert.Contains(t, v.seen.String(), c.report)
		})
	}
}

func TestMessagesThatWereGivenBackAndThenDroppedAreReported(t *testing.T) {
	t.Parallel()
	h, v := newHarness(t, testenv.NATS(t)), newService(t)
	h.publishRange(t, 0, 5)
	v.config.ShutdownTimeout = time.Millisecond
	stuck, _ := gate()
	in := v.start(h.source(t), stuck)
	h.awaitDurable(t, holding(5))
	require.NoError(t, in.stop())

	h.edit(t, func(c *jetstream.StreamConfig) { c.MaxMsgs = 2 })
	in = v.start(h.source(t), succeed)
	v.await(2)
	require.NoError(t, in.stop())
	assert.EqualValues(t, 3, v.seen.lost.Load())
}

func TestAFilteredDurableReportsOnlyWhatItIsSureOf(t *testing.T) {
	t.Parallel()
	h, v := newHarness(t, testenv.NATS(t), func(c *jetstream.StreamConfig) { c.MaxMsgs = 2 }), newService(t)
	others := func() {
		for range 5 {
			h.Publish(t, consumer.Message{Topic: "pay.other"})
		}
	}
	for round := range 2 {
		others()
		h.publishRange(t, round, round+1)
		in := v.start(h.source(t), succeed)
		v.await(round + 1)
		require.NoError(t, in.stop())
	}
	require.Zero(t, v.seen.lost.Load())
	require.NotContains(t, v.seen.String(), "dropped")

	// Messages that it has seen waiting are its own.
	_, err := h.stream.PauseConsumer(t.Context(), "billing", time.Now().Add(time.Hour))
	require.NoError(t, err)
	h.publishRange(t, 2, 4)
	for range 2 {
		in := v.start(h.source(t), succeed)
		h.awaitDurable(t, func(info *jetstream.ConsumerInfo) bool { return info.NumWaiting > 0 })
		require.NoError(t, in.stop())
		others()
	}
	assert.EqualValues(t, 2, v.seen.lost.Load())

	// New messages hide the loss of old ones, but not that the stream has left the durable behind.
	for round := range 2 {
		h.publishRange(t, 10*round, 10*round+2)
		in := v.start(h.source(t), succeed)
		h.awaitDurable(t, func(info *jetstream.ConsumerInfo) bool { return info.NumWaiting > 0 })
		require.NoError(t, in.stop())
	}
	assert.Contains(t, v.seen.String(), "may have dropped")
}

func TestMessagesThatAcknowledgementsRemoveAreNotLost(t *testing.T) {
	t.Parallel()
	for _, retention := range []jetstream.RetentionPolicy{jetstream.WorkQueuePolicy, jetstream.InterestPolicy} {
		h, v := newHarness(t, testenv.NATS(t), func(c *jetstream.StreamConfig) { c.Retention = retention }), newService(t)
		v.start(h.wholeStream(t), succeed)
		for round := range 2 {
			in := v.start(h.wholeStream(t), succeed)
			h.publishRange(t, 200*round, 200*round+200)
			require.NoError(t, in.stop())
		}
		v.await(400)
		assert.Zero(t, v.seen.lost.Load(), retention)
	}
}

func TestADurableThatCanVanishWithItsBacklogIsRefused(t *testing.T) {
	t.Parallel()
	interest := func(c *jetstream.StreamConfig) { c.Retention = jetstream.InterestPolicy }
	h := newHarness(t, testenv.NATS(t), interest)
	for cause, config := range map[string]jetstream.ConsumerConfig{
		"InactiveThreshold is 1h": {InactiveThreshold: time.Hour},
		"MemoryStorage":           {MemoryStorage: true},
	} {
		h.createDurable(t, config)
		h.requireRefusal(t, h.source(t), cause)
		require.NoError(t, h.stream.DeleteConsumer(t.Context(), "billing"))
	}
	limit := func(c *jetstream.StreamConfig) { c.ConsumerLimits.InactiveThreshold = 2 * time.Second }
	h.edit(t, limit)
	h.requireRefusal(t, h.source(t), "ConsumerLimits")

	// A stream that keeps its messages gives them to the durable that is made next.
	h = newHarness(t, testenv.NATS(t), limit)
	assert.NoError(t, store.Failed(h.source(t).Check(t.Context(), subscription())))
}

func TestADeleteMarkerIsNoMessage(t *testing.T) {
	t.Parallel()
	h := newHarness(t, testenv.NATS(t), func(c *jetstream.StreamConfig) { c.MaxAge, c.SubjectDeleteMarkerTTL = time.Second, time.Hour })
	h.publishRange(t, 0, 1)
	require.Eventually(t, func() bool {
		last, err := h.stream.GetLastMsgForSubject(t.Context(), h.Topic())
		return err == nil && last.Header.Get(jetstream.MarkerReasonHeader) != ""
	}, patience, poll)
	h.edit(t, func(c *jetstream.StreamConfig) { c.MaxAge = 0 })
	h.Publish(t, consumer.Message{Body: []byte("paid"), Headers: consumer.Headers{{Name: jetstream.MarkerReasonHeader, Value: "mine"}}})

	v := newService(t)
	v.start(h.source(t), succeed)
	h.awaitDurable(t, func(info *jetstream.ConsumerInfo) bool { return settled(info) && info.Delivered.Stream == 3 })
	assert.Equal(t, []string{"paid"}, v.await(1))
}

func TestKeysOutlastMessagesThatOutliveMaxAge(t *testing.T) {
	t.Parallel()
	h := newHarness(t, testenv.NATS(t))
	for name, config := range map[string]jetstream.StreamConfig{
		"AllowMsgTTL": {AllowMsgTTL: true},
		"mirror":      {Mirror: &jetstream.StreamSource{Name: "PAY"}},
		"sources":     {Sources: []*jetstream.StreamSource{{Name: "PAY"}}},
	} {
		config.Name, config.MaxAge = "S"+name, time.Hour
		_, err := h.js.CreateStream(t.Context(), config)
		require.NoError(t, err)
		feed, err := nats.NewSource(h.js.Conn(), nats.Config{Stream: config.Name}).Open(t.Context(), subscription())
		require.NoError(t, err)
		assert.Equal(t, store.Forever, feed.Info().Horizon, name)
		assert.Contains(t, strings.TrimPrefix(feed.Info().HorizonReason, "stream "+config.Name), name)
	}
}

func TestAPausedDurableShowsInHealthAndCheck(t *testing.T) {
	t.Parallel()
	h, v := newHarness(t, testenv.NATS(t)), newService(t)
	v.config.Lease = 2 * time.Second
	v.start(h.source(t), succeed)
	_, err := h.stream.PauseConsumer(t.Context(), "billing", time.Now().Add(time.Hour))
	require.NoError(t, err)
	require.ErrorContains(t, store.Failed(h.source(t).Check(t.Context(), subscription())), "is paused until")
	require.EventuallyWithT(t, func(c *assert.CollectT) { assert.ErrorContains(c, v.config.Health.Err(), "is paused until") }, patience, poll)

	_, err = h.source(t).Open(t.Context(), subscription())
	require.NoError(t, err, "an instance may start during a pause")
	_, err = h.stream.ResumeConsumer(t.Context(), "billing")
	require.NoError(t, err)
	require.Eventually(t, func() bool { return v.config.Health.Err() == nil }, patience, poll)
}

func TestAnAccountThatRequiresMaxBytesGetsIt(t *testing.T) {
	t.Parallel()
	s := testenv.StartNATS(t)
	h, v := newHarness(t, s.URL, func(c *jetstream.StreamConfig) { c.MaxBytes = 8 << 20 }), newService(t)
	allow := func(bytes int64) {
		require.NoError(t, s.Server.GlobalAccount().UpdateJetStreamLimits(map[string]server.JetStreamAccountLimits{
			"": {MaxMemory: -1, MaxStore: bytes, MaxStreams: -1, MaxConsumers: -1, MaxBytesRequired: true},
		}))
	}
	allow(8 << 20)
	h.requireRefusal(t, h.source(t), "--max-bytes")

	allow(64 << 20)
	require.NoError(t, store.Failed(h.source(t).Check(t.Context(), subscription())))
	h.publishRange(t, 0, 1)
	v.start(h.source(t), failUntilReplayed)
	h.awaitLetters(t, "billing", 1)
}

func TestANodeThatHangsIsLeftForAnother(t *testing.T) {
	t.Parallel()
	s := testenv.StartNATS(t)
	h, v, node := newHarness(t, s.URL), newService(t), testenv.Proxy(t, s.Addr)
	v.config.Lease = 2 * time.Second
	v.start(nats.NewSource(connect(t, node.Via(s.URL)+","+s.URL, natsgo.DontRandomize()), nats.Config{Stream: "PAY"}), succeed)
	node.HoldReplies()
	assert.ElementsMatch(t, h.publishRange(t, 0, 10), v.await(10))
}

func TestABacklogOnThreeReplicasIsNoOutage(t *testing.T) {
	t.Parallel()
	const count = 2000
	h := newHarness(t, testenv.StartNATSCluster(t).URL, func(c *jetstream.StreamConfig) { c.Replicas = 3 })
	for range count {
		_, err := h.js.PublishAsync(h.Topic(), []byte("paid"))
		require.NoError(t, err)
	}
	h.awaitStored(t, count)
	engine := &tally{bytes: 1 << 20}
	engine.consume(t, h, count)
	assert.NotContains(t, engine.outages.String(), "Batch Completed")
	assert.EqualValues(t, count, engine.largestBacklog.Load())
}

// moved returns a service that has two dead letters from PAY, and a function that starts it on PAY2.
func moved(t *testing.T) (h *harness, v *service, startOnNewStream func()) {
	h, v = newHarness(t, testenv.NATS(t)), newService(t)
	h.publishRange(t, 0, 2)
	in := v.start(h.source(t), failUntilReplayed)
	h.awaitDurable(t, settled)
	require.NoError(t, in.stop())
	newHarness(t, h.url, func(c *jetstream.StreamConfig) { c.Name, c.Subjects = "PAY2", nil })
	return h, v, func() {
		v.start(nats.NewSource(connect(t, h.url), nats.Config{Stream: "PAY2"}), failUntilReplayed)
		require.Eventually(t, func() bool {
			replays, err := h.js.Consumer(context.Background(), "SEMEL_DEAD_billing", "PAY2")
			return err == nil && replays.CachedInfo().NumWaiting > 0
		}, patience, poll)
	}
}

func TestNoReplayIsSentToAStreamThatTheConsumerHasLeft(t *testing.T) {
	t.Parallel()
	h, v, startOnNewStream := moved(t)
	startOnNewStream()
	dead, letters := h.awaitLetters(t, "billing", 2)
	require.ErrorContains(t, dead.Replay(t.Context(), letters), "nats consumer rm PAY billing")

	require.NoError(t, h.stream.DeleteConsumer(t.Context(), "billing"))
	require.NoError(t, dead.Replay(t.Context(), letters))
	assert.Equal(t, []string{"0", "1"}, v.await(2))
}

func TestReplaysThatWaitOnAStreamThatTheConsumerHasLeftAreLettersAgain(t *testing.T) {
	t.Parallel()
	h, v, startOnNewStream := moved(t)
	dead, letters := h.awaitLetters(t, "billing", 2)
	require.NoError(t, dead.Replay(t.Context(), letters))
	startOnNewStream()
	v.awaitLog("nats consumer rm PAY billing")
	findings := nats.NewSource(h.js.Conn(), nats.Config{Stream: "PAY2"}).Check(t.Context(), subscription())
	require.ErrorContains(t, store.Failed(findings), "nats consumer rm PAY billing")

	require.NoError(t, h.stream.DeleteConsumer(t.Context(), "billing"))
	startOnNewStream()
	dead, letters = h.awaitLetters(t, "billing", 2)
	require.NoError(t, dead.Replay(t.Context(), letters))
	assert.ElementsMatch(t, []string{"0", "1"}, v.await(2))
	h.awaitEmptyLetterStream(t)
}
