package kafka

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/semel-go/semel/consumer"
)

// Where the fields are that every format of batch starts with, and where the present
// format's checksum begins to apply. It doesn't cover the first offset or the length.
const atLength, afterLength, atFormat, atChecked = 8, 12, 16, 21

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A chunk is what one fetch had for one partition. Its batches stay compressed until their turn.
type chunk struct {
	batches []batch
	// aborted has, for each producer, the transactions whose records don't count.
	aborted map[int64][]kmsg.FetchResponseTopicPartitionAbortedTransaction
	// replica is a nearer broker to read from, or unknown.
	replica int32
	err     error
}

type batch struct {
	data []byte
	// after is the position that follows it, even if its last records were compacted away.
	after    position
	producer int64
	marker   bool
}

// splitBatches takes the sound batches of an answer for the offset from. It stops at
// a bad or partial one, which so comes first in the next fetch, and is an error then.
func splitBatches(answer *kmsg.FetchResponseTopicPartition, from int64) (batches []batch, err error) {
	// A copy, or a stuck partition would keep the whole response in memory.
	data, next := bytes.Clone(answer.RecordBatches), from
	for len(data) > atFormat && err == nil {
		size := afterLength + int64(binary.BigEndian.Uint32(data[atLength:]))
		if size > int64(len(data)) {
			break
		}
		var b batch
		var first int64
		b, first, err = readBatch(data[:size])
		switch {
		case err != nil:
		case first < next && len(batches) > 0, first > next && first >= answer.HighWatermark:
			// Kafka samples the high watermark before it reads, so a sound batch may lie
			// above it. Only one that follows a gap has to wait for the next fetch.
			err = errors.New("its offsets are out of place")
		case b.after.Offset > next:
			batches, next = append(batches, b), b.after.Offset
		}
		data = data[size:]
	}
	if err != nil && len(batches) == 0 {
		return nil, corrupt(from, err)
	}
	return batches, nil
}

func corrupt(offset int64, why error) error {
	return fmt.Errorf("corrupt record batch at offset %d: %w", offset, why)
}

func readBatch(data []byte) (b batch, first int64, err error) {
	if len(data) > atFormat && data[atFormat] < 2 { // a message from before Kafka 0.11, under its last offset
		last := int64(binary.BigEndian.Uint64(data))
		return batch{data: data, after: position{Offset: last + 1, Epoch: unknown}}, last, nil
	}
	var h kmsg.RecordBatch
	if h.ReadFrom(data) != nil || h.Magic != 2 || h.LastOffsetDelta < 0 {
		return b, 0, errors.New("its header is damaged")
	}
	if crc32.Checksum(data[atChecked:], castagnoli) != uint32(h.CRC) {
		return b, 0, errors.New("its checksum doesn't match")
	}
	const control = 1 << 5
	after := position{Offset: h.FirstOffset + int64(h.LastOffsetDelta) + 1, Epoch: h.PartitionLeaderEpoch}
	return batch{data, after, h.ProducerID, h.Attributes&control != 0}, h.FirstOffset, nil
}

// records returns the committed records of c's next batch b, from an offset on.
func (c chunk) records(client *kgo.Client, b batch, from int64) ([]*kgo.Record, error) {
	decoded, next := kgo.ProcessFetchPartition(
		kgo.ProcessFetchPartitionOpts{Offset: from, IsolationLevel: kgo.ReadCommitted(), DisableCRCValidation: b.data[atFormat] == 2},
		&kmsg.FetchResponseTopicPartition{RecordBatches: b.data, AbortedTransactions: c.aborted[b.producer]},
		client.OptValue("WithDecompressor").(kgo.Decompressor), nil)
	if decoded.Err != nil || next != b.after.Offset {
		return nil, fatal{fmt.Errorf("unreadable record batch at offsets %d to %d: %w; to skip it, move the group's offset past it",
			from, b.after.Offset-1, cmp.Or(decoded.Err, errors.New("a record is malformed")))}
	}
	if b.marker && len(c.aborted[b.producer]) > 0 { // it ends what its producer had begun
		c.aborted[b.producer] = slices.DeleteFunc(c.aborted[b.producer], func(t kmsg.FetchResponseTopicPartitionAbortedTransaction) bool {
			return t.FirstOffset < next
		})
	}
	return decoded.Records, nil
}

// newMessage copies r, so that a message that waits long doesn't keep its batch in memory.
func newMessage(id partitionID, r *kgo.Record) consumer.Message {
	m := consumer.Message{
		Topic: id.topic, Body: bytes.Clone(r.Value), RecordKey: bytes.Clone(r.Key),
		Position: consumer.Position{Stream: id.topic, Partition: int(id.index), Offset: r.Offset, Time: r.Timestamp},
	}
	m.Headers = slices.Grow(m.Headers, len(r.Headers))
	for _, h := range r.Headers {
		m.Headers = append(m.Headers, consumer.HeaderField{Name: h.Key, Value: string(h.Value), Null: h.Value == nil})
	}
	return m
}
