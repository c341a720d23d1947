package kafka

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/semel-go/semel/brokers/letter"
	"github.com/semel-go/semel/consumer"
)

// replayBytes bounds the copies that Replay holds at once.
const replayBytes = 4 << 20

// deadLetters implements consumer.DeadLetters.
type deadLetters struct {
	letters *letterTopic
	replays *topicLog

	mu    sync.Mutex
	parts map[string][]letter.Part // of the listed letters that have any
}

// List reads the topic twice: to learn which records still count, and for those.
func (d *deadLetters) List(ctx context.Context) iter.Seq2[*consumer.Letter, error] {
	return func(yield func(*consumer.Letter, error) bool) {
		if err := d.list(ctx, yield); err != nil {
			yield(nil, fmt.Errorf("kafka: list the dead letters: %w", err))
		}
	}
}

func (d *deadLetters) list(ctx context.Context, yield func(*consumer.Letter, error) bool) error {
	end, err := d.letters.end(ctx)
	if err != nil {
		return err
	}
	waiting, err := d.waiting(ctx, end)
	if err != nil {
		return err
	}
	from := end
	for _, offset := range waiting {
		from = min(from, offset)
	}
	for r, err := range d.letters.read(ctx, from, end) {
		if err != nil {
			return err
		}
		if offset, ok := waiting[string(r.Key)]; !ok || offset != r.Offset {
			continue
		}
		l, parts, err := letter.Decode(ctx, d.letters, r.Value)
		switch {
		case errors.Is(err, letter.ErrGone):
			continue
		case errors.Is(err, letter.ErrUnreadable):
			err = fmt.Errorf("kafka: %v at offset %d: %w", d.letters.partitionID, r.Offset, err)
		case err != nil:
			return err
		case len(parts) > 0:
			d.mu.Lock()
			d.parts[l.ID] = parts
			d.mu.Unlock()
		}
		if !yield(l, err) {
			break
		}
	}
	return nil
}

// waiting returns the offset of each letter that is not removed before end.
func (d *deadLetters) waiting(ctx context.Context, end int64) (map[string]int64, error) {
	offsets := map[string]int64{}
	for r, err := range d.letters.read(ctx, 0, end) {
		switch id := string(r.Key); {
		case err != nil:
			return nil, err
		case r.Value == nil:
			delete(offsets, id)
		case letter.IsID(id):
			offsets[id] = r.Offset
		}
	}
	return offsets, nil
}

// Replay may send a letter twice if it is interrupted. Both copies have the same
// key, position and replay count, so the consumer runs one.
func (d *deadLetters) Replay(ctx context.Context, letters []*consumer.Letter) error {
	if err := letter.CheckReplay(letters...); err != nil {
		return fmt.Errorf("kafka: %w", err)
	}
	for len(letters) > 0 {
		n, err := d.send(ctx, letters)
		if err != nil {
			return fmt.Errorf("kafka: replay dead letters: %w", err)
		}
		if err := d.Discard(ctx, letter.Removable(letters[:n])); err != nil {
			return err
		}
		letters = letters[n:]
	}
	return nil
}

// send writes replays of the first letters, and says of how many.
func (d *deadLetters) send(ctx context.Context, letters []*consumer.Letter) (int, error) {
	limit := min(d.letters.maxValue, d.replays.maxValue)
	var records []*kgo.Record
	for size := 0; size < replayBytes && len(records) < len(letters); {
		l := letters[len(records)]
		value, err := letter.EncodeReplay(ctx, d.letters, l, limit)
		if err != nil {
			return 0, err
		}
		records, size = append(records, &kgo.Record{Key: []byte(l.ID), Value: value}), size+len(value)
	}
	_, err := d.replays.write(ctx, records...)
	return len(records), err
}

func (d *deadLetters) Discard(ctx context.Context, letters []*consumer.Letter) error {
	keys := make([]string, 0, len(letters))
	d.mu.Lock()
	for _, l := range letters {
		keys = appendPartKeys(append(keys, l.ID), d.parts[l.ID])
	}
	d.mu.Unlock()
	if err := d.letters.remove(ctx, keys); err != nil {
		return fmt.Errorf("kafka: remove dead letters: %w", err)
	}
	return nil
}

func (d *deadLetters) Close() error {
	d.letters.cluster.client.Close()
	return nil
}
