package keys

import (
	"context"
	"time"

	"github.com/semel-go/semel/store/driver"
)

// A TxStore is a [Store] that can also record keys inside its database's
// transactions, which handlers see as a T. Both ways share the same records.
type TxStore[T any] struct {
	*Store
	driver driver.TxDriver[T]
	// tokens has a token for each transaction that Begin has open.
	tokens chan struct{}
}

// A Ref lets store.TxStore carry its TxStore without showing it to users.
type Ref[T any] struct{ txs *TxStore[T] }

func (r Ref[T]) target() *TxStore[T] { return r.txs }

// TxOf returns the TxStore behind a store.TxStore.
func TxOf[T any](s interface{ target() *TxStore[T] }) *TxStore[T] { return s.target() }

// NewTx adds transactions to s. The driver must reach the same records as s.
func NewTx[T any](s *Store, d driver.TxDriver[T]) Ref[T] {
	return Ref[T]{&TxStore[T]{Store: s, driver: d, tokens: make(chan struct{}, max(d.MaxOpen(), 1))}}
}

// Driver returns the transactions' driver, which may have further abilities.
func (s *TxStore[T]) Driver() driver.TxDriver[T] { return s.driver }

// MaxOpen returns how many transactions Begin lets be open at once.
func (s *TxStore[T]) MaxOpen() int { return cap(s.tokens) }

// Transient reports whether err is the database's trouble and not the work's.
func (s *TxStore[T]) Transient(err error) bool { return err != nil && s.driver.Transient(err) }

// Contended reports whether the driver takes err for a lost race between transactions.
func (s *TxStore[T]) Contended(err error) bool {
	d, ok := s.driver.(driver.ContendedDriver)
	return ok && err != nil && d.Contended(err)
}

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
	return s.open(ctx, txn)
}

// BeginClaimed is Begin for a key that the caller holds under a lease, which the transaction
// commits. The claim is still the caller's to commit or release afterwards.
func (s *TxStore[T]) BeginClaimed(ctx context.Context, c *Claim, idleLimit time.Duration) (*Txn[T], error) {
	txn := &Txn[T]{store: s, keys: []*transition{new(transition)}, idleLimit: idleLimit, held: c}
	c.end(txn.keys[0], commitRule, nil)
	return s.open(ctx, txn)
}

func (s *TxStore[T]) open(ctx context.Context, txn *Txn[T]) (*Txn[T], error) {
	select {
	case s.tokens <- struct{}{}:
		txn.counted = true
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	txn.held.setInTx(true)
	return txn.start(ctx, s.driver.Begin)
}

// Join is Begin under a savepoint in the caller's open transaction. The keys are
// done once both the savepoint and that transaction have committed.
func (s *TxStore[T]) Join(ctx context.Context, tx T, reqs ...Request) (*Txn[T], error) {
	txn, err := s.newTxn(reqs)
	if err != nil {
		return nil, err
	}
	return txn.start(ctx, func(ctx context.Context, _ time.Duration) (driver.DriverTx[T], error) {
		return s.driver.Join(ctx, tx)
	})
}

func (s *TxStore[T]) newTxn(reqs []Request) (*Txn[T], error) {
	if len(reqs) == 0 {
		return nil, ErrEmptyKey
	}
	marks, err := s.marks(reqs)
	txn := &Txn[T]{store: s, keys: marks}
	for _, t := range marks {
		txn.idleLimit = max(txn.idleLimit, t.claim.lease)
	}
	return txn, err
}
