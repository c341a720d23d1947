package nats

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-go/semel/internal/backoff"
)

var errHeldElsewhere = fmt.Errorf("%w, and is kept in progress there", errGap)

// A fetched message has not reached the engine yet.
type fetched struct {
	msg *nats.Msg
	delivery
	receipt *receipt
}

// takeOver returns all the messages that were delivered and not acknowledged, in stream
// order. Those that were given back come at once. Those that were lost, or that a dead
// owner held, come after AckWait, unless a reset brings them sooner.
func (r *reader) takeOver(ctx context.Context, p *puller, start *jetstream.ConsumerInfo) ([]fetched, error) {
	var held []fetched
	redelivered := start.NumAckPending
	take := func(msg *nats.Msg, d delivery) {
		if receipt := r.acks.track(msg.Reply, d); receipt != nil {
			held = append(held, fetched{msg, d, receipt})
			if d.count > 1 {
				redelivered++
			}
		}
	}

	// A reset also brings back what was acknowledged out of turn. That takes time, and
	// only a store that every instance sees knows those messages for duplicates.
	ackWait, lease := longestAckWait(start.Config), r.feed.sub.Lease
	mayReset, resetAfter := r.feed.sub.SharedKeys, time.Duration(0)
	if last := start.Delivered.Last; last != nil && last.Add(ackWait).Sub(start.TimeStamp) < lease/2 {
		resetAfter = lease / 2
	}

	// Only the waits are counted, so that a freeze or a pause isn't taken for another reader.
	for info, waited := start, time.Duration(0); len(held) < info.NumAckPending; {
		// A pull that finds no redelivery brings new messages, which have to be held as well.
		batch := min(info.NumAckPending-len(held), max(2*redelivered, 1))
		redelivered = 0
		err := p.pull(ctx, batch, maxPullBytes, take, func() {})
		if err == nil {
			info, err = r.lookUp(ctx)
		}
		if err == nil {
			err = checkUndisturbed(p, start, info)
		}
		switch {
		case err != nil:
			return nil, err
		case redelivered > 0 || len(held) >= info.NumAckPending:
			continue
		case mayReset && waited >= resetAfter:
			if mayReset = false; r.reset(ctx) {
				return nil, errReset
			}
		case waited > 2*ackWait+requestTimeout:
			return nil, errHeldElsewhere
		}
		if backoff.Sleep(ctx, retryEvery); !info.Paused {
			waited += retryEvery
		}
		if waited > lease {
			r.feed.intake.Outage(r.part, fmt.Errorf("nats: to keep order, %v waits for %d unacknowledged messages, which come again after its AckWait of %v",
				r.durable, info.NumAckPending-len(held), ackWait))
		}
	}
	r.feed.intake.Outage(r.part, nil)
	slices.SortFunc(held, func(a, b fetched) int { return cmp.Compare(a.sequence, b.sequence) })
	return held, nil
}

// checkUndisturbed fails if anything but p's pulls has changed the durable since start. The
// number of its unacknowledged messages then no longer tells that they are the held ones.
func checkUndisturbed(p *puller, start, now *jetstream.ConsumerInfo) error {
	switch next := int64(now.Delivered.Consumer) + 1; {
	case p.sawGap || next > p.next || !sameTime(now.AckFloor.Last, start.AckFloor.Last):
		return errGap
	case next < p.next: // a reset that landed late, or a leader that lags
		return errInterrupted
	}
	return nil
}

// reset makes the server forget its deliveries, and go on from the oldest unacknowledged
// message. It needs nats-server 2.14, and a permission.
func (r *reader) reset(ctx context.Context) bool {
	call, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	_, err := r.js.ResetConsumer(call, r.stream.Name, r.name)
	if err == nil {
		r.acks.forget()
	} else if ctx.Err() == nil {
		r.feed.sub.Logger.InfoContext(ctx, "semel: the durable can't be reset, so its unacknowledged messages are awaited; "+
			"a reset needs nats-server 2.14 and $JS.API.CONSUMER.RESET", "durable", r.name, "error", err)
	}
	return err == nil
}

func longestAckWait(c jetstream.ConsumerConfig) time.Duration {
	return slices.Max(append([]time.Duration{c.AckWait}, c.BackOff...))
}

func sameTime(a, b *time.Time) bool { return a == b || a != nil && b != nil && a.Equal(*b) }
