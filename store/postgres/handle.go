package postgres

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// A handle is the pgx.Tx that handlers get, or a savepoint that one has made in it.
// It runs nothing outside the transaction.
type handle struct {
	*lent
	// savepoint is empty for the transaction itself.
	savepoint string
	finished  bool
	// rider is set for a handler that runs beside others.
	rider *rider
}

// lent is a connection for as long as handlers may use it.
type lent struct {
	pipeline
	// returned is atomic for the sake of a goroutine that outlives its handler.
	returned atomic.Bool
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

	// convoy is nil until handlers run side by side.
	convoy *convoy
	// uses counts a handler's calls, and fitting those that a convoy would have taken.
	uses, fitting int
}

func (d *driver) lend(conn *pgx.Conn) *handle {
	session := pipeline{conn}
	return &handle{lent: &lent{pipeline: session, sharing: sharing{driver: d, session: session, readsSQL: true}}}
}

func (l *lent) check() (sure bool, err error) {
	if l.convoy != nil && l.convoy.broken != nil {
		return true, l.convoy.broken
	}
	sure, err = l.pipeline.check()
	return sure || !l.guarded, cmp.Or(l.spoiled, err)
}

// guard puts the guard in place. It costs as much as an insert, so it waits until it is needed.
func (l *lent) guard(ctx context.Context) error {
	if l.guarded {
		return nil
	}
	err := l.run(ctx, raiseCommitGuard...)
	l.guarded = err == nil
	l.sharing.watch(ctx) // What can end a transaction can also change it unseen.
	return err
}

func (l *lent) takeBack(ctx context.Context) {
	l.returned.Store(true)
	if l.plain != nil {
		_ = l.plain.Commit(ctx) // sends nothing but a comment
	}
}

func (h *handle) usable() error {
	switch {
	case h.returned.Load() || h.finished:
		return pgx.ErrTxClosed
	case h.rider != nil:
		return h.rider.convoy.breakUp()
	case h.conn.PgConn().TxStatus() == 'I':
		return errEnded
	}
	h.uses++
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
	nested := &handle{lent: h.lent, savepoint: fmt.Sprint("semel_nested_", h.savepoints)}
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
		h.spoiled = errEnded
		return errEnded
	}
	_, err := h.Exec(ctx, command+h.savepoint)
	h.finished = true
	return err
}

func (h *handle) Exec(ctx context.Context, sql string, arguments ...any) (pgconn.CommandTag, error) {
	if h.rider != nil && !h.returned.Load() {
		return h.rider.exec(ctx, sql, arguments)
	}
	if err := h.admit(ctx, sql); err != nil {
		return pgconn.CommandTag{}, err
	}
	if fitsConvoy(sql, arguments) {
		h.fitting++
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
	if h.rider != nil && !h.returned.Load() {
		h.rider.stepAside()
	}
	if h.usable() == nil && !h.guarded && !h.conn.PgConn().IsBusy() {
		ctx, cancel := context.WithTimeout(context.Background(), connectTimeout)
		defer cancel()
		if err := h.guard(ctx); err != nil {
			h.spoiled = cmp.Or(h.spoiled, spoiledBy(err))
		}
	}
	return h.conn
}
