package watermill

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"unsafe"

	"github.com/ThreeDotsLabs/watermill/message"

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
	if poisonQueue := h.identifier.config.PoisonQueue; poisonQueue != nil {
		return poisonQueue(func(*message.Message) ([]*message.Message, error) { return nil, cause })(d.msg)
	}
	return nil, cause
}

// poisonReasonKey is the metadata that PoisonQueue sets before it returns nil.
const poisonReasonKey = "reason_poisoned"

// A poisonWatch sees through a PoisonQueue that hides a failure. It holds the
// reason with which the message arrived, if any.
type poisonWatch string

// watchPoison gives an earlier reason memory of its own. A message that is sent
// again may be poisoned with the very same text, and only its address tells the
// two apart without hiding the reason from the handler.
func watchPoison(msg *message.Message) poisonWatch {
	reason, found := msg.Metadata[poisonReasonKey]
	if reason != "" {
		reason = strings.Clone(reason)
		msg.Metadata[poisonReasonKey] = reason
	} else if found {
		delete(msg.Metadata, poisonReasonKey)
	}
	return poisonWatch(reason)
}

func (w poisonWatch) poisoned(msg *message.Message) bool {
	reason, found := msg.Metadata[poisonReasonKey]
	return found && (w == "" || unsafe.StringData(reason) != unsafe.StringData(string(w)))
}
