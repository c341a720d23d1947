package watermill_test

import (
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	wm "github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	wmnats "github.com/ThreeDotsLabs/watermill-nats/v2/pkg/nats"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/brokers/watermill"
	"github.com/semel-go/semel/brokers/watermill/internal/routertest"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/testing/testenv"
)

// checkBroker sends each payment twice, to a handler that fails some of them once.
func checkBroker(t *testing.T, topic string, publisher message.Publisher, subscriber message.Subscriber) {
	const payments = 20
	defer publisher.Close()
	var mu sync.Mutex
	runs, want, results := map[string]int{}, map[string]int{}, routertest.NewResults()
	for i := range payments {
		want[fmt.Sprint("p", i)] = 1 + i%5/4
	}
	routertest.Run(t, func(router *message.Router) {
		router.AddMiddleware(results.Middleware, watermill.Middleware(newStore(t), billing))
		router.AddConsumerHandler("charge", topic, subscriber, func(msg *message.Message) error {
			mu.Lock()
			defer mu.Unlock()
			if runs[msg.UUID]++; runs[msg.UUID] < want[msg.UUID] {
				return errDeclined
			}
			return nil
		})
	})
	for uuid := range want {
		require.NoError(t, publisher.Publish(topic, payment(uuid), payment(uuid)))
	}
	results.Successes(t, 2*payments)
	mu.Lock()
	defer mu.Unlock()
	assert.Equal(t, want, runs)
}

func kafkaPubSub(t *testing.T, topic string, marshaler kafka.Marshaler) (message.Publisher, message.Subscriber) {
	brokers := testenv.Kafka(t)
	config := kafka.DefaultSaramaSubscriberConfig()
	config.Consumer.Offsets.Initial, config.Version = sarama.OffsetOldest, sarama.V3_6_0_0
	subscriber, err := kafka.NewSubscriber(kafka.SubscriberConfig{
		Brokers: brokers, ConsumerGroup: topic, OverwriteSaramaConfig: config, NackResendSleep: time.Millisecond,
		Unmarshaler:            kafka.DefaultMarshaler{},
		InitializeTopicDetails: &sarama.TopicDetail{NumPartitions: 3, ReplicationFactor: 1},
	}, wm.NopLogger{})
	require.NoError(t, err)
	require.NoError(t, subscriber.SubscribeInitialize(topic))

	config = kafka.DefaultSaramaSyncPublisherConfig()
	config.Version = sarama.V3_6_0_0
	publisher, err := kafka.NewPublisher(kafka.PublisherConfig{
		Brokers: brokers, Marshaler: marshaler, OverwriteSaramaConfig: config,
	}, wm.NopLogger{})
	require.NoError(t, err)
	return publisher, subscriber
}

func TestOnKafka(t *testing.T) {
	t.Parallel()
	topic := testenv.Name(t)
	publisher, subscriber := kafkaPubSub(t, topic, kafka.DefaultMarshaler{})
	checkBroker(t, topic, publisher, subscriber)
}

// bareRecords marshals as a producer that isn't Watermill does.
type bareRecords struct{}

func (bareRecords) Marshal(topic string, msg *message.Message) (*sarama.ProducerMessage, error) {
	return &sarama.ProducerMessage{Topic: topic, Value: sarama.ByteEncoder(msg.Payload)}, nil
}

func byPosition(msg *message.Message) (string, error) {
	partition, _ := kafka.MessagePartitionFromCtx(msg.Context())
	stamp, _ := kafka.MessageTimestampFromCtx(msg.Context())
	offset, ok := kafka.MessagePartitionOffsetFromCtx(msg.Context())
	if !ok {
		return "", errors.New("the message is not from Kafka")
	}
	return fmt.Sprintf("%d/%d@%d", partition, offset, stamp.UnixMilli()), nil
}

func TestARecordFromAnotherProducerIsRefusedWithCuresThatWork(t *testing.T) {
	t.Parallel()
	topic := testenv.Name(t)
	publisher, subscriber := kafkaPubSub(t, topic, bareRecords{})
	defer publisher.Close()
	require.NoError(t, publisher.Publish(topic, payment(""), payment("")))
	records, err := subscriber.Subscribe(t.Context(), topic)
	require.NoError(t, err)
	defer subscriber.Close()

	var byField, byPlace counter
	keys := newStore(t)
	for range 2 {
		msg := routertest.Next(t, records)
		_, err := watermill.Middleware(keys, billing)(nil)(msg)
		require.ErrorIs(t, err, consumer.ErrNoKey)
		assert.Regexp(t, `consumer.Field.*KeyFactory`, err)
		for range 2 { // as if it were delivered again
			mustHandle(t, watermill.Middleware(keys, watermill.Config{Name: "a", Key: consumer.Field("cents")})(byField.handle), msg)
			mustHandle(t, watermill.Middleware(keys, watermill.Config{Name: "b", KeyFactory: byPosition})(byPlace.handle), msg)
		}
		msg.Ack()
	}
	assert.EqualValues(t, 1, byField.runs.Load())
	assert.EqualValues(t, 2, byPlace.runs.Load())
}

func TestOnJetStream(t *testing.T) {
	t.Parallel()
	url := testenv.NATS(t)
	jetStream := wmnats.JetStreamConfig{AutoProvision: true, DurablePrefix: "billing", SubscribeOptions: []nats.SubOpt{nats.ManualAck()}}
	subscriber, err := wmnats.NewSubscriber(wmnats.SubscriberConfig{
		URL: url, QueueGroupPrefix: "billing", SubscribersCount: 3, JetStream: jetStream,
	}, wm.NopLogger{})
	require.NoError(t, err)
	publisher, err := wmnats.NewPublisher(wmnats.PublisherConfig{URL: url, JetStream: jetStream}, wm.NopLogger{})
	require.NoError(t, err)
	checkBroker(t, "payments", publisher, subscriber)
}
