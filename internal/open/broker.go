package open

import (
	"context"
	"errors"
	"fmt"

	natsgo "github.com/nats-io/nats.go"

	"github.com/semel-go/semel/brokers/kafka"
	"github.com/semel-go/semel/brokers/letter"
	"github.com/semel-go/semel/brokers/nats"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/ops"
	"github.com/semel-go/semel/outbox"
	"github.com/semel-go/semel/store"
)

// BrokerOptions says what to read from a broker, and how to reach it.
type BrokerOptions struct {
	// Topics are Kafka topics or NATS subjects. Dead letters can be read without any.
	Topics   []string
	Security Security
}

// source is what the Sources of both brokers offer.
type source interface {
	consumer.Source
	DeadLetters(ctx context.Context, name string) (consumer.DeadLetters, error)
	Check(ctx context.Context, sub consumer.Subscription) []store.Finding
}

// Source is a broker's consumer.Source, with its DeadLetters and Check methods.
type Source struct {
	source
	// NATS is the connection to JetStream, and nil for Kafka.
	NATS *natsgo.Conn
	// Publisher sends an outbox's events to the same broker.
	Publisher outbox.Publisher
}

// Broker returns the source that a URL names, and creates nothing on the broker. The
// forms are in docs/command.md.
func Broker(ctx context.Context, url string, options BrokerOptions) (*Source, error) {
	src, err := broker(ctx, url, options)
	if err != nil {
		return nil, describe("broker", url, err)
	}
	return src, nil
}

func broker(ctx context.Context, url string, options BrokerOptions) (*Source, error) {
	a, err := parse(url)
	if err != nil {
		return nil, err
	}
	switch a.scheme {
	case "nats", "tls":
		config := nats.Config{
			Subjects: options.Topics, Stream: a.take("stream"),
			Domain: a.take("domain"), DeadLetterPrefix: a.take("dead_letter_prefix"),
		}
		shards, err := a.number("shards")
		if err != nil {
			return nil, err
		}
		config.Shards = int(shards)
		conn, err := connectNATS(ctx, a, options.Security)
		if err != nil {
			return nil, err
		}
		return &Source{nats.NewSource(conn, config), conn, nats.NewPublisher(conn, config)}, nil
	case "kafka":
		config, err := kafkaConfig(a, options)
		if err != nil {
			return nil, err
		}
		return &Source{source: kafka.NewSource(config), Publisher: kafka.NewPublisher(config)}, nil
	}
	return nil, errors.New("unknown kind of broker: start the URL with kafka://, nats:// or tls://")
}

// DeadLetters is the broker's own, with a cure for Kafka, which makes its first connection here.
func (s *Source) DeadLetters(ctx context.Context, name string) (consumer.DeadLetters, error) {
	letters, err := s.source.DeadLetters(ctx, name)
	if err != nil && s.NATS == nil && ctx.Err() == nil && !errors.Is(err, letter.ErrNotSetUp) {
		return nil, fmt.Errorf("%w: %s", err, connectionCure(err))
	}
	return letters, err
}

// MessageAt reads the message at a position. It returns nil if there is none.
func (s *Source) MessageAt(ctx context.Context, position consumer.Position) (*consumer.Message, error) {
	if reader, ok := s.source.(ops.MessageReader); ok {
		return reader.MessageAt(ctx, position)
	}
	return nil, nil
}

// Close closes the connection, if the source has one of its own.
func (s *Source) Close() error {
	if s.NATS != nil {
		s.NATS.Close()
	}
	return nil
}
