package sqlite

import (
	"context"
	sqldriver "database/sql/driver"
)

func (c *conn) ExecContext(ctx context.Context, query string, args []sqldriver.NamedValue) (sqldriver.Result, error) {
	return c.execLocked(ctx, func() (sqldriver.Result, error) {
		if len(args) == 0 {
			c.inspect(query)
			return c.plainConn.ExecContext(ctx, query, nil)
		}
		return c.stmts.exec(ctx, query, args)
	})
}

// execLocked runs a statement that presumably writes.
func (c *conn) execLocked(ctx context.Context, exec func() (sqldriver.Result, error)) (sqldriver.Result, error) {
	if c.writing != nil {
		c.handOverTx(ctx)
		return exec()
	}
	if err := c.enableWaiting(); err != nil {
		return nil, err
	}
	waiting, cancel := context.WithTimeoutCause(ctx, longestWait, errWriterBusy)
	defer cancel()
	if err := c.writeLock.lock(waiting); err != nil {
		return nil, err
	}
	defer c.writeLock.unlock()
	return exec()
}

func (c *conn) QueryContext(ctx context.Context, query string, args []sqldriver.NamedValue) (sqldriver.Rows, error) {
	return c.counted(func() (sqldriver.Rows, error) {
		if len(args) == 0 {
			c.inspect(query)
			return c.plainConn.QueryContext(ctx, query, nil)
		}
		return c.stmts.query(ctx, query, args)
	})
}

// counted runs a query, and counts its rows as open in the write transaction, if any.
func (c *conn) counted(query func() (sqldriver.Rows, error)) (sqldriver.Rows, error) {
	if err := c.enableWaiting(); err != nil {
		return nil, err
	}
	opened, err := query()
	if err != nil || c.writing == nil {
		return opened, err
	}
	open := &c.writing.openRows
	open.Add(1)
	return rows{opened.(plainRows), func() { open.Add(-1) }}, nil
}

func (c *conn) PrepareContext(ctx context.Context, query string) (sqldriver.Stmt, error) {
	if err := c.enableWaiting(); err != nil {
		return nil, err
	}
	c.inspect(query)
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
	return s.conn.execLocked(ctx, func() (sqldriver.Result, error) { return s.plainStmt.ExecContext(ctx, args) })
}

func (s stmt) QueryContext(ctx context.Context, args []sqldriver.NamedValue) (sqldriver.Rows, error) {
	return s.conn.counted(func() (sqldriver.Rows, error) { return s.plainStmt.QueryContext(ctx, args) })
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
	afterClose func()
}

func (r rows) Close() error {
	defer r.afterClose()
	return r.plainRows.Close()
}
