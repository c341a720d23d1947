package membroker

import (
	"context"
	"iter"

	"github.com/semel-go/semel/consumer"
)

// Letters returns the dead letters, one for each time that one was stored.
func (b *Broker) Letters() (letters []*consumer.Letter) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for i, l := range b.letters {
		if i >= b.removed[l.ID] {
			letters = append(letters, l)
		}
	}
	return letters
}

// Replay publishes a letter's message again and removes the letter, or asks for the release of its lane.
func (b *Broker) Replay(letter *consumer.Letter) {
	l := &letter.Message
	m := consumer.Message{Topic: l.Topic, Position: l.Position, Replays: l.Replays + 1}
	if letter.Rekeyed {
		m.Key = l.Key
	}
	if letter.Lane != "" {
		m.Release = &consumer.Release{Lane: letter.Lane, LetterID: letter.ID, Reason: letter.Reason}
	} else {
		m.Body, m.Headers, m.RecordKey = l.Body, l.Headers, l.RecordKey
		b.Discard(letter)
	}
	b.Publish(m)
}

// Discard removes letters.
func (b *Broker) Discard(letters ...*consumer.Letter) {
	b.update(func() {
		for _, l := range letters {
			b.removed[l.ID] = len(b.letters)
		}
	})
}

// DeadLetters opens the letters as a broker's Source does.
func (b *Broker) DeadLetters(context.Context, string) (consumer.DeadLetters, error) {
	return deadLetters{b}, nil
}

type deadLetters struct{ broker *Broker }

// List yields a copy of each letter as it was last stored.
func (d deadLetters) List(context.Context) iter.Seq2[*consumer.Letter, error] {
	return func(yield func(*consumer.Letter, error) bool) {
		letters, last := d.broker.Letters(), map[string]int{}
		for i, l := range letters {
			last[l.ID] = i
		}
		for i, l := range letters {
			if listed := *l; last[l.ID] == i && !yield(&listed, nil) {
				return
			}
		}
	}
}

func (d deadLetters) Replay(_ context.Context, letters []*consumer.Letter) error {
	for _, l := range letters {
		d.broker.Replay(l)
	}
	return nil
}

func (d deadLetters) Discard(ctx context.Context, letters []*consumer.Letter) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	d.broker.Discard(letters...)
	return nil
}

func (d deadLetters) Close() error { return nil }
