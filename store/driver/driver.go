// Package driver is the contract between a store and the server that keeps its records.
// Implement [Driver], give it to store.New, and run package storetest on it. Package
// store has an alias for each name here.
package driver

import (
	"context"
	"encoding/hex"
	"iter"
	"math"
	"time"
)

// An ID names the record of one key in one scope.
type ID [16]byte

// IDPrefixSize is the number of leading bytes that the IDs of one key share.
const IDPrefixSize = 4

// String returns the ID as 32 hexadecimal digits.
func (id ID) String() string { return hex.EncodeToString(id[:]) }

// Forever is the retention of a record that is never purged. Adding to it
// overflows, so a driver compares with it before doing arithmetic.
const Forever time.Duration = math.MaxInt64

// A Revision identifies one write of an entry. Zero means that there is none.
// An ID never has the same revision twice, even after it was deleted.
type Revision uint64

// A Write is one conditional write in a swap.
type Write struct {
	ID ID
	// Expect is the revision that must be stored for the write to land. Zero
	// requires that there is none. A non-zero value never matches an absent entry.
	Expect Revision
	// Token is random, positive as an int64, and new for each write. A driver
	// whose server has no revisions of its own stores it as the revision.
	Token Revision
	// Data is opaque and never empty. Swap may keep the slice.
	Data []byte
	// Keep is the least time for which the entry must stay after this write,
	// or [Forever]. A driver may keep it longer.
	Keep time.Duration
}

// An Entry is what a driver holds under an ID.
type Entry struct {
	ID ID
	// Found is false when nothing is stored. Revision may still be set, by a
	// server that leaves a marker which the next write has to expect.
	Found    bool
	Revision Revision
	// Data is the Data of the last write. Where something else has written
	// under the ID, it is whatever is there, or empty. Callers don't modify it.
	Data []byte
	// Age is the time since the last write, by the server's clock. It may fall
	// short of the truth, and must not exceed it.
	Age time.Duration
	// Due reports that Purge would delete the entry. Scan sets it.
	Due bool
}

// Swapped is the outcome of one [Write].
type Swapped struct {
	// Written reports that the write landed. Entry.Revision is then the new
	// revision, and the rest of Entry is not read.
	Written bool
	// Entry is what is stored instead, when the write didn't land.
	Entry Entry
	// Err fails this write alone, with [ErrLocked] or [ErrFull] for example.
	Err error
}

// Purged is the outcome of one purge batch.
type Purged struct {
	Count int
	// Lag is how long the oldest deleted entry had been due.
	Lag time.Duration
}

// A Finding is the outcome of one start-up check.
type Finding struct {
	// Check names what was checked, such as "fsync".
	Check string
	// Err is nil when the check passed. Otherwise it names the cause and the cure.
	Err error
}

// A Driver keeps opaque entries for a store, and knows nothing of their states.
//
// Its methods are called concurrently: by up to four swaps for claims and
// commits, two for renewals, two reads and one purge. None of those may wait for
// a connection that a handler can hold. Each method returns soon after its
// context ends, and leaves retrying to the store. An error that no retry can
// mend wraps [ErrUnusable]; any other counts as an outage.
type Driver interface {
	// Swap applies each write whose Expect matches, stamped with the server's
	// clock, and returns one outcome for each, in order. The writes are sorted
	// by ID and hold no ID twice. Each is atomic by itself, and durable before
	// it is reported as written. After an error any of them may have landed.
	//
	// The entry returned for a write that didn't land was current at some moment
	// during the call. It may be the caller's own write, if the client resent it.
	Swap(ctx context.Context, writes []Write) ([]Swapped, error)

	// Read returns one entry for each ID, in order, each current at some moment
	// during the call. It doesn't wait for open transactions.
	Read(ctx context.Context, ids []ID) ([]Entry, error)

	// Scan yields the entries whose ID starts with prefix, in any order and in
	// bounded memory. The prefix is empty or [IDPrefixSize] bytes long.
	Scan(ctx context.Context, prefix []byte) iter.Seq2[Entry, error]

	// Delete removes the entry if it still has that revision.
	Delete(ctx context.Context, id ID, revision Revision) error

	// Purge deletes up to limit entries whose Keep has passed and whose Data
	// starts with mark, skipping any that are being written. It does nothing
	// where the server expires entries by itself.
	Purge(ctx context.Context, mark []byte, limit int) (Purged, error)

	// Verify checks the settings under which the server would forget a confirmed
	// write, and changes nothing. A setting that it may not read passes.
	Verify(ctx context.Context) []Finding

	// Close frees what the driver opened, and nothing that it was given.
	Close() error
}

// A LocalDriver answers from the memory of this process. It has no round trips
// to share, so a store calls it directly, from any number of goroutines.
type LocalDriver interface {
	Driver
	// SwapOne is Swap for a single write.
	SwapOne(Write) Swapped
}

// A HostDriver keeps its entries on this host, where no other host sees them.
type HostDriver interface {
	Driver
	// OnThisHost does nothing. It marks the driver.
	OnThisHost()
}
