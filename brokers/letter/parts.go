package letter

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/retry"
)

// ErrGone says that a part has been removed. Parts go only with their owner, so
// the letter was discarded or replayed meanwhile, or the replay was settled.
var ErrGone = errors.New("a part of the dead letter has been removed")

// A Part is one piece of a message that was too large for a single record.
type Part struct {
	// Owner is a letter's ID, with "r" appended for a replay's own copy.
	Owner string
	// Number counts from zero. With Owner it names the part.
	Number int
	// Offset is what [PartStore.PutPart] returned.
	Offset int64
}

// A PartStore keeps parts beside a consumer's dead letters, where every instance can
// read them. Whoever removes a letter removes its parts too.
type PartStore interface {
	// PutPart stores data durably, in place of any part of the same name. It
	// may return an offset by which to find it.
	PutPart(ctx context.Context, part Part, data []byte) (offset int64, err error)
	// GetPart fails with [ErrGone] only when the broker is sure of it.
	GetPart(ctx context.Context, part Part) ([]byte, error)
}

// Encode returns the record to store under the letter's ID, of at most limit
// bytes. The parts of a larger letter are in the PartStore by then, so whoever finds
// the record finds them too. With a nil PartStore, a larger letter is a permanent error.
func Encode(ctx context.Context, partStore PartStore, l *consumer.Letter, limit int) ([]byte, error) {
	return encode(ctx, partStore, kindLetter, *l, limit)
}

// Decode reads a stored letter, and says which parts it has. The letter may
// share memory with record. It fails with [ErrUnreadable], [ErrGone] or the
// PartStore's error.
func Decode(ctx context.Context, partStore PartStore, record []byte) (*consumer.Letter, []Part, error) {
	return join(ctx, partStore, kindLetter, record)
}

func (k kind) owner(id string) string {
	if k == kindReplay {
		return id + "r"
	}
	return id
}

func encode(ctx context.Context, partStore PartStore, k kind, l consumer.Letter, limit int) ([]byte, error) {
	const usualVerdictSize = 256
	record := make([]byte, 0, usualVerdictSize+len(l.Error)+len(l.Message.Key)+l.Message.Size())
	record = appendIndex(appendVerdict(record, k, &l), index{})
	start := len(record)
	if record = appendOriginal(record, &l.Message); len(record) <= limit {
		return record, nil
	}

	if partStore == nil {
		return nil, retry.Permanent(fmt.Errorf("a dead letter of %d bytes is over the limit of %d, and its Source has no PartStore", len(record), limit))
	}
	original := record[start:]
	indexSize := sha256.Size + binary.MaxVarintLen64*(len(original)/max(limit, 1)+2)
	if excess := start + indexSize - limit; excess > len(l.Error) {
		return nil, retry.Permanent(fmt.Errorf(
			"a dead letter of %d bytes can't be split into records of %d: raise the broker's limit on a message's size", len(record), limit))
	} else if excess > 0 {
		l.Error = l.Error[:len(l.Error)-excess]
	}

	x := index{sum: sha256.Sum256(original)}
	for data := range slices.Chunk(original, limit) {
		offset, err := partStore.PutPart(ctx, Part{Owner: k.owner(l.ID), Number: len(x.offsets)}, data)
		if err != nil {
			return nil, fmt.Errorf("store part %d of dead letter %s: %w", len(x.offsets), l.ID, err)
		}
		x.offsets = append(x.offsets, offset)
	}
	return appendIndex(appendVerdict(nil, k, &l), x), nil
}

// join returns the parts even when it fails to read them.
func join(ctx context.Context, partStore PartStore, k kind, record []byte) (*consumer.Letter, []Part, error) {
	l, x, err := decode(k, record)
	if err != nil {
		return nil, nil, err
	}
	if len(x.offsets) == 0 {
		return l, nil, nil
	}

	if partStore == nil {
		return nil, nil, fmt.Errorf("%w: %s is in parts, and its Source has no PartStore", ErrUnreadable, l.ID)
	}
	parts := make([]Part, len(x.offsets))
	for i, offset := range x.offsets {
		parts[i] = Part{Owner: k.owner(l.ID), Number: i, Offset: offset}
	}
	var original []byte
	for _, part := range parts {
		data, err := partStore.GetPart(ctx, part)
		if err != nil {
			return nil, parts, fmt.Errorf("read part %d of dead letter %s: %w", part.Number, l.ID, err)
		}
		original = append(original, data...)
	}
	if sha256.Sum256(original) != x.sum {
		return nil, parts, fmt.Errorf("%w: the parts of %s don't match their index", ErrUnreadable, l.ID)
	}
	if err := decodeOriginal(&reader{rest: original}, &l.Message); err != nil {
		return nil, parts, err
	}
	return l, parts, nil
}
