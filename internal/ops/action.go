package ops

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/time/rate"

	"github.com/semel-go/semel/brokers/letter"
	"github.com/semel-go/semel/consumer"
)

// An Action says which dead letters to replay or discard, and how.
type Action struct {
	Selection
	// Limit, if not zero, is the most letters to take.
	Limit int
	// Rate, if not zero, is the most letters to take a second.
	Rate float64
	// NewKey makes a replay run as new work under this key.
	NewKey string
	// DryRun changes nothing.
	DryRun bool
	// Progress, if set, is called with each batch once that is done. Its error ends the action.
	Progress func([]*consumer.Letter) error
}

// An Outcome is how far an [Action] got.
type Outcome struct {
	Done int
	// Mismatches counts the letters that a replay left, as they need a new key.
	Mismatches int
	// Lanes counts the closed lanes whose release a replay asked for. Their letters stay until they have run.
	Lanes int
}

var errSameKey = errors.New("the new key is the key that the letter has already, which is done with another payload")

func (a *Action) rekey(l *consumer.Letter) {
	if a.NewKey != "" {
		l.Rekey(a.NewKey)
	}
}

// Replay sends letters back to their consumer. It lists them to plan their order, and then
// again to send them. It is safe to interrupt and to repeat.
func (s *System) Replay(ctx context.Context, name string, action Action) (outcome Outcome, err error) {
	err = s.withLetters(ctx, name, func(letters consumer.DeadLetters) error {
		var order replayOrder
		listErr := each(ctx, letters, action.Selection, func(l *consumer.Letter) error {
			if action.NewKey != "" && action.NewKey == l.Message.Key && l.Reason == consumer.ReasonMismatch {
				return errSameKey
			}
			if action.rekey(l); letter.CheckReplay(l) != nil {
				outcome.Mismatches++
			} else {
				order.add(l)
			}
			return nil
		})
		if Failed(listErr) {
			return listErr
		}
		b, lanes := newBatch(&action, letters.Replay, &outcome), map[string]bool{}
		if err := order.each(ctx, letters, action.Limit, func(l *consumer.Letter) error {
			if action.rekey(l); l.Lane != "" {
				lanes[l.Lane] = true
				outcome.Lanes = len(lanes)
			}
			return b.add(ctx, l)
		}); err != nil {
			return err
		}
		return b.finish(ctx, listErr)
	})
	return outcome, err
}

// Discard removes letters for good.
func (s *System) Discard(ctx context.Context, name string, action Action) (outcome Outcome, err error) {
	err = s.withLetters(ctx, name, func(letters consumer.DeadLetters) error {
		b := newBatch(&action, letters.Discard, &outcome)
		return b.finish(ctx, each(ctx, letters, action.Selection, func(l *consumer.Letter) error {
			if err := b.add(ctx, l); err != nil || outcome.Done+len(b.letters) != action.Limit {
				return err
			}
			return errEnough
		}))
	})
	return outcome, err
}

// maxHeldBytes bounds the letters that a batch holds. Large batches pay, since removing
// one costs JetStream a pass over all that is left.
const maxHeldBytes = 16 << 20

// sizeOf is about the memory that a letter takes.
func sizeOf(l *consumer.Letter) int {
	const emptyLetterBytes = 512
	return emptyLetterBytes + len(l.Error) + len(l.Message.Key) + l.Message.Size()
}

// A batch gathers letters for Replay or Discard, within a bound on memory.
type batch struct {
	*Action
	apply   func(context.Context, []*consumer.Letter) error
	outcome *Outcome
	// pace is nil without a Rate. Its burst is a twentieth of a second's letters, or one.
	pace *rate.Limiter

	letters []*consumer.Letter
	bytes   int
}

func newBatch(action *Action, apply func(context.Context, []*consumer.Letter) error, outcome *Outcome) *batch {
	b := &batch{Action: action, apply: apply, outcome: outcome}
	if action.Rate > 0 && !action.DryRun {
		b.pace = rate.NewLimiter(rate.Limit(action.Rate), int(min(max(action.Rate/20, 1), 10_000)))
	}
	return b
}

func (b *batch) add(ctx context.Context, l *consumer.Letter) error {
	b.letters, b.bytes = append(b.letters, l), b.bytes+sizeOf(l)
	if b.bytes >= maxHeldBytes || b.pace != nil && len(b.letters) == b.pace.Burst() {
		return b.send(ctx)
	}
	return nil
}

// finish sends the rest, unless listing failed outright.
func (b *batch) finish(ctx context.Context, listErr error) error {
	if !Failed(listErr) && len(b.letters) > 0 {
		if err := b.send(ctx); err != nil {
			return err
		}
	}
	return listErr
}

func (b *batch) send(ctx context.Context) error {
	sent := b.letters
	if b.pace != nil {
		if err := b.pace.WaitN(ctx, len(sent)); err != nil {
			return err
		}
	}
	if !b.DryRun {
		if err := b.apply(ctx, sent); err != nil {
			return fmt.Errorf("%w\nit is safe to run this again", err)
		}
	}
	b.letters, b.bytes = nil, 0
	if b.outcome.Done += len(sent); b.Progress == nil {
		return nil
	}
	return b.Progress(sent)
}
