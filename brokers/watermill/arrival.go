package watermill

import (
	"bytes"
	"context"
	"maps"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
)

// An arrival is a message as it reached the middleware. A Retry further out passes the
// same message in again, as the handler and a Timeout have left it.
type arrival struct {
	payload  []byte
	metadata message.Metadata
	// timeout is the time that the context had left, or zero if it had no deadline.
	timeout time.Duration
}

func arrivalOf(msg *message.Message) arrival {
	a := arrival{payload: bytes.Clone(msg.Payload), metadata: maps.Clone(msg.Metadata)}
	if deadline, ok := msg.Context().Deadline(); ok {
		a.timeout = time.Until(deadline)
	}
	return a
}

// undoEdits puts back a failed message whose key or fingerprint the handler has changed,
// or the next try would be of another message. Other edits stay.
func (d *delivery) undoEdits() {
	now, err := d.handler.identify(d.msg)
	if err != nil || now.Scope != d.call.Scope || now.Key != d.call.Key || now.Payload != d.call.Payload {
		d.msg.Payload, d.msg.Metadata = bytes.Clone(d.arrival.payload), maps.Clone(d.arrival.metadata)
	}
}

// A failedBefore is the key under which a failed message's context holds its first timeout.
type failedBefore struct {
	handler *handler
	msg     *message.Message
}

// contextForTry returns the context for a pass through the middleware, given the message's.
func (d *delivery) contextForTry(ctx context.Context) (context.Context, context.CancelFunc) {
	timeout, retried := ctx.Value(failedBefore{d.handler, d.msg}).(time.Duration)
	switch d.retried = retried; {
	case closed(d.msg.Acked()):
		// The ack has ended the context, and no other delivery will follow.
		return context.WithoutCancel(ctx), func() {}
	case timeout > 0 && ctx.Err() != nil:
		// Retry calls only while the message lives, so a Timeout in between has ended
		// this context, on the first try. Each try is due the same time.
		return context.WithTimeout(context.WithoutCancel(ctx), timeout)
	}
	return ctx, func() {}
}
