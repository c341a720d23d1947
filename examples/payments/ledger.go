package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/open"
	"github.com/semel-go/semel/internal/redact"
	"github.com/semel-go/semel/outbox"
	"github.com/semel-go/semel/store/postgres"
	"github.com/semel-go/semel/store/sqlite"
)

const (
	modeTx    = "tx"
	modeBatch = "batch"
	modeLease = "lease"
)

// A service is a handler, and the outbox that it adds to, which is nil without -emit.
type service struct {
	handler consumer.Handler
	outbox  *outbox.Table
}

// newService creates the ledger and picks the handler for the mode. db is nil without -db.
func newService(ctx context.Context, o options, keys *open.Backend, db *pgxpool.Pool) (service, error) {
	switch {
	case keys.Postgres != nil && o.mode != modeLease:
		return postgresService(ctx, o, keys.Postgres, cmp.Or(db, keys.Postgres.Pool()))
	case keys.SQLite != nil && db == nil && (o.mode == "" || o.mode == modeTx):
		return sqliteService(ctx, o, keys.SQLite)
	case keys.SQLite != nil && o.mode == modeTx:
		return service{}, errors.New("-mode tx keeps the ledger in the store's file: leave out -db, or use -mode lease")
	case o.mode == modeTx:
		return service{}, errors.New("-mode tx needs a -store with transactions, PostgreSQL or SQLite: or use -mode lease")
	case o.mode == modeBatch:
		return service{}, errors.New("-mode batch needs a -store on PostgreSQL: or use -mode lease")
	case o.emit != "":
		return service{}, errors.New("-emit needs a transaction: use -mode tx or batch, with the ledger in the store's database")
	case db == nil && keys.Postgres != nil:
		db = keys.Postgres.Pool()
	case db == nil:
		return service{}, errors.New("no ledger: give -db postgres://user:password@host/database")
	}
	return service{handler: consumer.Lease(keys, payUnderLease(db))}, createLedger(ctx, db)
}

func postgresService(ctx context.Context, o options, keys *postgres.DB, db *pgxpool.Pool) (service, error) {
	if err := sameDatabase(ctx, keys.Pool(), db); err != nil {
		return service{}, err
	}
	events, err := newEmitter(ctx, keys, o.emit)
	if err != nil {
		return service{}, err
	}
	if o.mode == modeBatch {
		return service{consumer.TxBatch(keys, payInBatch(events)), events.table()}, createLedger(ctx, db)
	}
	return service{consumer.Tx(keys, payInTx(events)), events.table()}, createLedger(ctx, db)
}

func sqliteService(ctx context.Context, o options, keys *sqlite.DB) (service, error) {
	events, err := newEmitter(ctx, keys, o.emit)
	if err != nil {
		return service{}, err
	}
	_, err = keys.Pool().ExecContext(ctx,
		`create table if not exists ledger (seq integer primary key, account text, cents bigint, ref text)`)
	return service{consumer.Tx(keys, payInSQLite(events)), events.table()}, err
}

func connectLedger(ctx context.Context, url string) (*pgxpool.Pool, error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, fmt.Errorf("-db %s is not a PostgreSQL URL: write postgres://user:password@host/database", redact.URL(url))
	}
	config.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe // works behind PgBouncer too
	config.ConnConfig.ConnectTimeout = cmp.Or(config.ConnConfig.ConnectTimeout, 10*time.Second)
	return pgxpool.NewWithConfig(ctx, config)
}

// createLedger takes a lock first, because PostgreSQL lets concurrent creations collide.
func createLedger(ctx context.Context, db *pgxpool.Pool) error {
	_, err := db.Exec(ctx, `do $$ begin
		if to_regclass('ledger') is null then
			perform pg_advisory_xact_lock(hashtext('create table ledger'));
			create table if not exists ledger (seq bigserial, account text, cents bigint, ref text);
		end if;
	end $$`)
	if err != nil {
		return fmt.Errorf("create the ledger: %w", err)
	}
	return nil
}

// sameDatabase asks the servers, since one database can have many URLs.
func sameDatabase(ctx context.Context, keys, db *pgxpool.Pool) error {
	const identify = `select extract(epoch from pg_postmaster_start_time()) || '/' || current_database()`
	var a, b string
	if err := errors.Join(keys.QueryRow(ctx, identify).Scan(&a), db.QueryRow(ctx, identify).Scan(&b)); err != nil {
		return fmt.Errorf("reach the ledger: %w", err)
	}
	if a != b {
		return errors.New("a transaction can't span two databases: give -store and -db the same one, or use -mode lease")
	}
	return nil
}
