package nats_test

import (
	"context"
	"log/slog"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/brokers/nats"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/retry"
	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/memory"
)

const (
	patience = time.Minute
	poll     = 10 * time.Millisecond
)

var quiet = slog.New(slog.DiscardHandler)

func subscription() consumer.Subscription {
	return consumer.Subscription{Name: "billing", Lease: time.Minute, MaxInFlight: 100, MaxBytes: 1 << 20, DeadLetters: true, Logger: quiet}
}

// A service is a consumer's store and effects, which its instances share.
type service struct {
	t      *testing.T
	config consumer.Config
	store  *store.Store
	seen   *witness

	mu      sync.Mutex
	effects []string
}

func newService(t *testing.T) *service {
	s := &service{t: t, store: memory.New(), seen: new(witness)}
	s.config = consumer.Config{Name: "billing", Logger: slog.New(slog.NewTextHandler(s.seen, nil)), Observer: s.seen, Health: new(consumer.Health)}
	keys := s.store
	t.Cleanup(func() { require.NoError(t, keys.Close()) })
	return s
}

// An instance is one consumer.Run.
type instance struct {
	t      *testing.T
	cancel func()
	ended  chan struct{}
	err    error
}

// start runs an instance whose handler has an effect whenever try returns nil,
// and waits until it has opened its source.
func (s *service) start(source *nats.Source, try func(context.Context, *consumer.Message) error) *instance {
	ctx, cancel := context.WithCancel(context.Background())
	in, config := &instance{t: s.t, cancel: cancel, ended: make(chan struct{})}, s.config
	opened, keys := make(chan struct{}), s.store
	go func() {
		defer close(in.ended)
		in.err = consumer.Run(ctx, config, announcing{source, opened}, consumer.Lease(keys, func(ctx context.Context, m *consumer.Message) error {
			if err := try(ctx, m); err != nil {
				return err
			}
			s.mu.Lock()
			defer s.mu.Unlock()
			s.effects = append(s.effects, string(m.Body))
			return nil
		}))
	}()
	s.t.Cleanup(func() { _ = in.stop() })
	select {
	case <-opened:
	case <-in.ended:
		require.NoError(s.t, in.err)
	}
	return in
}

// announcing is a source that says when it has opened.
type announcing struct {
	consumer.Source
	opened chan<- struct{}
}

func (a announcing) Open(ctx context.Context, sub consumer.Subscription) (consumer.Feed, error) {
	defer close(a.opened)
	return a.Source.Open(ctx, sub)
}

func (in *instance) wait() error {
	select {
	case <-in.ended:
	case <-time.After(patience):
		require.FailNow(in.t, "Run did not end")
	}
	return in.err
}

func (in *instance) stop() error {
	in.cancel()
	return in.wait()
}

func succeed(context.Context, *consumer.Message) error { return nil }

func failUntilReplayed(_ context.Context, m *consumer.Message) error {
	if m.Replays == 0 {
		return retry.Permanent(assert.AnError)
	}
	return nil
}

// await returns the effects once there are at least n.
func (s *service) await(n int) (effects []string) {
	s.t.Helper()
	require.Eventually(s.t, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		effects = append(effects[:0], s.effects...)
		return len(effects) >= n
	}, patience, poll)
	return effects
}

// publishRange publishes the numbers from first up to end, and returns them.
func (h *harness) publishRange(t *testing.T, first, end int) (bodies []string) {
	for n := first; n < end; n++ {
		bodies = append(bodies, strconv.Itoa(n))
		h.Publish(t, consumer.Message{Body: []byte(strconv.Itoa(n))})
	}
	return bodies
}

func (h *harness) createDurable(t *testing.T, config jetstream.ConsumerConfig) {
	config.Durable = "billing"
	if config.FilterSubject == "" {
		config.FilterSubject = h.Topic()
	}
	var err error
	if config.DeliverSubject != "" {
		_, err = h.stream.CreatePushConsumer(t.Context(), config)
	} else {
		_, err = h.stream.CreateConsumer(t.Context(), config)
	}
	require.NoError(t, err)
}

// awaitDurable returns the state of the durable "billing" once it meets the condition.
func (h *harness) awaitDurable(t *testing.T, condition func(*jetstream.ConsumerInfo) bool) (info *jetstream.ConsumerInfo) {
	t.Helper()
	require.Eventually(t, func() bool {
		durable, err := h.stream.Consumer(t.Context(), "billing")
		if err != nil {
			return false
		}
		info = durable.CachedInfo()
		return condition(info)
	}, patience, poll)
	return info
}

func settled(info *jetstream.ConsumerInfo) bool {
	return info.NumAckPending == 0 && info.NumPending == 0
}

// awaitLetters returns a consumer's dead letters once there are n.
func (h *harness) awaitLetters(t *testing.T, name string, n int) (consumer.DeadLetters, []*consumer.Letter) {
	t.Helper()
	dead, err := h.source(t).DeadLetters(t.Context(), name)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, dead.Close()) })
	var letters []*consumer.Letter
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		letters = nil
		for l, err := range dead.List(t.Context()) {
			require.NoError(c, err)
			letters = append(letters, l)
		}
		assert.Equal(c, n, len(letters))
	}, patience, poll)
	return dead, letters
}

func (h *harness) streamNames(t *testing.T) (names []string) {
	lister := h.js.StreamNames(t.Context())
	for name := range lister.Name() {
		names = append(names, name)
	}
	require.NoError(t, lister.Err())
	return names
}
