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
	// recheckAfter is the wait before a missing stream or durable is believed. A
	// node that has just started can deny one that the cluster has.
	recheckAfter   = time.Second
	requeueTimeout = 5 * time.Second
)

// A reader moves the messages of one durable into the engine.
type reader struct {
	binding
	// part names the reader in reports of an outage.
	part      string
	intake    consumer.Intake
	partition consumer.Partition
	log       *slog.Logger
	acks      *ackTracker
	// inbox is set when the messages are replays.
	inbox *replayInbox
	// oldError is the connection's last error from before this reader.
	oldError error
}

func newReader(part string, b binding, in consumer.Intake, log *slog.Logger) *reader {
	conn := b.js.Conn()
	return &reader{
		binding: b, part: part, intake: in, partition: in.Assign(), log: log,
		acks: newAckTracker(conn, b.info), oldError: conn.LastError(),
	}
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
		defer stop()
		return r.watch(ctx)
	})
	group.Go(func() error {
		defer startDrain()
		defer stop()
		return r.fetch(ctx, startDrain)
	})
	err := group.Wait()

	close(drained)
	acking.Wait()
	if lost := r.acks.close(context.WithoutCancel(ctx)); lost != nil && err == nil {
		r.log.WarnContext(ctx, "the server did not confirm the last acknowledgements, so it may deliver those messages again",
			"stream", r.stream.Name, "error", lost)
	}
	return err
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
			r.intake.Outage(r.part, nil)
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
	r.intake.Outage(r.part, fmt.Errorf("nats: pull from %v: %w", r.durable, cause))
	for pause.For(ctx, retryEvery) {
		info, err := r.inspect(ctx)
		switch {
		case err == nil:
			p.limits = info.Config
			return nil
		case retry.IsPermanent(err):
			return err
		case ctx.Err() == nil:
			r.intake.Outage(r.part, fmt.Errorf("nats: %w", err))
		}
	}
	return nil
}

func (r *reader) watch(ctx context.Context) error {
	part := r.part + " keep-alive"
	for wait := watchEvery; pause.For(ctx, wait); {
		_, err := r.inspect(ctx)
		if retry.IsPermanent(err) {
			return err
		}
		if wait = watchEvery; err != nil {
			wait = retryEvery
		}
		if ctx.Err() == nil {
			r.intake.Outage(part, err)
		}
	}
	return nil
}

// inspect looks at the durable. Its error is permanent if no retry can mend it.
func (r *reader) inspect(ctx context.Context) (*jetstream.ConsumerInfo, error) {
	conn := r.js.Conn()
	switch last := conn.LastError(); {
	case conn.IsClosed():
		return nil, retry.Permanent(errors.Join(errClosed, last))
	case !conn.IsConnected():
		return nil, errors.Join(nats.ErrDisconnected, last)
	case errors.Is(last, nats.ErrPermissionViolation) && !errors.Is(last, r.oldError) && r.isNamedIn(last):
		return nil, retry.Permanent(fmt.Errorf("grant the user this subject: %w", last))
	}

	info, err := r.lookUp(ctx)
	if isMissing(err) {
		// Its successor may reuse the sequences of what is held.
		r.acks.forget()
		if !pause.For(ctx, recheckAfter) {
			return nil, ctx.Err()
		}
		if info, err = r.lookUp(ctx); isMissing(err) {
			return nil, retry.Permanent(fmt.Errorf("deleted while in use; restore the stream if it is gone, and start again: %w", err))
		}
	}
	if _, unsafe := errors.AsType[unsafeError](err); unsafe {
		return nil, retry.Permanent(err)
	} else if err != nil {
		return nil, err
	}
	r.acks.follow(info)
	return info, nil
}

// isNamedIn reports whether the subject that refusal quotes is this durable's, and
// not that of another on the same connection whose name starts alike.
func (r *reader) isNamedIn(refusal error) bool {
	tokens := "." + r.stream.Name + "." + r.name
	return strings.Contains(refusal.Error(), tokens+".") || strings.Contains(refusal.Error(), tokens+`"`)
}

func isMissing(err error) bool {
	return errors.Is(err, jetstream.ErrConsumerNotFound) || errors.Is(err, jetstream.ErrStreamNotFound)
}
