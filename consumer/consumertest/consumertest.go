// Package consumertest runs your handler through what production will do to it:
// duplicates, concurrent copies, failures, an outage and a crash between effect and commit.
//
// It uses the real engine, on a broker in memory, with the waits between attempts
// and the wait for a lease cut short.
package consumertest

import (
	"cmp"
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/observe"
	"github.com/semel-go/semel/outbox"
	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/memory"
)

// A Harness delivers messages to one handler, and remembers their keys from call
// to call. Each call starts a consumer and stops it again, so there is nothing to
// close. It serves one goroutine at a time.
type Harness struct {
	config consumer.Config
	start  func(around) instance
	// outliveLease moves the store's clock past any claim. It is nil for
	// transactions, which have no lease.
	outliveLease func()
	published    int64
	events       witness
}

// An around stands between the engine and one run of the user's handler.
type around func(messages []*consumer.Message, handle func() error) error

// An instance is the handler of one consumer process.
type instance struct {
	handler consumer.Handler
	// exit takes the store away, as the end of the process would.
	exit func() error
}

// A Report says what one call of a [Harness] led to.
type Report struct {
	// Runs has an entry for each message in each run of the handler, in the order
	// in which they ended.
	Runs []Run
	// Duplicates counts the messages that were acknowledged without running.
	Duplicates int
	// Paused reports that the consumer took the failures for an outage, and paused.
	Paused bool
	// Letters are the messages that became dead letters.
	Letters []*consumer.Letter
	// Events are those that the handler added to an outbox and that were committed, in order.
	// They are read from its table, so no relay may run during the test.
	Events []outbox.Event
}

// A Run is one message's part in a run of the handler.
type Run struct {
	// Message is the handler's copy, with its Key, ID, Attempt, Fence and Reclaimed.
	Message *consumer.Message
	// Err is the handler's error or panic, [ErrInjected] or [ErrCrashed].
	Err error
}

// Message returns a message with that Idempotency-Key header and body.
func Message(key, body string) consumer.Message {
	return consumer.Message{Headers: consumer.Headers{{Name: "Idempotency-Key", Value: key}}, Body: []byte(body)}
}

// Lease tests fn as [consumer.Lease] would run it, on a store in memory. Pass the
// Config that production uses; here even Name is optional.
func Lease(config consumer.Config, fn func(context.Context, *consumer.Message) error) *Harness {
	var skipped atomic.Int64
	driver := memory.NewDriver(memory.Options{Clock: func() time.Time { return time.Now().Add(time.Duration(skipped.Load())) }})
	h := newHarness(config)
	h.outliveLease = func() { skipped.Add(int64(cmp.Or(config.Lease, store.DefaultLease))) }
	h.start = func(around around) instance {
		s := store.New(driver, store.Options{PurgeEvery: -1, Logger: h.config.Logger})
		return instance{exit: s.Close, handler: consumer.Lease(s, func(ctx context.Context, m *consumer.Message) error {
			return around([]*consumer.Message{m}, func() error { return fn(ctx, m) })
		})}
	}
	return h
}

// Tx tests fn as [consumer.Tx] would run it, on your own store, such as SQLite in
// a temporary directory.
func Tx[T any](config consumer.Config, s store.TxBackend[T], fn func(context.Context, T, *consumer.Message) error) *Harness {
	return transactional(config, func(around around) consumer.Handler {
		return consumer.Tx(s, func(ctx context.Context, tx T, m *consumer.Message) error {
			return around([]*consumer.Message{m}, func() error { return fn(ctx, tx, m) })
		})
	})
}

// TxBatch is [Tx] for [consumer.TxBatch].
func TxBatch[T any](config consumer.Config, s store.TxBackend[T], fn func(context.Context, T, []*consumer.Message) error) *Harness {
	return transactional(config, func(around around) consumer.Handler {
		return consumer.TxBatch(s, func(ctx context.Context, tx T, batch []*consumer.Message) error {
			return around(batch, func() error { return fn(ctx, tx, batch) })
		})
	})
}

func transactional(config consumer.Config, handler func(around) consumer.Handler) *Harness {
	h := newHarness(config)
	h.start = func(around around) instance {
		return instance{handler: handler(around), exit: func() error { return nil }}
	}
	return h
}

// shortWait stands in for every wait between attempts.
const shortWait = time.Millisecond

func newHarness(config consumer.Config) *Harness {
	config.Name = cmp.Or(config.Name, "consumertest")
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	if config.Retry.Validate() == nil { // Otherwise Run is to refuse it.
		config.Retry.Initial, config.Retry.Max = shortWait, shortWait
	}
	if config.Observer == nil {
		config.Observer = observe.Nop{}
	}
	return &Harness{config: config}
}
