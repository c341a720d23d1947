package watermill

import (
	"context"
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/semel-go/semel/store"
)

// maxTroubledRuns is how often one message may meet a deadlock or the like before
// that counts as its own failure.
const maxTroubledRuns = 20

// errUncommitted marks a transaction that failed for what the handler did in it,
// although the handler returned nil.
var errUncommitted = errors.New("watermill: the handler's transaction can't commit")

// TxMiddleware is [Middleware] with a transaction for each message, which the
// handler gets from [TxFrom]. The key, the output and the handler's writes commit
// together or not at all. If the handler acks or nacks, that takes effect after
// the transaction has ended.
//
// Add Retry before it, so that each attempt starts with a clean transaction.
func TxMiddleware[T any](backend store.TxBackend[T], config Config) message.HandlerMiddleware {
	s := backend.Transactions()
	// The router has no limit of its own, and would take every connection.
	open := make(chan struct{}, s.MaxOpen())
	return newMiddleware(s.Store, &config, func(ctx context.Context, d *delivery) (result, error) {
		select {
		case open <- struct{}{}:
			defer func() { <-open }()
		case <-ctx.Done():
			return result{}, ctx.Err()
		}
		run := txRun[T]{store: s, delivery: d}
		return run.finish(store.DoTx(ctx, s, d.call, run.work))
	}, func(d *delivery, err error) bool {
		if s.Transient(err) {
			return d.runs < maxTroubledRuns
		}
		return !d.ran && !store.Unmendable(err)
	})
}

// JoinMiddleware is [TxMiddleware] for a subscriber that delivers each message
// inside a transaction, which find reads from the message's context. Each attempt
// runs under a savepoint. The subscriber must leave the transaction alone until
// the middleware returns; for watermill-sql, package sqltx sees to that.
func JoinMiddleware[T any](
	backend store.TxBackend[T], config Config, find func(context.Context) (T, error),
) message.HandlerMiddleware {
	s := backend.Transactions()
	return newMiddleware(s.Store, &config, func(ctx context.Context, d *delivery) (result, error) {
		tx, err := find(ctx)
		if err != nil {
			return result{}, err
		}
		run := txRun[T]{store: s, delivery: d}
		return run.finish(store.DoInTx(ctx, s, tx, d.call, run.work))
	}, func(*delivery, error) bool {
		return false // Only the subscriber can start a new transaction.
	})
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

// finish passes on the handler's ack or nack, unless the database let it down.
func (r *txRun[T]) finish(res result, err error) (result, error) {
	d := r.delivery
	switch {
	case !d.ran || res.Replayed || errors.Is(err, errSharedAttempts):
	case d.failure != nil && !errors.Is(err, d.failure):
		d.try = try{} // A later transaction failed before the handler ran.
	case r.store.Transient(err), d.failure == nil && (errors.Is(err, store.ErrBusy) || store.Unmendable(err)):
	case d.failure == nil && err != nil && !errors.Is(err, store.ErrResultTooLarge):
		err = fmt.Errorf("%w: %w", errUncommitted, err)
	case closed(r.standIn.Nacked()):
		d.msg.Nack()
	case closed(r.standIn.Acked()):
		d.msg.Ack()
	}
	return res, err
}
