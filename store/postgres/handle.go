package postgres

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/semel-go/semel/store/internal/sqlstore"
)

// A handle is the pgx.Tx that handlers get, or a savepoint that one has made in it.
// It runs nothing outside the transaction.
type handle struct {
	*txConn
	// savepoint is empty for the transaction itself.
	savepoint string
	finished  bool
	// refuse, if set, answers every call.
	refuse func() error
}

// A txConn is a transaction's connection, with what its handlers have done on it.
type txConn struct {
	pipeline
	// closed is atomic for the sake of a goroutine that outlives its handler.
	closed atomic.Bool
	// guarded is set once the server refuses a commit.
	guarded bool
	// reconfigured is set once a handler's SQL has changed a setting.
	reconfigured bool
	sharing      sharing
	// spoiled keeps a refusal that a handler may ignore.
	spoiled    error
	savepoints int
	// plain is pgx's own view of the transaction, which large objects need.
	plain pgx.Tx
	// calls counts a handler's calls, and batchableCalls those that could run side by side.
	calls, batchableCalls int
}

func (c *txConn) check() (sure bool, err error) {
	sure, err = c.pipeline.check()
	return sure || !c.guarded, cmp.Or(c.spoiled, err)
}

// guard puts the guard in place. It costs as much as an insert, so it waits until it is needed.
func (c *txConn) guard(ctx context.Context) error {
	if c.guarded {
		return nil
	}
	err := c.run(ctx, raiseCommitGuard...)
	c.guarded = err == nil
	c.sharing.watch(ctx) // What can end a transaction can also change it unseen.
	return err
}

// close makes the handlers' later calls fail.
func (c *txConn) close(ctx context.Context) {
	c.closed.Store(true)
	if c.plain != nil {
		_ = c.plain.Commit(ctx) // sends nothing but a comment
	}
}

func (h *handle) usable() error {
	switch {
	case h.closed.Load() || h.finished:
		return pgx.ErrTxClosed
	case h.refuse != nil:
		return h.refuse()
	case h.conn.PgConn().TxStatus() == 'I':
		return sqlstore.ErrEnded
	}
	h.calls++
	return nil
}

// admit readies the transaction for a handler's SQL.
func (h *handle) admit(ctx context.Context, sql string) error {
	if err := h.usable(); err != nil {
		return err
	}
	if h.sharing.inspect(sql) {
		h.reconfigured = true
	}
	if staysInTransaction(sql) {
		return nil
	}
	return h.guard(ctx)
}

func (h *handle) Begin(ctx context.Context) (pgx.Tx, error) {
	if err := h.usable(); err != nil {
		return nil, err
	}
	h.savepoints++
	nested := &handle{txConn: h.txConn, savepoint: fmt.Sprint("semel_nested_", h.savepoints)}
	if _, err := h.Exec(ctx, "savepoint "+nested.savepoint); err != nil {
		return nil, err
	}
	return nested, nil
}

func (h *handle) Commit(ctx context.Context) error { return h.finish(ctx, "release ") }

func (h *handle) Rollback(ctx context.Context) error { return h.finish(ctx, "rollback to ") }

func (h *handle) finish(ctx context.Context, command string) error {
	if err := h.usable(); err != nil {
		return err
	}
	if h.savepoint == "" {
		h.spoiled = sqlstore.ErrEnded
		return sqlstore.ErrEnded
	}
	_, err := h.Exec(ctx, command+h.savepoint)
	h.finished = true
	return err
}

func (h *handle) Exec(ctx context.Context, sql string, arguments ...any) (pgconn.CommandTag, error) {
	if err := h.admit(ctx, sql); err != nil {
		return pgconn.CommandTag{}, err
	}
	if batchable(sql, arguments) {
		h.batchableCalls++
	}
	return h.conn.Exec(ctx, sql, arguments...)
}

func (h *handle) Query(ctx context.Context, sql string, arguments ...any) (pgx.Rows, error) {
	if err := h.admit(ctx, sql); err != nil {
		return pgx.FailedBatchResults(&pgx.Batch{}, err).Query()
	}
	return h.conn.Query(ctx, sql, arguments...)
}

func (h *handle) QueryRow(ctx context.Context, sql string, arguments ...any) pgx.Row {
	if err := h.admit(ctx, sql); err != nil {
		return pgx.FailedBatchResults(&pgx.Batch{}, err).QueryRow()
	}
	return h.conn.QueryRow(ctx, sql, arguments...)
}

func (h *handle) SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults {
	for _, query := range batch.QueuedQueries {
		if err := h.admit(ctx, query.SQL); err != nil {
			return pgx.FailedBatchResults(batch, err)
		}
	}
	return h.conn.SendBatch(ctx, batch)
}

func (h *handle) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, rows pgx.CopyFromSource) (int64, error) {
	if err := h.usable(); err != nil {
		return 0, err
	}
	return h.conn.CopyFrom(ctx, table, columns, rows)
}

func (h *handle) Prepare(ctx context.Context, name, sql string) (*pgconn.StatementDescription, error) {
	if err := h.admit(ctx, sql); err != nil {
		return nil, err
	}
	return h.conn.Prepare(ctx, name, sql)
}

// LargeObjects has to come from a transaction that pgx has begun, so it gets one whose
// BEGIN and COMMIT are comments.
func (h *handle) LargeObjects() pgx.LargeObjects {
	options := pgx.TxOptions{BeginQuery: "--", CommitQuery: "--"}
	err := h.usable()
	if err == nil && h.plain == nil {
		ctx, cancel := context.WithTimeout(context.Background(), connectTimeout)
		defer cancel()
		h.plain, err = h.conn.BeginTx(ctx, options)
	}
	if err != nil {
		var batch pgx.Batch
		batch.BeginTx(options)
		return pgx.FailedBatchResults(&batch, err).Tx().LargeObjects()
	}
	return h.plain.LargeObjects()
}

// Conn gives away a connection on which anything may be run, so the guard goes up first. While
// rows are open it can't, and a caller that wants to run something has to close those first.
func (h *handle) Conn() *pgx.Conn {
	if h.usable() == nil && !h.guarded && !h.conn.PgConn().IsBusy() {
		ctx, cancel := context.WithTimeout(context.Background(), connectTimeout)
		defer cancel()
		if err := h.guard(ctx); err != nil {
			h.spoiled = cmp.Or(h.spoiled, spoiledBy(err))
		}
	}
	return h.conn
}
