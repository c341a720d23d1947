package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/memory"
)

func newStore(t *testing.T) *store.Store {
	s := memory.New()
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return s
}

// consume runs a whole consumer, and returns what stops it.
func (c *cluster) consume(s *store.Store, config consumer.Config, handle func(context.Context, *consumer.Message) error) (stop func()) {
	config.Name = c.name
	config.Logger = slog.New(slog.NewTextHandler(c.t.Output(), &slog.HandlerOptions{Level: slog.LevelError}))
	source := c.source()
	cancel, wait := c.background(func(ctx context.Context) error { return consumer.Run(ctx, config, source, consumer.Lease(s, handle)) })
	return func() {
		cancel()
		require.NoError(c.t, wait())
	}
}

func lease(d time.Duration) func(*consumer.Subscription) {
	return func(sub *consumer.Subscription) { sub.Lease = d }
}

func TestCommitWaitsForTheOldestUnfinishedRecord(t *testing.T) {
	onBoth(t, func(t *testing.T, c *cluster) {
		c.create(1).send(numbers(0, 4)...)
		in := c.start()
		got := in.expect(numbers(0, 4)...)
		for _, i := range []int{3, 2, 0} {
			got[i].ack()
		}
		c.awaitCommit(1)
		in.stop()
		assert.Empty(t, c.group().Members, "a clean stop leaves the group")
		assert.Empty(t, in.log.String())

		c.start().finish(numbers(1, 4)...)
		c.awaitCommit(4)
	})
}

func TestFailedCommitsAreReportedAndTriedAgain(t *testing.T) {
	t.Parallel()
	c := fakeCluster(t).create(1)
	c.send("a", "b", "c")
	fault := c.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.CoordinatorLoadInProgress, Count: -1})
	in := c.start()
	in.finish("a")
	require.ErrorContains(t, in.awaitOutage("commit"), "commit offsets")
	fault.Remove()
	c.awaitCommit(1)

	c.fake.RehashCoordinators()
	in.finish("b")
	c.awaitCommit(2)

	c.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.NotCoordinator, Count: 3})
	in.finish("c")
	in.stop()
	assert.EqualValues(t, 3, c.committed()[0], "the last commit is tried again too")
}

func TestCommitThatLandsLateIsMendedOrRefused(t *testing.T) {
	t.Parallel()
	t.Run("never answered", func(t *testing.T) { testLateCommit(t, func() { <-t.Context().Done() }) })
	t.Run("connection broken", func(t *testing.T) { testLateCommit(t, func() {}) })
}

// testLateCommit keeps a commit aside, and closes its connection when linger returns.
func testLateCommit(t *testing.T, linger func()) {
	t.Parallel()
	c := fakeCluster(t, kfake.SleepOutOfOrder()).create(1)
	c.send("a", "b")
	in := c.start(withoutLetters)
	got := in.expect("a", "b")
	c.awaitMembers(1)
	held := make(chan *kmsg.OffsetCommitRequest, 1)
	c.fake.ControlKey(int16(kmsg.OffsetCommit), func(req kmsg.Request) (kmsg.Response, error, bool) {
		commit := req.(*kmsg.OffsetCommitRequest)
		if commit.Topics[0].Partitions[0].Offset != 1 {
			return nil, nil, false
		}
		c.fake.DropControl()
		held <- commit
		c.fake.SleepControl(linger)
		return nil, errors.New("never answered"), true
	})
	got[0].ack()
	late := *receive(t, held)
	got[1].ack()
	c.awaitCommit(2)

	late.Topics[0].TopicID = c.fake.TopicInfo(c.topic).TopicID
	land := func() error {
		res, err := late.RequestWith(t.Context(), c.client)
		require.NoError(t, err)
		return kerr.ErrorForCode(res.Topics[0].Partitions[0].ErrorCode)
	}
	require.NoError(t, land())
	c.awaitCommit(2)
	assert.Zero(t, in.drains.Load())

	in.stop()
	assert.Error(t, land())
	assert.EqualValues(t, 2, c.committed()[0])
}

func TestConnectionsThatExpireBetweenCommitsCauseNoRebalance(t *testing.T) {
	t.Parallel()
	c := fakeCluster(t).create(1)
	c.send(numbers(0, 4)...)
	line := c.tap()
	in := c.start(withoutLetters)
	for _, d := range in.expect(numbers(0, 4)...) {
		d.ack()
		eventually(t, "it commits or gives up", func() bool { return c.committed()[0] > d.Position.Offset || in.drains.Load() > 0 })
		require.Zero(t, in.drains.Load())
		line.expire()
	}
}

func TestLeaseOutsideTheBrokersSessionLimitsStillWorks(t *testing.T) {
	t.Parallel()
	for wish, want := range map[time.Duration]int32{2 * time.Second: 6000, 7 * time.Second: 7000, 1000 * time.Hour: 300_000} {
		c := fakeCluster(t).create(1)
		var session atomic.Int32
		c.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.JoinGroup}, Observe: true, Count: -1, When: func(req kmsg.Request) bool {
			session.Store(req.(*kmsg.JoinGroupRequest).SessionTimeoutMillis)
			return true
		}})
		c.send("a")
		c.start(lease(wish)).finish("a")
		assert.Equal(t, want, session.Load())
	}
}

func TestCutOffMemberDrainsByItsOwnClockAndMovesNothingBack(t *testing.T) {
	onBoth(t, func(t *testing.T, c *cluster) {
		c.create(1).send("a", "b", "c")
		line := c.tap()
		cutOff := c.start(withoutLetters, lease(2*time.Second))
		stale := cutOff.expect("a", "b", "c")
		line.silent.Store(true)
		eventually(t, "it stops its work", func() bool { return cutOff.drains.Load() > 0 })

		c.config.Dial = nil
		heir := c.start(withoutLetters)
		heir.finish("a", "b", "c")
		heir.stop()
		stale[0].ack()
		line.silent.Store(false)
		cutOff.stop()
		assert.EqualValues(t, 3, c.committed()[0])
	})
}

func TestEvictedMemberDrainsAndJoinsAgain(t *testing.T) {
	onBoth(t, func(t *testing.T, c *cluster) {
		c.create(1).send("a")
		in := c.start(withoutLetters)
		in.expect("a")
		evict := kmsg.LeaveGroupRequest{Group: c.name, Members: []kmsg.LeaveGroupRequestMember{{MemberID: c.group().Members[0].MemberID}}}
		_, err := evict.RequestWith(t.Context(), c.client)
		require.NoError(t, err)
		in.finish("a")
		assert.EqualValues(t, 1, in.drains.Load())
		c.awaitCommit(1)
	})
}

func TestHandlerSlowerThanTheSessionFinishesThroughARebalance(t *testing.T) {
	onBoth(t, func(t *testing.T, c *cluster) {
		const session = 2 * time.Second
		c.create(1).send("slow")
		started, finish := make(chan struct{}, 2), make(chan struct{})
		handle := func(ctx context.Context, _ *consumer.Message) error {
			started <- struct{}{}
			select {
			case <-finish:
			case <-ctx.Done():
			}
			return ctx.Err()
		}
		// With a store each, only Kafka keeps the message from running twice.
		c.consume(newStore(t), consumer.Config{Lease: session}, handle)
		receive(t, started)
		first := c.group().Members[0].MemberID
		c.consume(newStore(t), consumer.Config{Lease: session}, handle)
		eventually(t, "the group rebalances", func() bool { return c.group().State == "PreparingRebalance" })
		time.Sleep(session * 3 / 2)
		close(finish)

		c.awaitMembers(2)
		c.awaitCommit(1)
		assert.Contains(t, fmt.Sprint(c.group().Members), first)
		assert.Empty(t, started)
	})
}

func TestInstancesComeAndGoUnderLoadAndKeepEachKeysOrder(t *testing.T) {
	onBoth(t, func(t *testing.T, c *cluster) {
		load := c.create(loadPartitions).startLoad(c.commitsOnlyAdvance())
		shared := newStore(t)
		var stops []func()
		for _, want := range []int{1, 2, 3, 2, 3, 2, 1, 2, 3} {
			if want > len(stops) {
				stops = append(stops, c.consume(shared, consumer.Config{Concurrency: 2}, load.handle))
			} else {
				stops[0]()
				stops = stops[1:]
			}
			c.awaitMembers(want)
		}
		load.finish()
	})
}

func TestReusedOffsetsOfANewTopicAreNewMessages(t *testing.T) {
	t.Parallel()
	shared := newStore(t)
	var handled atomic.Int32
	for round := range 2 {
		backup := fakeCluster(t)
		backup.topic, backup.name, backup.config.Topics = "payments", "billing", []string{"payments"}
		backup.client = backup.producer()
		backup.create(1).send(numbers(100*round, 100*round+100)...)
		stop := backup.consume(shared, consumer.Config{}, func(context.Context, *consumer.Message) error {
			handled.Add(1)
			return nil
		})
		backup.awaitNoLag()
		stop()
	}
	assert.EqualValues(t, 200, handled.Load())
}

func TestGroupIsSharedWithAnotherClient(t *testing.T) {
	onBoth(t, func(t *testing.T, c *cluster) {
		in := c.create(2).start()
		c.awaitMembers(1)
		other := c.producer(kgo.ConsumerGroup(c.name), kgo.ConsumeTopics(c.topic), kgo.Balancers(kgo.RangeBalancer()))
		c.awaitMembers(2)
		c.produce(append(records(0, "a"), records(1, "a")...)...)
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		theirs := other.PollRecords(ctx, 1).Records()
		require.Len(t, theirs, 1)
		assert.EqualValues(t, 1-theirs[0].Partition, in.next().Position.Partition)
	})
}
