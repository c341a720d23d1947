package nats

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/pause"
	"github.com/semel-go/semel/retry"
)

const (
	// watchEvery is how often the durable is looked at. Pulls notice trouble
	// sooner, but a full engine makes none.
	watchEvery = 5 * time.Second
	retryEvery = 250 * time.Millisecond
	// secondLook is the wait before a missing stream or durable is believed. A
	// node that has just started can deny one that the cluster has.
	secondLook     = time.Second
	requeueTimeout = 5 * time.Second
)

// A flow moves the messages of one durable into the engine.
type flow struct {
	binding
	// part names the flow in reports of an outage.
	part      string
	intake    consumer.Intake
	partition consumer.Partition
	log       *slog.Logger
	ledger    *ledger
	// inbox is set when the messages are replays.
	inbox *replayInbox
	// oldError is the connection's last error from before this flow.
	oldError error
}

func newFlow(part string, b binding, in consumer.Intake, log *slog.Logger) *flow {
	conn := b.js.Conn()
	return &flow{
		binding: b, part: part, intake: in, partition: in.Assign(), log: log,
		ledger: newLedger(conn, b.info), oldError: conn.LastError(),
	}
}

// run fetches until ctx ends or it calls stop, and then drains and gives back.
func (f *flow) run(ctx context.Context, stop func()) error {
	var settler sync.WaitGroup
	drained := make(chan struct{})
	settler.Go(func() { f.ledger.run(drained) })

	// The engine drains while the last pull comes to its end.
	var group errgroup.Group
	startDrain := sync.OnceFunc(func() {
		group.Go(func() error { f.partition.Drain(); return nil })
	})
	group.Go(func() error {
		defer stop()
		return f.watch(ctx)
	})
	group.Go(func() error {
		defer startDrain()
		defer stop()
		return f.fetch(ctx, startDrain)
	})
	err := group.Wait()

	close(drained)
	settler.Wait()
	if lost := f.ledger.close(context.WithoutCancel(ctx)); lost != nil && err == nil {
		f.log.WarnContext(ctx, "the server did not confirm the last acknowledgements, so it may deliver those messages again",
			"stream", f.stream.Name, "error", lost)
	}
	return err
}

func (f *flow) fetch(ctx context.Context, startDrain func()) error {
	p, err := newPuller(f.binding, f.inbox != nil)
	if err != nil {
		return err
	}
	defer p.close(func(msg *nats.Msg, d delivery) { f.ledger.hold(msg.Reply, d) })

	stopping := false
	onStop := func() { stopping = true; startDrain() }
	var fatal error
	redelivering := false
	take := func(msg *nats.Msg, d delivery) {
		redelivering = d.count > 1
		h := f.ledger.hold(msg.Reply, d)
		switch {
		case h == nil, stopping, fatal != nil:
		case f.inbox == nil:
			f.partition.Deliver(newMessage(msg, f.stream.Name, d), h)
		default:
			fatal = f.takeReplay(ctx, newMessage(msg, f.stream.Name, d), h)
		}
	}

	for paused := false; ctx.Err() == nil && fatal == nil; {
		messages, bytes, full := f.partition.Room(ctx)
		if full != nil {
			break
		}
		err := p.pull(ctx, messages, bytes, take, onStop)
		if err != nil && fatal == nil && ctx.Err() == nil {
			paused = true
			fatal = f.awaitServer(ctx, p, err)
		} else if paused {
			paused = false
			f.intake.Outage(f.part, nil)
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
func (f *flow) awaitServer(ctx context.Context, p *puller, cause error) error {
	f.intake.Outage(f.part, fmt.Errorf("nats: pull from %v: %w", f.durable, cause))
	for pause.For(ctx, retryEvery) {
		info, err := f.examine(ctx)
		switch {
		case err == nil:
			p.limits = info.Config
			return nil
		case retry.IsPermanent(err):
			return err
		case ctx.Err() == nil:
			f.intake.Outage(f.part, fmt.Errorf("nats: %w", err))
		}
	}
	return nil
}

func (f *flow) watch(ctx context.Context) error {
	part := f.part + " keep-alive"
	for wait := watchEvery; pause.For(ctx, wait); {
		_, err := f.examine(ctx)
		if retry.IsPermanent(err) {
			return err
		}
		if wait = watchEvery; err != nil {
			wait = retryEvery
		}
		if ctx.Err() == nil {
			f.intake.Outage(part, err)
		}
	}
	return nil
}

// examine looks at the durable. Its error is permanent if no retry can mend it.
func (f *flow) examine(ctx context.Context) (*jetstream.ConsumerInfo, error) {
	conn := f.js.Conn()
	switch last := conn.LastError(); {
	case conn.IsClosed():
		return nil, retry.Permanent(errors.Join(errClosed, last))
	case !conn.IsConnected():
		return nil, errors.Join(nats.ErrDisconnected, last)
	case errors.Is(last, nats.ErrPermissionViolation) && !errors.Is(last, f.oldError) && f.isNamedIn(last):
		return nil, retry.Permanent(fmt.Errorf("grant the user this subject: %w", last))
	}

	info, err := f.lookUp(ctx)
	if isMissing(err) {
		// Its successor may reuse the sequences of what is held.
		f.ledger.abandon()
		if !pause.For(ctx, secondLook) {
			return nil, ctx.Err()
		}
		if info, err = f.lookUp(ctx); isMissing(err) {
			return nil, retry.Permanent(fmt.Errorf("deleted while in use; restore the stream if it is gone, and start again: %w", err))
		}
	}
	if _, unsafe := errors.AsType[unsafeError](err); unsafe {
		return nil, retry.Permanent(err)
	} else if err != nil {
		return nil, err
	}
	f.ledger.follow(info)
	return info, nil
}

// isNamedIn reports whether the subject that refusal quotes is this durable's, and
// not that of another on the same connection whose name starts alike.
func (f *flow) isNamedIn(refusal error) bool {
	tokens := "." + f.stream.Name + "." + f.name
	return strings.Contains(refusal.Error(), tokens+".") || strings.Contains(refusal.Error(), tokens+`"`)
}

func isMissing(err error) bool {
	return errors.Is(err, jetstream.ErrConsumerNotFound) || errors.Is(err, jetstream.ErrStreamNotFound)
}
