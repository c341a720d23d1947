package nats

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/semel-go/semel/brokers/letter"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/retry"
	"github.com/semel-go/semel/store"
)

// A feed runs one reader for the source, and one for the replays.
type feed struct {
	sub    consumer.Subscription
	stream jetstream.StreamConfig
	source binding
	// letters is nil, and replays unset, when dead letters go elsewhere.
	letters *letterStream
	replays binding
}

func (f *feed) Info() consumer.FeedInfo {
	info := consumer.FeedInfo{
		System:        "nats",
		Horizon:       f.stream.MaxAge,
		HorizonReason: fmt.Sprintf("MaxAge of stream %s", f.stream.Name),
		OrderBy:       func(m *consumer.Message) (string, error) { return m.Topic, nil },
	}
	if f.stream.MaxAge == 0 {
		info.Horizon, info.HorizonReason = store.Forever, fmt.Sprintf("stream %s has no MaxAge", f.stream.Name)
	}
	return info
}

func (f *feed) Run(ctx context.Context, in consumer.Intake) error {
	var group errgroup.Group
	ctx, stop := context.WithCancel(ctx)
	defer stop()

	readers := []*reader{newReader("fetch", f.source, in, f.sub.Logger)}
	if f.letters != nil {
		replays := newReader("replay", f.replays, in, f.sub.Logger)
		replays.inbox = &replayInbox{letters: f.letters, Inbox: letter.Inbox{Subscription: f.sub, Shelf: f.letters, Sink: f}}
		readers = append(readers, replays)
	}
	for _, r := range readers {
		group.Go(func() error { return r.run(ctx, stop) })
	}
	if err := group.Wait(); err != nil {
		return fmt.Errorf("nats: %w", err)
	}
	return nil
}

func (f *feed) Put(ctx context.Context, l *consumer.Letter) error {
	if f.letters == nil {
		return retry.Permanent(errors.New("nats: the subscription was opened without dead letters"))
	}
	if err := f.letters.put(ctx, l); err != nil {
		return fmt.Errorf("nats: store dead letter %s: %w", l.ID, err)
	}
	return nil
}

// Close has nothing to free: Run ends what it starts, and the connection is the user's.
func (f *feed) Close() error { return nil }
