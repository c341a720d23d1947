package natskv

import (
	"context"
	"encoding/hex"
	"errors"
	"iter"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-go/semel/internal/backoff"
	"github.com/semel-go/semel/store"
)

// listStep is how many messages a listing fetches at once.
const listStep = 1000

func (d *driver) Scan(ctx context.Context, prefix []byte) iter.Seq2[store.Entry, error] {
	return func(yield func(store.Entry, error) bool) {
		found := func(entry store.Entry) bool { return !entry.Found || yield(entry, nil) }
		stream, err := d.stream(ctx)
		switch {
		case err != nil:
		case len(prefix) > 0:
			err = d.search(ctx, stream, prefix, found)
		default:
			if err = d.list(ctx, stream, found); err != nil {
				err = d.bucket.explain(err)
			}
		}
		if err != nil {
			yield(store.Entry{}, err)
		}
	}
}

// search looks the prefix up in the leader's index of subjects.
func (d *driver) search(ctx context.Context, stream jetstream.Stream, prefix []byte, yield func(store.Entry) bool) error {
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(d.bucket.keyPrefix()+hex.EncodeToString(prefix)+".*"))
	if err != nil {
		return d.bucket.explain(err)
	}
	var ids []store.ID
	for subject := range info.State.Subjects {
		if id, ok := d.bucket.id(subject); ok {
			ids = append(ids, id)
		}
	}
	entries, err := d.Read(ctx, ids)
	for _, entry := range entries {
		if !yield(entry) {
			break
		}
	}
	return err
}

var errPageLost = errors.New("part of the listing was lost on its way, again and again; try when the server is less busy")

// list reads the whole stream. An entry that is written meanwhile moves to the end,
// and may be yielded twice.
func (d *driver) list(ctx context.Context, stream jetstream.Stream, yield func(store.Entry) bool) error {
	const patience = 10
	next := uint64(1)
	for tries := 1; ; tries++ {
		from := next
		err := d.listFrom(ctx, stream, &next, yield)
		if next > from {
			tries = 1
		}
		if !errors.Is(err, errPageLost) || tries == patience {
			return err
		}
	}
}

// listFrom reads through a consumer that lasts as long as the call, and moves next past what it yields.
func (d *driver) listFrom(ctx context.Context, stream jetstream.Stream, next *uint64, yield func(store.Entry) bool) error {
	consumer, err := stream.CreateConsumer(ctx, jetstream.ConsumerConfig{
		DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: *next,
		AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1, InactiveThreshold: 5 * time.Minute,
	})
	if err != nil {
		return err
	}
	defer func() {
		cleanup, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = stream.DeleteConsumer(cleanup, consumer.CachedInfo().Name) // Failing that, it expires.
	}()

	for received := uint64(0); ; {
		messages, err := retryUnanswered(ctx, func() ([]jetstream.RawStreamMsg, error) { return fetch(consumer) })
		if err != nil {
			return err
		}
		info, err := retryUnanswered(ctx, func() (*jetstream.ConsumerInfo, error) { return consumer.Info(ctx) })
		if err != nil {
			return err
		}
		// A page also ends early when the server is slow, and its rest is not sent again.
		if received += uint64(len(messages)); received != info.Delivered.Consumer {
			return errPageLost
		}
		for _, message := range messages {
			*next = message.Sequence + 1
			if id, ok := d.bucket.id(message.Subject); ok && !yield(entryOf(id, message, info.TimeStamp)) {
				return nil
			}
		}
		// Steady writers keep something pending, so a short page past the old end is enough.
		if info.NumPending == 0 || len(messages) < listStep && info.Delivered.Stream >= stream.CachedInfo().State.LastSeq {
			return nil
		}
	}
}

// retryUnanswered repeats a request that nobody was listening for. In a cluster, word of
// a new consumer can reach our server after the reply that announces it.
func retryUnanswered[T any](ctx context.Context, request func() (T, error)) (T, error) {
	const patience = 10
	for tries := 1; ; tries++ {
		reply, err := request()
		if !errors.Is(err, nats.ErrNoResponders) || tries == patience || !backoff.Sleep(ctx, backoff.After(tries)) {
			return reply, err
		}
	}
}

func fetch(consumer jetstream.Consumer) ([]jetstream.RawStreamMsg, error) {
	page, err := consumer.FetchNoWait(listStep)
	if err != nil {
		return nil, err
	}
	var messages []jetstream.RawStreamMsg
	for message := range page.Messages() {
		position, err := message.Metadata()
		if err != nil {
			return nil, err
		}
		messages = append(messages, jetstream.RawStreamMsg{
			Subject: message.Subject(), Header: message.Headers(), Data: message.Data(),
			Sequence: position.Sequence.Stream, Time: position.Timestamp,
		})
	}
	return messages, page.Error()
}
