// Package outboxdb is the contract between package outbox and the stores that keep its table,
// so that neither imports the other.
package outboxdb

import (
	"context"
	"errors"
	"time"
)

// A Driver is a store's transaction driver that can keep an outbox.
type Driver[T any] interface {
	// OpenOutbox creates or migrates the named table, unless inspect is set. For an empty name it
	// takes the [DefaultName].
	OpenOutbox(ctx context.Context, name string, inspect bool) (Table, Insert[T], error)
}

// DefaultName names the outbox beside a table of keys.
func DefaultName(keysTable string) string {
	if keysTable == "semel_records" {
		return "semel_outbox"
	}
	return keysTable + "_outbox"
}

// An Insert adds rows in the caller's transaction, with IDs that rise in their order. It keeps
// the rows, which the caller must leave alone.
type Insert[T any] func(ctx context.Context, tx T, rows []Row) error

// A Row is an event as it is stored.
type Row struct {
	ID int64
	// Lane is the same for events that must stay in order.
	Lane       int64
	Key, Topic string
	// RecordKey and Body keep nil apart from empty.
	RecordKey, Headers, Body []byte
	// HeldBefore reports that the relay is trying the row again, after a [Hold].
	HeldBefore bool
}

// Size is what the row counts for in [Query.Bytes].
func (r *Row) Size() int {
	return len(r.Key) + len(r.Topic) + len(r.RecordKey) + len(r.Headers) + len(r.Body)
}

// A Holder is who can release a held row. Until then no row of its lane is read.
type Holder string

// The holders, as they are stored.
const (
	Nobody   Holder = ""
	Operator Holder = "operator"
	Relay    Holder = "relay"
)

// A Hold says why a row couldn't be sent.
type Hold struct {
	ID int64
	By Holder
	// Reason is UTF-8 with no NUL.
	Reason string
}

// A Listed row is one with what an operator wants to know of it.
type Listed struct {
	Row
	Age    time.Duration
	HeldBy Holder
	Reason string
}

// A Backlog measures the table.
type Backlog struct {
	// Rows counts all rows, and Refused those that an [Operator] holds.
	Rows, Refused int
	Oldest        time.Duration
}

// A Table is one outbox. It is safe for concurrent use.
type Table interface {
	// Name tells the table from every other beside the same keys.
	Name() string
	// Open starts a relay's session.
	Open(ctx context.Context) (Session, error)
	// List returns the first rows above an ID, in order: all, or those with a reason.
	List(ctx context.Context, after int64, limit int, withReason bool) ([]Listed, error)
	Measure(ctx context.Context) (Backlog, error)

	// These three release rows that have a reason, and return how many. Retry clears the reason,
	// Discard deletes the row, and Resume keeps the reasons of the rows that the Relay holds.
	Retry(ctx context.Context, ids []int64) (int, error)
	Discard(ctx context.Context, ids []int64) (int, error)
	Resume(ctx context.Context) (int, error)
}

// ErrStale ends a [Session] whose IDs may no longer mean the rows that it read, as after a failover.
var ErrStale = errors.New("the outbox has changed under its relay")

// A Session is the table as one relay sees it. It serves one goroutine, and holds nothing
// between calls.
type Session interface {
	// Read returns the first rows that the query asks for, from one snapshot, without those
	// in held lanes.
	Read(ctx context.Context, query Query) (Page, error)
	// Changed reports, at the cost of one statement, whether a Read may find anything new.
	Changed(ctx context.Context, after, releases int64) (bool, error)
	// Settle deletes the rows that were sent, except any that is held. Given a row from the
	// latest page, and not zero, it returns only when no crash or failover can undo that page.
	Settle(ctx context.Context, sent []int64, read int64) error
	// Hold returns how many of the rows were still there.
	Hold(ctx context.Context, holds []Hold) (int, error)
}

// A Query asks for the rows above After, other than those in Skip.
type Query struct {
	After int64
	Skip  []int64
	// A page ends at that many Rows, or with the row that brings it to that many Bytes.
	Rows, Bytes int
}

// A Page is the answer to a [Query].
type Page struct {
	Rows []*Row
	// Complete is an ID up to which no transaction could still add a row when the read began.
	Complete int64
	// Releases rises with each release, and was read no earlier than the rows.
	Releases int64
}

// WitnessKey is the context key under which package consumertest asks to be told of each event
// that is added, through a func(table *outbox.Table, key string).
type WitnessKey struct{}
