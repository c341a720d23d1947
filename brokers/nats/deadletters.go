package nats

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-go/semel/brokers/letter"
	"github.com/semel-go/semel/consumer"
)

// DeadLetters opens the dead letters of the named consumer. It creates nothing,
// and fails if no consumer of that name has run with dead letters on this broker.
func (s *Source) DeadLetters(ctx context.Context, name string) (consumer.DeadLetters, error) {
	js, err := s.connect(ctx)
	if err != nil {
		return nil, fmt.Errorf("nats: %w", err)
	}
	b, err := openBox(ctx, js, s.boxConfig(name, 1).Name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, fmt.Errorf("nats: consumer %q: %w", name, letter.ErrNotSetUp)
	} else if err != nil {
		return nil, fmt.Errorf("nats: %w", err)
	}
	return &deadLetters{box: b, places: map[string]place{}}, nil
}

type deadLetters struct {
	box    *box
	routes atomic.Pointer[routes]

	mu sync.Mutex
	// places holds, by ID, where each listed letter that has no parts is.
	places map[string]place
}

func (d *deadLetters) List(ctx context.Context) iter.Seq2[*consumer.Letter, error] {
	return func(yield func(*consumer.Letter, error) bool) {
		if err := d.list(ctx, yield); err != nil {
			yield(nil, fmt.Errorf("nats: list stream %q: %w", d.box.config.Name, err))
		}
	}
}

func (d *deadLetters) list(ctx context.Context, yield func(*consumer.Letter, error) bool) error {
	stream, err := d.box.info(ctx)
	if err != nil {
		return err
	}
	for r, err := range d.box.letters(ctx, max(stream.State.FirstSeq, 1), stream.State.LastSeq) {
		if err != nil {
			return err
		}
		l, parts, err := letter.Decode(ctx, d.box, r.data)
		switch {
		case errors.Is(err, letter.ErrGone):
			continue
		case errors.Is(err, letter.ErrUnreadable):
			err = fmt.Errorf("nats: message %d of stream %q: %w", r.sequence, d.box.config.Name, err)
		case err != nil:
			return err
		case len(parts) == 0:
			d.mu.Lock()
			d.places[l.ID] = place{stream.Created, r.sequence}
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
		return fmt.Errorf("nats: replay to stream %q: %w", d.box.config.Name, err)
	}
	return d.Discard(ctx, letters)
}

// send publishes the replays in order, and returns nil once all are stored.
func (d *deadLetters) send(ctx context.Context, letters []*consumer.Letter) error {
	routes, err := d.findRoutes(ctx)
	if err != nil {
		return err
	}
	replays, err := d.box.newBulk()
	if err != nil {
		return err
	}
	defer replays.close()

	limit := d.box.recordLimit()
	for _, l := range letters {
		route, err := routes.of(l)
		if err != nil {
			return err
		}
		record, err := letter.EncodeReplay(ctx, d.box, l, limit)
		if err != nil {
			return err
		}
		if err := replays.publish(ctx, d.box.replaySubject(route, l.ID), record); err != nil {
			return err
		}
	}
	return replays.finish(ctx)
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

func (d *deadLetters) Close() error { return nil }
