package nats

import (
	"context"

	"github.com/semel-go/semel/brokers/letter"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/pause"
	"github.com/semel-go/semel/retry"
)

// A replayInbox opens replays, and removes the parts of those that are settled.
type replayInbox struct {
	letter.Inbox
	box *box
}

// receiptFunc is a function as a [consumer.Receipt].
type receiptFunc func()

func (f receiptFunc) Ack() { f() }

// takeReplay delivers the original inside raw. It waits out an outage, so that
// later replays don't overtake this one.
func (f *flow) takeReplay(ctx context.Context, raw consumer.Message, h *hold) error {
	if ctx.Err() != nil {
		return nil
	}
	replay, err := f.inbox.Open(ctx, raw)
	for err != nil {
		if retry.IsPermanent(err) {
			return err
		}
		if !pause.For(ctx, retryEvery) {
			return nil
		}
		f.intake.Outage(f.part, err)
		if replay, err = f.inbox.Open(ctx, raw); err == nil {
			f.intake.Outage(f.part, nil)
		}
	}

	var receipt consumer.Receipt = h
	if len(replay.Parts) > 0 {
		owner, ctx := replay.Parts[0].Owner, context.WithoutCancel(ctx)
		receipt = receiptFunc(func() {
			h.ackAfter(func() error { return f.inbox.box.purge(ctx, owner) })
		})
	}
	if replay.Message == nil {
		receipt.Ack()
	} else {
		f.partition.Deliver(*replay.Message, receipt)
	}
	return nil
}
