package kafka

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/semel-go/semel/brokers/kafka/internal/wire"
	"github.com/semel-go/semel/brokers/letter"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/pause"
	"github.com/semel-go/semel/retry"
	"github.com/semel-go/semel/store"
)

const tidyEvery = 250 * time.Millisecond

// replays unwraps the records of one partition of the replay topic, and clears
// them away once they are settled.
type replays struct {
	gen       *generation
	partition *partition
	trimmed   wire.Position

	mu      sync.Mutex
	settled []*splitReceipt
}

// A splitReceipt is for a replay that has parts, which go before its record does.
type splitReceipt struct {
	replays *replays
	record  *receipt
	parts   []letter.Part
}

func (s *splitReceipt) Ack() {
	s.replays.mu.Lock()
	defer s.replays.mu.Unlock()
	s.replays.settled = append(s.replays.settled, s)
}

// deliver hands over the original that raw holds, and returns its size.
func (r *replays) deliver(ctx context.Context, flow consumer.Partition, raw consumer.Message) (int, error) {
	inbox := letter.Inbox{Subscription: r.gen.sub, Shelf: r.gen.shelf, Sink: r.gen.feed}
	var replay letter.Replay
	failures := 0
	err := wire.Persist(ctx, store.Forever, func() (err error) {
		if replay, err = inbox.Open(ctx, raw); retry.IsPermanent(err) {
			return wire.Fatal(err)
		}
		r.gen.report("replay", &failures, err)
		return err
	})
	if err != nil || replay.Message == nil {
		return 0, err
	}
	record := r.partition.ledger.open(raw.Position.Offset)
	if len(replay.Parts) == 0 {
		flow.Deliver(*replay.Message, record)
	} else {
		flow.Deliver(*replay.Message, &splitReceipt{r, record, replay.Parts})
	}
	return replay.Message.Size(), nil
}

// tidy works until ctx ends. What may yet succeed is left for the next round.
func (r *replays) tidy(ctx context.Context) {
	for failures, mayTrim := 0, true; pause.For(ctx, tidyEvery); {
		err := r.removeParts(ctx)
		if wire.IsFatal(err) {
			r.gen.end(err)
			break
		}
		r.gen.report("replay parts", &failures, err)
		if !mayTrim {
			continue
		}
		if err := r.trim(ctx); wire.IsFatal(err) {
			mayTrim = false
			r.gen.sub.Logger.WarnContext(ctx, "semel: settled replays stay in their topic; allow this user to Delete from it",
				"topic", r.partition.Topic, "error", err)
		}
	}
	r.gen.in.Outage("replay parts", nil)
}

func (r *replays) removeParts(ctx context.Context) error {
	r.mu.Lock()
	settled := r.settled
	r.mu.Unlock()
	var keys []string
	for _, s := range settled {
		keys = appendPartKeys(keys, s.parts)
	}
	if err := r.gen.shelf.remove(ctx, keys); err != nil {
		return fmt.Errorf("remove the parts of a settled replay: %w", err)
	}
	for _, s := range settled {
		s.record.Ack()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.settled = slices.Delete(r.settled, 0, len(settled))
	return nil
}

// trim deletes the settled replays. The topic expires nothing, so they would
// otherwise outlive their keys, and run again if the group lost its offsets.
func (r *replays) trim(ctx context.Context) error {
	committed := *r.partition.committed.Load()
	if committed.Offset <= 0 || committed == r.trimmed {
		return nil
	}
	err := r.gen.client.Trim(ctx, r.partition.Partition, r.gen.layout.Topics[r.partition.Topic].ID, committed)
	if err == nil {
		r.trimmed = committed
	}
	return err
}
