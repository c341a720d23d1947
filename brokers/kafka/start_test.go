package kafka_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/semel-go/semel/brokers/kafka"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/store"
)

func withStore(s *store.Store) func(*consumer.Subscription) {
	return func(sub *consumer.Subscription) { sub.Store = s }
}

// expireOffsets does what Kafka does to a group that has been empty for a week.
func (c *cluster) expireOffsets() {
	_, err := c.admin.DeleteGroup(c.t.Context(), c.name)
	require.NoError(c.t, err)
	require.Empty(c.t, c.committed())
}

func TestLatestSkipsOnlyWhatWasThereAtTheFirstStart(t *testing.T) {
	onBoth(t, func(t *testing.T, c *cluster) {
		c.create(1).send("before")
		c.config.Start = kafka.Latest()
		keys := withStore(newStore(t))
		feed, err := c.source().Open(t.Context(), func() consumer.Subscription { sub := c.subscription(); keys(&sub); return sub }())
		require.NoError(t, err)
		require.NoError(t, feed.Close())

		c.send("before the first fetch")
		in := c.start(keys)
		in.finish("before the first fetch")
		in.stop()

		c.addPartition("in a new partition")
		in = c.start(withStore(newStore(t)))
		in.finish("in a new partition")
		in.stop()

		c.send("while the offsets expired")
		c.expireOffsets()
		in = c.start(keys)
		got := []string{string(in.next().Body), string(in.next().Body), string(in.next().Body)}
		assert.ElementsMatch(t, []string{"before the first fetch", "in a new partition", "while the offsets expired"}, got)
	})
}

func TestStartAtATimeHoldsAfterTheOffsetsHaveExpired(t *testing.T) {
	onBoth(t, func(t *testing.T, c *cluster) {
		start := time.Now().Add(-time.Hour)
		c.create(2).produce(&kgo.Record{Value: []byte("early"), Timestamp: start.Add(-time.Minute)})
		c.produce(&kgo.Record{Partition: 1, Value: []byte("early"), Timestamp: start.Add(-time.Minute)})
		c.produce(&kgo.Record{Value: []byte("on time"), Timestamp: start})
		c.config.Start = kafka.At(start)
		for range 2 {
			in := c.start()
			in.finish("on time")
			c.awaitNoLag()
			in.stop()
			assert.Empty(t, in.deliveries)
			c.expireOffsets()
		}
		c.config.Start = kafka.At(time.Now().Add(time.Hour))
		assert.ErrorContains(t, c.refusal(), "in the future")
	})
}

func TestPatternReadsTopicsThatMatchNowOrLater(t *testing.T) {
	t.Parallel()
	c := fakeCluster(t)
	c.config.Topics, c.config.TopicPattern, c.name = nil, `pay\..*`, "pay"
	require.ErrorContains(t, c.refusal(), "no topic's whole name matches")
	fill := func(topic string) {
		c.createTopic(topic, 1)
		c.produce(&kgo.Record{Topic: topic, Value: []byte(topic)})
	}
	for _, topic := range []string{"repay.eu", "pay.other.semel.dead", "pay.other.semel.replay", "pay.eu"} {
		fill(topic)
	}
	in := c.start()
	assert.Equal(t, store.Forever, in.Info().Horizon)
	in.finish("pay.eu")
	fill("pay.us")
	in.finish("pay.us")

	require.NoError(t, c.fake.DeleteTopic("pay.us"))
	eventually(t, "the topic is let go", func() bool { return in.drains.Load() > 0 })
	c.replayOne(in)
	assert.Empty(t, in.deliveries)
}

func TestBacklogCountsWhatAStuckPartitionHasNotDelivered(t *testing.T) {
	onBoth(t, func(t *testing.T, c *cluster) {
		in := c.create(2).start(func(sub *consumer.Subscription) { sub.MaxInFlight = 2 })
		for i := range 5 {
			c.send(numbers(10*i, 10*i+10)...)
		}
		in.expect("0", "1")
		eventually(t, "the backlog is reported", func() bool { return in.backlog.Load() == 48 })
	})
}
