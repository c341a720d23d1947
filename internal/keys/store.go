// Package keys is the state machine of a key, over any driver: claim, renew, commit or
// release, under a lease or inside a transaction. It also holds the record format, and
// shares round trips between callers. Package store is its public face.
package keys

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/semel-go/semel/internal/outage"
	"github.com/semel-go/semel/observe"
	"github.com/semel-go/semel/store/driver"
)

// Package store documents these for users.
const (
	DefaultLease     = 30 * time.Second
	MinLease         = 10 * time.Millisecond
	DefaultRetention = 7 * 24 * time.Hour
	MaxResultSize    = 1_000_000
)

// Options are store.Options.
type Options struct {
	Lease, Retention, PurgeEvery time.Duration
	Logger                       *slog.Logger
	Observer                     observe.Observer
}

// A Store is the state machine over one [Driver]. It is safe for concurrent use.
type Store struct {
	driver  driver.Driver
	options Options
	// instance tells an operator which process holds a claim.
	instance   []byte
	outages    *outage.Tracker
	writesFail atomic.Bool

	// Renewals and reads have round trips of their own, so neither waits for claims.
	swaps, renewals, reads roundTripper

	renewer     renewer
	unconfirmed unconfirmedClaims
	purger      purger
	committed   listeners

	closed    context.Context // ends every driver call at Close
	close     context.CancelCauseFunc
	closeOnce sync.Once
}

var errClosed = fmt.Errorf("%w: the store is closed", driver.ErrUnusable)

// New returns a Store over driver. It does no I/O.
func New(d driver.Driver, options Options) *Store {
	options.Lease = cmp.Or(options.Lease, DefaultLease)
	options.Retention = cmp.Or(options.Retention, DefaultRetention)
	options.PurgeEvery = cmp.Or(options.PurgeEvery, time.Minute)
	options.Logger = cmp.Or(options.Logger, slog.Default())
	if options.Observer == nil {
		options.Observer = observe.Nop{}
	}
	host, _ := os.Hostname() // The process ID alone still helps.
	s := &Store{
		driver:   d,
		options:  options,
		instance: fmt.Appendf(nil, "%s:%d", host, os.Getpid()),
		outages:  outage.NewTracker(options.Logger, options.Observer, ""),
	}
	s.closed, s.close = context.WithCancelCause(context.Background())
	s.connect()
	s.renewer.store, s.renewer.claims = s, map[*Claim]struct{}{}
	s.purger.start(s)
	return s
}

// Options returns the store's options, with the defaults filled in.
func (s *Store) Options() Options { return s.options }

// Instance returns the host and the process ID, as claims name their holder.
func (s *Store) Instance() string { return string(s.instance) }

// Shared reports whether processes on other hosts can see the same records.
func (s *Store) Shared() bool {
	_, onThisHost := s.driver.(driver.HostDriver)
	_, local := s.driver.(driver.LocalDriver)
	return !local && !onThisHost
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

// reportHealth takes the outcome of a write.
func (s *Store) reportHealth(err error) {
	s.writesFail.Store(err != nil)
	s.outages.ReportTry("store", err)
}

// Close stops purging and renewing, and closes the driver.
func (s *Store) Close() error {
	var err error
	s.closeOnce.Do(func() {
		s.close(errClosed)
		s.purger.stop()
		s.renewer.stop()
		s.outages.Close()
		err = s.driver.Close()
	})
	return err
}
