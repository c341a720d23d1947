package kafka

import (
	"context"
	"fmt"
	"strconv"

	"github.com/semel-go/semel/brokers/kafka/internal/wire"
	"github.com/semel-go/semel/brokers/letter"
	"github.com/semel-go/semel/consumer"
)

// A shelf is a consumer's dead-letter topic. A letter's key is its ID, a part's
// is "owner/number", and a tombstone removes either.
type shelf struct{ *journal }

func newShelf(ctx context.Context, client *wire.Client, name string) *shelf {
	return &shelf{newJournal(ctx, client, DeadLetterTopic(name))}
}

func partKey(p letter.Part) string { return p.Owner + "/" + strconv.Itoa(p.Number) }

func appendPartKeys(keys []string, parts []letter.Part) []string {
	for _, p := range parts {
		keys = append(keys, partKey(p))
	}
	return keys
}

func (s *shelf) put(ctx context.Context, l *consumer.Letter) error {
	value, err := letter.Encode(ctx, s, l, s.maxValue())
	if err == nil {
		_, err = s.write(ctx, wire.Record{Key: []byte(l.ID), Value: value})
	}
	return err
}

func (s *shelf) remove(ctx context.Context, keys []string) error {
	tombstones := make([]wire.Record, len(keys))
	for i, key := range keys {
		tombstones[i].Key = []byte(key)
	}
	_, err := s.write(ctx, tombstones...)
	return err
}

// PutPart implements letter.Shelf.
func (s *shelf) PutPart(ctx context.Context, part letter.Part, data []byte) (int64, error) {
	return s.write(ctx, wire.Record{Key: []byte(partKey(part)), Value: data})
}

// GetPart implements letter.Shelf. A part that was written again may be left only
// at a later offset.
func (s *shelf) GetPart(ctx context.Context, part letter.Part) ([]byte, error) {
	end, err := s.end(ctx)
	if err != nil {
		return nil, err
	}
	// That is no proof of a removal: a deposed leader may not have the part yet.
	if part.Offset >= end {
		return nil, fmt.Errorf("%w: topic %q ends at offset %d, before the part at %d", letter.ErrUnreadable, s.partition.Topic, end, part.Offset)
	}
	key := partKey(part)
	for r, err := range s.read(ctx, part.Offset, end) {
		if err != nil || string(r.Key) == key && r.Value != nil {
			return r.Value, err
		}
	}
	return nil, letter.ErrGone
}
