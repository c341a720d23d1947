package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/internal/sqlstore"
)

const (
	// defaultLockWait is how long the store waits for another transaction to finish.
	defaultLockWait   = 5 * time.Second
	sharedConnections = 16
)

// driver is the store.Driver and the store.TxDriver.
type driver struct {
	// writer is one connection, whose cache stays warm. Readers never wait for it.
	writer, readers *sql.DB
	// shared serves transactions and the program's own queries.
	shared    *sql.DB
	writeLock *writeLock
	table     table
	sql       statements
	lockWait  time.Duration
}

func openDriver(ctx context.Context, path string, options Options) (*driver, error) {
	// Only the first connection may create the file: a later one would hide that it was deleted.
	firstMode := "rwc"
	if options.Inspect {
		firstMode = "rw"
	}
	lock := newWriteLock()
	first, err := newConnector(path, firstMode, lock)
	if err != nil {
		return nil, err
	}
	later, err := newConnector(path, "rw", lock)
	if err != nil {
		return nil, err
	}
	t, setup := table(options.Table), sql.OpenDB(first)
	if err := errors.Join(explain(t.migrate(ctx, setup, recordsFormat, options.Inspect)), setup.Close()); err != nil {
		return nil, err
	}

	pool := func(size int) *sql.DB {
		db := sql.OpenDB(later)
		db.SetMaxOpenConns(size)
		db.SetMaxIdleConns(size)
		return db
	}
	return &driver{
		writer: pool(1), readers: pool(4), shared: pool(sharedConnections),
		writeLock: lock, table: t, sql: newStatements(t), lockWait: defaultLockWait,
	}, nil
}

// write runs change in a transaction of its own.
func (d *driver) write(ctx context.Context, change func(*sql.Tx) error) error {
	t, err := d.begin(ctx, d.writer)
	if err != nil {
		return err
	}
	defer t.Rollback(ctx)
	if err := change(t.tx); err != nil {
		return explain(err)
	}
	return explain(t.Commit(ctx))
}

func (d *driver) Swap(ctx context.Context, writes []store.Write) (outcomes []store.Swapped, err error) {
	err = d.write(ctx, func(tx *sql.Tx) error {
		outcomes, err = d.sql.swap(ctx, tx, writes)
		return err
	})
	switch {
	case errors.Is(err, store.ErrLocked):
		return slices.Repeat([]store.Swapped{{Err: err}}, len(writes)), nil
	case err != nil:
		return nil, err
	}
	return outcomes, nil
}

func (d *driver) Read(ctx context.Context, ids []store.ID) ([]store.Entry, error) {
	tx, err := d.readers.BeginTx(ctx, &sql.TxOptions{ReadOnly: true})
	if err != nil {
		return nil, explain(err)
	}
	defer tx.Rollback() //nolint:errcheck // nothing was written

	entries, unwatched := make([]store.Entry, len(ids)), context.WithoutCancel(ctx)
	for i, id := range ids {
		if entries[i], err = d.sql.readEntry(unwatched, tx, id); err != nil {
			return nil, explain(errors.Join(ctx.Err(), err))
		}
	}
	return entries, nil
}

func (d *driver) Scan(ctx context.Context, prefix []byte) iter.Seq2[store.Entry, error] {
	return sqlstore.Scan(prefix, func(from, to store.ID) ([]store.Entry, error) {
		page, err := d.page(ctx, from, to)
		return page, explain(err)
	})
}

func (d *driver) page(ctx context.Context, from, to store.ID) ([]store.Entry, error) {
	rows, err := d.readers.QueryContext(ctx, d.sql.scan, from[:], to[:])
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var page []store.Entry
	for rows.Next() {
		entry, err := scanEntry(rows.Scan)
		if err != nil {
			return nil, err
		}
		page = append(page, entry)
	}
	return page, rows.Err()
}

func (d *driver) Delete(ctx context.Context, id store.ID, revision store.Revision) error {
	return d.write(ctx, func(tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, d.sql.delete, id[:], int64(revision))
		return err
	})
}

func (d *driver) Purge(ctx context.Context, mark []byte, limit int) (store.Purged, error) {
	var purged store.Purged
	err := d.write(ctx, func(tx *sql.Tx) error {
		rows, err := tx.QueryContext(ctx, d.sql.purge, time.Now().UnixMicro(), append([]byte{}, mark...), limit)
		if err != nil {
			return err
		}
		defer rows.Close()
		for rows.Next() {
			var expires int64
			if err := rows.Scan(&expires); err != nil {
				return err
			}
			purged = store.Purged{Count: purged.Count + 1, Lag: max(purged.Lag, since(expires))}
		}
		return rows.Err()
	})
	if err != nil && !errors.Is(err, store.ErrLocked) {
		return store.Purged{}, err
	}
	return purged, nil
}

func (d *driver) Verify(ctx context.Context) []store.Finding {
	var (
		journalMode string
		synchronous int
	)
	err := d.readers.QueryRowContext(ctx, "select * from pragma_journal_mode, pragma_synchronous").Scan(&journalMode, &synchronous)
	if err != nil {
		return []store.Finding{{Check: "settings", Err: explain(err)}}
	}
	findings := []store.Finding{{Check: "journal_mode"}, {Check: "synchronous"}}
	if journalMode != "wal" {
		findings[0].Err = fmt.Errorf("sqlite: journal_mode is %s; keep the file on a local disk, and run: pragma journal_mode = wal", journalMode)
	}
	if synchronous < synchronousFull {
		findings[1].Err = errors.New("sqlite: synchronous is below full, so a power cut forgets keys; remove what lowers it")
	}
	return findings
}

func (d *driver) Close() error {
	return errors.Join(d.shared.Close(), d.readers.Close(), d.writer.Close())
}

// OnThisHost makes it a store.HostDriver.
func (*driver) OnThisHost() {}
