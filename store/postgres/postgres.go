// Package postgres keeps records in a PostgreSQL table, under leases or in the same
// transaction as a handler's writes.
//
// It needs PostgreSQL 14 or later, and works behind PgBouncer in transaction mode.
package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/semaphore"

	"github.com/semel-go/semel/internal/optional"
	"github.com/semel-go/semel/internal/redact"
	"github.com/semel-go/semel/store"
)

// DefaultTable is the table's name unless [Options.Table] gives another.
const DefaultTable = "semel_records"

const (
	defaultConnections = 16
	connectTimeout     = 10 * time.Second
)

// Options configure a [DB]. Every zero value is the safe default.
type Options struct {
	// Schema holds the table, and is created if it is missing. By default the search path decides.
	Schema string
	// Table is [DefaultTable] by default. Both names are taken as written, letter case included.
	Table string
	// Isolation is the level of handlers' transactions. The default is the server's.
	Isolation pgx.TxIsoLevel
	// AllowNoFsync accepts a server that reports fsync=off, because its storage is durable by other
	// means, as Neon's is. On any other, a power cut then forgets keys.
	AllowNoFsync bool
	// Inspect is for operators' tools, and not for consumers. It opens a table that exists without
	// migrating, verifying or purging it, and its lookups don't wait for a synchronous standby.
	Inspect bool
	// Store sets the lease, retention, logger and observer.
	Store store.Options
}

func optionsFrom(opts []Options) (Options, error) {
	options, err := optional.One(opts)
	if err != nil {
		return options, err
	}
	if options.Inspect {
		options.Store.PurgeEvery = -1
	}
	options.Isolation = pgx.TxIsoLevel(strings.ToLower(string(options.Isolation)))
	if _, known := isolationLevels[options.Isolation]; !known {
		return options, fmt.Errorf("postgres: Options.Isolation is %q: use pgx.ReadCommitted, pgx.RepeatableRead or pgx.Serializable", options.Isolation)
	}
	return options, options.table().validate()
}

func (o Options) table() table { return table{schema: o.Schema, name: cmp.Or(o.Table, DefaultTable)} }

// A DB is a store in PostgreSQL whose transactions are [pgx.Tx]. See [DB.SQL] for database/sql.
//
// Beside the pool that serves transactions, it opens up to nine connections of its own as they
// are needed, so that handlers can't hold up the renewal of a lease.
type DB struct {
	*store.TxStore[pgx.Tx]
	driver *driver
}

// Open connects to the database at url, creates or migrates the table, and verifies that the
// server keeps what it confirms. The url is any that pgx takes. Its pool has 16 connections
// unless pool_max_conns says otherwise.
func Open(ctx context.Context, url string, opts ...Options) (*DB, error) {
	config, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	return start(ctx, config, opts, func(d *driver) error {
		pooled, err := d.pooled(ctx)
		if err != nil {
			return err
		}
		if pooled && !strings.Contains(url, "default_query_exec_mode") {
			config.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
		}
		d.shared, err = pgxpool.NewWithConfig(context.WithoutCancel(ctx), config)
		d.ownsShared = err == nil
		return err
	})
}

// New is [Open] with the caller's pool, which serves transactions and which Close leaves open.
func New(ctx context.Context, pool *pgxpool.Pool, opts ...Options) (*DB, error) {
	if pool == nil {
		return nil, errors.New("postgres: the pool is nil")
	}
	return start(ctx, pool.Config(), opts, func(d *driver) error {
		d.shared = pool
		conn, err := pool.Acquire(ctx)
		if err != nil {
			return explain(err)
		}
		defer conn.Release()
		return verifyStatementCache(ctx, conn.Conn())
	})
}

// Pool returns the pool that serves transactions, for the program's other queries.
func (db *DB) Pool() *pgxpool.Pool { return db.driver.shared }

func parseURL(url string) (*pgxpool.Config, error) {
	url = strings.TrimSpace(url)
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		// pgx's own message quotes the string, and parts of it that may be a password's.
		reason := "write it as postgres://user:password@host:5432/database, with any of /?#@% in the password percent-encoded"
		if masked := redact.URL(url); masked != url {
			if _, err = pgxpool.ParseConfig(masked); err == nil {
				return nil, fmt.Errorf("%w: postgres: can't parse %q: %s", store.ErrUnusable, masked, reason)
			}
		}
		return nil, fmt.Errorf("%w: postgres: %w: %s", store.ErrUnusable, err, reason)
	}
	if !strings.Contains(url, "pool_max_conns") {
		config.MaxConns = max(defaultConnections, config.MinConns, config.MinIdleConns)
	}
	config.ConnConfig.ConnectTimeout = cmp.Or(config.ConnConfig.ConnectTimeout, connectTimeout)
	return config, nil
}

// start calls share to give the driver its pool for transactions.
func start(ctx context.Context, config *pgxpool.Config, opts []Options, share func(*driver) error) (*DB, error) {
	options, err := optionsFrom(opts)
	if err != nil {
		return nil, err
	}
	d := &driver{options: options, table: options.table(), standby: standbyWait{writing: semaphore.NewWeighted(1)}}
	if d.private, err = privatePool(ctx, config); err != nil {
		return nil, explain(err)
	}
	if err = share(d); err == nil {
		d.table, err = d.migrate(ctx, d.table, recordsFormat, options.Inspect)
	}
	if err == nil {
		err = explain(d.private.QueryRow(ctx, selectRole).Scan(&d.role))
	}
	if err != nil {
		return nil, errors.Join(unreachable(err), d.Close())
	}
	d.sql = newStatements(d.table.String())

	transactions := pgxDriver{driver: d, canBatch: canBatch(config.ConnConfig)}
	db := &DB{TxStore: store.NewTx(store.New(d, options.Store), transactions), driver: d}
	if options.Inspect {
		return db, nil
	}
	if err := db.Verify(ctx); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	if err := d.fillPages(ctx); err != nil {
		db.Options().Logger.Info("semel: keys take twice the space that they need, until the table's owner runs this SQL",
			"sql", d.table.fillPages(), "error", err)
	}
	return db, nil
}
