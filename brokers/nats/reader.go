package nats

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/backoff"
	"github.com/semel-go/semel/retry"
	"github.com/semel-go/semel/store"
)

// requeueTimeout bounds the time that a stop spends on the server's queue of redeliveries.
const requeueTimeout = 5 * time.Second

// A readMode says whether a reader has its durable to itself.
type readMode int

const (
	// shared is for a consumer that asks for no order between instances.
	shared readMode = iota
	// inOrder ends at the first gap in the deliveries.
	inOrder
	// contested shares with a reader that knows no owner, until the gaps stop.
	contested
)

// A reader moves the messages of one durable into one partition of the engine.
type reader struct {
	*input
	feed      *feed
	mode      readMode
	partition consumer.Partition
	acks      *ackTracker
	// oldError and reconnects are the connection's, from before this reader.
	oldError   error
	reconnects uint64
	// leader names the durable's leader at the start, and its time in office.
	leader string
	// growth is how many times its size on the wire a message of the last pull took in the engine, at most.
	// Many small headers take several times as much.
	growth int
	// released is set if handlers may still be running when the partition has ended.
	released bool
}

func newReader(f *feed, in *input, mode readMode) *reader {
	conn := f.js.Conn()
	return &reader{
		input: in, feed: f, mode: mode, partition: f.intake.Assign(), acks: newAckTracker(conn, in.info),
		oldError: conn.LastError(), reconnects: conn.Stats().Reconnects,
	}
}

// run fetches until ctx ends, and then ends the partition and gives back the rest. It
// ends early with a reason to start over, or with a failure, which stops the feed.
func (r *reader) run(ctx context.Context) error {
	var acking sync.WaitGroup
	ended := make(chan struct{})
	acking.Go(func() { r.acks.run(ended) })

	// The partition ends while the last pull comes to its end.
	group, reading := errgroup.WithContext(ctx)
	endPartition := sync.OnceFunc(func() {
		group.Go(func() error { r.endPartition(ctx); return nil })
	})
	group.Go(func() error {
		defer endPartition()
		// A pull would hide what the stream has dropped since the last look.
		info, err := r.await(reading)
		if info != nil {
			group.Go(func() error { return r.failUnlessStartingOver(r.watch(reading)) })
			err = r.fetch(reading, info, endPartition)
		}
		return r.failUnlessStartingOver(err)
	})
	err := group.Wait()

	close(ended)
	acking.Wait()
	r.giveBack(context.WithoutCancel(ctx), err == nil && !lostLease(ctx))
	r.feed.intake.Outage(r.part, nil)
	r.feed.intake.Outage(r.watchPart(), nil)
	return err
}

func (r *reader) failUnlessStartingOver(err error) error {
	if !startsOver(err) {
		r.feed.fail(err)
	}
	return err
}

func lostLease(ctx context.Context) bool { return errors.Is(context.Cause(ctx), store.ErrLeaseLost) }

// endPartition waits for running handlers, unless their keys can hold the next owner back.
func (r *reader) endPartition(ctx context.Context) {
	if r.released = r.mode != shared && (r.feed.sub.SharedKeys || lostLease(ctx)); r.released {
		r.partition.Release()
	} else {
		r.partition.Drain()
	}
}

// giveBack sends the last acknowledgements, and returns the rest to the server. After
// a clean stop it notes which of those are unhandled, in case the stream drops them.
func (r *reader) giveBack(ctx context.Context, clean bool) {
	if clean && r.losses != nil && r.js.Conn().IsConnected() {
		lastLook, cancel := context.WithTimeout(ctx, confirmTimeout)
		defer cancel()
		if s, err := r.snapshot(lastLook); err == nil {
			defer r.feed.running.Go(func() {
				if r.released {
					r.partition.Drain()
				}
				r.recordProgress(ctx, s, r.acks.heldSequences())
			})
		}
	}
	if err := r.acks.close(ctx); err != nil && clean {
		r.feed.sub.Logger.WarnContext(ctx, "the server did not confirm the last acknowledgements, so it may deliver those messages again",
			"stream", r.stream.Name, "error", err)
	}
}

func (r *reader) fetch(ctx context.Context, start *jetstream.ConsumerInfo, endPartition func()) error {
	p, err := newPuller(r.durable, start, r.mode, r.inbox != nil)
	if err != nil {
		return err
	}
	defer p.close(func(msg *nats.Msg, d delivery) { r.acks.track(msg.Reply, d) })
	if c := start.Cluster; c != nil {
		r.leader = fmt.Sprint(c.Leader, c.LeaderSince)
	}

	var fatal error
	if r.mode == inOrder {
		unacknowledged, err := r.takeOver(ctx, p, start)
		if err != nil && !startsOver(err) {
			return r.awaitServer(ctx, p, err)
		} else if err != nil {
			return err
		}
		for _, m := range unacknowledged {
			if err := r.deliver(ctx, m); err != nil {
				return err
			}
		}
	}

	stopping, redelivering := false, false
	onStop := func() { stopping = true; endPartition() }
	take := func(msg *nats.Msg, d delivery) {
		redelivering = d.count > 1
		if held := r.acks.track(msg.Reply, d); held != nil && !stopping && fatal == nil && r.checkOrder(p) == nil {
			fatal = r.deliver(ctx, fetched{msg, d, held})
		}
	}
	for paused := false; ctx.Err() == nil && fatal == nil; {
		messages, bytes, full := r.partition.Room(ctx)
		if full != nil {
			<-ctx.Done() // The engine is stopping, and a new reader would find no room either.
			break
		}
		bytes, r.growth = max(bytes/max(r.growth, 1), 1), 1
		err := p.pull(ctx, messages, bytes, take, onStop)
		switch {
		case fatal != nil || ctx.Err() != nil:
		case err != nil:
			paused, fatal = true, r.awaitServer(ctx, p, err)
		case r.mode == contested && time.Since(p.lastGap) > max(r.feed.sub.Lease, watchEvery):
			fatal = errNoMoreGaps
		default:
			if fatal = r.checkOrder(p); paused {
				paused = false
				r.feed.intake.Outage(r.part, nil)
			}
		}
	}

	// What is given back joins the end of the server's queue of redeliveries. So take
	// the rest of that queue first, or later messages would come before earlier ones.
	onStop()
	for start := time.Now(); r.mode == shared && redelivering && fatal == nil && time.Since(start) < requeueTimeout; {
		redelivering = false
		if p.pull(ctx, maxBatch, maxPullBytes, take, onStop) != nil {
			break
		}
	}
	return fatal
}

// checkOrder fails if a reader that keeps order may have missed a message.
func (r *reader) checkOrder(p *puller) error {
	switch {
	case r.mode != inOrder:
		return nil
	case p.reconnects != r.reconnects:
		return errInterrupted
	case p.sawGap:
		return errGap
	}
	return nil
}

// deliver hands a message to the engine, or acknowledges one that isn't for this reader.
func (r *reader) deliver(ctx context.Context, f fetched) error {
	m := newMessage(f.msg, r.stream.Name, f.delivery)
	switch {
	case r.inbox != nil:
		return r.takeReplay(ctx, m, f.receipt)
	case isDeleteMarker(f.msg) || !r.shard.takes(&m):
		f.receipt.Ack()
	default:
		r.growth = max(r.growth, (m.Size()+f.msg.Size()/2)/f.msg.Size())
		r.partition.Deliver(m, f.receipt)
	}
	return nil
}

// awaitServer returns once the durable answers again. Pulling before that would
// pile up requests in the connection's buffer, which then all land at once.
func (r *reader) awaitServer(ctx context.Context, p *puller, cause error) error {
	if ctx.Err() != nil {
		return nil
	}
	r.feed.intake.Outage(r.part, fmt.Errorf("nats: pull from %v: %w", r.durable, cause))
	backoff.Sleep(ctx, retryEvery)
	info, err := r.await(ctx)
	if info == nil {
		return err
	}
	if p.limits = info.Config; r.mode == inOrder {
		return errInterrupted
	}
	return nil
}

// await looks at the durable until it answers. It returns nothing if ctx ends first.
func (r *reader) await(ctx context.Context) (*jetstream.ConsumerInfo, error) {
	for ctx.Err() == nil {
		if info, err := r.look(ctx); err == nil || retry.IsPermanent(err) {
			return info, err
		}
		backoff.Sleep(ctx, retryEvery)
	}
	return nil, nil
}
