package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	_ "embed" // for the migrations

	"github.com/semel-go/semel/internal/outboxdb"
	"github.com/semel-go/semel/store/internal/sqlstore"
)

//go:embed migrations/outbox_1_events.sql
var createEvents string

var outboxFormat = sqlstore.Format{Mark: "lane", Migrations: []string{createEvents}}

// OutboxMigrationSQL is [MigrationSQL] for the outbox beside the keys. Name is its Options.Table,
// or empty for the default.
func OutboxMigrationSQL(name string, opts ...Options) (string, error) {
	options, err := optionsFrom(opts)
	if err != nil {
		return "", err
	}
	t, err := table(options.Table).outbox(name)
	if err != nil {
		return "", err
	}
	return t.migrationSQL(outboxFormat, 0), nil
}

// outbox returns the table of events beside the keys in t.
func (t table) outbox(name string) (table, error) {
	events := table(cmp.Or(name, outboxdb.DefaultName(string(t))))
	return events, events.validate()
}

// OpenOutbox makes it an outboxdb.Driver.
func (d *driver) OpenOutbox(ctx context.Context, name string, inspect bool) (outboxdb.Table, outboxdb.Insert[*sql.Tx], error) {
	t, err := d.table.outbox(name)
	if err == nil {
		err = explain(t.migrate(ctx, d.shared, outboxFormat, inspect))
	}
	if err != nil {
		return nil, nil, err
	}
	o := &outboxTable{driver: d, name: string(t), events: t.in("{table}"), releases: t.in("{releases}")}
	return o, outboxdb.NewStatements(o.events, "?%d").Insert, nil
}
