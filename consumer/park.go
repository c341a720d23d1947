package consumer

import (
	"context"
	"errors"
	"iter"
	"sync"

	"github.com/semel-go/semel/internal/engine"
	"github.com/semel-go/semel/internal/engine/park"
	"github.com/semel-go/semel/store"
)

// This file connects package park to messages and letters.

// A letterSource is a Source that can list and remove the letters that it stores.
type letterSource interface {
	DeadLetters(ctx context.Context, name string) (DeadLetters, error)
}

var errNoOffsets = errors.New("consumer: Config.Park runs a lane's letters in the order of their offsets, and this Source gives a Position.ID instead: leave Park off")

func (c *Config) validatePark(source Source) error {
	switch _, lists := source.(letterSource); {
	case !c.Park:
		return nil
	case c.OrderBy != nil && c.OrderBy.is(Unordered):
		return errors.New("consumer: Config.Park keeps a lane's order, and consumer.Unordered has no lanes: leave one of them out")
	case c.DeadLetter != nil:
		return errors.New("consumer: Config.Park reads its letters back from the broker, and Config.DeadLetter sends them elsewhere: leave one of them out")
	case !lists:
		return errors.New("consumer: Config.Park reads its letters back from the broker, and this Source has no DeadLetters method: " +
			"if it wraps another Source, pass that method on")
	}
	return nil
}

// newLanes is also for a consumer without Park, which may have been parked before.
func (in *intake) newLanes(source Source, s *store.Store) *park.Lanes {
	lister, lists := source.(letterSource)
	if _, onBroker := in.cfg.DeadLetter.(Feed); !lists || !onBroker {
		return nil
	}
	return park.New(in.engine, park.Config{Store: s, Park: in.cfg.Park, OpenLetters: func(ctx context.Context) (park.Letters, error) {
		letters, err := lister.DeadLetters(ctx, in.cfg.Name)
		return laneLetters{letters, in}, err
	}})
}

// runWithLanes runs the feed, and beside it the release of closed lanes.
func (in *intake) runWithLanes(ctx context.Context, feed Feed) error {
	if in.lanes == nil {
		return feed.Run(ctx, in)
	}
	var lanes sync.WaitGroup
	defer lanes.Wait()
	feeding, stop := context.WithCancel(ctx)
	defer stop()
	lanes.Go(func() { in.lanes.Run(feeding) })
	err := feed.Run(ctx, in)
	if err != nil {
		in.engine.Fail(err) // which starts the deadline for the handlers that the lanes wait for
	}
	return err
}

func (p *partition) askForRelease(m Message, receipt Receipt) {
	in, r := p.intake, m.Release
	if in.lanes == nil {
		in.cfg.Logger.Error("semel: a parked letter was replayed, and stays where it is, as this Source has no DeadLetters method", "letter", r.LetterID)
		receipt.Ack()
		return
	}
	request := park.Request{Lane: r.Lane, LetterID: r.LetterID, Failed: r.Reason != ReasonParked, NewKey: m.Key}
	in.lanes.AddRequest(p.Partition, request, &delivery{Receipt: receipt, intake: in, msg: m})
}

func (d *delivery) Position() park.Position { return d.msg.Position.inLog() }

func (p Position) inLog() park.Position {
	return park.Position{Log: park.LogOf(p.Stream, p.Partition), Offset: p.Offset, Time: p.Time}
}

// laneLetters are the dead letters that belong to lanes.
type laneLetters struct {
	all    DeadLetters
	intake *intake
}

func (ls laneLetters) List(ctx context.Context) iter.Seq2[*park.Letter, error] {
	// A letter and the job that runs it take about this much beside the message.
	const overhead = 1024
	return func(yield func(*park.Letter, error) bool) {
		for l, err := range ls.all.List(ctx) {
			switch {
			case errors.Is(err, ErrUnreadable) && !errors.Is(err, store.ErrNewerFormat): // A newer one may be a lane's.
			case err != nil:
				yield(nil, err)
				return
			case l.Lane == "":
			case !yield(&park.Letter{
				ID: l.ID, Lane: l.Lane, Failed: l.Reason != ReasonParked, Position: l.Message.Position.inLog(), Replays: l.Message.Replays,
				Size: overhead + len(l.Error) + len(l.Message.Key) + l.Message.Size(), Content: laneLetter{l, ls.intake},
			}, nil):
				return
			}
		}
	}
}

func (ls laneLetters) Discard(ctx context.Context, letters []*park.Letter) error {
	stored := make([]*Letter, len(letters))
	for i, l := range letters {
		stored[i] = l.Content.(laneLetter).Letter
	}
	return ls.all.Discard(ctx, stored)
}

func (ls laneLetters) Close() error { return ls.all.Close() }

type laneLetter struct {
	*Letter
	intake *intake
}

// claimedAfterCrash is how many released messages claim their keys before their transactions,
// after an instance has died. The one that killed it is among the first to be left.
const claimedAfterCrash = 512

func (l laneLetter) Replay(newKey string, ack func()) (orderingKey string, j *engine.Job) {
	m, in := l.Message, l.intake
	m.Replays, m.ID = m.Replays+1, store.ID{}
	if newKey != "" || !l.Rekeyed {
		m.Key = newKey
	}
	d := in.newDelivery(m, receiptFunc(ack))
	if d == nil {
		return "", nil
	}
	d.Tx.Claim = !in.crashedBefore.IsZero() && in.released.Add(1) <= claimedAfterCrash
	return in.orderingKey(&d.msg), &d.Job
}

type receiptFunc func()

func (f receiptFunc) Ack() { f() }
