package membroker

import (
	"context"
	"sync"

	"github.com/semel-go/semel/consumer"
)

// Open implements [consumer.Source].
func (b *Broker) Open(context.Context, consumer.Subscription) (consumer.Feed, error) {
	return feed{b}, nil
}

type feed struct{ *Broker }

// Info orders messages by RecordKey, and leaves those without one unordered.
func (f feed) Info() consumer.FeedInfo {
	return consumer.FeedInfo{
		System: "memory", Horizon: f.Horizon, HorizonReason: "the broker's horizon",
		OrderBy: func(m *consumer.Message) (string, error) { return string(m.RecordKey), nil },
	}
}

func (f feed) Close() error { return nil }

func (f feed) Put(ctx context.Context, letter *consumer.Letter) error {
	if f.OnPut != nil {
		if err := f.OnPut(ctx, letter); err != nil {
			return err
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	f.update(func() { f.letters = append(f.letters, letter) })
	return nil
}

func (f feed) Run(ctx context.Context, in consumer.Intake) error {
	for ctx.Err() == nil {
		f.runGeneration(ctx, in)
	}
	return nil
}

// runGeneration serves each Position.Partition as it appears, until a rebalance.
func (f feed) runGeneration(ctx context.Context, in consumer.Intake) {
	var partitions sync.WaitGroup
	defer partitions.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	f.mu.Lock()
	generation := f.generation
	f.mu.Unlock()
	served, next := map[int]bool{}, 0
	_ = f.await(ctx, func() bool { // It ends the same way whichever comes first.
		for ; next < len(f.log); next++ {
			if number := f.log[next].Position.Partition; !served[number] {
				served[number] = true
				partitions.Go(func() { f.serve(ctx, in.Assign(), number) })
			}
		}
		return f.generation != generation
	})
}

func (f feed) serve(ctx context.Context, p consumer.Partition, number int) {
	defer p.Drain()
	for next := 0; ; {
		messages, bytes, err := p.Room(ctx)
		for ; err == nil && messages > 0 && bytes > 0; next++ {
			var m consumer.Message
			err = f.await(ctx, func() bool {
				for ; next < len(f.log); next++ {
					if m = f.log[next]; !f.acked[next] && m.Position.Partition == number {
						return true
					}
				}
				return false
			})
			if err == nil {
				p.Deliver(m, receipt{f.Broker, next})
				messages, bytes = messages-1, bytes-m.Size()
			}
		}
		if err != nil {
			return
		}
	}
}

type receipt struct {
	broker *Broker
	index  int
}

func (r receipt) Ack() {
	r.broker.update(func() {
		if !r.broker.acked[r.index] {
			r.broker.acked[r.index] = true
			r.broker.pending--
		}
	})
}
