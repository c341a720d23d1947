package kafka_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	kafkago "github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/postgres"
)

// sharedStore is one that instances on other hosts could see.
func sharedStore(t *testing.T) *store.Store {
	db, err := postgres.Open(t.Context(), testenv.Postgres(t), postgres.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	return db.Core()
}

func sharedKeys(sub *consumer.Subscription) { sub.SharedKeys = true }

// slowHandlers keeps every message with the body "slow" running until finish is closed.
type slowHandlers struct {
	started, handled chan string
	finish           chan struct{}
	cancelled        atomic.Int32
}

func newSlowHandlers() *slowHandlers {
	return &slowHandlers{started: make(chan string, 100), handled: make(chan string, 100), finish: make(chan struct{})}
}

func (s *slowHandlers) handle(ctx context.Context, m *consumer.Message) error {
	if string(m.Body) == "slow" {
		s.started <- m.Position.String()
		select {
		case <-s.finish:
		case <-ctx.Done():
			s.cancelled.Add(1)
			return ctx.Err()
		}
	}
	s.handled <- string(m.Body)
	return nil
}

// sendToEach writes a record with a key to each of the topic's first partitions.
func (c *cluster) sendToEach(partitions int32, key, body string) {
	for p := range partitions {
		c.produce(&kgo.Record{Partition: p, Key: fmt.Append(nil, key, p), Value: []byte(body)})
	}
}

func (c *cluster) awaitEvenShares(members int) {
	isOurs := func(share kmsg.ConsumerMemberAssignmentTopic) bool { return share.Topic == c.topic }
	eventually(c.t, "every member has a partition", func() bool {
		sharing := 0
		if c.config.ServerAssignment {
			groups, _ := c.admin.DescribeConsumerGroups(c.t.Context(), c.name)
			for _, member := range groups[c.name].Members {
				sharing += min(len(member.Assignment[c.topic]), 1)
			}
			return groups[c.name].State == "Stable" && sharing == members
		}
		for _, member := range c.group().Members {
			if share, ok := member.Assigned.AsConsumer(); ok && slices.ContainsFunc(share.Topics, isOurs) {
				sharing++
			}
		}
		return sharing == members
	})
}

// The slow handlers end only after the test has seen the other messages pass them.
func TestDeployWaitsForNoHandlerAndCancelsAndDoublesNone(t *testing.T) {
	t.Parallel()
	for name, serverAssignment := range map[string]bool{"classic": false, "KIP-848": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const partitions = 4
			c, keys, handlers := realCluster(t).create(partitions), sharedStore(t), newSlowHandlers()
			c.config.ServerAssignment = serverAssignment
			othersPass := func() {
				c.sendToEach(partitions, "other", "quick")
				for range partitions {
					require.Equal(t, "quick", receive(t, handlers.handled))
				}
			}
			c.sendToEach(partitions, "key", "slow")
			c.sendToEach(partitions, "key", "after")
			config := consumer.Config{Timeout: 5 * time.Minute, ShutdownTimeout: 5 * time.Minute}
			stopFirst := c.consume(keys, config, handlers.handle)
			for range partitions {
				receive(t, handlers.started)
			}

			c.consume(keys, config, handlers.handle)
			c.awaitEvenShares(2)
			othersPass()
			var stopping sync.WaitGroup
			stopping.Go(stopFirst)
			c.awaitEvenShares(1)
			othersPass()

			close(handlers.finish)
			stopping.Wait()
			for slow, after := 0, 0; after < partitions; {
				if receive(t, handlers.handled) == "slow" {
					slow++
				} else {
					after++
				}
				require.LessOrEqual(t, after, slow)
			}
			c.awaitNoLag()
			assert.Empty(t, handlers.started)
			assert.Empty(t, handlers.handled)
			assert.Zero(t, handlers.cancelled.Load())
		})
	}
}

func TestHandlerOutlastsTheShutdownTimeoutWhenAnInstanceJoins(t *testing.T) {
	t.Parallel()
	for name, keys := range map[string]func(*testing.T) *store.Store{"shared keys": sharedStore, "private keys": newStore} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, keys, handlers := realCluster(t).create(2), keys(t), newSlowHandlers()
			c.sendToEach(2, "key", "slow")
			config := consumer.Config{Timeout: 5 * time.Minute, ShutdownTimeout: 100 * time.Millisecond}
			c.consume(keys, config, handlers.handle)
			receive(t, handlers.started)
			receive(t, handlers.started)
			c.consume(keys, config, handlers.handle)
			c.awaitMembers(2)
			time.Sleep(20 * config.ShutdownTimeout)
			close(handlers.finish)
			c.awaitNoLag()
			assert.Empty(t, handlers.started)
			assert.Zero(t, handlers.cancelled.Load())
		})
	}
}

func TestRebalanceStopsOnlyThePartitionsThatMove(t *testing.T) {
	onBoth(t, func(t *testing.T, c *cluster) {
		c.create(4).sendToEach(4, "", "a")
		first := c.start(withoutLetters, sharedKeys)
		first.finish("a", "a", "a", "a")
		second := c.start(withoutLetters, sharedKeys)
		c.awaitEvenShares(2)
		assert.Equal(t, "cooperative-sticky", c.group().Protocol)
		assert.EqualValues(t, 2, first.releases.Load())
		assert.Zero(t, first.drains.Load())

		c.sendToEach(4, "", "b")
		first.finish("b", "b")
		second.finish("b", "b")
	})
}

func TestReplayTopicTakesNoInstancesShare(t *testing.T) {
	t.Parallel()
	c := fakeCluster(t).create(3)
	first := c.start()
	for members := 1; members < 3; members++ {
		c.awaitEvenShares(members)
		c.start()
	}
	c.awaitEvenShares(3)
	c.replayOne(first)
}

// strangers joins the test's group with each other client, which passes on the bodies that it gets.
var strangers = map[string]func(ctx context.Context, c *cluster, got chan<- string) error{
	"franz-go": func(ctx context.Context, c *cluster, got chan<- string) error {
		client, err := kgo.NewClient(kgo.SeedBrokers(c.config.Brokers...), kgo.ConsumerGroup(c.name), kgo.ConsumeTopics(c.topic),
			kgo.HeartbeatInterval(100*time.Millisecond))
		if err != nil {
			return err
		}
		defer client.Close()
		for ctx.Err() == nil {
			client.PollFetches(ctx).EachRecord(func(r *kgo.Record) { got <- string(r.Value) })
		}
		return nil
	},
	"kafka-go": func(ctx context.Context, c *cluster, got chan<- string) error {
		reader := c.reader(func(config *kafkago.ReaderConfig) { config.RebalanceTimeout = time.Minute })
		for ctx.Err() == nil {
			if m, err := reader.ReadMessage(ctx); err == nil {
				got <- string(m.Value)
			}
		}
		return reader.Close()
	},
	"sarama": func(ctx context.Context, c *cluster, got chan<- string) error {
		config := sarama.NewConfig()
		config.Consumer.Offsets.Initial, config.Consumer.Group.Heartbeat.Interval = sarama.OffsetOldest, 100*time.Millisecond
		group, err := sarama.NewConsumerGroup(c.config.Brokers, c.name, config)
		if err != nil {
			return err
		}
		for ctx.Err() == nil {
			_ = group.Consume(ctx, []string{c.topic}, saramaHandler(got)) // it ends at each rebalance
		}
		return group.Close()
	},
}

type saramaHandler chan<- string

func (saramaHandler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (saramaHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (got saramaHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for m := range claim.Messages() {
		session.MarkMessage(m, "")
		got <- string(m.Value)
	}
	return nil
}

func TestGroupThatAnotherClientLeadsIsJoined(t *testing.T) {
	t.Parallel()
	for name, stranger := range strangers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, theirs := realCluster(t).create(4), make(chan string, 100)
			c.background(func(ctx context.Context) error { return stranger(ctx, c, theirs) })
			c.awaitMembers(1)
			require.NoError(t, c.check())
			in := c.start(sharedKeys)
			c.awaitEvenShares(2)
			c.sendToEach(4, "", "a")
			in.finish("a")
			assert.Equal(t, "a", receive(t, theirs))
		})
	}
}

func TestAnotherClientThatJoinsGetsNoMessageThatIsRunning(t *testing.T) {
	t.Parallel()
	for name, stranger := range strangers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, handlers, theirs := realCluster(t).create(2), newSlowHandlers(), make(chan string, 100)
			c.sendToEach(2, "key", "slow")
			c.consume(sharedStore(t), consumer.Config{}, handlers.handle)
			receive(t, handlers.started)
			receive(t, handlers.started)
			c.background(func(ctx context.Context) error { return stranger(ctx, c, theirs) })
			eventually(t, "it asks to join", func() bool { return len(c.group().Members) == 2 })
			time.Sleep(2 * time.Second) // for a hand-over that must not happen yet
			close(handlers.finish)

			c.awaitEvenShares(2)
			c.sendToEach(2, "key", "after")
			assert.Equal(t, "after", receive(t, theirs))
			for _, want := range []string{"slow", "slow", "after"} {
				assert.Equal(t, want, receive(t, handlers.handled))
			}
			assert.Empty(t, handlers.started)
		})
	}
}

type ownBalancer struct{ kgo.GroupBalancer }

func (ownBalancer) ProtocolName() string { return "by-region" }

func TestGroupThatCannotBeJoinedIsNamedWithACureThatWorks(t *testing.T) {
	t.Parallel()
	c, theirs := realCluster(t).create(2), kgo.Balancers(ownBalancer{kgo.RangeBalancer()})
	c.producer(kgo.ConsumerGroup(c.name), kgo.ConsumeTopics(c.topic), kgo.HeartbeatInterval(100*time.Millisecond), theirs)
	c.awaitMembers(1)
	require.ErrorContains(t, c.check(), `"by-region"`)
	require.ErrorContains(t, c.check(), "kgo.Balancers")
	require.ErrorContains(t, c.start().wait(), "kgo.Balancers")

	c.config.Options = []kgo.Opt{theirs}
	require.NoError(t, c.check())
	c.start()
	c.awaitMembers(2)
}

func TestStaticMemberRestartsWithoutARebalanceAndFencesItsTwin(t *testing.T) {
	t.Parallel()
	c := realCluster(t).create(2)
	c.sendToEach(2, "", "a")
	other := c.start(withoutLetters)
	other.finish("a", "a")
	c.config.InstanceID = "billing-0"
	static := c.start(withoutLetters)
	c.awaitEvenShares(2)
	static.stop()
	require.Len(t, c.group().Members, 2)

	c.sendToEach(2, "", "b")
	other.finish("b")
	restarted := c.start(withoutLetters)
	restarted.finish("b")
	assert.EqualValues(t, 1, other.drains.Load(), "only for the first join")

	c.start(withoutLetters)
	assert.ErrorContains(t, restarted.wait(), "Config.InstanceID")
}
