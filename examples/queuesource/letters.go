package main

import (
	"context"
	"fmt"
	"iter"
	"sync"

	"github.com/semel-go/semel/brokers/letter"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/examples/queuesource/queue"
)

// maxRecord is the largest record that the broker takes. There is no
// [letter.PartStore] here, so a larger letter would end the consumer.
const maxRecord = 1 << 20

// letters are one consumer's dead letters, by ID, and the queue of their replays.
type letters struct {
	table   *sync.Map
	replays *queue.Queue
}

func (s source) lettersOf(name string, create bool) letters {
	token := letter.Token(name)
	return letters{s.broker.Table(token+".dead", create), s.broker.Queue(token + ".replay")}
}

// DeadLetters opens the named consumer's dead letters for an operator.
func (s source) DeadLetters(_ context.Context, name string) (consumer.DeadLetters, error) {
	if l := s.lettersOf(name, false); l.table != nil {
		return l, nil
	}
	return nil, fmt.Errorf("consumer %q: %w", name, letter.ErrNotSetUp)
}

func (ls letters) Put(ctx context.Context, l *consumer.Letter) error {
	record, err := letter.Encode(ctx, nil, l, maxRecord)
	if err == nil {
		ls.table.Store(l.ID, record)
	}
	return err
}

func (ls letters) List(ctx context.Context) iter.Seq2[*consumer.Letter, error] {
	return func(yield func(*consumer.Letter, error) bool) {
		for _, record := range ls.table.Range {
			if l, _, err := letter.Decode(ctx, nil, record.([]byte)); !yield(l, err) {
				return
			}
		}
	}
}

func (ls letters) Replay(ctx context.Context, listed []*consumer.Letter) error {
	for _, l := range listed {
		record, err := letter.EncodeReplay(ctx, nil, l, maxRecord)
		if err != nil {
			return err
		}
		ls.replays.Send(record, nil)
	}
	return ls.Discard(ctx, letter.Removable(listed))
}

func (ls letters) Discard(_ context.Context, listed []*consumer.Letter) error {
	for _, l := range listed {
		ls.table.Delete(l.ID)
	}
	return nil
}

func (letters) Close() error { return nil }
