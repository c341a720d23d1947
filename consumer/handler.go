package consumer

import (
	"context"

	"github.com/semel-go/semel/internal/engine"
	"github.com/semel-go/semel/internal/engine/txbatch"
	"github.com/semel-go/semel/internal/keys"
	"github.com/semel-go/semel/store"
)

// A Handler is a function together with the store that makes it run once. Make
// one with [Tx], [TxBatch], [Lease] or [LeaseTx], and join several with [Route].
type Handler struct {
	store        *store.Store
	defaultBatch int // zero without transactions
	verify       func(context.Context) error
	mode         func(e *engine.Engine, batch int) engine.Mode

	// Set instead for Skip, or by Route.
	skip   bool
	by     Selector
	routes Routes
}

// Lease runs fn while it holds the message's key under a renewed lease, for
// effects outside the store: an API call, an email. If the process dies or is cut
// off between the effect and the commit, fn runs again; pass [Message.ID] or
// [Message.Fence] on, so that the far side can close that gap.
func Lease(s store.Backend, fn func(ctx context.Context, m *Message) error) Handler {
	if s == nil || fn == nil {
		return Handler{}
	}
	return Handler{store: s.Core(), verify: s.Core().Verify, mode: func(e *engine.Engine, _ int) engine.Mode {
		return engine.NewLease(e, func(ctx context.Context, j *engine.Job, _ *keys.Claim, try engine.Try) error {
			return e.Invoke(ctx, func(ctx context.Context) error { return fn(ctx, messageFor(try)) }, j)
		})
	}}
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
	return txHandler(s, false, 1, func(ctx context.Context, tx T, one []engine.Try) error { return fn(ctx, tx, messageFor(one[0])) })
}

// TxBatch is [Tx] for set-based SQL or COPY: fn gets all the messages of a
// transaction, without duplicates, and in order where they share an ordering key.
// If it fails, the batch is run in halves until the message at fault is alone.
func TxBatch[T any](s store.TxBackend[T], fn func(ctx context.Context, tx T, batch []*Message) error) Handler {
	if fn == nil {
		return Handler{}
	}
	return txHandler(s, true, 256, func(ctx context.Context, tx T, tries []engine.Try) error {
		batch := make([]*Message, len(tries))
		for i, try := range tries {
			batch[i] = messageFor(try)
		}
		return fn(ctx, tx, batch)
	})
}

func txHandler[T any](s store.TxBackend[T], together bool, defaultBatch int, handle func(context.Context, T, []engine.Try) error) Handler {
	if s == nil {
		return Handler{}
	}
	txs := s.Transactions()
	return Handler{store: txs.Store, defaultBatch: defaultBatch, verify: txs.Verify, mode: func(e *engine.Engine, batch int) engine.Mode {
		return txbatch.New(e, keys.TxOf(txs), txbatch.Handler[T]{Handle: handle, Batch: batch, Together: together})
	}}
}
