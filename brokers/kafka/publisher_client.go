package kafka

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/semel-go/semel/outbox"
)

// NewPublisher returns a publisher for an outbox's relay. Its producer is idempotent, waits for
// all replicas that are in sync, and picks a record key's partition as the Java client does.
// It creates no topic.
//
// It does no I/O, and needs no Topics. A mistake in config is reported when the relay starts.
func NewPublisher(config Config) outbox.Publisher {
	options, err := config.clientOptions()
	return clientPublisher{options, err}
}

type clientPublisher struct {
	options []kgo.Opt
	err     error // what is wrong with the Config
}

func (clientPublisher) Check(event *outbox.Event) error { return checkEvent(event) }

func (p clientPublisher) Open(context.Context) (outbox.Connection, error) {
	if p.err != nil {
		return nil, p.err
	}
	shared, err := newClientProducer(p.options)
	if err != nil {
		return nil, err
	}
	// An event that is over the client's usual limit may be within its topic's.
	const largestBatch = 64 << 20
	sifter, err := newClientProducer(p.options, kgo.ProducerBatchMaxBytes(largestBatch))
	if err != nil {
		shared.close()
		return nil, err
	}
	return newPublishing(shared, sifter), nil
}

type clientProducer struct {
	client *kgo.Client
	// connectErr is why the latest connection failed. The client keeps trying, and doesn't say.
	connectErr atomic.Pointer[error]
}

func newClientProducer(options []kgo.Opt, more ...kgo.Opt) (*clientProducer, error) {
	p := &clientProducer{}
	var err error
	p.client, err = kgo.NewClient(slices.Concat(options, more, []kgo.Opt{
		kgo.RequiredAcks(kgo.AllISRAcks()),
		kgo.RecordPartitioner(kgo.StickyKeyPartitioner(nil)),
		kgo.ProducerLinger(5 * time.Millisecond), // only until produce has handed all of a call over
		// The relay decides what to send again, and when a missing topic is missing for good.
		kgo.AllowIdempotentProduceCancellation(),
		kgo.UnknownTopicRetries(0),
		kgo.MetadataMinAge(250 * time.Millisecond),
		kgo.WithHooks(p),
	})...)
	if err != nil {
		return nil, fmt.Errorf("kafka: %w", err)
	}
	return p, nil
}

// OnBrokerConnect makes it a kgo.HookBrokerConnect.
func (p *clientProducer) OnBrokerConnect(_ kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	p.connectErr.Store(&err)
}

func (p *clientProducer) produce(ctx context.Context, events []outbox.Event, report func(int, error)) {
	type outcome struct {
		index int
		err   error
	}
	outcomes, records := make(chan outcome, len(events)), make([]kgo.Record, len(events))
	for i := range events {
		records[i] = recordOf(&events[i])
	}
	for i := range records {
		p.client.Produce(ctx, &records[i], func(_ *kgo.Record, err error) { outcomes <- outcome{i, err} })
	}
	flushing, stopWaiting := context.WithCancel(ctx)
	stopWaiting()
	_ = p.client.Flush(flushing) // It starts the requests, and their outcomes are awaited below.

	answered := make([]bool, len(events))
	for left := len(events); left > 0 && ctx.Err() == nil; left-- {
		select {
		case o := <-outcomes:
			if answered[o.index] = o.err == nil || ctx.Err() == nil; answered[o.index] {
				report(o.index, o.err)
			}
		case <-ctx.Done():
		}
	}
	for i := range answered {
		if !answered[i] {
			report(i, p.unanswered(ctx))
		}
	}
}

func (p *clientProducer) unanswered(ctx context.Context) error {
	if err := p.connectErr.Load(); err != nil {
		return errors.Join(context.Cause(ctx), *err)
	}
	return context.Cause(ctx)
}

func recordOf(event *outbox.Event) kgo.Record {
	record := kgo.Record{Topic: event.Topic, Key: recordKeyOf(event), Value: event.Body, Headers: make([]kgo.RecordHeader, len(event.Headers))}
	for i, h := range event.Headers {
		if record.Headers[i].Key = h.Name; !h.Null {
			record.Headers[i].Value = []byte(h.Value)
		}
	}
	return record
}

// recordKeyOf is nil for no key, which spreads records over the partitions.
func recordKeyOf(event *outbox.Event) []byte {
	if event.RecordKey == "" {
		return nil
	}
	return []byte(event.RecordKey)
}

func (p *clientProducer) close() { p.client.Close() }
