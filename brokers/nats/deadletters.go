package nats

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-go/semel/brokers/letter"
	"github.com/semel-go/semel/consumer"
)

// The replays that are sent before the server confirms them stay far below what it
// queues for a stream, and below the client's own limit.
const (
	maxUnconfirmed      = 2048
	maxUnconfirmedBytes = 8 << 20
)

// DeadLetters opens the dead letters of the named consumer. It creates nothing,
// and fails if no consumer of that name has run with dead letters on this broker.
func (s *Source) DeadLetters(ctx context.Context, name string) (consumer.DeadLetters, error) {
	js, err := s.connect(ctx)
	if err != nil {
		return nil, fmt.Errorf("nats: %w", err)
	}
	stream := s.letterStream(js, name, 1)
	if err := stream.open(ctx); errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, fmt.Errorf("nats: consumer %q: %w", name, letter.ErrNotSetUp)
	} else if err != nil {
		return nil, fmt.Errorf("nats: %w", err)
	}
	return &deadLetters{stream: stream, positions: map[string]letterPosition{}}, nil
}

type deadLetters struct {
	stream *letterStream

	mu sync.Mutex
	// positions holds, by ID, where each listed letter that has no parts is.
	positions map[string]letterPosition
}

func (d *deadLetters) List(ctx context.Context) iter.Seq2[*consumer.Letter, error] {
	return func(yield func(*consumer.Letter, error) bool) {
		if err := d.list(ctx, yield); err != nil {
			yield(nil, fmt.Errorf("nats: list stream %q: %w", d.stream.config.Name, err))
		}
	}
}

func (d *deadLetters) list(ctx context.Context, yield func(*consumer.Letter, error) bool) error {
	stream, err := d.stream.info(ctx)
	if err != nil {
		return err
	}
	for stored, err := range d.stream.letters(ctx, max(stream.State.FirstSeq, 1), stream.State.LastSeq) {
		if err != nil {
			return err
		}
		l, parts, err := letter.Decode(ctx, d.stream, stored.data)
		switch {
		case errors.Is(err, letter.ErrGone):
			continue
		case errors.Is(err, letter.ErrUnreadable):
			err = fmt.Errorf("nats: message %d of stream %q: %w", stored.sequence, d.stream.config.Name, err)
		case err != nil:
			return err
		case len(parts) == 0:
			d.mu.Lock()
			d.positions[l.ID] = letterPosition{stream.Created, stored.sequence}
			d.mu.Unlock()
		}
		if !yield(l, err) {
			return nil
		}
	}
	return nil
}

func (d *deadLetters) Replay(ctx context.Context, letters []*consumer.Letter) error {
	if err := errors.Join(checkIDs(letters), letter.CheckReplay(letters...)); err != nil {
		return fmt.Errorf("nats: %w", err)
	}
	if err := d.send(ctx, letters); err != nil {
		return fmt.Errorf("nats: replay to stream %q: %w", d.stream.config.Name, err)
	}
	return d.Discard(ctx, letter.Removable(letters))
}

// send publishes the replays in order, and returns nil once all are stored.
func (d *deadLetters) send(ctx context.Context, letters []*consumer.Letter) error {
	targets := map[string]string{}
	for _, l := range letters {
		if source := sourceOf(l); targets[source] == "" {
			target, err := d.stream.targetFor(ctx, source)
			if err != nil {
				return fmt.Errorf("dead letter %s: %w", l.ID, err)
			}
			targets[source] = target
		}
	}

	var unconfirmed []jetstream.PubAckFuture
	size, limit := 0, d.stream.recordLimit()
	for i, l := range letters {
		record, err := letter.EncodeReplay(ctx, d.stream, l, limit)
		if err != nil {
			return err
		}
		// A retry would put the replay behind later ones.
		ack, err := d.stream.js.PublishAsync(d.stream.replaySubject(targets[sourceOf(l)], l.ID), record,
			jetstream.WithExpectStream(d.stream.config.Name), jetstream.WithRetryAttempts(0))
		if err != nil {
			return err
		}
		unconfirmed, size = append(unconfirmed, ack), size+len(record)
		if len(unconfirmed) == maxUnconfirmed || size >= maxUnconfirmedBytes || i == len(letters)-1 {
			if err := confirm(ctx, unconfirmed); err != nil {
				return err
			}
			unconfirmed, size = nil, 0
		}
	}
	return nil
}

func confirm(ctx context.Context, acks []jetstream.PubAckFuture) error {
	for _, ack := range acks {
		select {
		case <-ack.Ok():
		case err := <-ack.Err():
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// checkIDs keeps a wildcard out of the subjects that are purged.
func checkIDs(letters []*consumer.Letter) error {
	for _, l := range letters {
		if !letter.IsID(l.ID) {
			return fmt.Errorf("%q is not the ID of a dead letter", l.ID)
		}
	}
	return nil
}

func (d *deadLetters) Close() error {
	d.stream.js.CleanupPublisher()
	return nil
}
