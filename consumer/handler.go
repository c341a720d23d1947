package consumer

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/semel-go/semel/internal/lazyctx"
	"github.com/semel-go/semel/observe"
	"github.com/semel-go/semel/store"
)

// A Handler is a function together with the store that makes it run once. Make
// one with [Tx], [TxBatch] or [Lease].
type Handler struct {
	store        *store.Store
	defaultBatch int // zero without transactions
	verify       func(context.Context) error
	start        func(*engine) mode
}

// A mode runs handlers under a lease or in transactions.
type mode interface {
	// advance finishes the lane's head, and may go on to those behind it. It
	// returns the job at which it stopped short, which is now the head, or nil.
	advance(l *lane, head *job) *job
}

// Lease runs fn while it holds the message's key under a renewed lease, for
// effects outside the store: an API call, an email. If the process dies or is cut
// off between the effect and the commit, fn runs again; pass [Message.ID] or
// [Message.Fence] on, so that the far side can close that gap.
func Lease(s store.Backend, fn func(ctx context.Context, m *Message) error) Handler {
	if s == nil || fn == nil {
		return Handler{}
	}
	return Handler{store: s.Core(), verify: s.Core().Verify, start: func(e *engine) mode { return newLeaseMode(e, fn) }}
}

// Tx runs fn in a transaction that also records the message's key, so its writes
// through tx happen exactly once. It must not commit or roll back, and must close
// its rows. Effects outside the transaction can repeat.
//
// With [Config.Batch], many messages share the transaction. A neighbour's failure
// then rolls fn's writes back and runs it again. On pgx, handlers that make one Exec
// run side by side, and a call on tx may fail with [store.ErrTxSpoiled] through no
// fault of fn's: return it, and no attempt is spent.
func Tx[T any](s store.TxBackend[T], fn func(ctx context.Context, tx T, m *Message) error) Handler {
	if fn == nil {
		return Handler{}
	}
	return txHandler(s, false, 1, func(ctx context.Context, tx T, one []*Message) error { return fn(ctx, tx, one[0]) })
}

// TxBatch is [Tx] for set-based SQL or COPY: fn gets all the messages of a
// transaction, without duplicates, and in order where they share an ordering key.
// If it fails, the batch is run in halves until the message at fault is alone.
func TxBatch[T any](s store.TxBackend[T], fn func(ctx context.Context, tx T, batch []*Message) error) Handler {
	return txHandler(s, true, 256, fn)
}

func txHandler[T any](s store.TxBackend[T], together bool, batch int, fn func(context.Context, T, []*Message) error) Handler {
	if s == nil || fn == nil {
		return Handler{}
	}
	txs := s.Transactions()
	return Handler{store: txs.Store, defaultBatch: batch, verify: txs.Verify, start: func(e *engine) mode {
		return newTxMode(e, txs, together, fn)
	}}
}

// invoke makes one attempt at the jobs, whose messages fn is about to handle.
func (e *engine) invoke(handlerCtx *lazyctx.Context, fn func(context.Context) error, jobs ...*job) (err error) {
	e.handling.Add(1)
	defer e.handling.Add(-1)
	handlerCtx.Until = time.Now().Add(e.cfg.Timeout)
	defer handlerCtx.End()

	var ctx context.Context = handlerCtx
	if e.observed {
		var end func(error)
		ctx, end = e.cfg.Observer.StartAttempt(ctx, e.describe(jobs))
		defer func() { end(err) }()
	}
	returned := false
	defer func() {
		switch cause := recover(); {
		case cause != nil:
			err = fmt.Errorf("the handler panicked: %v\n%s", cause, debug.Stack())
		case !returned: // Its lane's goroutine is going with it, so the lane can't go on.
			err = errors.New("consumer: a handler called runtime.Goexit, as t.Fatal does: return an error instead")
			e.fail(err)
		case err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded):
			err = &timeoutError{e.cfg.Timeout, err}
		}
	}()
	err = fn(ctx)
	returned = true
	return err
}

func (e *engine) describe(jobs []*job) observe.Attempt {
	attempt := observe.Attempt{
		Consumer: e.cfg.Name, System: e.info.System, Destination: jobs[0].msg.Position.Stream,
		Number: jobs[0].attempts + 1, Messages: make([]observe.Carrier, len(jobs)),
	}
	for i, j := range jobs {
		attempt.Messages[i] = &j.msg.Headers
	}
	return attempt
}

// A timeoutError is what a handler returned after its time was up.
type timeoutError struct {
	limit time.Duration
	err   error
}

func (e *timeoutError) Error() string {
	return fmt.Sprintf("the handler took more than %v: %v", e.limit, e.err)
}

func (e *timeoutError) Unwrap() error { return e.err }
