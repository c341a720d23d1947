package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/semel-go/semel/brokers/kafka"
	"github.com/semel-go/semel/brokers/letter"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/retry"
)

func (c *cluster) letter(n, size int) *consumer.Letter {
	body := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(n)}).Read(body)
	return &consumer.Letter{
		ID: fmt.Sprintf("%020x", n), Consumer: c.name, Reason: consumer.ReasonPermanent,
		Message: consumer.Message{Topic: c.topic, Body: body, Position: consumer.Position{Stream: c.topic, Offset: int64(n)}},
	}
}

func (c *cluster) deadLetters() consumer.DeadLetters {
	config := c.config
	config.Topics = nil
	letters, err := kafka.NewSource(config).DeadLetters(c.t.Context(), c.name)
	require.NoError(c.t, err)
	c.t.Cleanup(func() { assert.NoError(c.t, letters.Close()) })
	return letters
}

func (c *cluster) list(from consumer.DeadLetters) (letters []*consumer.Letter) {
	for l, err := range from.List(c.t.Context()) {
		require.NoError(c.t, err)
		letters = append(letters, l)
	}
	return letters
}

// liveKeys returns the keys in the dead-letter topic that have no tombstone.
func (c *cluster) liveKeys() map[string]bool {
	topic := kafka.DeadLetterTopic(c.name)
	ends, err := c.admin.ListEndOffsets(c.t.Context(), topic)
	require.NoError(c.t, err)
	reader := c.producer(kgo.ConsumeTopics(topic))
	defer reader.Close()
	live := map[string]bool{}
	for next := int64(0); next < ends[topic][0].Offset; {
		for _, r := range reader.PollFetches(c.t.Context()).Records() {
			if next, live[string(r.Key)] = r.Offset+1, true; r.Value == nil {
				delete(live, string(r.Key))
			}
		}
	}
	return live
}

func TestFailedMessageIsReplayedOnceAndLeavesNothingBehind(t *testing.T) {
	onBoth(t, func(t *testing.T, c *cluster) {
		c.createTopic(kafka.DeadLetterTopic(c.name), 1, "cleanup.policy", "compact", "max.message.bytes", "20000")
		body := c.letter(0, 100_000).Message.Body
		c.create(1).produce(&kgo.Record{Key: []byte("k"), Value: body})
		var mended atomic.Bool
		handled := make(chan *consumer.Message, 2)
		c.consume(newStore(t), consumer.Config{}, func(_ context.Context, m *consumer.Message) error {
			if !mended.Load() {
				return retry.Permanent(errors.New("no"))
			}
			handled <- m
			return nil
		})
		c.awaitCommit(1)
		assert.Len(t, c.liveKeys(), 7, "an index and six parts")

		mended.Store(true)
		letters := c.deadLetters()
		listed := c.list(letters)
		for range 2 {
			require.NoError(t, letters.Replay(t.Context(), listed))
		}
		assert.True(t, slices.Equal(body, receive(t, handled).Body))
		eventually(t, "both copies are deleted", func() bool {
			starts, err := c.admin.ListStartOffsets(t.Context(), kafka.ReplayTopic(c.name))
			return err == nil && starts[kafka.ReplayTopic(c.name)][0].Offset == 2
		})
		assert.Empty(t, handled)
		assert.Empty(t, c.liveKeys())
	})
}

func TestConcurrentLettersShareWritesThatAllReplicasConfirm(t *testing.T) {
	t.Parallel()
	const count = 2000
	c := fakeCluster(t).create(1)
	in := c.start()
	writes := c.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Observe: true, Count: -1, When: func(req kmsg.Request) bool {
		return assert.EqualValues(t, -1, req.(*kmsg.ProduceRequest).Acks)
	}})
	var puts errgroup.Group
	for n := range count {
		puts.Go(func() error { return in.Put(t.Context(), c.letter(n, 2000)) })
	}
	require.NoError(t, puts.Wait())
	assert.Less(t, writes.Hits(), count/2)

	letters := c.deadLetters()
	listed := c.list(letters)
	require.Len(t, listed, count)
	require.NoError(t, letters.Replay(t.Context(), listed))
	for _, l := range listed {
		in.finish(string(l.Message.Body))
	}
	assert.Empty(t, c.list(letters))
}

func TestLetterIsConfirmedOnlyOnceTheBrokerHasIt(t *testing.T) {
	t.Parallel()
	c := fakeCluster(t).create(1)
	in, topic := c.start(), kafka.DeadLetterTopic(c.name)
	fail := func(err *kerr.Error) *kfake.FaultHandle {
		return c.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: err, Count: -1})
	}

	fault := fail(kerr.NotEnoughReplicas)
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	err := in.Put(ctx, c.letter(1, 10))
	require.Error(t, err)
	assert.False(t, retry.IsPermanent(err))
	fault.Remove()

	require.NoError(t, c.fake.MoveTopicPartition(topic, 0, (c.fake.LeaderFor(topic, 0)+1)%3))
	require.NoError(t, in.Put(t.Context(), c.letter(1, 10)))
	letters := c.deadLetters()
	listed := c.list(letters)
	require.Len(t, listed, 1)

	fault = fail(kerr.TopicAuthorizationFailed)
	assert.True(t, retry.IsPermanent(in.Put(t.Context(), c.letter(2, 10))))
	fault.Remove()

	require.NoError(t, c.fake.DeleteTopic(kafka.ReplayTopic(c.name)))
	require.ErrorContains(t, letters.Replay(t.Context(), listed), kafka.ReplayTopic(c.name))
	assert.Len(t, c.list(letters), 1, "a letter goes only after its replay is stored")
}

func TestLettersSurviveCompactionAndARewriteThatWasInterrupted(t *testing.T) {
	t.Parallel()
	c := fakeCluster(t).create(1)
	topic := kafka.DeadLetterTopic(c.name)
	c.createTopic(topic, 1, "cleanup.policy", "compact", "max.message.bytes", "2000")
	in, want := c.start(), c.letter(1, 5000)
	require.NoError(t, in.Put(t.Context(), want))

	writes := 0
	fault := c.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.TopicAuthorizationFailed, Count: -1, When: func(kmsg.Request) bool {
		writes++
		return writes > 2
	}})
	require.Error(t, in.Put(t.Context(), want))
	fault.Remove()
	require.NoError(t, in.Put(t.Context(), c.letter(2, 10)))
	c.fake.Compact()
	require.Positive(t, c.fake.PartitionInfo(topic, 0).LogStartOffset, "the first copies of the parts are gone")

	listed := c.list(c.deadLetters())
	require.Len(t, listed, 2)
	assert.Equal(t, want.Message.Body, listed[0].Message.Body)
}

func TestForeignRecordsInTheOwnTopicsHideNoLetter(t *testing.T) {
	t.Parallel()
	c := fakeCluster(t).create(1)
	in := c.start()
	c.produce(&kgo.Record{Topic: kafka.DeadLetterTopic(c.name), Key: []byte(strings.Repeat("0", 20)), Value: []byte("damaged")})
	c.produce(&kgo.Record{Topic: kafka.ReplayTopic(c.name), Value: []byte("foreign")})
	eventually(t, "the foreign replay is set aside", func() bool { return len(c.liveKeys()) == 2 })

	var outcomes []string
	for l, err := range c.deadLetters().List(t.Context()) {
		if errors.Is(err, letter.ErrUnreadable) {
			outcomes = append(outcomes, "unreadable")
		} else if assert.NoError(t, err) {
			outcomes = append(outcomes, string(l.Message.Body))
		}
	}
	assert.Equal(t, []string{"unreadable", "foreign"}, outcomes)
	assert.Empty(t, in.deliveries)
}

func TestResettingTheGroupSkipsNoWaitingReplay(t *testing.T) {
	onBoth(t, func(t *testing.T, c *cluster) {
		in, want := c.create(1).start(), c.letter(1, 10)
		require.NoError(t, in.Put(t.Context(), want))
		in.stop()
		letters := c.deadLetters()
		require.NoError(t, letters.Replay(t.Context(), c.list(letters)))

		var latest kadm.Offsets
		latest.AddOffset(kafka.ReplayTopic(c.name), 0, 1, -1)
		require.NoError(t, c.admin.CommitAllOffsets(t.Context(), c.name, latest))
		c.start().expect(string(want.Message.Body))
	})
}

func TestSettledReplayThatMayNotBeDeletedDoesNotComeAgain(t *testing.T) {
	t.Parallel()
	c := fakeCluster(t).create(1)
	c.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.DeleteRecords}, Err: kerr.TopicAuthorizationFailed, Count: -1})
	letters := sync.OnceValue(c.deadLetters)
	for n := range 2 {
		in, l := c.start(), c.letter(n, 10)
		require.NoError(t, in.Put(t.Context(), l))
		require.NoError(t, letters().Replay(t.Context(), c.list(letters())))
		in.finish(string(l.Message.Body))
		eventually(t, "the cure is logged", func() bool { return strings.Contains(in.log.String(), "allow this user to Delete") })
		in.stop()
	}
}
