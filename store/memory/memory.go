// Package memory keeps records in the memory of one process. It suits tests,
// and duplicates that arrive while the process lives: a restart forgets every key.
//
// A full store refuses new keys with [store.ErrFull] until a purge makes room.
// It never evicts a record before its time.
package memory

import (
	"time"

	"github.com/semel-go/semel/internal/optional"
	"github.com/semel-go/semel/store"
)

// The limits that apply where [Options] sets none.
const (
	DefaultCapacity = 2_000_000
	DefaultMaxBytes = 512 << 20
)

// Options configures the store. The zero value is ready to use.
type Options struct {
	// Capacity is the number of records at which new keys are refused.
	Capacity int
	// MaxBytes is the total size of records, stored results included, at which
	// new keys are refused. The map takes about 140 more bytes for each.
	MaxBytes int64
	// Clock replaces the monotonic clock by which leases lapse and records fall
	// due, for tests. It is called from many goroutines.
	Clock func() time.Time
	// Store configures leases, retention, purging and logging.
	Store store.Options
}

// New returns an empty store. It panics if it is given more than one Options.
func New(opts ...Options) *store.Store {
	return store.New(local{NewDriver(opts...)}, single(opts).Store)
}

func single(opts []Options) Options {
	o, err := optional.One(opts)
	if err != nil {
		panic(err)
	}
	return o
}
