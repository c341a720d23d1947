package watermill

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/semel-go/semel/internal/attempt"
	"github.com/semel-go/semel/internal/backoff"
	"github.com/semel-go/semel/internal/canon"
	"github.com/semel-go/semel/internal/keys"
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
	call    store.Call
	arrival arrival
	// retried says that a Retry further out has passed the message in before, and so paces it.
	retried bool
	excuses attempt.Excuses

	try
}

// try is what the handler did in one try at the store.
type try struct {
	ran            bool
	started, ended time.Time
	output         []*message.Message
	failure        error
	leaseLost      bool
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
		}

		kind := d.outcome(ctx, err)
		again := d.mayTryAgain(kind, err)
		if !again && d.failure == nil && kind != attempt.Mismatch {
			d.slowDown()
		}
		switch {
		case kind == attempt.Mismatch && !canon.IsJSON(d.msg.Payload):
			return d.refuse(fmt.Errorf("%w; %s", err, canon.EncodingAdvice))
		case kind == attempt.Mismatch:
			return d.refuse(err)
		case kind == attempt.Failed:
			return d.publishable(), err
		case !again:
			return nil, interrupted(err)
		case !backoff.Sleep(ctx, backoff.After(tries)):
			return nil, interrupted(fmt.Errorf("%w: %w", ctx.Err(), err))
		case d.ran:
			d.undoEdits()
		}
	}
}

// outcome says what a try's error amounts to. What the handler had a part in is left
// to the rule that the engine uses too.
func (d *delivery) outcome(ctx context.Context, err error) attempt.Kind {
	switch {
	case d.leaseLost, d.failure == nil && errors.Is(err, store.ErrBusy):
		return attempt.Busy
	case d.failure == nil && errors.Is(err, store.ErrMismatch):
		return attempt.Mismatch
	case d.failure == nil && !errors.Is(err, errUncommitted):
		return attempt.Outage
	}
	failure := attempt.Failure{Err: err, Started: d.started, Ended: d.ended}
	if db := d.handler.database; db != nil {
		failure.Transient, failure.Contended = db.Transient(err), db.Contended(err)
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		ctx = context.WithoutCancel(ctx) // The handler ran out of time, and nobody stopped it.
	}
	return attempt.Blame(ctx, (*keys.Store)(d.handler.store), &failure, &d.excuses)
}

// mayTryAgain reports whether the middleware should wait out what was no fault of the message.
func (d *delivery) mayTryAgain(kind attempt.Kind, err error) bool {
	if d.ran && (closed(d.msg.Acked()) || closed(d.msg.Nacked())) {
		return false // The handler has settled the message.
	}
	passing := (kind == attempt.Outage || kind == attempt.Contention) && !store.Unmendable(err)
	return kind == attempt.Busy || passing && !d.handler.joined
}

// run is the work that the store guards. The handler sees msg, which is the
// delivery's message or stands in for it.
func (d *delivery) run(ctx context.Context, msg *message.Message) ([]byte, error) {
	d.try = try{ran: true, started: time.Now()}
	succeeded := false
	defer func() {
		// Noted before the key is released, as a nacked message may be back already.
		if d.ended = time.Now(); !succeeded {
			d.slowDown()
		}
	}()

	poisoned := watchPoison(msg)
	msg.SetContext(ctx)
	d.output, d.failure = d.handler.next(msg)
	switch wasPoisoned := poisoned(); {
	case d.failure != nil:
		d.leaseLost = errors.Is(context.Cause(ctx), store.ErrLeaseLost)
	case closed(msg.Nacked()):
		d.failure = errNacked
	case wasPoisoned:
		d.failure = errPoisoned
	default:
		data := encodeOutput(d.output)
		succeeded = true
		return data, nil
	}
	return nil, d.failure
}

func (d *delivery) slowDown() {
	if !d.retried {
		d.handler.pacer.note(&d.call)
	}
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
