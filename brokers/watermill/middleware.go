package watermill

import (
	"context"
	"fmt"
	"time"

	wmsql "github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/message"
	"golang.org/x/time/rate"

	"github.com/semel-go/semel/internal/attempt"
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
	return newMiddleware(&config, mode{store: s, do: func(ctx context.Context, d *delivery) (result, error) {
		if !config.OutsideSubscriberTx && inSubscriberTx(ctx) {
			return result{}, errSubscriberTx
		}
		return store.Do(ctx, s, d.call, func(ctx context.Context) ([]byte, error) { return d.run(ctx, d.msg) })
	}})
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

// A mode is what sets the three middlewares apart.
type mode struct {
	store *store.Store
	// do makes one try at a delivery.
	do func(context.Context, *delivery) (result, error)
	// database is nil under a lease.
	database interface {
		Transient(error) bool
		Contended(error) bool
	}
	// joined says that the transaction is the subscriber's, and only it can start over.
	joined bool
}

// A handler is one of Watermill's, wrapped.
type handler struct {
	mode
	config *Config
	next   message.HandlerFunc
	pacer  pacer
	// stuckLog keeps a refused message that comes back from filling the log.
	stuckLog rate.Sometimes
}

func newMiddleware(config *Config, m mode) message.HandlerMiddleware {
	if err := config.Validate(); err != nil {
		panic(err)
	}
	return func(next message.HandlerFunc) message.HandlerFunc {
		h := &handler{mode: m, config: config, next: next, stuckLog: rate.Sometimes{Interval: time.Minute}}
		return h.handle
	}
}

func (h *handler) handle(msg *message.Message) (_ []*message.Message, err error) {
	d, original := &delivery{handler: h, msg: msg}, msg.Context()
	if d.call, err = h.identify(msg); err != nil {
		h.pacer.wait(original, &d.call)
		h.store.Options().Observer.Observe(observe.Event{Kind: observe.Message, Consumer: d.call.Scope.Name, Outcome: observe.Failed})
		return d.refuse(err)
	}
	d.arrival = arrivalOf(msg)
	ctx, cancel := d.contextForTry(original)
	defer cancel()

	err = attempt.ErrPanicked
	defer func() {
		// A Timeout further in leaves its ended context on the message.
		if msg.SetContext(original); err != nil && !d.retried {
			msg.SetContext(context.WithValue(original, failedBefore{h, msg}, d.arrival.timeout))
		}
		if err != nil && d.ran {
			d.undoEdits()
		}
	}()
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
