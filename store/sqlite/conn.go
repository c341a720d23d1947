package sqlite

import (
	"cmp"
	"context"
	sqldriver "database/sql/driver"
	"net/url"
	"path/filepath"
	"strings"
	"sync/atomic"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/semel-go/semel/store/internal/sqlstore"
)

// A connector opens conns that share a writeLock.
type connector struct {
	sqldriver.Connector
	writeLock *writeLock
}

// newConnector takes SQLite's mode: rw, or rwc to create the file.
func newConnector(path, mode string, lock *writeLock) (connector, error) {
	uri := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"), RawQuery: url.Values{
		"mode": {mode}, "_pragma": pragmas,
	}.Encode()}
	plain, err := sqlite.NewConnector(uri.String())
	return connector{plain, lock}, err
}

func (c connector) Connect(ctx context.Context) (sqldriver.Conn, error) {
	opened, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	plain := opened.(plainConn)
	wrapped := &conn{
		plainConn: plain, writeLock: c.writeLock, stmts: stmtCache{conn: plain, idle: map[string]plainStmt{}},
		busyTimeout: setting{"busy_timeout", longestWait.Milliseconds()},
		synchronous: setting{"synchronous", synchronousFull},
	}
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

// A conn is a connection that queues to write, and watches its transaction.
type conn struct {
	plainConn
	writeLock *writeLock
	// Of the program's statements, stmts has those that take arguments. A pragma may act as it is parsed.
	stmts                    stmtCache
	busyTimeout, synchronous setting
	// writing is the open write transaction, if any.
	writing *writeTx
	broken  bool
}

// A writeTx has the file's write lock from its start, so it never fails to upgrade to it.
type writeTx struct {
	conn *conn
	// defersForeignKeys is set by the one pragma that lasts for just a transaction.
	defersForeignKeys bool
	// guards counts the transactions and savepoints of ours that forbid a commit.
	guards   atomic.Int32
	openRows atomic.Int32
	ended    atomic.Bool
}

// txKey is a context key. A conn that begins or executes under it stores its write transaction
// in the value, a **writeTx, which database/sql has no other way to hand over.
type txKey struct{}

func (c *conn) handOverTx(ctx context.Context) {
	if target, ok := ctx.Value(txKey{}).(**writeTx); ok {
		*target = c.writing
	}
}

func (c *conn) exec(statement string) error {
	_, err := c.plainConn.ExecContext(context.Background(), statement, nil)
	return err
}

// execOften is exec for a single statement that each transaction runs.
func (c *conn) execOften(statement string) error {
	_, err := c.stmts.exec(context.Background(), statement, nil)
	return err
}

func (c *conn) BeginTx(ctx context.Context, options sqldriver.TxOptions) (sqldriver.Tx, error) {
	if options.ReadOnly {
		return c.plainConn.BeginTx(ctx, options)
	}
	if err := cmp.Or(c.set(&c.synchronous, synchronousFull), c.set(&c.busyTimeout, 0)); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, longestWait, errWriterBusy)
	defer cancel()
	if err := c.writeLock.lock(ctx); err != nil {
		return nil, err
	}
	if err := whileBusy(ctx, func() error { return c.execOften("begin immediate") }); err != nil {
		c.rollBack()
		c.writeLock.unlock()
		return nil, err
	}
	c.writing = &writeTx{conn: c}
	c.handOverTx(ctx)
	return c.writing, nil
}

func (tx *writeTx) Commit() error {
	err := sqlstore.ErrEnded
	if tx.guards.Load() == 0 {
		err = tx.commit()
	}
	if err != nil {
		tx.conn.rollBack()
	}
	tx.end()
	return err
}

func (tx *writeTx) commit() error {
	c := tx.conn
	if err := c.execOften("commit"); resultCode(err) != sqlite3.SQLITE_BUSY {
		return err
	}
	// A file that isn't in WAL mode, such as an attached one, has to wait for its readers.
	if err := c.set(&c.busyTimeout, longestWait.Milliseconds()); err != nil {
		return err
	}
	return c.execOften("commit")
}

func (tx *writeTx) Rollback() error {
	tx.conn.rollBack()
	tx.end()
	return nil
}

func (tx *writeTx) end() {
	tx.ended.Store(true)
	tx.conn.writing = nil
	tx.conn.writeLock.unlock()
}

// rollBack leaves the connection with no transaction, or marked to be closed. The savepoint
// makes sure that there is one to end.
func (c *conn) rollBack() { c.broken = c.exec("savepoint semel; rollback") != nil }

func (c *conn) IsValid() bool { return !c.broken && c.plainConn.IsValid() }

func (c *conn) Close() error {
	c.stmts.clear()
	c.RegisterCommitHook(nil)
	c.RegisterRollbackHook(nil)
	return c.plainConn.Close()
}
