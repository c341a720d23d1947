package postgres

import (
	"cmp"
	"context"
	_ "embed" // for the migrations
	"fmt"

	"github.com/semel-go/semel/internal/outboxdb"
	"github.com/semel-go/semel/store/internal/sqlstore"
)

//go:embed migrations/outbox_1_events.sql
var createEvents string

var outboxFormat = sqlstore.Format{Mark: "semel outbox, version ", Migrations: []string{createEvents}}

// OutboxMigrationSQL is [MigrationSQL] for the outbox beside the keys. Name is its Options.Table,
// or empty for the default.
func OutboxMigrationSQL(name string, opts ...Options) (string, error) {
	options, err := optionsFrom(opts)
	if err != nil {
		return "", err
	}
	t, err := options.table().outbox(name)
	if err != nil {
		return "", err
	}
	return t.creationSQL(outboxFormat), nil
}

// outbox returns the table of events beside the keys in t.
func (t table) outbox(name string) (table, error) {
	events := table{t.schema, cmp.Or(name, outboxdb.DefaultName(t.name))}
	if err := (table{name: events.releases().name}).validate(); err != nil {
		return events, fmt.Errorf("postgres: an outbox can't be named %q: set its Options.Table to at most 54 bytes of UTF-8, with no dot or NUL", events.name)
	}
	return events, nil
}

func (d *driver) openOutbox(ctx context.Context, name string, inspect bool) (*outboxTable, error) {
	t, err := d.table.outbox(name)
	if err == nil {
		t, err = d.migrate(ctx, t, outboxFormat, inspect)
	}
	if err != nil {
		return nil, err
	}
	return &outboxTable{driver: d, table: t, sql: newOutboxStatements(t, t.releases())}, nil
}
