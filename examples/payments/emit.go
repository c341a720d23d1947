package main

import (
	"context"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/open"
	"github.com/semel-go/semel/outbox"
	"github.com/semel-go/semel/store"
)

// An emitter tells other services of each payment that is booked. Without -emit it does nothing.
type emitter[T any] struct {
	box   *outbox.Outbox[T]
	topic string
}

func newEmitter[T any](ctx context.Context, keys store.TxBackend[T], topic string) (emitter[T], error) {
	if topic == "" {
		return emitter[T]{}, nil
	}
	box, err := outbox.New(ctx, keys)
	return emitter[T]{box, topic}, err
}

// of makes the account the record key, so that its events stay in order.
func (e emitter[T]) of(p payment, m *consumer.Message) outbox.Event {
	return outbox.Event{Topic: e.topic, RecordKey: p.Account, Body: m.Body}
}

func (e emitter[T]) add(ctx context.Context, tx T, events ...outbox.Event) error {
	if e.box == nil {
		return nil
	}
	return e.box.Add(ctx, tx, events...)
}

func (e emitter[T]) table() *outbox.Table {
	if e.box == nil {
		return nil
	}
	return e.box.Table
}

// prepareTopic refuses a name that would make every payment a dead letter. On Kafka the topic is
// yours to create.
func prepareTopic(ctx context.Context, broker *open.Source, topic string) error {
	if err := broker.Publisher.Check(&outbox.Event{Topic: topic}); err != nil || broker.NATS == nil {
		return err
	}
	return ensureStream(ctx, broker.NATS, []string{topic})
}
