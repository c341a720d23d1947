package sqlite

import (
	"context"
	sqldriver "database/sql/driver"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"modernc.org/sqlite"
)

// patience is the longest that one of the program's own writes waits for the file.
const patience = 30 * time.Second

var restoreBusyTimeout = fmt.Sprint("pragma busy_timeout = ", patience.Milliseconds())

// A connector opens conns that take the same turns.
type connector struct {
	sqldriver.Connector
	turns *turns
}

// newConnector takes SQLite's mode: rw, or rwc to create the file.
func newConnector(path, mode string, turns *turns) (connector, error) {
	uri := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"), RawQuery: url.Values{
		"mode": {mode},
		"_pragma": {
			fmt.Sprintf("busy_timeout(%d)", patience.Milliseconds()),
			"synchronous(full)", "fullfsync(1)", "foreign_keys(1)",
			// IDs are random, so each write is to another page of the index. A longer log and a
			// larger cache let one checkpoint, and one read, serve more of them.
			"wal_autocheckpoint(8000)", "cache_size(-16000)",
		},
	}.Encode()}
	plain, err := sqlite.NewConnector(uri.String())
	return connector{plain, turns}, err
}

func (c connector) Connect(ctx context.Context) (sqldriver.Conn, error) {
	opened, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	wrapped := &conn{plainConn: opened.(plainConn), turns: c.turns}
	wrapped.RegisterCommitHook(func() int32 {
		if tx := wrapped.writing; tx != nil && tx.guards.Load() > 0 {
			return 1 // turns the commit into a rollback
		}
		return 0
	})
	wrapped.RegisterRollbackHook(func() {
		if tx := wrapped.writing; tx != nil {
			tx.ended.Store(true)
		}
	})
	return wrapped, nil
}

type plainConn interface {
	sqldriver.Conn
	sqldriver.ConnBeginTx
	sqldriver.ConnPrepareContext
	sqldriver.ExecerContext
	sqldriver.QueryerContext
	sqldriver.Pinger
	sqldriver.SessionResetter
	sqldriver.Validator
	sqlite.HookRegisterer
}

// A conn is a connection that waits its turn to write, and watches its transaction.
type conn struct {
	plainConn
	turns *turns
	// writing is the open write transaction, if any.
	writing *writeTx
	broken  bool
}

// A writeTx has the file's write lock from its start, so it never fails to upgrade to it.
type writeTx struct {
	conn *conn
	// guards counts the transactions and savepoints of ours that forbid a commit.
	guards   atomic.Int32
	openRows atomic.Int32
	ended    atomic.Bool
}

// reveal is a context key. A conn that begins or executes under it stores its write transaction
// in the value, a **writeTx, which database/sql has no other way to hand over.
type reveal struct{}

func (c *conn) reveal(ctx context.Context) {
	if target, ok := ctx.Value(reveal{}).(**writeTx); ok {
		*target = c.writing
	}
}

func (c *conn) exec(statement string) error {
	_, err := c.plainConn.ExecContext(context.Background(), statement, nil)
	return err
}

func (c *conn) BeginTx(ctx context.Context, options sqldriver.TxOptions) (sqldriver.Tx, error) {
	if options.ReadOnly {
		return c.plainConn.BeginTx(ctx, options)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, patience, errWriterBusy)
	defer cancel()
	if err := c.turns.take(ctx); err != nil {
		return nil, err
	}
	err := whileBusy(ctx, func() error { return c.exec("pragma busy_timeout = 0; begin immediate") })
	if err = errors.Join(err, c.exec(restoreBusyTimeout)); err != nil {
		c.rollBack()
		c.turns.end()
		return nil, err
	}
	c.writing = &writeTx{conn: c}
	c.reveal(ctx)
	return c.writing, nil
}

func (tx *writeTx) Commit() error {
	err := errEnded
	if tx.guards.Load() == 0 {
		err = tx.conn.exec("commit")
	}
	if err != nil {
		tx.conn.rollBack()
	}
	tx.end()
	return err
}

func (tx *writeTx) Rollback() error {
	tx.conn.rollBack()
	tx.end()
	return nil
}

func (tx *writeTx) end() {
	tx.ended.Store(true)
	tx.conn.writing = nil
	tx.conn.turns.end()
}

// rollBack leaves the connection with no transaction, or marked to be closed. The savepoint
// makes sure that there is one to end.
func (c *conn) rollBack() { c.broken = c.exec("savepoint semel; rollback") != nil }

func (c *conn) IsValid() bool { return !c.broken && c.plainConn.IsValid() }

func (c *conn) Close() error {
	c.RegisterCommitHook(nil)
	c.RegisterRollbackHook(nil)
	return c.plainConn.Close()
}

func (c *conn) ExecContext(ctx context.Context, query string, args []sqldriver.NamedValue) (sqldriver.Result, error) {
	return c.inTurn(ctx, func() (sqldriver.Result, error) { return c.plainConn.ExecContext(ctx, query, args) })
}

// inTurn runs a statement that presumably writes.
func (c *conn) inTurn(ctx context.Context, exec func() (sqldriver.Result, error)) (sqldriver.Result, error) {
	if c.writing != nil {
		c.reveal(ctx)
		return exec()
	}
	waiting, cancel := context.WithTimeoutCause(ctx, patience, errWriterBusy)
	defer cancel()
	if err := c.turns.take(waiting); err != nil {
		return nil, err
	}
	defer c.turns.end()
	return exec()
}

func (c *conn) QueryContext(ctx context.Context, query string, args []sqldriver.NamedValue) (sqldriver.Rows, error) {
	return c.counted(c.plainConn.QueryContext(ctx, query, args))
}

func (c *conn) counted(opened sqldriver.Rows, err error) (sqldriver.Rows, error) {
	if err != nil || c.writing == nil {
		return opened, err
	}
	c.writing.openRows.Add(1)
	return rows{opened.(plainRows), c.writing}, nil
}

func (c *conn) PrepareContext(ctx context.Context, query string) (sqldriver.Stmt, error) {
	prepared, err := c.plainConn.PrepareContext(ctx, query)
	if err != nil {
		return nil, err
	}
	return stmt{prepared.(plainStmt), c}, nil
}

type plainStmt interface {
	sqldriver.Stmt
	sqldriver.StmtExecContext
	sqldriver.StmtQueryContext
}

type stmt struct {
	plainStmt
	conn *conn
}

func (s stmt) ExecContext(ctx context.Context, args []sqldriver.NamedValue) (sqldriver.Result, error) {
	return s.conn.inTurn(ctx, func() (sqldriver.Result, error) { return s.plainStmt.ExecContext(ctx, args) })
}

func (s stmt) QueryContext(ctx context.Context, args []sqldriver.NamedValue) (sqldriver.Rows, error) {
	return s.conn.counted(s.plainStmt.QueryContext(ctx, args))
}

type plainRows interface {
	sqldriver.RowsColumnTypeDatabaseTypeName
	sqldriver.RowsColumnTypeLength
	sqldriver.RowsColumnTypeNullable
	sqldriver.RowsColumnTypePrecisionScale
	sqldriver.RowsColumnTypeScanType
}

type rows struct {
	plainRows
	tx *writeTx
}

func (r rows) Close() error {
	r.tx.openRows.Add(-1)
	return r.plainRows.Close()
}
