// Package sqlite keeps records in a SQLite file, under leases or in the same transaction as a
// handler's writes. It needs no server and no cgo, and processes on one host can share the file.
package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/semel-go/semel/internal/optional"
	"github.com/semel-go/semel/store"
)

// DefaultTable is the table's name unless [Options.Table] gives another.
const DefaultTable = "semel_records"

// Options configure a [DB]. Every zero value is the safe default.
type Options struct {
	// Table is [DefaultTable] by default.
	Table string
	// Inspect opens a file that exists without migrating, verifying or purging it.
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
	options.Table = cmp.Or(options.Table, DefaultTable)
	return options, table(options.Table).validate()
}

// A DB is a store in a SQLite file whose transactions are [sql.Tx].
//
// SQLite has one writer at a time, so an open transaction holds up every other write to the file.
type DB struct {
	*store.TxStore[*sql.Tx]
	driver *driver
}

// Open opens the file at path, creates it and the table if they are missing, and verifies them.
// It puts the file in WAL mode, which needs a local disk.
func Open(ctx context.Context, path string, opts ...Options) (*DB, error) {
	options, err := optionsFrom(opts)
	if err != nil {
		return nil, err
	}
	if path, err = resolve(path); err != nil {
		return nil, err
	}
	d, err := openDriver(ctx, path, options)
	if err != nil {
		return nil, fmt.Errorf("opening %q: %w", path, err)
	}
	db := &DB{TxStore: store.NewTx(store.New(d, options.Store), d), driver: d}
	if !options.Inspect {
		if err := db.Verify(ctx); err != nil {
			return nil, errors.Join(err, db.Close())
		}
	}
	return db, nil
}

// Pool returns the connections that serve transactions, for the program's other queries. Writes
// through it take turns with the store's, and foreign keys are enforced. [DB.Close] closes it.
func (db *DB) Pool() *sql.DB { return db.driver.shared }

// resolve makes path absolute, as connections are opened for as long as the program runs.
func resolve(path string) (string, error) {
	switch {
	case strings.TrimSpace(path) == "", strings.ContainsRune(path, 0):
		return "", fmt.Errorf("%w: sqlite: %q is not a path; name a file, such as semel.db", store.ErrUnusable, path)
	case strings.HasPrefix(path, ":memory:"):
		return "", fmt.Errorf("%w: sqlite: a database in memory forgets its keys; name a file, or use package memory", store.ErrUnusable)
	case strings.HasPrefix(path, "file:"), strings.HasPrefix(path, "sqlite:"), strings.Contains(path, "?_"):
		return "", fmt.Errorf("%w: sqlite: got a connection string; pass the file's path alone, such as semel.db", store.ErrUnusable)
	}
	return filepath.Abs(path)
}
