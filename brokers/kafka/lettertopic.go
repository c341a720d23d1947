package kafka

import (
	"context"
	"fmt"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/semel-go/semel/brokers/letter"
	"github.com/semel-go/semel/consumer"
)

// A letterTopic is a consumer's dead-letter topic. A letter's key is its ID, a part's
// is "owner/number", and a tombstone removes either.
type letterTopic struct{ *topicLog }

func partKey(p letter.Part) string { return p.Owner + "/" + strconv.Itoa(p.Number) }

func appendPartKeys(keys []string, parts []letter.Part) []string {
	for _, p := range parts {
		keys = append(keys, partKey(p))
	}
	return keys
}

func (t *letterTopic) put(ctx context.Context, l *consumer.Letter) error {
	value, err := letter.Encode(ctx, t, l, t.maxValue)
	if err == nil {
		_, err = t.write(ctx, &kgo.Record{Key: []byte(l.ID), Value: value})
	}
	return err
}

func (t *letterTopic) remove(ctx context.Context, keys []string) error {
	tombstones := make([]*kgo.Record, len(keys))
	for i, key := range keys {
		tombstones[i] = &kgo.Record{Key: []byte(key)}
	}
	_, err := t.write(ctx, tombstones...)
	return err
}

// PutPart implements letter.PartStore.
func (t *letterTopic) PutPart(ctx context.Context, part letter.Part, data []byte) (int64, error) {
	return t.write(ctx, &kgo.Record{Key: []byte(partKey(part)), Value: data})
}

// GetPart implements letter.PartStore. A part that was written again may be left only
// at a later offset.
func (t *letterTopic) GetPart(ctx context.Context, part letter.Part) ([]byte, error) {
	end, err := t.end(ctx)
	if err != nil {
		return nil, err
	}
	// That is no proof of a removal: a deposed leader may not have the part yet.
	if part.Offset >= end {
		return nil, fmt.Errorf("%w: topic %q ends at offset %d, before the part at %d", letter.ErrUnreadable, t.topic, end, part.Offset)
	}
	key := partKey(part)
	for r, err := range t.read(ctx, part.Offset, end) {
		if err != nil {
			return nil, err
		}
		if string(r.Key) == key && r.Value != nil {
			return r.Value, nil
		}
	}
	return nil, letter.ErrGone
}
