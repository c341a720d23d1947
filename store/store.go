package store

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/semel-go/semel/internal/keys"
	"github.com/semel-go/semel/observe"
)

const (
	// DefaultLease, 30 seconds, is how long a claim outlives its holder.
	DefaultLease = keys.DefaultLease
	// MinLease, 10 ms, is the shortest lease that a request may ask for.
	MinLease = keys.MinLease
	// DefaultRetention, 7 days, is the least time for which a done key is remembered.
	DefaultRetention = keys.DefaultRetention
	// MaxResultSize, a million bytes, is the largest result that a record holds.
	MaxResultSize = keys.MaxResultSize
)

// Options configure a [Store]. Every zero value is the safe default.
type Options struct {
	// Lease is for requests that name none. The default is [DefaultLease].
	Lease time.Duration
	// Retention is for requests that name none. The default is [DefaultRetention].
	Retention time.Duration
	// PurgeEvery is the time between automatic purges: a minute by default, and
	// never if negative.
	PurgeEvery time.Duration
	// Logger hears of outages. The default is [slog.Default]. A consumer that has
	// no logger of its own uses this one.
	Logger *slog.Logger
	// Observer takes measurements. A consumer that has none of its own uses this one.
	Observer observe.Observer
}

// A Store remembers keys through one [Driver]. It is safe for concurrent use.
type Store keys.Store

// A Backend is a *Store, or a driver's type that embeds one.
type Backend interface {
	Core() *Store
}

// New returns a Store over driver. It does no I/O; see [Store.Verify].
func New(driver Driver, options Options) *Store {
	return (*Store)(keys.New(driver, keys.Options(options)))
}

func (s *Store) keys() *keys.Store { return (*keys.Store)(s) }

// Core returns s, which makes it a [Backend].
func (s *Store) Core() *Store { return s }

// Options returns the store's options, with the defaults filled in.
func (s *Store) Options() Options { return Options(s.keys().Options()) }

// Health has the Err of the store's latest call, which is nil if that succeeded or was
// long ago, and the time of the LastFailure.
type Health = keys.Health

// Health reports on the latest calls. It makes none itself.
func (s *Store) Health() Health { return s.keys().Health() }

// Check looks for settings under which the store would forget, and then takes a
// made-up key through its life. It leaves nothing behind.
func (s *Store) Check(ctx context.Context) []Finding { return s.keys().Check(ctx) }

// Verify runs [Store.Check], and joins the errors of the checks that failed.
func (s *Store) Verify(ctx context.Context) error { return Failed(s.Check(ctx)) }

// Close stops purging and renewing, and closes the driver. Claims that are still
// held are lost, and lapse in the store. Close it after whatever uses it.
func (s *Store) Close() error { return s.keys().Close() }

// A TxStore is a [Store] that can also record keys inside its database's
// transactions, which handlers see as a T. Both ways share the same records.
type TxStore[T any] struct {
	*Store
	ref[T]
}

type ref[T any] = keys.Ref[T]

// A TxBackend is a *TxStore, or a driver's type that embeds one.
type TxBackend[T any] interface {
	Backend
	Transactions() *TxStore[T]
}

// NewTx adds transactions to s. The driver must reach the same records as s.
func NewTx[T any](s *Store, driver TxDriver[T]) *TxStore[T] {
	return &TxStore[T]{s, keys.NewTx(s.keys(), driver)}
}

// Transactions returns s, which makes it a [TxBackend].
func (s *TxStore[T]) Transactions() *TxStore[T] { return s }

// Transient reports whether err, which may come from a handler, is the database's
// trouble and not the work's: a deadlock, a serialization failure or an outage.
func (s *TxStore[T]) Transient(err error) bool { return keys.TxOf(s).Transient(err) }

// Check is [Store.Check], and also writes a key in a transaction that it rolls back.
func (s *TxStore[T]) Check(ctx context.Context) []Finding { return keys.TxOf(s).Check(ctx) }

// Verify runs [TxStore.Check], and joins the errors of the checks that failed.
func (s *TxStore[T]) Verify(ctx context.Context) error { return Failed(s.Check(ctx)) }

// Failed joins the errors of the findings that have one.
func Failed(findings []Finding) error {
	var errs []error
	for _, f := range findings {
		if f.Err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", f.Check, f.Err))
		}
	}
	return errors.Join(errs...)
}
