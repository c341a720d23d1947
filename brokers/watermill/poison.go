package watermill

import (
	"context"
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"

	"github.com/semel-go/semel/store"
)

// ErrInterrupted marks a failure that is no fault of the message: its context
// ended first, or the store or the middleware's set-up is unusable.
var ErrInterrupted = errors.New("watermill: interrupted")

// ShouldPoison is the filter for Watermill's PoisonQueueWithFilter. It keeps a
// healthy message out of the poison queue when the router closes or the store
// fails, so that it is delivered again.
func ShouldPoison(err error) bool {
	return err != nil && !errors.Is(err, ErrInterrupted) &&
		!errors.Is(err, context.Canceled) && !errors.Is(err, store.ErrLeaseLost)
}

func interrupted(cause error) error { return fmt.Errorf("%w: %w", ErrInterrupted, cause) }

// stuckAfter is how often a refused message comes back before that is logged. It is
// more than a Retry usually makes, and takes a few seconds.
const stuckAfter = 12

// refuse ends a delivery that no handler may see and no redelivery can mend. A
// PoisonQueue further in can't be reached without running the handler, so it takes
// the one in the Config.
func (d *delivery) refuse(cause error) ([]*message.Message, error) {
	h := d.handler
	if h.pacer.note(&d.call) >= stuckAfter {
		h.stuckLog.Do(func() {
			h.store.Options().Logger.Error("semel: a refused message keeps coming back, as no poison queue sees it: "+
				"add PoisonQueue before semel's middleware, or set Config.PoisonQueue", "consumer", d.call.Scope.Name, "error", cause)
		})
	}
	if poisonQueue := h.config.PoisonQueue; poisonQueue != nil {
		return poisonQueue(func(*message.Message) ([]*message.Message, error) { return nil, cause })(d.msg)
	}
	return nil, cause
}

// watchPoison sees through a PoisonQueue further in, which turns a failure into nil.
// That sets four entries in the metadata, which a message that is sent again has already,
// perhaps with the same values. So the least telling one is taken out while the handler
// runs, and the returned function reports whether it was set again.
func watchPoison(msg *message.Message) (poisoned func() bool) {
	const marker = middleware.PoisonedSubscriberKey
	earlier, hadMarker := msg.Metadata[marker]
	delete(msg.Metadata, marker)
	reason := msg.Metadata[middleware.ReasonForPoisonedKey]
	return func() bool {
		_, marked := msg.Metadata[marker]
		if hadMarker && !marked && msg.Metadata != nil {
			msg.Metadata[marker] = earlier
		}
		now := msg.Metadata[middleware.ReasonForPoisonedKey]
		return marked || now != "" && now != reason
	}
}
