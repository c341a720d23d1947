package wire

import (
	"encoding/binary"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/semel-go/semel/brokers/kafka/internal/batch"
)

// frame is what follows a response's correlation ID, as another client writes it.
func frame(res kmsg.Response, version int16) []byte {
	if res.SetVersion(version); res.IsFlexible() {
		return res.AppendTo([]byte{0})
	}
	return res.AppendTo(nil)
}

func TestMetadataGivesOnlyTheIDsAndEpochsThatItsVersionVouchesFor(t *testing.T) {
	name, cluster, id := "t", "c", TopicID{7}
	topic := kmsg.MetadataResponseTopic{Topic: &name, TopicID: id, Partitions: []kmsg.MetadataResponseTopicPartition{
		{Partition: 1, Leader: -1, LeaderEpoch: 4, Replicas: []int32{1, 2}}, {Partition: 0, Leader: 1, LeaderEpoch: 3, ISR: []int32{1}},
	}}
	topic.Partitions[0].UnknownTags.Set(9, []byte("from a later Kafka"))
	res := &kmsg.MetadataResponse{
		ClusterID: &cluster, ControllerID: 1, Topics: []kmsg.MetadataResponseTopic{topic},
		Brokers: []kmsg.MetadataResponseBroker{{NodeID: 1, Host: "h", Port: 9}},
	}
	for version, want := range map[int16]Topic{
		metadataOldest:     {Replicas: 2, Leaders: []Leader{{Addr: "h:9", Epoch: Unknown}, {Epoch: Unknown}}},
		metadataWithEpochs: {Replicas: 2, Leaders: []Leader{{Addr: "h:9", Epoch: 3}, {Epoch: 4}}},
		metadataWithIDs:    {Replicas: 2, ID: id, Leaders: []Leader{{"h:9", id, 3}, {"", id, 4}}},
	} {
		layout, err := decodeMetadata([]string{name}, frame(res, version), version)
		require.NoError(t, err)
		assert.Equal(t, Layout{Cluster: cluster, Brokers: []string{"h:9"}, Topics: map[string]Topic{name: want}, controller: "h:9"}, layout)
	}
}

func TestFetchIsReadWholeOrNotAtAll(t *testing.T) {
	ask := Ask{Partition: Partition{"t", 2}, Leader: Leader{TopicID: TopicID{7}}}
	res := &kmsg.FetchResponse{Topics: []kmsg.FetchResponseTopic{{Topic: "t", TopicID: ask.Leader.TopicID, Partitions: []kmsg.FetchResponseTopicPartition{{
		Partition: 2, HighWatermark: 9, LastStableOffset: 8, RecordBatches: []byte("batches"),
		AbortedTransactions: []kmsg.FetchResponseTopicPartitionAbortedTransaction{{ProducerID: 5, FirstOffset: 6}},
	}}}}}
	want := fetchedPartition{highWatermark: 9, lastStable: 8, aborted: []batch.Aborted{{ProducerID: 5, FirstOffset: 6}}, batches: []byte("batches")}
	for _, version := range []int16{fetchByName, fetchByID} {
		data := frame(res, version)
		fetched, err := decodeFetch([][]Ask{{ask}}, data, version == fetchByID)
		require.NoError(t, err)
		assert.Equal(t, map[Partition]fetchedPartition{ask.Partition: want}, fetched)

		// The last byte of a flexible response counts tagged fields, which aren't read.
		for size := range len(data) - 1 {
			_, err := decodeFetch([][]Ask{{ask}}, data[:size], version == fetchByID)
			require.ErrorIs(t, err, errNotKafka, "%d bytes of version %d", size, version)
		}
	}
}

func TestEpochEndsAreReadWholeOrNotAtAll(t *testing.T) {
	data := frame(&kmsg.OffsetForLeaderEpochResponse{Topics: []kmsg.OffsetForLeaderEpochResponseTopic{{
		Topic: "t", Partitions: []kmsg.OffsetForLeaderEpochResponseTopicPartition{{ErrorCode: 1, Partition: 2, LeaderEpoch: 3, EndOffset: 4}},
	}}}, epochsVersion)
	ends, err := decodeEpochs(data)
	require.NoError(t, err)
	assert.Equal(t, map[Partition]epochEnd{{"t", 2}: {code: 1, epoch: 3, offset: 4}}, ends)

	for size := range len(data) {
		_, err := decodeEpochs(data[:size])
		require.ErrorIs(t, err, errNotKafka, "%d bytes", size)
	}
	binary.BigEndian.PutUint32(data[4:], math.MaxInt32) // the number of topics
	_, err = decodeEpochs(data)
	require.ErrorIs(t, err, errNotKafka)
}

func FuzzRepliesAreReadWithinTheirSize(f *testing.F) {
	name := "t"
	metadata := &kmsg.MetadataResponse{
		Brokers: []kmsg.MetadataResponseBroker{{NodeID: 1, Host: "h", Port: 9}},
		Topics:  []kmsg.MetadataResponseTopic{{Topic: &name, Partitions: []kmsg.MetadataResponseTopicPartition{{Leader: 1}}}},
	}
	fetch := &kmsg.FetchResponse{Topics: []kmsg.FetchResponseTopic{{
		Topic: name, Partitions: []kmsg.FetchResponseTopicPartition{{RecordBatches: []byte("batches")}},
	}}}
	f.Add(frame(metadata, metadataOldest))
	f.Add(frame(metadata, metadataWithIDs))
	f.Add(frame(fetch, fetchByName))
	f.Add(frame(fetch, fetchByID))

	f.Fuzz(func(t *testing.T, data []byte) {
		for _, version := range []int16{metadataOldest, metadataWithEpochs, metadataWithIDs} {
			if layout, err := decodeMetadata([]string{name}, data, version); err == nil {
				require.LessOrEqual(t, len(layout.Brokers)+len(layout.Topics[name].Leaders), len(data))
			}
		}
		for _, byID := range []bool{false, true} {
			fetched, err := decodeFetch([][]Ask{{{Partition: Partition{Topic: name}}}}, data, byID)
			size := 0
			for _, p := range fetched {
				size += 1 + len(p.aborted) + len(p.batches)
			}
			if err == nil {
				require.LessOrEqual(t, size, len(data))
			}
		}
	})
}
