package watermill

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/semel-go/semel/outbox"
)

// RecordKeyMetadata is the metadata that holds an event's record key. To keep a key in one Kafka
// partition, have kafka.NewWithPartitioningMarshaler return it.
const RecordKeyMetadata = "record_key"

// publishers is how many events are with a Watermill publisher at once.
const publishers = 64

// NewPublisher returns a publisher for an outbox's relay that sends through p, which must return
// only once its broker has the message, and stays the caller's to close. A message's UUID is the
// event's key, and its metadata are the headers and [RecordKeyMetadata].
//
// Watermill doesn't tell a refusal from an outage, so the relay keeps trying an event unless p's
// error comes from retry.Permanent. One that keeps failing on its own holds up only its key.
func NewPublisher(p message.Publisher) outbox.Publisher { return outboxPublisher{p} }

type outboxPublisher struct{ publisher message.Publisher }

func (outboxPublisher) Check(event *outbox.Event) error {
	names := map[string]bool{RecordKeyMetadata: event.RecordKey != ""}
	for _, h := range event.Headers {
		if names[h.Name] {
			return fmt.Errorf("watermill: metadata have one value for each name, and %.100q would have two", h.Name)
		}
		names[h.Name] = true
	}
	return nil
}

func (p outboxPublisher) Open(context.Context) (outbox.Connection, error) {
	if p.publisher == nil {
		return nil, errors.New("watermill: the publisher is nil")
	}
	return publishing{p.publisher, make(chan struct{}, publishers)}, nil
}

// A publishing is an outbox.Connection. It makes a call for each event, as an error for several
// wouldn't say which of them failed.
type publishing struct {
	publisher message.Publisher
	// calls has a token for each call, which may outlast a Publish that has given up on it.
	calls chan struct{}
}

func (p publishing) Publish(ctx context.Context, events []outbox.Event, report func(int, error)) error {
	type outcome struct {
		index int
		err   error
	}
	outcomes := make(chan outcome, len(events))
	for started, ended := 0, 0; ended < len(events); {
		calls := p.calls
		if started == len(events) {
			calls = nil
		}
		select {
		case calls <- struct{}{}:
			index, topic, msg := started, events[started].Topic, eventMessage(ctx, &events[started])
			started++
			go func() {
				defer func() { <-p.calls }()
				outcomes <- outcome{index, p.publisher.Publish(topic, msg)}
			}()
		case o := <-outcomes:
			ended++
			report(o.index, o.err)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// eventMessage leaves the end of ctx out, as an in-memory publisher may hand the context on to a handler.
func eventMessage(ctx context.Context, event *outbox.Event) *message.Message {
	msg := message.NewMessageWithContext(context.WithoutCancel(ctx), event.Key, bytes.Clone(event.Body))
	for _, h := range event.Headers {
		msg.Metadata.Set(h.Name, h.Value)
	}
	if event.RecordKey != "" {
		msg.Metadata.Set(RecordKeyMetadata, event.RecordKey)
	}
	return msg
}

func (publishing) Close() error { return nil }
