package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/keys"
	"github.com/semel-go/semel/internal/optional"
	"github.com/semel-go/semel/internal/outboxdb"
	"github.com/semel-go/semel/observe"
	"github.com/semel-go/semel/retry"
	"github.com/semel-go/semel/store"
)

// DefaultMaxSize is a little less than Kafka and NATS take with their default settings.
const DefaultMaxSize = 1_000_000

// ErrUnsendable is why [Outbox.Add] refuses an event that could never be sent. The error is also
// permanent, so a handler that returns it makes its message a dead letter at once.
var ErrUnsendable = errors.New("outbox: the event can't be sent")

// Options configure an [Outbox]. Every zero value is the safe default.
type Options struct {
	// Table is in the schema of the keys. The default is "semel_outbox", or the name of the keys'
	// table and "_outbox" if you chose that name. All events in a table go to one broker.
	Table string
	// MaxSize is the largest [Event.Size] that Add takes, with the key and the trace among
	// the headers. The default is [DefaultMaxSize].
	MaxSize int
	// Inspect opens a table that exists without creating or migrating it.
	Inspect bool
	// Logger and Observer are the store's by default.
	Logger   *slog.Logger
	Observer observe.Observer
}

// An Outbox is a [Table] to which transactions of type T add events. It is safe for concurrent
// use, and has nothing to close.
type Outbox[T any] struct {
	*Table
	insert outboxdb.Insert[T]
}

// New opens the outbox beside the keys of db, a store on PostgreSQL or SQLite, and creates or
// migrates its table. It takes at most one Options.
func New[T any](ctx context.Context, db store.TxBackend[T], opts ...Options) (*Outbox[T], error) {
	options, err := optional.One(opts)
	switch {
	case err != nil:
		return nil, fmt.Errorf("outbox: %w", err)
	case db == nil:
		return nil, errors.New("outbox: the store is nil")
	case options.MaxSize < 0:
		return nil, fmt.Errorf("outbox: Options.MaxSize is %d: it can't be negative", options.MaxSize)
	}
	driver, ok := keys.TxOf(db.Transactions()).Driver().(outboxdb.Driver[T])
	if !ok {
		return nil, errors.New("outbox: this store can't keep an outbox; use PostgreSQL or SQLite")
	}
	table, insert, err := driver.OpenOutbox(ctx, options.Table, options.Inspect)
	if err != nil {
		return nil, fmt.Errorf("outbox: %w", err)
	}

	defaults := db.Core().Options()
	options.MaxSize = cmp.Or(options.MaxSize, DefaultMaxSize)
	options.Logger = cmp.Or(options.Logger, defaults.Logger).With("outbox", table.Name())
	if options.Observer == nil {
		options.Observer = defaults.Observer
	}
	return &Outbox[T]{Table: newTable(db.Core(), table, options), insert: insert}, nil
}

// Add writes events in tx, which is any transaction on the outbox's database: a handler's, or
// one of your own. They are published if it commits, and not if it or the savepoint that they
// were added under is rolled back. The trace in ctx travels with them.
//
// If one of them could never be sent, Add writes none, and fails with [ErrUnsendable]. It knows
// a broker's own rules once [Table.Run] has been called. After any other error, roll back.
func (o *Outbox[T]) Add(ctx context.Context, tx T, events ...Event) error {
	if len(events) == 0 {
		return nil
	}
	rows := make([]outboxdb.Row, len(events))
	for i := range events {
		event, err := o.prepare(ctx, &events[i])
		if err != nil {
			return retry.Permanent(fmt.Errorf("%w to %.100q: %w", ErrUnsendable, events[i].Topic, err))
		}
		rows[i] = event.row()
	}
	if err := o.insert(ctx, tx, rows); err != nil {
		return fmt.Errorf("outbox: add to %s: %w", o.db.Name(), err)
	}
	o.alarm.noteAdd()
	if witness, ok := ctx.Value(outboxdb.WitnessKey{}).(func(table *Table, key string)); ok {
		for i := range rows {
			witness(o.Table, rows[i].Key)
		}
	}
	return nil
}

// prepare returns the event as it will travel, or why it can't.
func (t *Table) prepare(ctx context.Context, given *Event) (*Event, error) {
	if err := given.validate(); err != nil {
		return nil, err
	}
	event := given.keyed()
	if tracer, ok := t.options.Observer.(observe.Propagator); ok {
		tracer.Propagate(ctx, func(name, value string) {
			if given.Headers.Get(name) == "" {
				event.Headers = append(event.Headers, consumer.HeaderField{Name: name, Value: value})
			}
		})
	}
	if size := event.Size(); size > t.options.MaxSize {
		return nil, fmt.Errorf("it has %d bytes, and Options.MaxSize is %d", size, t.options.MaxSize)
	}
	if publisher := t.publisher.Load(); publisher != nil {
		return &event, (*publisher).Check(&event)
	}
	return &event, nil
}
