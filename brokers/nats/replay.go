package nats

import (
	"context"

	"github.com/semel-go/semel/brokers/letter"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/backoff"
	"github.com/semel-go/semel/retry"
)

// A replayInbox opens replays, and removes the parts of those that are settled.
type replayInbox struct {
	letter.ReplayReader
	letters *letterStream
}

// receiptFunc is a function as a [consumer.Receipt].
type receiptFunc func()

func (f receiptFunc) Ack() { f() }

// takeReplay delivers the original inside raw. It waits out an outage, so that
// later replays don't overtake this one.
func (r *reader) takeReplay(ctx context.Context, raw consumer.Message, held *receipt) error {
	if ctx.Err() != nil {
		return nil
	}
	replay, err := r.inbox.Open(ctx, raw)
	for err != nil {
		if retry.IsPermanent(err) {
			return err
		}
		if !backoff.Sleep(ctx, retryEvery) {
			return nil
		}
		r.feed.intake.Outage(r.part, err)
		if replay, err = r.inbox.Open(ctx, raw); err == nil {
			r.feed.intake.Outage(r.part, nil)
		}
	}

	var ack consumer.Receipt = held
	if len(replay.Parts) > 0 {
		owner, ctx := replay.Parts[0].Owner, context.WithoutCancel(ctx)
		ack = receiptFunc(func() {
			held.ackAfter(func() error { return r.inbox.letters.purge(ctx, owner) })
		})
	}
	if replay.Message == nil {
		ack.Ack()
	} else {
		r.partition.Deliver(*replay.Message, ack)
	}
	return nil
}
