// Package membroker is a broker in memory, for running a consumer with no server.
// It works inside a testing/synctest bubble.
package membroker

import (
	"context"
	"sync"
	"time"

	"github.com/semel-go/semel/consumer"
)

// A Broker is a [consumer.Source] for one consumer. Every feed that is opened on
// it gets every message that isn't acknowledged, so a second Run sees what the
// first still holds, as it would after a redelivery.
type Broker struct {
	// Horizon is what feeds report as theirs.
	Horizon time.Duration
	// OnPut, if set, runs before a letter is stored, and can fail it.
	OnPut func(context.Context, *consumer.Letter) error

	mu      sync.Mutex
	log     []consumer.Message
	acked   []bool
	pending int
	letters []*consumer.Letter
	// removed has, for each letter's ID, how many letters had been stored when it was last removed.
	removed    map[string]int
	generation int
	changed    chan struct{}
}

// New returns an empty Broker.
func New() *Broker { return &Broker{changed: make(chan struct{}), removed: map[string]int{}} }

// update changes the broker, and wakes those that wait for that.
func (b *Broker) update(change func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change()
	close(b.changed)
	b.changed = make(chan struct{})
}

// await returns once ready, which runs under the mutex, is true.
func (b *Broker) await(ctx context.Context, ready func() bool) error {
	for {
		b.mu.Lock()
		ok, changed := ready(), b.changed
		b.mu.Unlock()
		if ok {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// Publish appends messages. Topic defaults to "messages", and Position is filled
// in unless its Stream is set, as it is in a redelivery or a replay.
func (b *Broker) Publish(messages ...consumer.Message) {
	b.update(func() {
		for _, m := range messages {
			if m.Topic == "" {
				m.Topic = "messages"
			}
			if m.Position.Stream == "" {
				m.Position.Stream, m.Position.Offset, m.Position.Time = m.Topic, int64(len(b.log)), time.Now()
			}
			b.log, b.acked = append(b.log, m), append(b.acked, false)
			b.pending++
		}
	})
}

// Rebalance makes every feed drain its partitions and start on them again.
func (b *Broker) Rebalance() { b.update(func() { b.generation++ }) }

// Rewind forgets all acknowledgements, and rebalances.
func (b *Broker) Rewind() {
	b.update(func() {
		clear(b.acked)
		b.pending = len(b.log)
		b.generation++
	})
}

// Pending returns how many messages are not acknowledged.
func (b *Broker) Pending() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.pending
}

// Wait returns once every message is acknowledged.
func (b *Broker) Wait(ctx context.Context) error {
	return b.await(ctx, func() bool { return b.pending == 0 })
}
