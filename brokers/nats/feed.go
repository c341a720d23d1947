package nats

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-go/semel/brokers/letter"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/natsconn"
	"github.com/semel-go/semel/retry"
)

// A feed reads the source's durables, and that of the replays.
type feed struct {
	js     jetstream.JetStream
	sub    consumer.Subscription
	stream jetstream.StreamConfig
	// sources has one durable for each shard.
	sources []*input
	// letters and replays are nil when dead letters go elsewhere.
	letters *letterStream
	replays *input

	// These are set by Run.
	intake  consumer.Intake
	running sync.WaitGroup
	stop    context.CancelFunc
	failure atomic.Pointer[error]
}

// An input is a durable that a feed reads.
type input struct {
	binding
	// part names it in reports of an outage.
	part string
	// A source's durable has a shard and losses, and that of the replays has an inbox.
	shard  *shard
	losses *lossCheck
	inbox  *replayInbox
	// backlog counts the messages that waited for this instance at the latest look.
	backlog atomic.Int64
}

func (f *feed) replayInput(b binding) *input {
	inbox := letter.ReplayReader{Subscription: f.sub, Parts: f.letters, Sink: f}
	return &input{binding: b, part: "replay", inbox: &replayInbox{ReplayReader: inbox, letters: f.letters}}
}

func (f *feed) Info() consumer.FeedInfo {
	info := consumer.FeedInfo{System: "nats", OrderBy: consumer.BySubject}
	info.Horizon, info.HorizonReason = horizon(f.stream)
	return info
}

func (f *feed) Run(ctx context.Context, in consumer.Intake) error {
	f.intake = in
	ctx, f.stop = context.WithCancel(ctx)
	defer f.stop()

	f.running.Go(func() { natsconn.Watch(ctx, f.js.Conn(), f.sub.Lease) })
	if f.letters != nil {
		f.running.Go(func() { f.watchUnreadReplays(ctx) })
	}
	if f.sub.OrderBy != nil {
		f.running.Go(func() { f.readAsOwner(ctx) })
	} else {
		for _, in := range f.inputs() {
			r := newReader(f, in, shared)
			f.running.Go(func() { f.fail(r.run(ctx)) })
		}
	}
	f.running.Wait()
	if failure := f.failure.Load(); failure != nil {
		return fmt.Errorf("nats: %w", *failure)
	}
	return nil
}

// fail ends Run with err, unless that is nil or another failure came first.
func (f *feed) fail(err error) {
	if err != nil {
		f.failure.CompareAndSwap(nil, &err)
		f.stop()
	}
}

func (f *feed) inputs() []*input {
	if f.replays == nil {
		return f.sources
	}
	return append(slices.Clip(f.sources), f.replays)
}

func (f *feed) reportBacklog() {
	var messages int64
	for _, in := range f.inputs() {
		messages += in.backlog.Load()
	}
	f.intake.Backlog(messages)
}

// ownPart estimates how many of some messages of the durable are for its reader.
func (in *input) ownPart(messages int64) int64 {
	if in.shard == nil {
		return messages
	}
	shards := int64(in.shard.count)
	return (messages + shards - 1) / shards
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
