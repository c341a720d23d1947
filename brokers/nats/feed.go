package nats

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/semel-go/semel/brokers/letter"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/natsconn"
	"github.com/semel-go/semel/retry"
)

// A feed reads the source's durable, and that of the replays.
type feed struct {
	js     jetstream.JetStream
	sub    consumer.Subscription
	stream jetstream.StreamConfig
	source *input
	// letters and replays are nil when dead letters go elsewhere.
	letters *letterStream
	replays *input
	intake  consumer.Intake
}

// An input is a durable that a feed reads.
type input struct {
	binding
	// part names it in reports of an outage.
	part string
	// A source's durable has losses, and that of the replays has an inbox.
	losses *lossCheck
	inbox  *replayInbox
	// backlog counts the messages that waited for this instance at the latest look.
	backlog atomic.Int64
}

func (f *feed) replayInput(b binding) *input {
	inbox := letter.Inbox{Subscription: f.sub, Shelf: f.letters, Sink: f}
	return &input{binding: b, part: "replay", inbox: &replayInbox{Inbox: inbox, letters: f.letters}}
}

func (f *feed) Info() consumer.FeedInfo {
	info := consumer.FeedInfo{System: "nats", OrderBy: consumer.BySubject}
	info.Horizon, info.HorizonReason = horizon(f.stream)
	return info
}

func (f *feed) Run(ctx context.Context, in consumer.Intake) error {
	f.intake = in
	var group errgroup.Group
	ctx, stop := context.WithCancel(ctx)
	defer stop()

	group.Go(func() error { natsconn.Watch(ctx, f.js.Conn(), f.sub.Lease); return nil })
	group.Go(func() error { return newReader(f, f.source).run(ctx, stop) })
	if f.letters != nil {
		group.Go(func() error { return newReader(f, f.replays).run(ctx, stop) })
		group.Go(func() error { f.watchUnreadReplays(ctx); return nil })
	}
	if err := group.Wait(); err != nil {
		return fmt.Errorf("nats: %w", err)
	}
	return nil
}

func (f *feed) reportBacklog() {
	messages := f.source.backlog.Load()
	if f.replays != nil {
		messages += f.replays.backlog.Load()
	}
	f.intake.Backlog(messages)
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
