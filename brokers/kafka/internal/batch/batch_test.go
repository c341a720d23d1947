package batch

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"math"
	"slices"
	"testing"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// build has kafka-go write a batch, and moves it to the offset first.
func build(t testing.TB, first, producer int64, attributes protocol.Attributes, keys ...string) []byte {
	records := make([]protocol.Record, len(keys))
	for i, key := range keys {
		records[i] = protocol.Record{
			Key: protocol.NewBytes([]byte(key)), Value: protocol.NewBytes([]byte("value")),
			Headers: []protocol.Header{{Key: "name", Value: []byte(key)}},
		}
	}
	var out bytes.Buffer
	_, err := (&protocol.RecordSet{Version: 2, Attributes: attributes, Records: protocol.NewRecordReader(records...)}).WriteTo(&out)
	require.NoError(t, err)
	data := out.Bytes()[4:]
	binary.BigEndian.PutUint64(data, uint64(first))
	binary.BigEndian.PutUint64(data[atProducer:], uint64(producer))
	return seal(data)
}

// seal sets the checksum of each batch that has room for one.
func seal(data []byte) []byte {
	for h := header(data); len(h) >= headerSize && h.size() >= headerSize && h.size() <= int64(len(h)); h = h[h.size():] {
		binary.BigEndian.PutUint32(h[atChecksum:], crc32.Checksum(h[atAttributes:h.size()], castagnoli))
	}
	return data
}

func keys(t *testing.T, chunk Chunk) (keys []string) {
	for r, err := range chunk.Records() {
		require.NoError(t, err)
		assert.Equal(t, string(r.Key), r.Headers.Get("name"))
		keys = append(keys, string(r.Key))
	}
	return keys
}

const abort, commit = "\x00\x00\x00\x00", "\x00\x00\x00\x01"

func transactions(t testing.TB) []byte {
	const txn, marker = protocol.Transactional, protocol.Transactional | protocol.Control
	return slices.Concat(
		build(t, 0, 1, txn, "a"), build(t, 1, 1, marker, commit),
		build(t, 2, 1, txn, "aborted"), build(t, 3, 2, txn, "b"), build(t, 4, -1, 0, "c"), build(t, 5, 1, txn, "aborted"),
		build(t, 6, 1, marker, abort), build(t, 7, 1, txn, "d"), build(t, 8, 2, marker, commit), build(t, 9, 1, marker, commit),
		build(t, 10, 1, txn, "aborted"), build(t, 11, 1, marker, abort),
	)
}

func TestAbortedRecordsAndMarkersAreLeftOut(t *testing.T) {
	chunk, err := Verify(transactions(t), []Aborted{{1, 10}, {1, 2}}, 0, 12)
	require.NoError(t, err)
	assert.Equal(t, []string{"a", "b", "c", "d"}, keys(t, chunk))
	assert.EqualValues(t, 12, chunk.Next)
}

func TestRecordsBeforeTheAskedOffsetAreLeftOut(t *testing.T) {
	for codec := range protocol.Zstd + 1 {
		chunk, err := Verify(build(t, 5, -1, codec, "a", "b", "c"), nil, 6, 8)
		require.NoError(t, err)
		assert.Equal(t, []string{"b", "c"}, keys(t, chunk), codec)
	}
}

func TestPartialBatchIsLeftForTheNextFetch(t *testing.T) {
	first, second := build(t, 0, -1, 0, "a"), build(t, 1, -1, 0, "b")
	for size := range second {
		chunk, err := Verify(slices.Concat(first, second[:size]), nil, 0, 2)
		require.NoError(t, err)
		assert.Equal(t, []string{"a"}, keys(t, chunk))
		assert.EqualValues(t, 1, chunk.Next)
	}
}

func TestNoFlippedBitGetsPastABatch(t *testing.T) {
	first, second := build(t, 0, -1, 0, "a"), build(t, 1, -1, 0, "b", "c")
	for bit := range 8 * len(second) {
		if at := bit / 8; at >= atLeaderEpoch && at < atMagic {
			continue // not read
		}
		damaged := slices.Clone(second)
		damaged[bit/8] ^= 1 << (bit % 8)
		chunk, err := Verify(slices.Concat(first, damaged), nil, 0, 3)
		require.NoError(t, err)
		require.EqualValues(t, 1, chunk.Next, "bit %d", bit)
	}
}

func TestWhatCannotBeReadIsNamed(t *testing.T) {
	old := build(t, 0, -1, 0, "a")
	old[atMagic] = 1
	_, err := Verify(old, nil, 0, 1)
	require.ErrorContains(t, err, "before Kafka 0.11")

	bomb := build(t, 0, -1, 0, "a")
	bomb[atAttributes+1] = byte(protocol.Snappy)
	binary.PutUvarint(bomb[headerSize:], maxExpanded+1)
	chunk, err := Verify(seal(bomb), nil, 0, 1)
	require.NoError(t, err)
	for _, err = range chunk.Records() {
		break
	}
	require.ErrorIs(t, err, errTooLarge)
}

func FuzzChunkYieldsOrderedRecordsOrSaysWhyNot(f *testing.F) {
	f.Add(transactions(f), uint8(1), true)
	for codec := range protocol.Zstd + 1 {
		f.Add(slices.Concat(build(f, 0, -1, codec, "a", "b"), build(f, 7, 1, codec, "")), uint8(codec), codec > 0)
	}
	f.Fuzz(func(t *testing.T, data []byte, from uint8, sealed bool) {
		if data = slices.Clone(data); sealed {
			seal(data)
		}
		chunk, err := Verify(data, []Aborted{{1, 2}}, int64(from), math.MaxInt64)
		if err != nil {
			require.Equal(t, chunk.From, chunk.Next, "an error passes no offset")
			return
		}
		next := chunk.From
		for r, err := range chunk.Records() {
			if err != nil {
				require.ErrorIs(t, err, ErrUnreadable)
				return
			}
			require.GreaterOrEqual(t, r.Offset, next)
			next = r.Offset + 1
		}
		require.LessOrEqual(t, next, chunk.Next)
	})
}
