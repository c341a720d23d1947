package open

import (
	"context"
	"errors"

	"github.com/semel-go/semel/outbox"
	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/postgres"
	"github.com/semel-go/semel/store/sqlite"
)

// ErrNoOutbox says that a store is not of a kind that keeps an outbox.
var ErrNoOutbox = errors.New("only a postgres:// or sqlite: store has an outbox")

// Outbox opens the outbox beside the store's keys.
func (b *Backend) Outbox(ctx context.Context, options outbox.Options) (*outbox.Table, error) {
	switch {
	case b.Postgres != nil:
		return outboxTable(ctx, b.Postgres, options)
	case b.SQLite != nil:
		return outboxTable(ctx, b.SQLite, options)
	}
	return nil, ErrNoOutbox
}

func outboxTable[T any](ctx context.Context, db store.TxBackend[T], options outbox.Options) (*outbox.Table, error) {
	box, err := outbox.New(ctx, db, options)
	if err != nil {
		return nil, err
	}
	return box.Table, nil
}

// OutboxMigrationSQL is [MigrationSQL] for the named outbox, or for the default one.
func OutboxMigrationSQL(url, name string) (string, error) {
	sql, err := outboxMigrationSQL(url, name)
	if err != nil {
		return "", describe("store", url, err)
	}
	return sql, nil
}

func outboxMigrationSQL(url, name string) (string, error) {
	a, err := parse(url)
	if err != nil {
		return "", err
	}
	switch a.scheme {
	case "postgres", "postgresql":
		return postgres.OutboxMigrationSQL(name, postgresOptions(a))
	case "sqlite":
		options, err := sqliteOptions(a)
		if err != nil {
			return "", err
		}
		return sqlite.OutboxMigrationSQL(name, options)
	}
	return "", ErrNoOutbox
}
