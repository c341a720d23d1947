package outbox

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync/atomic"
	"time"

	"github.com/semel-go/semel/internal/outage"
	"github.com/semel-go/semel/internal/outboxdb"
	"github.com/semel-go/semel/internal/owner"
	"github.com/semel-go/semel/store"
)

// A Table holds the events that are committed and not yet sent. It is the part of an [Outbox]
// that doesn't depend on the type of transaction: the relay, and an operator's calls.
type Table struct {
	store   *store.Store
	db      outboxdb.Table
	options Options
	alarm   *alarm
	outages *outage.Tracker
	// publisher is set while Run runs.
	publisher atomic.Pointer[Publisher]
}

func newTable(s *store.Store, db outboxdb.Table, options Options) *Table {
	return &Table{
		store: s, db: db, options: options, alarm: newAlarm(),
		outages: outage.NewTracker(options.Logger, options.Observer, db.Name()),
	}
}

// Name returns the table's name, without its schema.
func (t *Table) Name() string { return t.db.Name() }

// role is the relay's. Its lease is the store's.
func (t *Table) role() owner.Role {
	return owner.Role{Store: t.store, Consumer: "semel.outbox", Name: t.db.Name()}
}

// Status is the state of a [Table].
type Status struct {
	// Backlog counts the events that wait, and Oldest is the age of the first of them.
	Backlog int
	Oldest  time.Duration
	// Refused counts those of them that wait for [Table.Retry] or [Table.Discard].
	Refused int
	// Relay is the host and process ID of the instance that relays, or "" if none does.
	Relay string
}

// Status counts the table's rows, so it takes time in proportion to the backlog.
func (t *Table) Status(ctx context.Context) (Status, error) {
	backlog, err := t.db.Measure(ctx)
	if err != nil {
		return Status{}, t.failed("measure", err)
	}
	relay, err := t.role().Owner(ctx)
	if err != nil {
		return Status{}, t.failed("find the relay of", err)
	}
	return Status{Backlog: backlog.Rows, Oldest: backlog.Oldest, Refused: backlog.Refused, Relay: relay}, nil
}

// An Entry is an event in the table.
type Entry struct {
	// ID is the number of its row.
	ID int64
	Event
	// Age is the time since it was added.
	Age time.Duration
	// Reason says why it couldn't be sent, or is empty. An event with a reason holds up the later
	// ones with its topic and record key.
	Reason string
	// Refused reports that it waits for an operator. Otherwise the relay keeps trying.
	Refused bool
}

// All yields the events that wait, oldest first. It ends after an error.
func (t *Table) All(ctx context.Context) iter.Seq2[*Entry, error] { return t.list(ctx, false) }

// Failed is [Table.All] for the events that have a Reason.
func (t *Table) Failed(ctx context.Context) iter.Seq2[*Entry, error] { return t.list(ctx, true) }

func (t *Table) list(ctx context.Context, withReason bool) iter.Seq2[*Entry, error] {
	const pageSize = 64
	return func(yield func(*Entry, error) bool) {
		for after := int64(0); ; {
			page, err := t.db.List(ctx, after, pageSize, withReason)
			if err != nil {
				yield(nil, t.failed("list", err))
				return
			}
			for i := range page {
				if after = page[i].ID; !yield(entryOf(&page[i]), nil) {
					return
				}
			}
			if len(page) < pageSize {
				return
			}
		}
	}
}

func entryOf(row *outboxdb.Listed) *Entry {
	event, _ := eventIn(&row.Row) // The relay gives that error as the reason.
	event.Headers = event.Headers[1:]
	return &Entry{ID: row.ID, Event: event, Age: row.Age, Reason: row.Reason, Refused: row.HeldBy == outboxdb.Operator}
}

// ErrNotFound says that the table has no event with an ID. It may have been sent.
var ErrNotFound = errors.New("outbox: no such event")

// Find returns the event with that ID, or fails with [ErrNotFound].
func (t *Table) Find(ctx context.Context, id int64) (*Entry, error) {
	page, err := t.db.List(ctx, id-1, 1, false)
	if err != nil {
		return nil, t.failed("read", err)
	}
	if len(page) == 0 || page[0].ID != id {
		return nil, fmt.Errorf("%w: %d was sent or discarded, or never committed", ErrNotFound, id)
	}
	return entryOf(&page[0]), nil
}

// Retry has the relay send failed events again, each before those that it held up. It passes
// over an ID that names no event with a Reason, and returns how many did.
func (t *Table) Retry(ctx context.Context, ids ...int64) (int, error) {
	n, err := t.db.Retry(ctx, ids)
	return n, t.failed("retry events in", err)
}

// Discard is [Table.Retry], except that it deletes the events for good. One that the relay is
// trying at that moment may still reach the broker.
func (t *Table) Discard(ctx context.Context, ids ...int64) (int, error) {
	n, err := t.db.Discard(ctx, ids)
	return n, t.failed("discard events in", err)
}

func (t *Table) failed(to string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("outbox: %s %s: %w", to, t.db.Name(), err)
}
