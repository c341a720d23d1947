// Package sqltx records keys in the transaction of a watermill-sql subscriber, so
// that the key, the handler's writes and the subscriber's offset commit together.
//
// It takes two steps: give the subscriber a database wrapped by [Guard], and give
// its handlers [Middleware].
package sqltx

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	wmsql "github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/semel-go/semel/brokers/watermill"
	"github.com/semel-go/semel/store"
)

var errUnguarded = errors.New("sqltx: the message is not from a guarded subscriber: " +
	"pass sqltx.Guard(db) to sql.NewSubscriber, or use watermill.TxMiddleware for other subscribers")

// Middleware is watermill.TxMiddleware in the subscriber's own transaction, with
// a savepoint for each attempt. The store must be in the subscriber's database,
// and T must suit its client: pgx.Tx or *sql.Tx.
//
// After a deadlock, a serialization failure or a lost connection, the subscriber's
// whole batch is rolled back and delivered again.
func Middleware[T any](backend store.TxBackend[T], config watermill.Config) message.HandlerMiddleware {
	s := backend.Transactions()
	join := watermill.JoinMiddleware(s, config, find[T])
	return func(next message.HandlerFunc) message.HandlerFunc {
		joined := join(next)
		return func(msg *message.Message) ([]*message.Message, error) {
			ctx := msg.Context()
			found, _ := wmsql.TxFromContext(ctx)
			tx, guarded := found.(*guardedTx)
			if !guarded {
				return joined(msg) // It fails, at the middleware's pace.
			}

			tx.mu.Lock()
			defer tx.mu.Unlock()
			// A nack would be resent in the same transaction. An ack gets the subscriber
			// to the end of its batch, and can't be recorded once that has ended.
			if tx.ended {
				return nil, nil
			}
			unguarded := &lockHolder{Context: ctx, tx: tx}
			msg.SetContext(unguarded)
			defer func() {
				// A context made from it stays, as it may hold what the middleware needs for a retry.
				if unguarded.released.Store(true); msg.Context() == unguarded {
					msg.SetContext(ctx)
				}
			}()
			output, err := joined(msg)
			if s.Transient(err) {
				s.Options().Logger.Warn("semel: a watermill-sql batch starts over", "consumer", config.Name, "error", err)
				_ = tx.end(tx.inner.Rollback) // If this fails, the connection is gone and the transaction with it.
				return nil, nil
			}
			return output, err
		}
	}
}

// A lockHolder is the context of a handler that holds its transaction's lock. In it,
// watermill-sql's TxFromContext finds the transaction without the guard.
type lockHolder struct {
	context.Context

	tx       *guardedTx
	released atomic.Bool
}

type unguardedTxKey struct{}

func (h *lockHolder) Value(key any) any {
	if h.released.Load() {
		return h.Context.Value(key)
	}
	if key == (unguardedTxKey{}) {
		return h.tx.inner
	}
	value := h.Context.Value(key)
	if tx, ok := value.(*guardedTx); ok && tx == h.tx {
		return tx.inner
	}
	return value
}

func find[T any](ctx context.Context) (tx T, err error) {
	var client any
	switch inner := ctx.Value(unguardedTxKey{}).(type) {
	case nil:
		return tx, errUnguarded
	case *wmsql.PgxTx:
		client = inner.Tx
	case *wmsql.StdSQLTx:
		client = inner.Tx
	default:
		client = inner
	}
	tx, ok := client.(T)
	if !ok {
		return tx, fmt.Errorf("sqltx: the store can't use the subscriber's %T: open both with pgx, or both with database/sql", client)
	}
	return tx, nil
}
