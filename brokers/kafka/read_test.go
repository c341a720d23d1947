package kafka_test

import (
	"encoding/binary"
	"hash/crc32"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/semel-go/semel/consumer"
)

func withoutLetters(sub *consumer.Subscription) { sub.DeadLetters = false }

func TestOnlyCommittedRecordsAreReadAndATrailingMarkerLeavesNoLag(t *testing.T) {
	onBoth(t, func(t *testing.T, c *cluster) {
		c.create(1)
		first, second := c.producer(kgo.TransactionalID(c.name+"1")), c.producer(kgo.TransactionalID(c.name+"2"))
		begin := func(producer *kgo.Client, bodies ...string) {
			require.NoError(t, producer.BeginTransaction())
			require.NoError(t, producer.ProduceSync(t.Context(), records(0, bodies...)...).FirstErr())
		}
		end := func(producer *kgo.Client, how kgo.TransactionEndTry) {
			require.NoError(t, producer.EndTransaction(t.Context(), how))
		}
		begin(first, "aborted", "aborted too")
		begin(second, "a")
		c.send("b")
		end(first, kgo.TryAbort)
		end(second, kgo.TryCommit)
		begin(first, "c")
		end(first, kgo.TryCommit)
		begin(second, "open, then aborted")
		c.send("d")

		in := c.start()
		in.finish("a", "b", "c")
		end(second, kgo.TryAbort)
		in.finish("d")
		c.awaitNoLag()
		assert.Empty(t, in.deliveries)
	})
}

func TestEveryCodecIsRead(t *testing.T) {
	onBoth(t, func(_ *testing.T, c *cluster) {
		in := c.create(1).start()
		bodies := append(numbers(0, 50), strings.Repeat("compressible ", 20_000))
		for _, codec := range []kgo.CompressionCodec{kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
			c.client = c.producer(kgo.ProducerBatchCompression(codec))
			c.send(bodies...)
			in.finish(bodies...)
		}
	})
}

// A broker that compresses again writes Java's framing of each codec.
func TestTheBrokersOwnCompressionIsRead(t *testing.T) {
	t.Parallel()
	c := realCluster(t)
	c.config.Topics = nil
	body := strings.Repeat("compressible ", 20_000)
	for _, codec := range []string{"gzip", "snappy", "lz4", "zstd"} {
		c.createTopic(c.topic+codec, 1, "compression.type", codec)
		c.produce(&kgo.Record{Topic: c.topic + codec, Value: []byte(body)})
		c.config.Topics = append(c.config.Topics, c.topic+codec)
	}
	var from []string
	for _, d := range c.start().expect(body, body, body, body) {
		from = append(from, d.Topic)
	}
	assert.ElementsMatch(t, c.config.Topics, from)
}

func TestNullAndEmptyStayDistinctAndKeysMakeLanes(t *testing.T) {
	onBoth(t, func(t *testing.T, c *cluster) {
		c.create(1).produce(
			&kgo.Record{Key: []byte("k"), Headers: []kgo.RecordHeader{{Key: "h"}, {Key: "h", Value: []byte{}}}},
			&kgo.Record{Key: []byte{}, Value: []byte{}},
			&kgo.Record{}, &kgo.Record{Key: []byte("k")}, &kgo.Record{Key: []byte("0")},
		)
		in := c.start()
		got := in.expect("", "", "", "", "")
		assert.Nil(t, got[0].Body)
		assert.Equal(t, consumer.Headers{{Name: "h", Null: true}, {Name: "h"}}, got[0].Headers)
		assert.Equal(t, [][]byte{{}, {}, nil}, [][]byte{got[1].Body, got[1].RecordKey, got[2].RecordKey})

		var lanes []string
		var firstInLane []int
		for _, d := range got {
			lane, err := in.Info().OrderBy(&d.Message)
			require.NoError(t, err)
			lanes = append(lanes, lane)
			firstInLane = append(firstInLane, slices.Index(lanes, lane))
		}
		assert.Equal(t, []int{0, 1, 1, 0, 4}, firstInLane)
	})
}

func TestLogAppendTimeIsTheBrokers(t *testing.T) {
	t.Parallel()
	c := realCluster(t).create(1, "message.timestamp.type", "LogAppendTime")
	c.produce(&kgo.Record{Timestamp: time.Unix(1000, 0)})
	assert.WithinDuration(t, time.Now(), c.start().next().Position.Time, time.Hour)
}

func TestTopicCompactedByKafkaIsReadToItsEnd(t *testing.T) {
	t.Parallel()
	c := realCluster(t).create(1, "cleanup.policy", "compact", "segment.ms", "50", "min.cleanable.dirty.ratio", "0")
	keyed := func(key string, value []byte) *kgo.Record { return &kgo.Record{Key: []byte(key), Value: value} }
	c.produce(keyed("kept", []byte("kept")), keyed("gone", []byte("old")), keyed("gone", []byte("old")))
	c.produce(keyed("gone", nil))
	eventually(t, "the old values are compacted away", func() bool {
		c.produce(keyed("filler", []byte("filler"))) // rolls the segment
		reader := c.producer(kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{c.topic: {0: kgo.NewOffset().At(1)}}))
		defer reader.Close()
		return reader.PollRecords(t.Context(), 1).Records()[0].Offset > 2
	})
	c.produce(keyed("last", []byte("last")))

	in := c.start()
	in.finish("kept")
	tombstone := in.next()
	assert.Nil(t, tombstone.Body)
	assert.EqualValues(t, 3, tombstone.Position.Offset)
	for d := tombstone; ; d = in.next() {
		if d.ack(); string(d.Body) == "last" {
			break
		}
	}
	c.awaitNoLag()
}

// rawBatch spans the offsets from first to last, and has the bodies at its start.
func rawBatch(first, last int64, bodies ...string) []byte {
	b := kmsg.RecordBatch{FirstOffset: first, Magic: 2, LastOffsetDelta: int32(last - first), ProducerID: -1, NumRecords: int32(len(bodies))}
	for i, body := range bodies {
		r := kmsg.Record{OffsetDelta: int32(i), Value: []byte(body)}
		r.Length = int32(len(r.AppendTo(nil)) - 1)
		b.Records = r.AppendTo(b.Records)
	}
	b.Length = int32(len(b.AppendTo(nil)) - 12)
	data := b.AppendTo(nil)
	binary.BigEndian.PutUint32(data[17:], crc32.Checksum(data[21:], crc32.MakeTable(crc32.Castagnoli)))
	return data
}

// serve answers every fetch with the bytes that log gives for its offset.
func (c *cluster) serve(end int64, log func(offset int64) []byte) {
	c.fake.ControlKey(int16(kmsg.Fetch), func(req kmsg.Request) (kmsg.Response, error, bool) {
		c.fake.KeepControl()
		offset := req.(*kmsg.FetchRequest).Topics[0].Partitions[0].FetchOffset
		if offset == end {
			c.fake.SleepControl(func() { time.Sleep(20 * time.Millisecond) })
		}
		return fetchAnswer(req, func(p *kmsg.FetchResponseTopicPartition) {
			p.HighWatermark, p.LastStableOffset, p.RecordBatches = end, end, log(offset)
		}), nil, true
	})
}

// fetchAnswer answers a fetch for the first partition of one topic.
func fetchAnswer(req kmsg.Request, fill func(*kmsg.FetchResponseTopicPartition)) kmsg.Response {
	p := kmsg.NewFetchResponseTopicPartition()
	fill(&p)
	res, topic := req.ResponseKind().(*kmsg.FetchResponse), req.(*kmsg.FetchRequest).Topics[0]
	res.Topics = []kmsg.FetchResponseTopic{{Topic: topic.Topic, TopicID: topic.TopicID, Partitions: []kmsg.FetchResponseTopicPartition{p}}}
	return res
}

func TestGapsEmptiedBatchesAndACompactedTailAreCrossed(t *testing.T) {
	t.Parallel()
	const end = 3_000_000
	c := fakeCluster(t, kfake.SleepOutOfOrder()).create(1)
	c.serve(end, func(offset int64) []byte {
		return map[int64][]byte{
			0:         slices.Concat(rawBatch(10, 19), rawBatch(20, 29), rawBatch(30, 39), rawBatch(1000, 999_999, "a")),
			1_000_000: slices.Concat(rawBatch(1_000_000, 1_000_009), rawBatch(1_500_000, 1_500_009)),
			1_500_010: rawBatch(2_000_000, end-1, "b"),
		}[offset]
	})
	c.start(withoutLetters).finish("a", "b")
	c.awaitCommit(end)
}

func TestCorruptBatchHoldsItsPartitionUntilItIsWhole(t *testing.T) {
	t.Parallel()
	for name, at := range map[string]int{"record": 66, "length": 9, "offset": 2} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := fakeCluster(t, kfake.SleepOutOfOrder()).create(1)
			var mended atomic.Bool
			c.serve(3, func(offset int64) []byte {
				log := [][]byte{rawBatch(0, 0, "a"), rawBatch(1, 1, "b"), rawBatch(2, 2, "c")}
				if !mended.Load() {
					log[1][at] ^= 0x10
				}
				return slices.Concat(log[offset:]...)
			})
			in := c.start(withoutLetters)
			in.finish("a")
			require.ErrorContains(t, in.awaitOutage("fetch"), c.topic+"/0: corrupt record batch at offset 1")
			c.awaitCommit(1)
			assert.Empty(t, in.deliveries)

			mended.Store(true)
			in.finish("b", "c")
			eventually(t, "the outage is over", func() bool { return in.outage("fetch") == nil })
		})
	}
}

func TestUnreadableBatchEndsTheRunBeforeIt(t *testing.T) {
	t.Parallel()
	c := fakeCluster(t, kfake.SleepOutOfOrder()).create(1)
	c.serve(2, func(offset int64) []byte {
		return slices.Concat([][]byte{rawBatch(0, 0, "a", "beyond the batch's last offset"), rawBatch(1, 1, "b")}[offset:]...)
	})
	require.ErrorContains(t, c.start(withoutLetters).wait(), c.topic+"/0: unreadable record batch at offsets 0 to 0")
	assert.Zero(t, c.committed()[0])
}

func (c *cluster) offsets(at int64) kadm.Offsets {
	return kadm.Offsets{c.topic: {0: {Topic: c.topic, At: at, LeaderEpoch: -1}}}
}

func (c *cluster) deleteBefore(offset int64) {
	deleted, err := c.admin.DeleteRecords(c.t.Context(), c.offsets(offset))
	require.NoError(c.t, err)
	require.NoError(c.t, deleted.Error())
}

// addPartition gives the test's topic a second partition, with one record.
func (c *cluster) addPartition(body string) {
	added, err := c.admin.CreatePartitions(c.t.Context(), 1, c.topic)
	require.NoError(c.t, err)
	require.NoError(c.t, added.Error())
	eventually(c.t, "the new partition takes a record", func() bool {
		return c.producer().ProduceSync(c.t.Context(), records(1, body)...).FirstErr() == nil
	})
}

func TestDeletedRecordsAreReportedWithWhatWasSkipped(t *testing.T) {
	onBoth(t, func(t *testing.T, c *cluster) {
		c.create(1)
		for _, body := range numbers(0, 10) {
			c.send(body)
		}
		c.deleteBefore(2)
		in := c.start()
		in.finish("2")
		in.stop()
		assert.Empty(t, in.log.String(), "a new group has skipped nothing")

		c.deleteBefore(7)
		in = c.start()
		in.finish("7", "8", "9")
		assert.Regexp(t, `level=ERROR .*deleted records.* from=3 to=6 skipped=4`, in.log.String())
		assert.EqualValues(t, 4, in.lost.Load())
		c.awaitNoLag()
	})
}

func TestOffsetPastTheEndStartsOverAndSaysSo(t *testing.T) {
	onBoth(t, func(t *testing.T, c *cluster) {
		c.create(1).send("a", "b")
		require.NoError(t, c.admin.CommitAllOffsets(t.Context(), c.name, c.offsets(100)))
		in := c.start()
		in.finish("a", "b")
		assert.Regexp(t, `level=ERROR .*cut or replaced.* offset=100 start=0 end=2`, in.log.String())
		assert.Positive(t, in.lost.Load())
		c.awaitCommit(2)
	})
}

func TestAddedPartitionIsReadFromItsStart(t *testing.T) {
	onBoth(t, func(t *testing.T, c *cluster) {
		c.create(1).send("old")
		in := c.start()
		in.finish("old")
		c.addPartition("new")
		assert.Equal(t, 1, in.expect("new")[0].Position.Partition)
	})
}

func TestDeletedTopicEndsTheRun(t *testing.T) {
	onBoth(t, func(t *testing.T, c *cluster) {
		c.create(1).send("a")
		in := c.start()
		in.finish("a")
		_, err := c.admin.DeleteTopic(t.Context(), c.topic)
		require.NoError(t, err)
		require.ErrorContains(t, in.wait(), `topic "`+c.topic+`" doesn't exist`)
	})
}

func TestLeaderChangesLoseAndRepeatNothing(t *testing.T) {
	t.Parallel()
	for name, versions := range map[string]*kversion.Versions{
		"2.2": kversion.V2_2_0(), "2.4": kversion.V2_4_0(), "2.8": kversion.V2_8_0(), "latest": kversion.Stable(),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := fakeCluster(t, kfake.MaxVersions(versions)).create(1)
			in := c.start()
			for round := range 6 {
				bodies := numbers(10*round, 10*round+10)
				c.send(bodies...)
				c.elect()
				in.finish(bodies...)
			}
			c.awaitNoLag()
			assert.Zero(t, in.drains.Load())
			assert.Empty(t, in.log.String())
		})
	}
}

func TestStuckPartitionHoldsLittleAndDelaysNoOther(t *testing.T) {
	onBoth(t, func(t *testing.T, c *cluster) {
		c.create(2)
		c.client = c.producer(kgo.ProducerBatchMaxBytes(16 << 10))
		c.produce(records(0, slices.Repeat([]string{strings.Repeat("x", 1000)}, 5000)...)...)
		line := c.tap()
		in := c.start(withoutLetters, func(sub *consumer.Subscription) { sub.MaxInFlight, sub.MaxBytes = 10, 256<<10 })
		for range 10 {
			in.next()
		}
		for _, body := range numbers(0, 30) {
			c.produce(records(1, body)...)
			in.finish(body)
		}
		assert.Less(t, line.received.Load(), int64(256<<10), "of a backlog of 5 MB")
	})
}

func TestAHundredPartitionsShareAFewConnectionsAndOneBudget(t *testing.T) {
	t.Parallel()
	const partitions, each, budget = 100, 200, 4 << 20
	c := fakeCluster(t, kfake.NumBrokers(1)).create(partitions)
	c.client = c.producer(kgo.ProducerBatchMaxBytes(8 << 10))
	var backlog []*kgo.Record
	for p := range int32(partitions) {
		backlog = append(backlog, records(p, slices.Repeat([]string{strings.Repeat("x", 1000)}, each)...)...)
	}
	c.produce(backlog...)
	line := c.tap()
	in := c.start(func(sub *consumer.Subscription) { sub.MaxInFlight, sub.MaxBytes = 1, budget })
	var heads []delivery
	for range partitions {
		heads = append(heads, in.next())
	}
	eventually(t, "every partition has been passed once", func() bool { return len(c.committed()) == partitions })
	assert.Less(t, line.received.Load(), int64(budget*5/4), "of a backlog of 20 MB")

	for _, d := range heads {
		d.ack()
	}
	for range partitions * (each - 1) {
		in.next().ack()
	}
	c.awaitNoLag()
	assert.LessOrEqual(t, line.dials.Load(), int64(8))
}

func TestBatchesLargerThanAFetchReachEveryPartition(t *testing.T) {
	onBoth(t, func(t *testing.T, c *cluster) {
		c.create(3)
		for i := range int32(9) {
			c.produce(records(i%3, strings.Repeat("x", 100_000))...)
		}
		in := c.start(func(sub *consumer.Subscription) { sub.MaxBytes = 1 })
		for range 9 {
			in.next().ack()
		}
		c.awaitNoLag()
		assert.NoError(t, in.outage("fetch"))
	})
}
