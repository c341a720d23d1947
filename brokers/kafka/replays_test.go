package kafka_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/semel-go/semel/brokers/kafka"
	"github.com/semel-go/semel/consumer"
)

// replaySplitLetter leaves a replay that has parts waiting, and returns its body.
func (c *cluster) replaySplitLetter() []byte {
	c.createTopic(kafka.DeadLetterTopic(c.name), 1, "cleanup.policy", "compact", "max.message.bytes", "20000")
	feed, err := c.source().Open(c.t.Context(), c.subscription())
	require.NoError(c.t, err)
	l := c.letter(1, 50_000)
	require.NoError(c.t, feed.Put(c.t.Context(), l))
	require.NoError(c.t, feed.Close())
	letters := c.deadLetters()
	require.NoError(c.t, letters.Replay(c.t.Context(), c.list(letters)))
	return l.Message.Body
}

func TestReplayIsKeptWhenADeposedLeaderLacksItsParts(t *testing.T) {
	t.Parallel()
	c := fakeCluster(t).create(1)
	body := c.replaySplitLetter()
	c.fake.ControlKey(int16(kmsg.ListOffsets), func(req kmsg.Request) (kmsg.Response, error, bool) {
		const latest = -1
		topic := req.(*kmsg.ListOffsetsRequest).Topics[0]
		if topic.Topic != kafka.DeadLetterTopic(c.name) || topic.Partitions[0].Timestamp != latest {
			return nil, nil, false
		}
		res := req.ResponseKind().(*kmsg.ListOffsetsResponse)
		res.Topics = []kmsg.ListOffsetsResponseTopic{{Topic: topic.Topic, Partitions: []kmsg.ListOffsetsResponseTopicPartition{{Offset: 1}}}}
		return res, nil, true
	})
	in := c.start()
	eventually(t, "the replay is settled", func() bool {
		starts, err := c.admin.ListStartOffsets(t.Context(), kafka.ReplayTopic(c.name))
		return err == nil && starts[kafka.ReplayTopic(c.name)][0].Offset == 1
	})

	letters := c.deadLetters()
	listed := c.list(letters)
	require.Len(t, listed, 1)
	assert.Equal(t, consumer.ReasonUnreadable, listed[0].Reason)
	require.NoError(t, letters.Replay(t.Context(), listed))
	assert.True(t, slices.Equal(body, in.next().Body))
}

func TestRefusalToRemoveAReplaysPartsEndsRun(t *testing.T) {
	t.Parallel()
	c := fakeCluster(t).create(1)
	c.replaySplitLetter()
	c.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.TopicAuthorizationFailed, Count: -1})
	in := c.start()
	in.next().ack()
	assert.ErrorContains(t, in.wait(), "remove the parts of a settled replay")
}

func TestTrimSparesANewTopicThatAStaleBrokerHasNotHeardOf(t *testing.T) {
	t.Parallel()
	const leader, stale = 0, 1
	c := fakeCluster(t).create(1)
	require.NoError(t, c.fake.MoveTopicPartition(c.topic, 0, leader))
	old := c.fake.TopicInfo(c.topic).TopicID
	c.hideFrom(stale, func() {
		c.recreate(c.topic)
		require.NoError(t, c.fake.MoveTopicPartition(c.topic, 0, leader))
		c.send("unread")
	})

	err := kafka.DeleteBefore(t.Context(), c.config, c.topic, leader, old, kgo.EpochOffset{Offset: 1, Epoch: 1})
	assert.ErrorContains(t, err, "cut or replaced")
	assert.Zero(t, c.fake.PartitionInfo(c.topic, 0).LogStartOffset)
}
