package byhand

import (
	"context"
	"database/sql/driver"
	"errors"
	"slices"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	wmkafka "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	wmnats "github.com/ThreeDotsLabs/watermill-nats/v2/pkg/nats"
	wmsql "github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/components/forwarder"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	forwarderTopic = "events"
	laneMetadata   = "lane"
)

// WatermillJetStream returns watermill-nats's publisher. It sets no Nats-Msg-Id, which would slow it.
func WatermillJetStream(url string) (message.Publisher, error) {
	return wmnats.NewPublisher(wmnats.PublisherConfig{URL: url, Marshaler: &wmnats.NATSMarshaler{}}, watermill.NopLogger{})
}

// WatermillKafka returns watermill-kafka's publisher, waiting for all replicas.
func WatermillKafka(brokers []string) (message.Publisher, error) {
	config := wmkafka.DefaultSaramaSyncPublisherConfig()
	config.Version, config.Producer.RequiredAcks = sarama.V3_6_0_0, sarama.WaitForAll
	byLane := func(_ string, m *message.Message) (string, error) { return m.Metadata.Get(laneMetadata), nil }
	return wmkafka.NewPublisher(wmkafka.PublisherConfig{
		Brokers: brokers, Marshaler: wmkafka.NewWithPartitioningMarshaler(byLane), OverwriteSaramaConfig: config,
	}, watermill.NopLogger{})
}

// Forwarder is Watermill's Forwarder on watermill-sql's default schema for PostgreSQL, through pgx.
func Forwarder(pool *pgxpool.Pool, batch int, poll time.Duration, to message.Publisher) (Outbox, error) {
	schema := wmsql.DefaultPostgreSQLSchema{SubscribeBatchSize: batch}
	noDeadline := time.Duration(0) // which spares it a timer for each message
	subscriber, err := wmsql.NewSubscriber(wmsql.BeginnerFromPgx(pool), wmsql.SubscriberConfig{
		SchemaAdapter: schema, OffsetsAdapter: wmsql.DefaultPostgreSQLOffsetsAdapter{}, PollInterval: poll, AckDeadline: &noDeadline,
	}, watermill.NopLogger{})
	if err != nil {
		return nil, err
	}
	if err := subscriber.SubscribeInitialize(forwarderTopic); err != nil {
		return nil, err
	}
	relay, err := forwarder.NewForwarder(subscriber, to, watermill.NopLogger{}, forwarder.Config{ForwarderTopic: forwarderTopic})
	return watermillOutbox{schema, relay}, err
}

type watermillOutbox struct {
	schema wmsql.SchemaAdapter
	relay  *forwarder.Forwarder
}

func (o watermillOutbox) Relay(ctx context.Context) error { return o.relay.Run(ctx) }

// Add makes a publisher for the transaction, as Watermill's guide does.
func (o watermillOutbox) Add(ctx context.Context, tx Tx, events ...Event) error {
	inTx, err := wmsql.NewPublisher(executor{tx}, wmsql.PublisherConfig{SchemaAdapter: o.schema}, nil)
	if err != nil {
		return err
	}
	publisher := forwarder.NewPublisher(inTx, forwarder.PublisherConfig{ForwarderTopic: forwarderTopic})
	for len(events) > 0 {
		run := slices.IndexFunc(events, func(e Event) bool { return e.Topic != events[0].Topic })
		if run < 0 {
			run = len(events)
		}
		messages := make([]*message.Message, run)
		for i, e := range events[:run] {
			messages[i] = message.NewMessageWithContext(ctx, e.Key, e.Body)
			messages[i].Metadata = message.Metadata{KeyHeader: e.Key, laneMetadata: e.Lane}
		}
		if err := publisher.Publish(events[0].Topic, messages...); err != nil {
			return err
		}
		events = events[run:]
	}
	return nil
}

// An executor is what watermill-sql's publisher needs of a transaction.
type executor struct{ tx Tx }

func (e executor) ExecContext(ctx context.Context, query string, args ...any) (wmsql.Result, error) {
	n, err := e.tx.Exec(ctx, query, args...)
	return driver.RowsAffected(n), err
}

func (executor) QueryContext(context.Context, string, ...any) (wmsql.Rows, error) {
	return nil, errors.ErrUnsupported
}
