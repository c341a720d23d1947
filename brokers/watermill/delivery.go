package watermill

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/pause"
	"github.com/semel-go/semel/store"
)

// The failures of a handler that returned nil. Each releases the key, and the
// router gets nil.
var (
	errNacked   = errors.New("the handler nacked the message")
	errPoisoned = errors.New("the message went to the poison queue")
)

// A delivery is one pass of a message through the middleware.
type delivery struct {
	handler *handler
	msg     *message.Message
	// view is the message as selectors are shown it.
	view consumer.Message
	firstTry
	// retried says that a Retry further out has passed the message in before.
	retried bool
	// runs counts the runs of the handler, in all tries.
	runs int

	try
}

// try is what the handler did in one try at the store.
type try struct {
	ran       bool
	output    []*message.Message
	failure   error
	leaseLost bool
}

var spareDeliveries = sync.Pool{New: func() any { return new(delivery) }}

func newDelivery(h *handler, msg *message.Message) *delivery {
	d := spareDeliveries.Get().(*delivery)
	d.handler, d.msg = h, msg
	return d
}

func (d *delivery) recycle() {
	headers := d.view.Headers[:0]
	*d = delivery{}
	d.view.Headers = headers
	spareDeliveries.Put(d)
}

// settle tries until the message has an outcome that the router should hear of.
func (d *delivery) settle(ctx context.Context) ([]*message.Message, error) {
	for tries := 1; ; tries++ {
		if !d.retried {
			d.handler.pacer.wait(ctx, &d.call)
		}
		d.try = try{}
		res, err := d.handler.do(ctx, d)
		switch {
		case res.Replayed:
			return d.replay(ctx, res.Value, err)
		case err == nil:
			return d.publishable(), nil
		case d.ran && d.failure == nil && errors.Is(err, store.ErrResultTooLarge):
			d.handler.store.Options().Logger.Warn("semel: a handler's output is published, but is too large to keep for a duplicate",
				"consumer", d.call.Scope.Name, "error", err)
			return d.publishable(), nil
		case errors.Is(err, errNacked), errors.Is(err, errPoisoned):
			return d.publishable(), nil
		case !d.shouldWait(err):
			return d.fail(ctx, err)
		case !pause.For(ctx, pause.After(tries)):
			d.handler.firstTries.add(d.msg, d.firstTry)
			return nil, interrupted(fmt.Errorf("%w: %w", ctx.Err(), err))
		}
	}
}

// run is the work that the store guards. The handler sees msg, which is the
// delivery's message or stands in for it.
func (d *delivery) run(ctx context.Context, msg *message.Message) ([]byte, error) {
	d.try = try{ran: true}
	d.runs++
	succeeded := false
	defer func() {
		// Noted before the key is released, as a nacked message may be back already.
		if !succeeded {
			d.setBack()
		}
	}()

	watch := watchPoison(msg)
	msg.SetContext(ctx)
	d.output, d.failure = d.handler.next(msg)
	switch {
	case d.failure != nil:
		d.leaseLost = errors.Is(context.Cause(ctx), store.ErrLeaseLost)
	case closed(msg.Nacked()):
		d.failure = errNacked
	case watch.poisoned(msg):
		d.failure = errPoisoned
	default:
		data := encodeOutput(d.output)
		succeeded = true
		return data, nil
	}
	return nil, d.failure
}

func (d *delivery) setBack() {
	if !d.retried {
		d.handler.pacer.note(&d.call)
		d.handler.firstTries.add(d.msg, d.firstTry)
	}
}

func (d *delivery) shouldWait(err error) bool {
	switch {
	case d.ran && (closed(d.msg.Acked()) || closed(d.msg.Nacked())):
		return false // The handler has settled the message.
	case d.leaseLost:
		return true
	case d.failure == nil && errors.Is(err, store.ErrBusy):
		return true
	case d.failure == nil && errors.Is(err, store.ErrMismatch):
		return false
	}
	return d.handler.isOutage(d, err)
}

// claimFailed reports whether err kept the handler from running, and may pass.
func (d *delivery) claimFailed(err error) bool { return !d.ran && !store.Unmendable(err) }

// fail returns err as it is if the message is to blame, and marked otherwise.
func (d *delivery) fail(ctx context.Context, err error) ([]*message.Message, error) {
	if d.failure == nil && errors.Is(err, store.ErrMismatch) {
		return d.refuse(err)
	}
	if d.failure == nil {
		d.setBack()
	}
	switch cancelled := errors.Is(ctx.Err(), context.Canceled); {
	case d.failure != nil && cancelled && ShouldPoison(err):
		// Not every client wraps the context's error in its own.
		return nil, interrupted(err)
	case d.failure != nil, errors.Is(err, errUncommitted):
		return d.publishable(), err
	}
	return nil, interrupted(err)
}

// replay returns the output of the run that made the key done.
func (d *delivery) replay(ctx context.Context, data []byte, err error) ([]*message.Message, error) {
	var output []*message.Message
	if err == nil {
		output, err = decodeOutput(context.WithoutCancel(ctx), data)
	}
	if err != nil {
		return d.refuse(fmt.Errorf("watermill: a duplicate's output may never have been published: %w", err))
	}
	if len(output) > 0 {
		// The router nacks if it can't publish, and doesn't tell the middleware.
		d.handler.pacer.note(&d.call)
	}
	return output, nil
}

// publishable returns the handler's output, freed from contexts that ended with
// the handler.
func (d *delivery) publishable() []*message.Message {
	for _, msg := range d.output {
		if ctx := msg.Context(); ctx.Err() != nil {
			msg.SetContext(context.WithoutCancel(ctx))
		}
	}
	return d.output
}
