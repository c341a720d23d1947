package kafka_test

import (
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/semel-go/semel/brokers/kafka"
	"github.com/semel-go/semel/consumer"
)

// recreate replaces a topic with an empty one of one partition.
func (c *cluster) recreate(topic string) {
	_, err := c.admin.DeleteTopic(c.t.Context(), topic)
	require.NoError(c.t, err)
	eventually(c.t, "the broker has heard of the deletion", func() bool {
		res, err := (&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}).RequestWith(c.t.Context(), c.client)
		return err == nil && res.Topics[0].ErrorCode == kerr.UnknownTopicOrPartition.Code
	})
	c.client = c.producer() // the old one knows the old topic
	c.admin = kadm.NewClient(c.client)
	c.createTopic(topic, 1)
}

// elect gives the test's partition to another broker.
func (c *cluster) elect() {
	require.NoError(c.t, c.fake.MoveTopicPartition(c.topic, 0, (c.fake.LeaderFor(c.topic, 0)+1)%3))
}

// commitByName has commits name their topic, as before Kafka 4.2, so that one for a
// topic that is gone lands on its successor.
func (c *cluster) commitByName() {
	c.config.Options = append(c.config.Options, kgo.MaxVersions(kversion.V4_1_0()))
}

// recreateBehindAFullPartition returns an instance that has committed offset 2 of
// the old topic for a new one that holds bodies, before any look at the metadata.
func (c *cluster) recreateBehindAFullPartition(bodies []string) *instance {
	large := strings.Repeat("x", 20_000)
	c.create(1).send(large, large)
	c.commitByName()
	line := c.tap()
	in := c.start(withoutLetters, func(sub *consumer.Subscription) { sub.MaxInFlight, sub.MaxBytes = 1, 1 })
	stuck := in.next()
	eventually(c.t, "both are fetched", func() bool { return line.received.Load() > 2*int64(len(large)) })

	defer line.refuse(kmsg.Metadata)()
	c.recreate(c.topic)
	c.send(bodies...)
	stuck.ack()
	in.finish(large)
	c.awaitCommit(2)
	return in
}

func TestRecreatedTopicIsReadFromItsStart(t *testing.T) {
	onBoth(t, func(t *testing.T, c *cluster) {
		in := c.recreateBehindAFullPartition(numbers(0, 5))
		in.finish(numbers(0, 5)...)
		c.awaitCommit(5)
		assert.Contains(t, in.log.String(), "deleted and created again")
	})
}

func TestRecreatedTopicLosesNothingWhereFetchesGoByName(t *testing.T) {
	t.Parallel()
	c := fakeCluster(t, kfake.MaxVersions(kversion.V2_8_0()))
	in := c.recreateBehindAFullPartition(numbers(0, 3))
	d := in.next()
	if string(d.Body) == "2" { // fetched at the old offset
		d.ack()
		d = in.next()
	}
	require.Equal(t, "0", string(d.Body))
	d.ack()
	in.finish("1", "2")
}

func TestReplayInARecreatedTopicIsNeitherSkippedNorDeleted(t *testing.T) {
	onBoth(t, func(t *testing.T, c *cluster) {
		c.create(1).commitByName()
		line, topic := c.tap(), kafka.ReplayTopic(c.name)
		in := c.start()
		require.NoError(t, in.Put(t.Context(), c.letter(1, 10)))
		require.NoError(t, in.Put(t.Context(), c.letter(2, 10)))
		c.config.Dial = nil
		replayOne := func() {
			letters := c.deadLetters()
			require.NoError(t, letters.Replay(t.Context(), c.list(letters)[:1]))
		}
		replayOne()
		first := in.next()

		release := line.refuse(kmsg.Metadata)
		c.recreate(topic)
		replayOne()
		first.ack()
		eventually(t, "the old offset is committed", func() bool {
			offsets, _ := c.admin.FetchOffsets(t.Context(), c.name)
			return offsets[topic][0].At == 1
		})
		release()
		assert.EqualValues(t, 2, in.next().Position.Offset)
	})
}

func TestOffsetsThatAMirrorCarriedOverAreKept(t *testing.T) {
	t.Parallel()
	origin, mirror := fakeCluster(t, kfake.ClusterID("origin")).create(1), fakeCluster(t, kfake.ClusterID("mirror"))
	origin.elect()
	origin.send("a")
	origin.start().finish("a")
	origin.awaitCommit(1)
	offsets, err := origin.admin.FetchOffsets(t.Context(), origin.name)
	require.NoError(t, err)

	mirror.create(1).send("a", "b")
	carried := offsets[origin.topic][0].Offset
	carried.Topic = mirror.topic
	require.NoError(t, mirror.admin.CommitAllOffsets(t.Context(), mirror.name, kadm.Offsets{mirror.topic: {0: carried}}))
	mirror.start().finish("b")
}

// write sends each group of bodies under a leader of its own.
func (c *cluster) write(epochs [][]string) {
	for i, bodies := range epochs {
		if i > 0 {
			c.elect()
		}
		c.send(bodies...)
	}
}

// kfake has no unclean elections. Without topic IDs, a topic that is written anew
// looks just like the result of one.
func TestLogThatWasCutAndHasGrownAgainIsReadFromWhereItDiffers(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		before, after [][]string
		want          []string
	}{
		"no cut":               {[][]string{{"a"}, {"b"}}, [][]string{{"a"}, {"b"}, {"x"}}, []string{"x"}},
		"within an epoch":      {[][]string{{"a", "b", "c"}}, [][]string{{"a"}, {"x", "y", "z"}}, []string{"x", "y", "z"}},
		"a whole epoch":        {[][]string{{"a"}, {"b"}}, [][]string{{"a", "x", "y"}, {}, {"z"}}, []string{"a", "x", "y", "z"}},
		"an epoch yet to come": {[][]string{{"a"}, {"b"}}, [][]string{{"x", "y", "z"}}, []string{"x", "y", "z"}},
	} {
		for when, restart := range map[string]bool{"running": false, "stopped": true} {
			t.Run(name+" while "+when, func(t *testing.T) {
				t.Parallel()
				c := fakeCluster(t, kfake.MaxVersions(kversion.V2_4_0())).create(1)
				c.write(test.before)
				line := c.tap()
				in := c.start(withoutLetters)
				in.finish(slices.Concat(test.before...)...)
				c.awaitNoLag()
				offsets, err := c.admin.FetchOffsets(t.Context(), c.name)
				require.NoError(t, err)
				if restart {
					in.stop()
				}

				release := line.refuse(kmsg.Metadata, kmsg.Fetch)
				c.recreate(c.topic)
				c.write(test.after)
				release()
				if restart {
					require.NoError(t, c.admin.CommitAllOffsets(t.Context(), c.name, offsets.Offsets()))
					in = c.start(withoutLetters)
				}
				in.finish(test.want...)
				c.awaitNoLag()
				assert.Equal(t, name != "no cut", strings.Contains(in.log.String(), "cut or replaced"))
			})
		}
	}
}

func TestLeaderThatKnowsNoEndOfAnEpochIsNotTakenToHaveCutIt(t *testing.T) {
	t.Parallel()
	for name, epoch := range map[string]int32{"it names the epoch": 0, "it names none": -1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := fakeCluster(t).create(1)
			c.send("a")
			in := c.start(withoutLetters)
			in.finish("a")

			var asked atomic.Bool
			c.answer((c.fake.LeaderFor(c.topic, 0)+1)%3, kmsg.OffsetForLeaderEpoch, func(req kmsg.Request) kmsg.Response {
				asked.Store(true)
				res := req.ResponseKind().(*kmsg.OffsetForLeaderEpochResponse)
				res.Topics = []kmsg.OffsetForLeaderEpochResponseTopic{{
					Topic: c.topic, Partitions: []kmsg.OffsetForLeaderEpochResponseTopicPartition{{LeaderEpoch: epoch, EndOffset: -1}},
				}}
				return res
			})
			c.elect()
			c.send("b")
			in.finish("b")
			assert.True(t, asked.Load())
			assert.Empty(t, in.log.String())
		})
	}
}

// answer replaces one broker's answers to a kind of request.
func (c *cluster) answer(node int32, key kmsg.Key, with func(kmsg.Request) kmsg.Response) {
	c.fake.ControlKey(int16(key), func(req kmsg.Request) (kmsg.Response, error, bool) {
		if c.fake.CurrentNode() != node {
			return nil, nil, false
		}
		c.fake.KeepControl()
		return with(req), nil, true
	})
}

// hideFrom makes a change that one broker never hears of, and leaves that broker
// as the only one in the Config.
func (c *cluster) hideFrom(node int32, change func()) {
	stale, err := (&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &c.topic}}}).RequestWith(c.t.Context(), c.client)
	require.NoError(c.t, err)
	change()
	c.answer(node, kmsg.Metadata, func(req kmsg.Request) kmsg.Response {
		res := *stale
		res.Version = req.GetVersion()
		return &res
	})
	c.config.Brokers = c.config.Brokers[node : node+1]
}

func TestBrokerThatIsCutOffFromTheControllerIsLeftForTheNewLeader(t *testing.T) {
	t.Parallel()
	for name, code := range map[string]int16{
		"it has no news": 0, "it isn't the leader": kerr.NotLeaderForPartition.Code, "it is fenced": kerr.FencedLeaderEpoch.Code,
		"it lacks the topic": kerr.UnknownTopicID.Code, "it has another topic": kerr.InconsistentTopicID.Code,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := fakeCluster(t).create(1)
			c.send("a")
			old := c.fake.LeaderFor(c.topic, 0)
			c.config.Brokers = c.config.Brokers[old : old+1]
			in := c.start(withoutLetters)
			in.finish("a")

			c.answer(old, kmsg.Fetch, func(req kmsg.Request) kmsg.Response {
				return fetchAnswer(req, func(p *kmsg.FetchResponseTopicPartition) {
					p.ErrorCode, p.HighWatermark, p.LastStableOffset = code, 1, 1
				})
			})
			c.config.Brokers = c.fake.ListenAddrs()
			c.hideFrom(old, c.elect)
			c.send("b")
			in.finish("b")
			c.awaitCommit(2)
			eventually(t, "no outage is left", func() bool { return in.outage("fetch") == nil })
			assert.Empty(t, in.log.String())
		})
	}
}

// depose elects another leader, while the old one goes on naming itself and has
// only the offsets from start to end.
func (c *cluster) depose(start, end int64) {
	old := c.fake.LeaderFor(c.topic, 0)
	c.hideFrom(old, c.elect)
	c.answer(old, kmsg.ListOffsets, func(req kmsg.Request) kmsg.Response {
		offset := map[int64]int64{-2: start, -1: end}[req.(*kmsg.ListOffsetsRequest).Topics[0].Partitions[0].Timestamp]
		res := req.ResponseKind().(*kmsg.ListOffsetsResponse)
		res.Topics = []kmsg.ListOffsetsResponseTopic{{Topic: c.topic, Partitions: []kmsg.ListOffsetsResponseTopicPartition{{Offset: offset}}}}
		return res
	})
	c.answer(old, kmsg.Fetch, func(req kmsg.Request) kmsg.Response {
		return fetchAnswer(req, func(p *kmsg.FetchResponseTopicPartition) { p.ErrorCode = kerr.OffsetOutOfRange.Code })
	})
}

func TestDeposedLeaderIsNotBelievedThatAnOffsetIsOutOfRange(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		versions   *kversion.Versions
		start, end int64
	}{
		"it ends early":       {kversion.Stable(), 0, 1},
		"it starts late":      {kversion.Stable(), 3, 3},
		"there are no epochs": {kversion.V2_2_0(), 3, 3},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := fakeCluster(t, kfake.MaxVersions(test.versions)).create(1)
			c.send("a", "b", "c", "d")
			require.NoError(t, c.admin.CommitAllOffsets(t.Context(), c.name, c.offsets(2)))
			old := c.fake.LeaderFor(c.topic, 0)
			c.depose(test.start, test.end)
			var apart atomic.Bool
			apart.Store(true)
			c.fake.ControlKey(int16(kmsg.Metadata), func(kmsg.Request) (kmsg.Response, error, bool) {
				c.fake.KeepControl()
				return nil, errors.New("out of reach"), apart.Load() && c.fake.CurrentNode() != old
			})

			in := c.start(withoutLetters)
			eventually(t, "it waits or moves", func() bool { return in.outage("fetch") != nil || in.log.String() != "" })
			require.Empty(t, in.log.String())
			require.ErrorContains(t, in.awaitOutage("fetch"), "too few brokers confirm")
			apart.Store(false)
			in.finish("c", "d")
			assert.Empty(t, in.log.String())
		})
	}
}

func TestTopicThatWasMissingForAWhileIsReadFromItsStartAndReported(t *testing.T) {
	t.Parallel()
	c := fakeCluster(t).create(1)
	c.send("old")
	in := c.start()
	in.finish("old")
	c.awaitCommit(1)
	fault := c.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Metadata}, Err: kerr.UnknownTopicOrPartition, Count: -1})
	require.ErrorContains(t, in.awaitOutage("group"), "doesn't exist")
	require.NoError(t, c.fake.DeleteTopic(c.topic))
	require.NoError(t, c.fake.CreateTopic(c.topic, 1, nil))
	fault.Remove()
	c.client = c.producer()
	c.send("a", "b")
	in.finish("a", "b")
	assert.EqualValues(t, 1, in.lost.Load())
}
