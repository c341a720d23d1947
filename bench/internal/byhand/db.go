package byhand

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// A Tx runs statements in a transaction, through pgx or database/sql.
type Tx interface {
	// Exec returns how many rows the statement changed.
	Exec(ctx context.Context, query string, args ...any) (int64, error)
	QueryRow(ctx context.Context, query string, args ...any) pgx.Row
}

// A DB is a pool of SQL connections. Each statement that it runs is a transaction of its own.
type DB interface {
	Tx
	// Prepare readies statements for use on every connection. Call it before any concurrent use.
	Prepare(ctx context.Context, queries ...string) error
	InTx(ctx context.Context, work Work) error
	Close() error
}

// OpenPgx is [OpenPool] as a DB.
func OpenPgx(ctx context.Context, url string, connections int) (DB, error) {
	pool, err := OpenPool(ctx, url, connections)
	if err != nil {
		return nil, err
	}
	return pgxDB{pool}, nil
}

// OpenPool returns a pool whose connections are all open.
func OpenPool(ctx context.Context, url string, connections int) (*pgxpool.Pool, error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, err
	}
	config.MaxConns = int32(connections)
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	if err := WarmPgx(ctx, pool); err != nil {
		pool.Close()
		return nil, err
	}
	return pool, nil
}

// WarmPgx opens all of a pool's connections.
func WarmPgx(ctx context.Context, pool *pgxpool.Pool) error {
	return warm(int(pool.Config().MaxConns), func() (func(), error) {
		conn, err := pool.Acquire(ctx)
		return conn.Release, err
	})
}

// warm holds n connections at once, so that a pool has to open them all.
func warm(n int, acquire func() (release func(), err error)) error {
	for i := range n {
		release, err := acquire()
		if err != nil {
			return fmt.Errorf("open connection %d of %d: %w", i+1, n, err)
		}
		defer release()
	}
	return nil
}

type pgxRunner interface {
	Exec(ctx context.Context, query string, args ...any) (pgconn.CommandTag, error)
	QueryRow(ctx context.Context, query string, args ...any) pgx.Row
}

// PgxTx adapts a transaction, a connection or a pool of pgx.
func PgxTx(on pgxRunner) Tx { return pgxTx{on} }

type pgxTx struct{ pgxRunner }

func (tx pgxTx) Exec(ctx context.Context, query string, args ...any) (int64, error) {
	tag, err := tx.pgxRunner.Exec(ctx, query, args...)
	return tag.RowsAffected(), err
}

type pgxDB struct{ *pgxpool.Pool }

func (db pgxDB) Exec(ctx context.Context, query string, args ...any) (int64, error) {
	return PgxTx(db.Pool).Exec(ctx, query, args...)
}

func (db pgxDB) Prepare(ctx context.Context, queries ...string) error {
	var failures error
	for _, conn := range db.AcquireAllIdle(ctx) {
		for _, query := range queries {
			_, err := conn.Conn().Prepare(ctx, query, query)
			failures = errors.Join(failures, err)
		}
		conn.Release()
	}
	return failures
}

func (db pgxDB) InTx(ctx context.Context, work Work) error {
	return pgx.BeginFunc(ctx, db.Pool, func(tx pgx.Tx) error { return work(ctx, PgxTx(tx)) })
}

func (db pgxDB) Close() error {
	db.Pool.Close()
	return nil
}

// OpenSQL is OpenPgx for a database/sql driver.
func OpenSQL(ctx context.Context, driver, source string, connections int) (DB, error) {
	db, err := sql.Open(driver, source)
	if err != nil {
		return nil, err
	}
	if err := WarmSQL(ctx, db, connections); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return sqlDB{db, map[string]*sql.Stmt{}}, nil
}

// WarmSQL gives db that many connections, and opens them.
func WarmSQL(ctx context.Context, db *sql.DB, connections int) error {
	db.SetMaxOpenConns(connections)
	db.SetMaxIdleConns(connections)
	return warm(connections, func() (func(), error) {
		conn, err := db.Conn(ctx)
		return func() { _ = conn.Close() }, err // Close returns it to the pool.
	})
}

// SQLTx adapts a transaction of database/sql.
func SQLTx(tx *sql.Tx) Tx { return sqlTx{tx: tx} }

type sqlTx struct {
	tx       *sql.Tx
	prepared map[string]*sql.Stmt
}

func (tx sqlTx) Exec(ctx context.Context, query string, args ...any) (int64, error) {
	if statement := tx.prepared[query]; statement != nil {
		return rowsAffected(tx.tx.StmtContext(ctx, statement).ExecContext(ctx, args...))
	}
	return rowsAffected(tx.tx.ExecContext(ctx, query, args...))
}

func (tx sqlTx) QueryRow(ctx context.Context, query string, args ...any) pgx.Row {
	return tx.tx.QueryRowContext(ctx, query, args...)
}

func rowsAffected(result sql.Result, err error) (int64, error) {
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

type sqlDB struct {
	*sql.DB
	prepared map[string]*sql.Stmt
}

func (db sqlDB) Prepare(ctx context.Context, queries ...string) (err error) {
	for _, query := range queries {
		if db.prepared[query], err = db.PrepareContext(ctx, query); err != nil {
			return err
		}
	}
	return nil
}

func (db sqlDB) Exec(ctx context.Context, query string, args ...any) (int64, error) {
	if statement := db.prepared[query]; statement != nil {
		return rowsAffected(statement.ExecContext(ctx, args...))
	}
	return rowsAffected(db.ExecContext(ctx, query, args...))
}

func (db sqlDB) QueryRow(ctx context.Context, query string, args ...any) pgx.Row {
	if statement := db.prepared[query]; statement != nil {
		return statement.QueryRowContext(ctx, args...)
	}
	return db.QueryRowContext(ctx, query, args...)
}

func (db sqlDB) InTx(ctx context.Context, work Work) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // fails after Commit
	if err := work(ctx, sqlTx{tx, db.prepared}); err != nil {
		return err
	}
	return tx.Commit()
}
