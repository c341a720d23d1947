package store

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/semel-go/semel/internal/outage"
	"github.com/semel-go/semel/observe"
)

const (
	// DefaultLease is how long a claim outlives its holder.
	DefaultLease = 30 * time.Second
	// MinLease is the shortest lease that a request may ask for.
	MinLease = 10 * time.Millisecond
	// DefaultRetention is the least time for which a done key is remembered.
	DefaultRetention = 7 * 24 * time.Hour
	// MaxResultSize is the largest result that a record holds, in bytes.
	MaxResultSize = 1_000_000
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

// A Store is the state machine over one [Driver]. It is safe for concurrent use.
type Store struct {
	driver  Driver
	options Options
	// instance tells an operator which process holds a claim.
	instance []byte
	outages  *outage.Tracker

	// Renewals and reads have round trips of their own, so neither waits for claims.
	swaps, renewals, reads roundTripper
	// local is the driver, if that is local. It takes the place of swaps and renewals.
	local LocalDriver

	keeper keeper
	doubts doubts
	purger purger

	closed    context.Context // ends every driver call at Close
	close     context.CancelCauseFunc
	closeOnce sync.Once
}

// A Backend is a *Store, or a driver's type that embeds one.
type Backend interface {
	Core() *Store
}

var errClosed = fmt.Errorf("%w: the store is closed", ErrUnusable)

// New returns a Store over driver. It does no I/O; see [Store.Verify].
func New(driver Driver, options Options) *Store {
	options.Lease = cmp.Or(options.Lease, DefaultLease)
	options.Retention = cmp.Or(options.Retention, DefaultRetention)
	options.PurgeEvery = cmp.Or(options.PurgeEvery, time.Minute)
	options.Logger = cmp.Or(options.Logger, slog.Default())
	if options.Observer == nil {
		options.Observer = observe.Nop{}
	}
	host, _ := os.Hostname() // The process ID alone still helps.
	s := &Store{
		driver:   driver,
		options:  options,
		instance: fmt.Appendf(nil, "%s:%d", host, os.Getpid()),
		outages:  outage.NewTracker(options.Logger, options.Observer, ""),
	}
	s.closed, s.close = context.WithCancelCause(context.Background())
	s.connect()
	s.keeper.store = s
	s.purger.start(s)
	return s
}

// Core returns s, which makes it a [Backend].
func (s *Store) Core() *Store { return s }

// Options returns the store's options, with the defaults filled in.
func (s *Store) Options() Options { return s.options }

// Shared reports whether processes on other hosts can see the same records.
func (s *Store) Shared() bool {
	_, onThisHost := s.driver.(HostDriver)
	return s.local == nil && !onThisHost
}

// Health is how the store has been answering.
type Health struct {
	// Err is the error of the latest call, or nil if that succeeded or was long ago.
	Err error
	// LastFailure is when a call last failed, or zero.
	LastFailure time.Time
}

// Health reports on the latest calls. It makes none itself.
func (s *Store) Health() Health {
	return Health{Err: s.outages.Err(), LastFailure: s.outages.LastFailure()}
}

func (s *Store) unobserved() bool {
	_, nop := s.options.Observer.(observe.Nop)
	return nop
}

func (s *Store) reportHealth(err error) { s.outages.ReportTry("store", err) }

// Close stops purging and renewing, and closes the driver. Claims that are still
// held are lost, and lapse in the store. Close it after whatever uses it.
func (s *Store) Close() error {
	var err error
	s.closeOnce.Do(func() {
		s.close(errClosed)
		s.purger.stop()
		s.keeper.stop()
		s.outages.Close()
		err = s.driver.Close()
	})
	return err
}
