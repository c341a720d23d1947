package nats

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/pause"
	"github.com/semel-go/semel/retry"
)

// requeueTimeout bounds the time that a stop spends on the server's queue of redeliveries.
const requeueTimeout = 5 * time.Second

// A reader moves the messages of one durable into one partition of the engine.
type reader struct {
	*input
	feed      *feed
	partition consumer.Partition
	acks      *ackTracker
	// oldError is the connection's last error from before this reader.
	oldError error
}

func newReader(f *feed, in *input) *reader {
	conn := f.js.Conn()
	return &reader{input: in, feed: f, partition: f.intake.Assign(), acks: newAckTracker(conn, in.info), oldError: conn.LastError()}
}

// run fetches until ctx ends or it calls stop, and then drains and gives back.
func (r *reader) run(ctx context.Context, stop func()) error {
	var acking sync.WaitGroup
	drained := make(chan struct{})
	acking.Go(func() { r.acks.run(drained) })

	// The engine drains while the last pull comes to its end.
	var group errgroup.Group
	startDrain := sync.OnceFunc(func() {
		group.Go(func() error { r.partition.Drain(); return nil })
	})
	group.Go(func() error {
		defer startDrain()
		defer stop()
		// A pull would hide what the stream has dropped since the last look.
		if info, err := r.await(ctx); info == nil {
			return err
		}
		group.Go(func() error {
			defer stop()
			return r.watch(ctx)
		})
		return r.fetch(ctx, startDrain)
	})
	err := group.Wait()

	close(drained)
	acking.Wait()
	r.giveBack(context.WithoutCancel(ctx), err == nil)
	return err
}

// giveBack sends the last acknowledgements, and returns the rest to the server. After
// a clean stop it notes which those are, in case the stream drops them.
func (r *reader) giveBack(ctx context.Context, clean bool) {
	if clean && r.losses != nil && r.js.Conn().IsConnected() {
		lastLook, cancel := context.WithTimeout(ctx, confirmTimeout)
		defer cancel()
		if s, err := r.snapshot(lastLook); err == nil {
			defer r.checkLosses(ctx, s, r.acks.heldSequences())
		}
	}
	if err := r.acks.close(ctx); err != nil && clean {
		r.feed.sub.Logger.WarnContext(ctx, "the server did not confirm the last acknowledgements, so it may deliver those messages again",
			"stream", r.stream.Name, "error", err)
	}
}

func (r *reader) fetch(ctx context.Context, startDrain func()) error {
	p, err := newPuller(r.binding, r.inbox != nil)
	if err != nil {
		return err
	}
	defer p.close(func(msg *nats.Msg, d delivery) { r.acks.track(msg.Reply, d) })

	stopping := false
	onStop := func() { stopping = true; startDrain() }
	var fatal error
	redelivering := false
	take := func(msg *nats.Msg, d delivery) {
		redelivering = d.count > 1
		held := r.acks.track(msg.Reply, d)
		switch {
		case held == nil, stopping, fatal != nil:
		case isDeleteMarker(msg):
			held.Ack()
		case r.inbox == nil:
			r.partition.Deliver(newMessage(msg, r.stream.Name, d), held)
		default:
			fatal = r.takeReplay(ctx, newMessage(msg, r.stream.Name, d), held)
		}
	}

	for paused := false; ctx.Err() == nil && fatal == nil; {
		messages, bytes, full := r.partition.Room(ctx)
		if full != nil {
			break
		}
		err := p.pull(ctx, messages, bytes, take, onStop)
		if err != nil && fatal == nil && ctx.Err() == nil {
			paused = true
			fatal = r.awaitServer(ctx, p, err)
		} else if paused {
			paused = false
			r.feed.intake.Outage(r.part, nil)
		}
	}

	// What is given back joins the end of the server's queue of redeliveries. So take
	// the rest of that queue first, or later messages would come before earlier ones.
	onStop()
	for start := time.Now(); redelivering && fatal == nil && time.Since(start) < requeueTimeout; {
		redelivering = false
		if p.pull(ctx, maxBatch, maxPullBytes, take, onStop) != nil {
			break
		}
	}
	return fatal
}

// awaitServer returns once the durable answers again. Pulling before that would
// pile up requests in the connection's buffer, which then all land at once.
func (r *reader) awaitServer(ctx context.Context, p *puller, cause error) error {
	r.feed.intake.Outage(r.part, fmt.Errorf("nats: pull from %v: %w", r.durable, cause))
	pause.For(ctx, retryEvery)
	info, err := r.await(ctx)
	if info != nil {
		p.limits = info.Config
	}
	return err
}

// await looks at the durable until it answers. It returns nothing if ctx ends first.
func (r *reader) await(ctx context.Context) (*jetstream.ConsumerInfo, error) {
	for ctx.Err() == nil {
		if info, err := r.look(ctx); err == nil || retry.IsPermanent(err) {
			return info, err
		}
		pause.For(ctx, retryEvery)
	}
	return nil, nil
}
