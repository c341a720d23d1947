// Package batch reads Kafka's record batches as a read-committed consumer must.
//
// kafka-go's own decoder drops a corrupt batch that follows a good one, and
// discards each batch's last offset, which is the only way over a compacted tail.
package batch

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/segmentio/kafka-go/protocol"
)

var (
	// ErrCorrupt marks a batch that was damaged on disk or on its way. Another
	// replica or another try may have it whole.
	ErrCorrupt = errors.New("corrupt record batch")
	// ErrUnreadable marks a batch that arrived as it was written, and can't be read.
	ErrUnreadable = errors.New("unreadable record batch")
)

// Corrupt returns an [ErrCorrupt] for the batch that holds offset.
func Corrupt(offset int64, why string) error {
	return fmt.Errorf("%w at offset %d: %s", ErrCorrupt, offset, why)
}

// Where the fields of a batch's header are.
const (
	atLength       = 8
	atLeaderEpoch  = 12 // the length counts from here
	atMagic        = 16
	atChecksum     = 17
	atAttributes   = 21 // the checksum covers the rest
	atLastDelta    = 23
	atBaseTime     = 27
	atMaxTime      = 35
	atProducer     = 43
	atCount        = 57
	headerSize     = 61
	currentMagic   = 2
	logAppendTimed = protocol.Attributes(1 << 3)
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A header is bytes that start with a batch's header.
type header []byte

func (h header) int32(at int) int32 { return int32(binary.BigEndian.Uint32(h[at:])) }
func (h header) int64(at int) int64 { return int64(binary.BigEndian.Uint64(h[at:])) }
func (h header) size() int64        { return atLeaderEpoch + int64(h.int32(atLength)) }
func (h header) first() int64       { return h.int64(0) }
func (h header) last() int64        { return h.first() + int64(h.int32(atLastDelta)) }

func (h header) attributes() protocol.Attributes {
	return protocol.Attributes(binary.BigEndian.Uint16(h[atAttributes:]))
}

// Aborted names a transaction whose records don't count.
type Aborted struct{ ProducerID, FirstOffset int64 }

// A Chunk is whole, checked batches from one fetch of one partition.
type Chunk struct {
	// The chunk accounts for the offsets from From up to Next, whether they hold
	// records, markers, aborted records or nothing.
	From, Next int64
	// Epoch is that of the leader that wrote the last batch.
	Epoch int32

	data    []byte
	aborted []Aborted
}

// Size is the number of bytes that the chunk holds.
func (c Chunk) Size() int { return len(c.data) }

// Verify takes the sound batches at the start of data, fetched at offset from in
// a log that ends at end. It stops at a bad or partial batch, which so comes first
// in the next fetch; a bad batch that comes first is an error.
func Verify(data []byte, aborted []Aborted, from, end int64) (Chunk, error) {
	slices.SortFunc(aborted, func(a, b Aborted) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	chunk := Chunk{From: from, Next: from, aborted: aborted}
	for floor := int64(0); ; floor = chunk.Next {
		h, err := sound(data[len(chunk.data):], chunk.Next)
		if h != nil && (h.first() < floor || h.last() < h.first() || h.last() >= end) {
			// The checksum doesn't cover the first offset.
			h, err = nil, Corrupt(chunk.Next, "its offsets are out of place")
		}
		if h == nil {
			if chunk.Next > from {
				err = nil
			}
			return chunk, err
		}
		chunk.data, chunk.Next = data[:len(chunk.data)+len(h)], max(chunk.Next, h.last()+1)
		chunk.Epoch = h.int32(atLeaderEpoch)
	}
}

// sound returns the batch at the start of data, or nil if it is partial or bad.
func sound(data header, offset int64) (header, error) {
	if len(data) <= atMagic {
		return nil, nil
	}
	switch size, magic := data.size(), data[atMagic]; {
	case magic < currentMagic:
		return nil, fmt.Errorf("%w at offset %d: it is in message format %d, from before Kafka 0.11", ErrUnreadable, offset, magic)
	case magic > currentMagic || size < headerSize:
		return nil, Corrupt(offset, "its header is damaged")
	case size > int64(len(data)):
		return nil, nil
	case crc32.Checksum(data[atAttributes:size], castagnoli) != uint32(data.int32(atChecksum)):
		return nil, Corrupt(offset, "its checksum doesn't match")
	default:
		return data[:size], nil
	}
}
