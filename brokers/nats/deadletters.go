package nats

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/letter"
)

const (
	pageLetters = 2048
	pageBytes   = 4 << 20
	// callsAtOnce stays far below the length of the server's queue of API requests.
	callsAtOnce = 64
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
	return &deadLetters{box: b}, nil
}

type deadLetters struct {
	box *box
	// sequences holds, by ID, where each listed letter that has no parts is.
	sequences sync.Map
	routes    atomic.Pointer[routes]
}

// A record is one stored message of the box.
type record struct {
	sequence uint64
	data     []byte
}

func (d *deadLetters) List(ctx context.Context) iter.Seq2[*consumer.Letter, error] {
	return func(yield func(*consumer.Letter, error) bool) {
		if err := d.list(ctx, yield); err != nil {
			yield(nil, fmt.Errorf("nats: list stream %q: %w", d.box.config.Name, err))
		}
	}
}

func (d *deadLetters) list(ctx context.Context, yield func(*consumer.Letter, error) bool) error {
	stream, err := d.box.js.Stream(ctx, d.box.config.Name)
	if err != nil {
		return err
	}
	state := stream.CachedInfo().State
	for next := max(state.FirstSeq, 1); next <= state.LastSeq; {
		page, err := d.page(ctx, next)
		if err != nil || len(page) == 0 {
			return err
		}
		for _, r := range page {
			if r.sequence > state.LastSeq {
				return nil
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
				d.sequences.Store(l.ID, r.sequence)
			}
			if !yield(l, err) {
				return nil
			}
		}
		next = page[len(page)-1].sequence + 1
	}
	return nil
}

// page reads letters with a batched direct get, which needs no consumer.
func (d *deadLetters) page(ctx context.Context, first uint64) ([]record, error) {
	conn := d.box.js.Conn()
	sub, err := conn.SubscribeSync(conn.NewInbox())
	if err != nil {
		return nil, err
	}
	defer func() { _ = sub.Unsubscribe() }() // it fails only on a connection that has dropped it already

	request, err := json.Marshal(struct {
		Sequence uint64 `json:"seq"`
		Subject  string `json:"next_by_subj"`
		Batch    int    `json:"batch"`
		MaxBytes int    `json:"max_bytes"`
	}{first, d.box.letterSubject("*"), pageLetters, pageBytes})
	if err != nil {
		return nil, err
	}
	if err := conn.PublishRequest(apiSubject(d.box.js, "DIRECT.GET."+d.box.config.Name), sub.Subject, request); err != nil {
		return nil, err
	}

	var page []record
	for {
		msg, err := nextReply(ctx, sub)
		if err != nil {
			return nil, err
		}
		// The server's headers come after any that the message was stored with.
		sequences := msg.Header.Values(jetstream.SequenceHeader)
		if len(sequences) == 0 {
			if status := msg.Header.Get("Status"); status != "204" && status != "404" {
				return nil, fmt.Errorf("the server answered %s %s", status, msg.Header.Get("Description"))
			}
			return page, nil
		}
		sequence, err := strconv.ParseUint(sequences[len(sequences)-1], 10, 64)
		if err != nil {
			return nil, err
		}
		page = append(page, record{sequence, msg.Data})
		// A server before 2.11 ignores the batch, and sends one message with no end.
		if msg.Header.Get("Nats-Num-Pending") == "" {
			return page, nil
		}
	}
}

func nextReply(ctx context.Context, sub *nats.Subscription) (*nats.Msg, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return sub.NextMsgWithContext(ctx)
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
	js, err := jetstream.New(d.box.js.Conn(), jetstream.WithPublishAsyncTimeout(requestTimeout))
	if err != nil {
		return err
	}
	defer js.CleanupPublisher()

	for batch := range slices.Chunk(letters, pageLetters) {
		sent := make([]jetstream.PubAckFuture, len(batch))
		for i, l := range batch {
			route, err := routes.of(l)
			if err != nil {
				return err
			}
			record, err := letter.EncodeReplay(ctx, d.box, l, d.box.recordLimit())
			if err != nil {
				return err
			}
			if sent[i], err = js.PublishAsync(d.box.replaySubject(route, l.ID), record, jetstream.WithExpectStream(d.box.config.Name)); err != nil {
				return err
			}
		}
		for _, future := range sent {
			select {
			case <-future.Ok():
			case err := <-future.Err():
				return err
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
	return nil
}

func (d *deadLetters) Discard(ctx context.Context, letters []*consumer.Letter) error {
	if err := checkIDs(letters); err != nil {
		return fmt.Errorf("nats: %w", err)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(callsAtOnce)
	for _, l := range letters {
		group.Go(func() error {
			var err error
			listed, _ := d.sequences.LoadAndDelete(l.ID)
			if sequence, ok := listed.(uint64); ok {
				err = d.box.remove(ctx, sequence)
			} else {
				err = d.box.purge(ctx, l.ID)
			}
			if err != nil {
				return fmt.Errorf("nats: remove dead letter %s: %w", l.ID, err)
			}
			return nil
		})
	}
	return group.Wait()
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
