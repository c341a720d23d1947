package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/semel-go/semel/outbox"
)

// NewWriterPublisher returns a publisher for an outbox's relay that writes as your own kafka-go
// Writer does: with its address, transport, balancer, compression and limits.
//
// The relay refuses to start if w could lose events or reorder a key: it must have RequiredAcks
// set to RequireAll, must not be Async, and must not balance by round robin or least bytes. With
// no Balancer, partitions are picked as the Java client does.
//
// The relay works on copies of w that don't wait to fill a batch, so w stays yours to use and close.
func NewWriterPublisher(w *kafkago.Writer) outbox.Publisher { return writerPublisher{w} }

type writerPublisher struct{ model *kafkago.Writer }

func (p writerPublisher) Check(event *outbox.Event) error {
	if p.model != nil && p.model.Topic != "" && p.model.Topic != event.Topic {
		return fmt.Errorf("kafka: the Writer writes only to %q; leave its Topic empty", p.model.Topic)
	}
	return checkEvent(event)
}

func (p writerPublisher) Open(context.Context) (outbox.Connection, error) {
	w := p.model
	switch {
	case w == nil || w.Addr == nil:
		return nil, errors.New("kafka: the Writer is nil, or has no Addr")
	case w.Async:
		return nil, errors.New("kafka: the Writer doesn't wait for acknowledgements, so events could be lost; turn Async off")
	case w.RequiredAcks != kafkago.RequireAll:
		return nil, errors.New("kafka: the Writer doesn't wait for all replicas' acknowledgement, so events could be lost; set RequiredAcks to kafka.RequireAll")
	}
	switch w.Balancer.(type) {
	case *kafkago.RoundRobin, *kafkago.LeastBytes:
		return nil, fmt.Errorf("kafka: the Writer's %T spreads a record key over partitions, which loses its order; use kafka.Murmur2Balancer", w.Balancer)
	}
	return newPublishing(copyWriter(w), copyWriter(w)), nil
}

type writerProducer struct{ writer *kafkago.Writer }

// copyWriter leaves Topic out, as each message names its own.
func copyWriter(w *kafkago.Writer) writerProducer {
	balancer := w.Balancer
	if balancer == nil {
		balancer = kafkago.Murmur2Balancer{}
	}
	return writerProducer{&kafkago.Writer{
		Addr: w.Addr, Transport: w.Transport, Balancer: balancer, Compression: w.Compression, RequiredAcks: w.RequiredAcks,
		BatchSize: w.BatchSize, BatchBytes: w.BatchBytes, ReadTimeout: w.ReadTimeout, WriteTimeout: w.WriteTimeout,
		Completion: w.Completion, Logger: w.Logger, ErrorLogger: w.ErrorLogger, AllowAutoTopicCreation: w.AllowAutoTopicCreation,
		// A key's next event waits for the last one's acknowledgement, and the relay does the retrying.
		BatchTimeout: time.Millisecond, MaxAttempts: 1,
	}}
}

// produce makes a call for each topic, since a missing one fails the whole call.
func (p writerProducer) produce(ctx context.Context, events []outbox.Event, report func(int, error)) {
	byTopic := map[string][]int{}
	for i := range events {
		byTopic[events[i].Topic] = append(byTopic[events[i].Topic], i)
	}
	var (
		writing   sync.WaitGroup
		reporting sync.Mutex
	)
	for _, indexes := range byTopic {
		writing.Go(func() {
			messages := make([]kafkago.Message, len(indexes))
			for i, index := range indexes {
				messages[i] = writerMessageOf(&events[index])
			}
			err := p.writer.WriteMessages(ctx, messages...)
			each, separate := errors.AsType[kafkago.WriteErrors](err)
			reporting.Lock()
			defer reporting.Unlock()
			for i, index := range indexes {
				if separate {
					err = each[i]
				}
				report(index, withKafkaCode(err))
			}
		})
	}
	writing.Wait()
}

func writerMessageOf(event *outbox.Event) kafkago.Message {
	record := recordOf(event)
	message := kafkago.Message{Topic: record.Topic, Key: record.Key, Value: record.Value}
	for _, h := range record.Headers {
		message.Headers = append(message.Headers, kafkago.Header{Key: h.Key, Value: h.Value})
	}
	return message
}

func withKafkaCode(err error) error {
	if _, tooLarge := errors.AsType[kafkago.MessageTooLargeError](err); tooLarge {
		return fmt.Errorf("over the Writer's BatchBytes: %w", kerr.MessageTooLarge)
	}
	if code, ok := errors.AsType[kafkago.Error](err); ok && code > 0 {
		return kerr.ErrorForCode(int16(code))
	}
	return err
}

func (p writerProducer) close() { _ = p.writer.Close() } // It has nothing to flush that the relay relies on.
