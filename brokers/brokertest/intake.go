package brokertest

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
)

// An instance is a running feed, with the test in the engine's place.
type instance struct {
	consumer.Feed
	*suite
	sub        consumer.Subscription
	deliveries chan delivery
	stop       func()
}

type delivery struct {
	consumer.Message
	ack func()
}

// start opens and runs a feed. Each adjust may change its subscription.
func (s *suite) start(adjust ...func(*consumer.Subscription)) *instance {
	s.Helper()
	sub := consumer.Subscription{
		// With so long a lease, what comes again in time was given back.
		Name: s.name, Lease: 2 * patience, DrainTimeout: time.Second, MaxInFlight: 1000, MaxBytes: 64 << 20,
		DeadLetters: true, Logger: slog.New(slog.NewTextHandler(s.Output(), nil)),
	}
	for _, change := range adjust {
		change(&sub)
	}
	feed, err := s.broker.Source(s.T).Open(s.Context(), sub)
	require.NoError(s, err)
	in := &instance{Feed: feed, suite: s, sub: sub, deliveries: make(chan delivery, 1<<14)}
	in.stop = s.background(func(ctx context.Context) error { return errors.Join(feed.Run(ctx, in), feed.Close()) })
	return in
}

func (in *instance) next() delivery {
	in.Helper()
	return receive(in.suite, in.deliveries)
}

// expect wants messages with these bodies, in this order.
func (in *instance) expect(bodies ...string) []delivery {
	in.Helper()
	got := make([]delivery, len(bodies))
	for i, body := range bodies {
		got[i] = in.next()
		require.Equal(in, body, string(got[i].Body))
	}
	return got
}

func (in *instance) expectNothing(wait time.Duration) {
	in.Helper()
	select {
	case d := <-in.deliveries:
		require.FailNow(in, "a message was delivered", "%v: %.40q", d.Position, d.Body)
	case <-time.After(wait):
	}
}

func ackAll(deliveries []delivery) {
	for _, d := range deliveries {
		d.ack()
	}
}

func (in *instance) Outage(string, error) {}

func (in *instance) Assign() consumer.Partition {
	return &partition{in: in, changed: make(chan struct{})}
}

// A partition has room for as much as the subscription allows.
type partition struct {
	in *instance

	mu              sync.Mutex
	messages, bytes int
	drained         bool
	changed         chan struct{}
}

func (p *partition) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	close(p.changed)
	p.changed = make(chan struct{})
}

func (p *partition) Room(ctx context.Context) (messages, bytes int, err error) {
	for {
		p.mu.Lock()
		messages, bytes = p.in.sub.MaxInFlight-p.messages, p.in.sub.MaxBytes-p.bytes
		drained, changed := p.drained, p.changed
		p.mu.Unlock()
		if drained {
			return 0, 0, errors.New("the partition has drained")
		}
		if messages > 0 && bytes > 0 {
			return messages, bytes, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return 0, 0, ctx.Err()
		}
	}
}

func (p *partition) Deliver(m consumer.Message, receipt consumer.Receipt) {
	p.update(func() { p.messages, p.bytes = p.messages+1, p.bytes+m.Size() })
	p.in.deliveries <- delivery{m, func() {
		receipt.Ack()
		p.update(func() { p.messages, p.bytes = p.messages-1, p.bytes-m.Size() })
	}}
}

func (p *partition) Drain() {
	p.update(func() {
		assert.False(p.in, p.drained, "a partition is drained once")
		p.drained = true
	})
}

func (*instance) Lost(int, error) {}

func (*instance) StandBy(string) {}

func (*instance) Backlog(int64) {}

func (p *partition) Release() { p.Drain() }
