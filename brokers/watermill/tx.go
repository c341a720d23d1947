package watermill

import (
	"context"
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/semel-go/semel/internal/keys"
	"github.com/semel-go/semel/store"
)

// errUncommitted marks a transaction that failed although the handler returned nil,
// perhaps for what the handler did in it.
var errUncommitted = errors.New("watermill: the handler's transaction can't commit")

// TxMiddleware is [Middleware] with a transaction for each message, which the
// handler gets from [TxFrom]. The key, the output and the handler's writes commit
// together or not at all. If the handler acks or nacks, that takes effect after
// the transaction has ended.
//
// Add Retry before it, so that each attempt starts with a clean transaction.
func TxMiddleware[T any](backend store.TxBackend[T], config Config) message.HandlerMiddleware {
	s := backend.Transactions()
	return newMiddleware(&config, mode{store: s.Store, database: keys.TxOf(s), do: func(ctx context.Context, d *delivery) (result, error) {
		run := txRun[T]{store: s, delivery: d}
		return run.finish(store.DoTx(ctx, s, d.call, run.work))
	}})
}

// JoinMiddleware is [TxMiddleware] for a subscriber that delivers each message
// inside a transaction, which find reads from the message's context. Each attempt
// runs under a savepoint. The subscriber must leave the transaction alone until
// the middleware returns; for watermill-sql, package sqltx sees to that.
func JoinMiddleware[T any](
	backend store.TxBackend[T], config Config, find func(context.Context) (T, error),
) message.HandlerMiddleware {
	s := backend.Transactions()
	do := func(ctx context.Context, d *delivery) (result, error) {
		tx, err := find(ctx)
		if err != nil {
			return result{}, err
		}
		run := txRun[T]{store: s, delivery: d}
		return run.finish(store.DoInTx(ctx, s, tx, d.call, run.work))
	}
	return newMiddleware(&config, mode{store: s.Store, database: keys.TxOf(s), do: do, joined: true})
}

// A txRun shows the handler a stand-in for its message, because an ack that came
// before the commit would lose the message if the commit failed.
type txRun[T any] struct {
	store    *store.TxStore[T]
	delivery *delivery
	standIn  *message.Message
}

func (r *txRun[T]) work(ctx context.Context, tx T) ([]byte, error) {
	msg := r.delivery.msg
	r.standIn = message.NewMessage(msg.UUID, msg.Payload)
	if msg.Metadata != nil {
		r.standIn.Metadata = msg.Metadata
	}
	inTx := &txContext[T]{Context: ctx, tx: tx}
	data, err := r.delivery.run(inTx, r.standIn)
	if err == nil && inTx.sharedAttempts.Load() {
		return nil, errSharedAttempts
	}
	return data, err
}

// finish passes on the handler's ack or nack, unless its work was undone through
// no choice of its own.
func (r *txRun[T]) finish(res result, err error) (result, error) {
	d := r.delivery
	committed := err == nil || errors.Is(err, store.ErrResultTooLarge)
	switch {
	case !d.ran || errors.Is(err, errSharedAttempts):
		return res, err
	case d.failure != nil && !errors.Is(err, d.failure):
		d.try = try{} // That failure was the database's, and err is from a later transaction.
		return res, err
	case d.failure == nil && !committed && !store.Unmendable(err):
		return res, fmt.Errorf("%w: %w", errUncommitted, err)
	case d.failure == nil && !committed, r.store.Transient(err):
		return res, err
	}
	if closed(r.standIn.Nacked()) {
		d.msg.Nack()
	} else if closed(r.standIn.Acked()) {
		d.msg.Ack()
	}
	return res, err
}
