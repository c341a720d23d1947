package nats

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-go/semel/internal/backoff"
	"github.com/semel-go/semel/retry"
)

const (
	// watchEvery is the longest time between two looks at a durable. Pulls notice
	// trouble sooner, but a full engine makes none.
	watchEvery = 5 * time.Second
	retryEvery = 250 * time.Millisecond
	// recheckAfter is the wait before a missing stream or durable is believed. A
	// node that has just started can deny one that the cluster has.
	recheckAfter = time.Second
)

func (f *feed) watchInterval() time.Duration { return min(max(f.sub.Lease/2, retryEvery), watchEvery) }

// watch looks at the durable until ctx ends, or until it finds what no retry can mend.
func (r *reader) watch(ctx context.Context) error {
	every := r.feed.watchInterval()
	for wait := every; backoff.Sleep(ctx, wait); {
		_, err := r.look(ctx)
		if retry.IsPermanent(err) {
			return err
		}
		if wait = every; err != nil {
			wait = retryEvery
		}
	}
	return nil
}

// look inspects the durable, and tells the engine of its health, its backlog and its losses.
func (r *reader) look(ctx context.Context) (*jetstream.ConsumerInfo, error) {
	s, err := r.inspect(ctx)
	if err != nil {
		if ctx.Err() == nil && !retry.IsPermanent(err) {
			r.feed.intake.Outage(r.watchPart(), fmt.Errorf("nats: %w", err))
		}
		return nil, err
	}
	r.feed.intake.Outage(r.watchPart(), r.checkNotPaused(s.durable))
	r.backlog.Store(r.ownPart(int64(s.durable.NumPending)))
	r.feed.reportBacklog()
	r.recordProgress(ctx, s, nil)
	return s.durable, nil
}

func (r *reader) watchPart() string { return r.part + " keep-alive" }

// recordProgress keeps what a later instance needs to know in the store, and reports losses.
func (r *reader) recordProgress(ctx context.Context, s snapshot, givenBack []int64) {
	if r.losses == nil {
		return
	}
	r.shard.saveSample(ctx, s.durable.Created)
	switch lost := r.losses.run(ctx, s, givenBack); {
	case lost.count > 0:
		r.feed.intake.Lost(int(r.ownPart(lost.count)), s.describe(lost))
	case lost.possible:
		r.feed.sub.Logger.WarnContext(ctx, "semel: the broker may have dropped messages of this consumer's subjects", "error", s.describe(lost))
	}
}

// inspect reads the state of the stream and the durable. Its error is permanent if no retry can mend it.
func (r *reader) inspect(ctx context.Context) (snapshot, error) {
	conn := r.js.Conn()
	if last := conn.LastError(); errors.Is(last, nats.ErrPermissionViolation) && !errors.Is(last, r.oldError) && r.isNamedIn(last) {
		return snapshot{}, retry.Permanent(fmt.Errorf("grant the user this subject: %w", last))
	}
	if err := checkConnection(conn); err != nil {
		return snapshot{}, err
	}

	s, err := r.snapshot(ctx)
	if isMissing(err) {
		// Its successor may reuse the sequences of what is held.
		r.acks.forget()
		if !backoff.Sleep(ctx, recheckAfter) {
			return s, ctx.Err()
		}
		if s, err = r.snapshot(ctx); isMissing(err) {
			return s, retry.Permanent(fmt.Errorf("deleted while in use; restore the stream if it is gone, and start again: %w", err))
		}
	}
	if _, unsafe := errors.AsType[unsafeError](err); unsafe {
		return s, retry.Permanent(err)
	} else if err != nil {
		return s, err
	}
	r.acks.follow(s.durable)
	return s, nil
}

// checkConnection fails while there is no server, and permanently once the connection is closed.
func checkConnection(conn *nats.Conn) error {
	switch {
	case conn.IsClosed():
		return retry.Permanent(errors.Join(errClosed, conn.LastError()))
	case !conn.IsConnected():
		return errors.Join(nats.ErrDisconnected, conn.LastError())
	}
	return nil
}

// isNamedIn reports whether the subject that refusal quotes is this durable's, and
// not that of another on the same connection whose name starts alike. A reader can do
// without a reset.
func (r *reader) isNamedIn(refusal error) bool {
	if strings.Contains(refusal.Error(), ".CONSUMER.RESET.") {
		return false
	}
	tokens := "." + r.stream.Name + "." + r.name
	return strings.Contains(refusal.Error(), tokens+".") || strings.Contains(refusal.Error(), tokens+`"`)
}

func isMissing(err error) bool {
	return errors.Is(err, jetstream.ErrConsumerNotFound) || errors.Is(err, jetstream.ErrStreamNotFound)
}
