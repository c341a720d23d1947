package kafka

import (
	"encoding/binary"
	"hash/crc32"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/store"
)

func TestConfigIsReadAsPeopleWriteIt(t *testing.T) {
	source := NewSource(Config{
		Brokers: []string{" a:1, b ,", "kafka://c:3/", "PLAINTEXT://[::1]:4\r\n", "[::1]"},
		Topics:  []string{"pay, refunds", "pay", ""},
	})
	seeds, _ := source.config.seeds()
	require.NoError(t, source.err)
	assert.Equal(t, []string{"a:1", "b:9092", "c:3", "[::1]:4", "[::1]:9092"}, seeds)
	assert.Equal(t, []string{"pay", "refunds"}, source.topics)
}

func TestBadConfigNamesTheCureAndNoPassword(t *testing.T) {
	for _, test := range []struct{ brokers, topics, want string }{
		{" ", "t", "Config.Brokers is empty"},
		{"a:1", " ", "Config.Topics is empty"},
		{"a:1", "pay.*", "is not a pattern"},
		{"a:port", "t", "want host:port"},
		{"nats://a:1", "t", "want host:port"},
		{"a:1/pay", "t", "want host:port"},
		{"SSL://a:1", "t", "needs Config.TLS"},
		{"SASL_PLAINTEXT://a:1", "t", "needs Config.SASL"},
		{"kafka://user:hunter2,x@a:1", "t", "credentials go in Config.SASL"},
	} {
		_, err := NewSource(Config{Brokers: []string{test.brokers}, Topics: []string{test.topics}}).Open(t.Context(), consumer.Subscription{Name: "n"})
		require.ErrorContains(t, err, test.want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestFetchWaitsLongOnlyWhenItKeepsNoPartitionWaiting(t *testing.T) {
	idle, behind, unasked := &cursor{next: 5, end: 5}, &cursor{next: 1, end: 5}, &cursor{end: unknown}
	assert.Equal(t, idleWait, fetchWait([]*cursor{idle}, 1, 0))
	assert.Equal(t, shortWait, fetchWait([]*cursor{idle}, 2, 0), "a busy partition is about to want more")
	assert.Equal(t, idleWait, fetchWait([]*cursor{idle}, 2, time.Hour), "a stuck one isn't")
	assert.Equal(t, shortWait, fetchWait([]*cursor{idle, unasked}, 2, time.Hour), "others may be starting too")
	assert.Equal(t, backlogWait, fetchWait([]*cursor{idle, behind}, 3, 0), "the broker answers as soon as it has the records")
}

func TestKeysOutlastWhatOtherBrokersMayKeep(t *testing.T) {
	const day, unlimited = 24 * time.Hour, "9223372036854775807"
	for name, test := range map[string]struct {
		settings map[string]string
		want     time.Duration
	}{
		"tiered storage":          {map[string]string{"remote.storage.enable": "true", "message.timestamp.after.max.ms": "0"}, store.Forever},
		"Kafka 3's defaults":      {map[string]string{"message.timestamp.difference.max.ms": unlimited, "message.timestamp.after.max.ms": unlimited}, store.Forever},
		"no word on timestamps":   {map[string]string{}, store.Forever},
		"the limit before 3.6":    {map[string]string{"message.timestamp.difference.max.ms": "86400000"}, 9*day + time.Hour},
		"segments that never end": {map[string]string{"segment.ms": unlimited, "message.timestamp.after.max.ms": "0"}, store.Forever},
	} {
		test.settings["cleanup.policy"], test.settings["retention.ms"] = "delete", "86400000"
		got, _ := topicHorizon(test.settings)
		assert.Equal(t, test.want, got, name)
	}
}

func FuzzBatchesOnlyLeadOn(f *testing.F) {
	header := kmsg.RecordBatch{FirstOffset: 3, Magic: 2, Length: 49, LastOffsetDelta: 1}
	empty := header.AppendTo(nil)
	binary.BigEndian.PutUint32(empty[17:], crc32.Checksum(empty[atChecked:], castagnoli))
	f.Add(empty)
	f.Add(slices.Concat(empty, empty[:30]))
	f.Add(make([]byte, 40))
	client, err := newClient()
	require.NoError(f, err)
	f.Cleanup(client.Close)
	f.Fuzz(func(t *testing.T, data []byte) {
		next := int64(2)
		batches, _ := splitBatches(&kmsg.FetchResponseTopicPartition{RecordBatches: data, HighWatermark: 100}, next)
		for _, b := range batches {
			require.Greater(t, b.after.Offset, next)
			records, _ := chunk{}.records(client, b, next)
			for _, r := range records {
				require.True(t, next <= r.Offset && r.Offset < b.after.Offset)
			}
			next = b.after.Offset
		}
	})
}

func TestStampKeepsItsFormat(t *testing.T) {
	l := layout{clusterID: "c1", topics: map[string]topicLayout{"t": {id: topicID{0xfb, 1}}}}
	assert.Equal(t, "semel c1 -wEAAAAAAAAAAAAAAAAAAA", l.stamp("t").String())
	assert.Equal(t, l.stamp("t"), parseStamp(l.stamp("t").String()))
	assert.Equal(t, "semel c1", l.stamp("without an ID").String())
}

func TestACommitIsReadByItsStamp(t *testing.T) {
	here, asItIs := stamp{"semel", "here", "topic"}, position{Offset: 7, Epoch: unknown}
	for metadata, want := range map[string]struct {
		next position
		ours bool
	}{
		"semel here topic":   {position{Offset: 7, Epoch: 3}, true},
		"semel here deleted": {noPosition, true},
		"semel there other":  {asItIs, false},
		"semel":              {asItIs, false},
		"":                   {asItIs, false},
	} {
		next, ours := here.read(kmsg.OffsetFetchResponseGroupTopicPartition{Offset: 7, LeaderEpoch: 3, Metadata: &metadata})
		assert.Equal(t, want.next, next, metadata)
		assert.Equal(t, want.ours, ours, metadata)
	}
}
