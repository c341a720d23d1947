package kafka_test

import (
	"context"
	"net"
	"strconv"
	"testing"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/semel-go/semel/brokers/brokertest"
	"github.com/semel-go/semel/brokers/kafka"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/outbox"
)

var eachPublisher = map[string]func(*cluster) outbox.Publisher{
	"own client": func(c *cluster) outbox.Publisher { return kafka.NewPublisher(c.config) },
	"kafka-go": func(c *cluster) outbox.Publisher {
		transport := &kafkago.Transport{MetadataTTL: 100 * time.Millisecond}
		c.t.Cleanup(transport.CloseIdleConnections)
		return kafka.NewWriterPublisher(&kafkago.Writer{Addr: kafkago.TCP(c.config.Brokers...), RequiredAcks: kafkago.RequireAll, Transport: transport})
	},
}

// published returns all the records in the test's topic.
func (c *cluster) published() (records []*kgo.Record) {
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	ends, err := c.admin.ListEndOffsets(ctx, c.topic)
	require.NoError(c.t, err)
	reader, total := c.producer(kgo.ConsumeTopics(c.topic), kgo.FetchMaxWait(100*time.Millisecond)), 0
	for _, end := range ends[c.topic] {
		total += int(end.Offset)
	}
	for len(records) < total {
		fetches := reader.PollFetches(ctx)
		require.NoError(c.t, fetches.Err())
		records = append(records, fetches.Records()...)
	}
	return records
}

func (c *cluster) publishedMessages(*testing.T) (messages []consumer.Message) {
	for _, r := range c.published() {
		m := consumer.Message{Body: r.Value}
		for _, h := range r.Headers {
			m.Headers = append(m.Headers, consumer.HeaderField{Name: h.Key, Value: string(h.Value)})
		}
		messages = append(messages, m)
	}
	return messages
}

func TestPublisherContract(t *testing.T) {
	t.Parallel()
	for name, publisher := range eachPublisher {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			brokertest.RunPublisher(t, func(t *testing.T) brokertest.Destination {
				const limit = 8192
				c := realCluster(t).create(1, "max.message.bytes", strconv.Itoa(limit))
				return brokertest.Destination{
					Publisher: publisher(c), Topic: c.topic, Stored: c.publishedMessages, MissingTopic: c.topic + ".missing", MaxSize: limit,
				}
			})
		})
	}
}

func publishAll(t *testing.T, publisher outbox.Publisher, events ...outbox.Event) {
	connection, err := publisher.Open(t.Context())
	require.NoError(t, err)
	defer connection.Close()
	require.NoError(t, connection.Publish(t.Context(), events, func(_ int, err error) { assert.NoError(t, err) }))
}

func TestARecordKeyGoesWhereTheJavaClientPutsIt(t *testing.T) {
	t.Parallel()
	// The hashes are those that Kafka's own UtilsTest expects of murmur2.
	hashes := map[string]int32{"21": -973932308, "foobar": -790332482, "a-little-bit-long-string": -985981536, "abc": 479470107}
	for name, publisher := range eachPublisher {
		const partitions = 7
		c := fakeCluster(t).create(partitions)
		var events []outbox.Event
		for key := range hashes {
			events = append(events, outbox.Event{Topic: c.topic, RecordKey: key})
		}
		publishAll(t, publisher(c), events...)
		records := c.published()
		require.Len(t, records, len(hashes))
		for _, r := range records {
			assert.Equal(t, hashes[string(r.Key)]&0x7fffffff%partitions, r.Partition, name)
			assert.Nil(t, r.Value, "%s: a nil body is a tombstone", name)
		}
	}
}

func TestThePublisherIsIdempotentAndTakesWhatItsTopicAllows(t *testing.T) {
	t.Parallel()
	c := realCluster(t).create(1, "max.message.bytes", "3000000")
	publishAll(t, kafka.NewPublisher(c.config), outbox.Event{Topic: c.topic, Body: make([]byte, 2_000_000)})
	record := c.published()[0]
	assert.Len(t, record.Value, 2_000_000)
	assert.GreaterOrEqual(t, record.ProducerID, int64(0))
}

func TestAPublisherSaysWhyItCantReachTheBroker(t *testing.T) {
	t.Parallel()
	ctx, giveUp := context.WithCancel(t.Context())
	dials := 0
	connection, err := kafka.NewPublisher(kafka.Config{Brokers: []string{"127.0.0.1"}, Dial: func(context.Context, string, string) (net.Conn, error) {
		if dials++; dials == 2 {
			giveUp()
		}
		return nil, net.UnknownNetworkError("unplugged")
	}}).Open(ctx)
	require.NoError(t, err)
	defer connection.Close()
	var reported error
	require.NoError(t, connection.Publish(ctx, []outbox.Event{{Topic: "orders"}}, func(_ int, err error) { reported = err }))
	assert.ErrorContains(t, reported, "unplugged")
}

func TestAPublisherThatCouldLoseOrReorderEventsIsRefused(t *testing.T) {
	t.Parallel()
	addr, all := kafkago.TCP("127.0.0.1:9092"), kafkago.RequireAll
	for _, c := range []struct {
		cure      string
		publisher outbox.Publisher
	}{
		{"Config.Brokers is empty", kafka.NewPublisher(kafka.Config{})},
		{"Writer is nil", kafka.NewWriterPublisher(nil)},
		{"set RequiredAcks", kafka.NewWriterPublisher(&kafkago.Writer{Addr: addr})},
		{"set RequiredAcks", kafka.NewWriterPublisher(&kafkago.Writer{Addr: addr, RequiredAcks: kafkago.RequireOne})},
		{"turn Async off", kafka.NewWriterPublisher(&kafkago.Writer{Addr: addr, RequiredAcks: all, Async: true})},
		{"use kafka.Murmur2Balancer", kafka.NewWriterPublisher(&kafkago.Writer{Addr: addr, RequiredAcks: all, Balancer: &kafkago.LeastBytes{}})},
	} {
		_, err := c.publisher.Open(t.Context())
		assert.ErrorContains(t, err, c.cure)
	}

	for _, topic := range []string{"a b", "..", "a/b", "é", "[", string(make([]byte, 250))} {
		assert.Error(t, kafka.NewPublisher(kafka.Config{}).Check(&outbox.Event{Topic: topic}), topic)
	}
	assert.ErrorContains(t, kafka.NewWriterPublisher(&kafkago.Writer{Topic: "a"}).Check(&outbox.Event{Topic: "b"}), `only to "a"`)
}
