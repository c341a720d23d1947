package watermill

import (
	"context"
	"fmt"
	"time"

	wmsql "github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/message"
	"golang.org/x/time/rate"

	"github.com/semel-go/semel/observe"
	"github.com/semel-go/semel/store"
)

// Middleware runs a handler once for each key, under a lease in backend. The key
// is done only when the handler has succeeded. A duplicate skips the handler and
// returns its stored output again, so a failed publish loses nothing.
//
// It waits for as long as the key is busy or the store is out of reach. A reused
// key is a [store.MismatchError], and a missing one wraps consumer.ErrNoKey. The
// handler can call [store.WorkFrom] on the message's context.
//
// Middleware panics if config fails [Config.Validate].
func Middleware(backend store.Backend, config Config) message.HandlerMiddleware {
	s := backend.Core()
	return newMiddleware(s, &config, func(ctx context.Context, d *delivery) (result, error) {
		if !config.OutsideSubscriberTx && inSubscriberTx(ctx) {
			return result{}, errSubscriberTx
		}
		return store.Do(ctx, s, d.call, func(ctx context.Context) ([]byte, error) { return d.run(ctx, d.msg) })
	}, (*delivery).claimFailed)
}

// inSubscriberTx looks for the transaction itself, which a decorator passes on. The
// subscriber's name covers earlier major versions, whose context keys differ.
func inSubscriberTx(ctx context.Context) bool {
	_, found := wmsql.TxFromContext(ctx)
	return found || message.SubscriberNameFromCtx(ctx) == "sql.Subscriber"
}

var errSubscriberTx = fmt.Errorf("%w: under a lease a key stays done when watermill-sql's transaction rolls back: "+
	"use sqltx.Middleware, or set Config.OutsideSubscriberTx if the handler writes nothing in that transaction", store.ErrUnusable)

// A result holds a handler's encoded output.
type result = store.Result[[]byte]

// A handler is one of Watermill's, wrapped.
type handler struct {
	next  message.HandlerFunc
	store *store.Store
	// do makes one try at a delivery. If that fails for another reason than a busy
	// key, isOutage says whether to wait and make another.
	do       func(context.Context, *delivery) (result, error)
	isOutage func(*delivery, error) bool

	identifier identifier
	pacer      pacer
	firstTries firstTries
	// stuckLog keeps a refused message that comes back from filling the log.
	stuckLog rate.Sometimes
}

func newMiddleware(
	s *store.Store, config *Config,
	do func(context.Context, *delivery) (result, error), isOutage func(*delivery, error) bool,
) message.HandlerMiddleware {
	if err := config.Validate(); err != nil {
		panic(err)
	}
	return func(next message.HandlerFunc) message.HandlerFunc {
		h := &handler{next: next, store: s, do: do, isOutage: isOutage, identifier: identifier{config: config}}
		h.stuckLog.Interval = time.Minute
		return h.handle
	}
}

func (h *handler) handle(msg *message.Message) ([]*message.Message, error) {
	d := newDelivery(h, msg)
	defer d.recycle()
	ctx := msg.Context()
	// A Timeout further in leaves its ended context on the message.
	defer msg.SetContext(ctx)

	if first := h.firstTries.of(msg); first != nil {
		d.firstTry, d.retried = *first, true
	} else {
		if err := h.identifier.identify(d); err != nil {
			h.pacer.wait(ctx, &d.call)
			h.store.Options().Observer.Observe(observe.Event{Kind: observe.Message, Consumer: d.call.Scope.Name, Outcome: observe.Failed})
			return d.refuse(err)
		}
		if deadline, ok := ctx.Deadline(); ok {
			d.timeout = time.Until(deadline)
		}
	}

	switch {
	case closed(msg.Acked()):
		// The ack has ended the context, and no other delivery will follow.
		ctx = context.WithoutCancel(ctx)
	case d.retried && d.timeout > 0 && ctx.Err() != nil:
		// Retry calls only while the message lives, so a Timeout in between has ended
		// this context, on the first try. Each try is due the same time.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), d.timeout)
		defer cancel()
	}
	return d.settle(ctx)
}

func closed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}
