package store

import (
	"context"
	"time"
)

// This file lets a transaction that waits for its turn begin in the round trip
// that commits the one before it.

// A relayDriver is a [TxDriver] that says whether its transactions are worth using as a relayTx.
type relayDriver interface{ Relays() bool }

// A relayTx is a [DriverTx] that can start its successor.
type relayTx[T any] interface {
	// CommitAndBegin is Commit, and also tries to begin a transaction in which first, which
	// expects no entry, has landed with its Token as the revision. It hardly waits for a
	// rival. The error is Commit's, and next is nil if it didn't begin one.
	CommitAndBegin(ctx context.Context, idleLimit time.Duration, first Write) (next DriverTx[T], err error)
}

// Relays reports whether a call of Begin for one key saves a round trip by having to wait its turn.
func (s *TxStore[T]) Relays() bool { return s.waiting != nil }

// slowCommit is how long a waiter stays with one commit, which might be waiting for the waiter's caller.
const slowCommit = time.Second

// A waiter is a call of Begin that has no token yet.
type waiter[T any] struct {
	idleLimit time.Duration
	// first is empty for a call with several keys, which only keeps its place in the line.
	first Write
	// handover passes it a token, and perhaps its transaction, unless it is gone.
	handover chan DriverTx[T]
	gone     chan struct{}
}

// awaitTurn takes a token for x. If that comes with a transaction, x is ready for its work.
func (x *Txn[T]) awaitTurn(ctx context.Context) error {
	select {
	case x.store.open <- struct{}{}:
		x.counted = true
	default:
	}
	for !x.counted {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		x.counted = x.queue(ctx)
	}
	return nil
}

// queue reports whether x got a token.
func (x *Txn[T]) queue(ctx context.Context) bool {
	w := &waiter[T]{idleLimit: x.idleLimit(), handover: make(chan DriverTx[T]), gone: make(chan struct{})}
	defer close(w.gone)
	if x.store.Relays() && len(x.keys) == 1 {
		x.keys[0].propose(&w.first)
	}
	select {
	case x.store.open <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	case x.store.waiting <- w:
	}

	patience := time.NewTimer(slowCommit)
	defer patience.Stop()
	select {
	case x.tx = <-w.handover:
	case <-patience.C:
		return false
	case <-ctx.Done():
		return false
	}
	if x.tx != nil {
		x.keys[0].learn(&Swapped{Written: true, Entry: Entry{Revision: w.first.Token}})
		answer, _ := x.keys[0].marked() // A write that landed has no error.
		x.Answers = []Answer{answer}
	}
	return true
}

// commit hands x's token straight to the first waiter, if there is one.
func (x *Txn[T]) commit(ctx context.Context) (err error) {
	var w *waiter[T]
	if x.counted && x.store.closed.Err() == nil {
		select {
		case w = <-x.store.waiting:
		default:
		}
	}
	if w == nil {
		return x.tx.Commit(ctx)
	}

	var next DriverTx[T]
	if relay, ok := x.tx.(relayTx[T]); ok && w.first.Data != nil {
		next, err = relay.CommitAndBegin(ctx, w.idleLimit, w.first)
	} else {
		err = x.tx.Commit(ctx)
	}
	select {
	case w.handover <- next:
		x.counted = false
	case <-w.gone:
		if next != nil {
			next.Rollback(ctx)
		}
	}
	return err
}
