package brokertest

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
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
	// cancel only tells the feed to stop, and stop waits for it too.
	cancel, stop func()
	// onRelease and onDrain, if set before stop, stand for the handlers that those wait for.
	onRelease, onDrain atomic.Pointer[func()]

	open, lost, backlog atomic.Int64
	standBy             atomic.Pointer[string]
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
		DeadLetters: true, Store: s.store, Logger: slog.New(slog.NewTextHandler(s.Output(), nil)),
	}
	for _, change := range adjust {
		change(&sub)
	}
	feed, err := s.broker.Source(s.T).Open(s.Context(), sub)
	require.NoError(s, err)
	in := &instance{Feed: feed, suite: s, sub: sub, deliveries: make(chan delivery, 1<<14)}
	cancelled, cancel := context.WithCancel(context.Background())
	in.cancel = cancel
	in.stop = s.background(func(stopped context.Context) error {
		defer context.AfterFunc(stopped, cancel)()
		err := feed.Run(cancelled, in)
		assert.Zero(s, in.open.Load(), "Run returned with a partition that was neither released nor drained")
		return errors.Join(err, feed.Close())
	})
	return in
}

func (in *instance) next() delivery {
	in.Helper()
	return receive(in.suite, in.deliveries)
}

func (in *instance) take(count int) []delivery {
	in.Helper()
	got := make([]delivery, count)
	for i := range got {
		got[i] = in.next()
	}
	return got
}

// expect wants messages with these bodies, and returns them in that order.
func (in *instance) expect(bodies ...string) []delivery {
	in.Helper()
	got := in.take(len(bodies))
	in.requireSame(bodies, bodiesOf(got))
	if in.has(Unordered) {
		slices.SortFunc(got, func(a, b delivery) int {
			return slices.Index(bodies, string(a.Body)) - slices.Index(bodies, string(b.Body))
		})
	}
	return got
}

func bodiesOf(deliveries []delivery) (bodies []string) {
	for _, d := range deliveries {
		bodies = append(bodies, string(d.Body))
	}
	return bodies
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

func (in *instance) Lost(count int, err error) {
	assert.True(in, in.dropped, "Lost is a false alarm: %v", err)
	assert.Error(in, err, "Lost needs a cause")
	in.lost.Add(int64(count))
}

func (in *instance) StandBy(reason string) { in.standBy.Store(&reason) }

func (in *instance) standsBy() bool {
	reason := in.standBy.Load()
	return reason != nil && *reason != ""
}

func (in *instance) Backlog(messages int64) {
	assert.GreaterOrEqual(in, messages, int64(0), "the backlog")
	in.backlog.Store(messages)
}

func (in *instance) Assign() consumer.Partition {
	in.open.Add(1)
	return &partition{in: in, changed: make(chan struct{})}
}

// A partition has room for as much as the subscription allows.
type partition struct {
	in *instance

	mu                sync.Mutex
	messages, bytes   int
	released, drained bool
	changed           chan struct{}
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
		ended, changed := p.released || p.drained, p.changed
		p.mu.Unlock()
		if ended {
			return 0, 0, errors.New("the partition has ended")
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

func (p *partition) Release() {
	assert.True(p.in, p.in.sub.SharedKeys, "a partition is released although the next owner can't see its keys")
	p.end(&p.released, &p.in.onRelease)
}

func (p *partition) Drain() { p.end(&p.drained, &p.in.onDrain) }

func (p *partition) end(how *bool, handlers *atomic.Pointer[func()]) {
	p.update(func() {
		assert.False(p.in, *how, "a partition is released once at most, and drained once at most")
		if !p.released && !p.drained {
			p.in.open.Add(-1)
		}
		*how = true
	})
	if wait := handlers.Load(); wait != nil {
		(*wait)()
	}
}
