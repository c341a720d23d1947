package sqlite

import (
	"context"
	sqldriver "database/sql/driver"
)

const (
	maxCachedStmts = 64
	maxCachedText  = 4 << 10
)

// A stmtCache keeps a connection's statements by their text, because parsing a short one costs
// more than running it. SQLite itself parses one again when the schema has changed.
type stmtCache struct {
	conn sqldriver.ConnPrepareContext
	// idle has none that is in use, so a query can run again while its rows are open.
	idle map[string]plainStmt
}

// take returns the statement for query. The caller must put it back.
func (c *stmtCache) take(ctx context.Context, query string) (plainStmt, error) {
	if stmt, ok := c.idle[query]; ok {
		delete(c.idle, query)
		return stmt, nil
	}
	stmt, err := c.conn.PrepareContext(ctx, query)
	if err != nil {
		return nil, err
	}
	return stmt.(plainStmt), nil
}

func (c *stmtCache) put(query string, stmt plainStmt) {
	if _, twin := c.idle[query]; twin || len(query) > maxCachedText {
		discard(stmt)
		return
	}
	if len(c.idle) == maxCachedStmts {
		c.clear() // Those in steady use are back at the price of one parse.
	}
	c.idle[query] = stmt
}

func (c *stmtCache) exec(ctx context.Context, query string, args []sqldriver.NamedValue) (sqldriver.Result, error) {
	stmt, err := c.take(ctx, query)
	if err != nil {
		return nil, err
	}
	defer c.put(query, stmt)
	return stmt.ExecContext(ctx, args)
}

func (c *stmtCache) query(ctx context.Context, query string, args []sqldriver.NamedValue) (sqldriver.Rows, error) {
	stmt, err := c.take(ctx, query)
	if err != nil {
		return nil, err
	}
	opened, err := stmt.QueryContext(ctx, args)
	if err != nil {
		c.put(query, stmt)
		return nil, err
	}
	return rows{opened.(plainRows), func() { c.put(query, stmt) }}, nil
}

func (c *stmtCache) clear() {
	for _, stmt := range c.idle {
		discard(stmt)
	}
	clear(c.idle)
}

func discard(stmt plainStmt) {
	_ = stmt.Close() // it repeats an error that was already returned
}
