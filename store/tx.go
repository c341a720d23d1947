package store

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// A TxStore is a [Store] that can also record keys inside its database's
// transactions, which handlers see as a T. Both ways share the same records.
type TxStore[T any] struct {
	*Store
	driver TxDriver[T]
	// open has a token for each transaction that Begin has open.
	open chan struct{}
}

// A TxBackend is a *TxStore, or a driver's type that embeds one.
type TxBackend[T any] interface {
	Backend
	Transactions() *TxStore[T]
}

// NewTx adds transactions to s. The driver must reach the same records as s.
func NewTx[T any](s *Store, driver TxDriver[T]) *TxStore[T] {
	return &TxStore[T]{Store: s, driver: driver, open: make(chan struct{}, max(driver.MaxOpen(), 1))}
}

// Transactions returns s, which makes it a [TxBackend].
func (s *TxStore[T]) Transactions() *TxStore[T] { return s }

// MaxOpen returns how many transactions Begin lets be open at once.
func (s *TxStore[T]) MaxOpen() int { return cap(s.open) }

// Transient reports whether err, which may come from a handler, is the database's
// trouble and not the work's: a deadlock, a serialization failure or an outage.
func (s *TxStore[T]) Transient(err error) bool { return err != nil && s.driver.Transient(err) }

// Begin opens a transaction and writes the requests' keys in it, as done. They
// become so for others when it commits. The server ends it if this process is
// silent for the longest of their leases. The caller must Commit or Rollback.
//
// The error is a [BusyError] if another transaction holds one of the keys.
func (s *TxStore[T]) Begin(ctx context.Context, reqs ...Request) (*Txn[T], error) {
	txn, err := s.newTxn(reqs)
	if err != nil {
		return nil, err
	}
	select {
	case s.open <- struct{}{}:
		txn.counted = true
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	return txn.start(ctx, s.driver.Begin)
}

// Join is Begin under a savepoint in the caller's open transaction. The keys are
// done once both the savepoint and that transaction have committed.
func (s *TxStore[T]) Join(ctx context.Context, tx T, reqs ...Request) (*Txn[T], error) {
	txn, err := s.newTxn(reqs)
	if err != nil {
		return nil, err
	}
	return txn.start(ctx, func(ctx context.Context, _ time.Duration) (DriverTx[T], error) {
		return s.driver.Join(ctx, tx)
	})
}

func (s *TxStore[T]) newTxn(reqs []Request) (*Txn[T], error) {
	if len(reqs) == 0 {
		return nil, ErrEmptyKey
	}
	set, err := s.marks(reqs)
	if err != nil {
		return nil, err
	}
	txn := &Txn[T]{store: s, keySet: set, ids: make([]ID, len(reqs))}
	for i, t := range set.keys {
		txn.ids[i] = t.claim.id
	}
	return txn, nil
}

// Verify runs [TxStore.Check], and joins the errors of the checks that failed.
func (s *TxStore[T]) Verify(ctx context.Context) error { return Failed(s.Check(ctx)) }

// Check is [Store.Check], and also writes a key in a transaction that it rolls back.
func (s *TxStore[T]) Check(ctx context.Context) []Finding {
	return append(s.Store.Check(ctx), Finding{Check: "write and roll back", Err: s.rehearseTx(ctx)})
}

func (s *TxStore[T]) rehearseTx(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	req := probe()
	txn, err := s.Begin(ctx, req)
	if err != nil {
		return err
	}
	err = errors.Join(txn.SetResult(ctx, 0, []byte("probe")), txn.Intact(ctx))
	txn.Rollback(ctx)
	if err != nil {
		return err
	}
	after, err := s.Find(ctx, txn.ID(0))
	if err == nil && after.State != StateMissing {
		return errors.Join(fmt.Errorf("%w: a write outlived its rollback", ErrUnusable), s.erase(ctx, after.ID))
	}
	return err
}
