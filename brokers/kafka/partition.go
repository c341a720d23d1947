package kafka

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/semel-go/semel/brokers/kafka/internal/batch"
	"github.com/semel-go/semel/brokers/kafka/internal/wire"
	"github.com/semel-go/semel/consumer"
)

// A partition is one that this instance owns for a generation.
type partition struct {
	wire.Partition
	fetcher *fetcher
	ledger  *ledger
	// replays is set in a partition of the replay topic.
	replays *replays
	// committed is the position that the group is known to have.
	committed atomic.Pointer[wire.Position]
	// arrived wakes the goroutine that delivers.
	arrived chan struct{}

	// The fetcher's mutex guards the rest.
	next     wire.Position // where to fetch
	placed   bool          // whether next is more than a guess at the log's start
	chunks   []batch.Chunk
	buffered int
	leader   wire.Leader // zero after a failure, until it is looked up again
	checked  wire.Leader // the last whose log is known to lead up to next
	pollAt   string      // the broker at which a long poll is waiting for it
	caughtUp bool
	servedAt uint64
	err      error
}

// deliver hands p's records to the engine as it has room for them, until ctx ends.
func (g *generation) deliver(ctx context.Context, p *partition, flow consumer.Partition) error {
	for {
		chunk, ok := p.fetcher.peek(ctx, p)
		if !ok {
			return nil
		}
		// A watermark within the chunk needs its epoch.
		p.ledger.moveTo(min(chunk.From, chunk.Next), chunk.Epoch)
		messages, bytes := 0, 0
		for r, err := range chunk.Records() {
			if err != nil {
				return wire.Fatal(fmt.Errorf("%v: %w; to skip it, move the group's offset past it", p.Partition, err))
			}
			if messages <= 0 || bytes <= 0 {
				if messages, bytes, err = flow.Room(ctx); err != nil {
					return err
				}
			}
			if err := ctx.Err(); err != nil {
				return err
			}
			m := consumer.Message{
				Topic: p.Topic, Body: r.Value, Headers: r.Headers, RecordKey: r.Key,
				Position: consumer.Position{Stream: p.Topic, Partition: int(p.Index), Offset: r.Offset, Time: r.Time},
			}
			size := m.Size()
			if p.replays == nil {
				flow.Deliver(m, p.ledger.open(r.Offset))
			} else if size, err = p.replays.deliver(ctx, flow, m); err != nil {
				return err
			}
			messages, bytes = messages-1, bytes-size
		}
		p.ledger.moveTo(chunk.Next, chunk.Epoch)
		p.fetcher.pop(p)
	}
}
