package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/internal/sqlstore"
)

// A transaction is a store.DriverTx.
type transaction struct {
	sqlstore.Ending
	sql   *statements
	tx    *sql.Tx
	state *writeTx
	// rowsBefore are the caller's own, open when its transaction was joined.
	rowsBefore int32
	shared     bool
}

// Begin can't limit idle time: with no server, nothing outlasts a frozen process.
func (d *driver) Begin(ctx context.Context, _ time.Duration) (store.DriverTx[*sql.Tx], error) {
	t, err := d.begin(ctx, d.shared)
	if err != nil {
		return nil, err
	}
	return t, nil
}

func (d *driver) begin(ctx context.Context, db *sql.DB) (*transaction, error) {
	waiting, stopWaiting := context.WithTimeoutCause(ctx, d.lockWait, store.ErrLocked)
	defer stopWaiting()
	t := &transaction{sql: &d.sql}
	tx, err := sqlstore.Begin(context.WithValue(waiting, txKey{}, &t.state), db.BeginTx, nil)
	if err != nil {
		return nil, explain(err)
	}
	t.tx = tx.Handle
	// A sync is never interrupted.
	t.guard(func() error { return tx.Commit(context.Background()) }, func() error { return tx.Rollback(context.Background()) })
	return t, nil
}

func (d *driver) Join(ctx context.Context, tx *sql.Tx) (store.DriverTx[*sql.Tx], error) {
	t := &transaction{sql: &d.sql, tx: tx}
	if _, err := tx.ExecContext(context.WithValue(ctx, txKey{}, &t.state), "select 1"); err != nil {
		return nil, fmt.Errorf("sqlite: joining the transaction: %w", err)
	}
	if t.state == nil || t.state.conn.writeLock != d.writeLock {
		return nil, fmt.Errorf("%w: sqlite: the transaction is read-only or another pool's; begin it on this store's Pool", store.ErrUnusable)
	}
	if t.state.ended.Load() {
		return nil, fmt.Errorf("sqlite: joining the transaction: %w", sql.ErrTxDone)
	}
	exec := func(statements string) error {
		_, err := tx.ExecContext(context.WithoutCancel(ctx), statements)
		return err
	}
	if err := exec("savepoint semel_join"); err != nil {
		return nil, explain(err)
	}

	t.rowsBefore = t.state.openRows.Load()
	t.guard(func() error { return exec("release semel_join") }, func() error { return exec("rollback to semel_join; release semel_join") })
	return t, nil
}

// guard has the connection refuse to commit until t has ended in one of these two ways.
func (t *transaction) guard(commit, rollback func() error) {
	t.state.guards.Add(1)
	t.TryCommit = func(ctx context.Context) error {
		if err := t.Intact(ctx); err != nil {
			return err
		}
		t.state.guards.Add(-1)
		err := commit()
		if err != nil {
			t.state.guards.Add(1)
		}
		return err
	}
	t.Undo = func(context.Context) {
		// If this fails the guard stays, and the caller can't commit a key without its work.
		if rollback() == nil {
			t.state.guards.Add(-1)
		}
	}
}

// MaxOpen is one because a second transaction could only wait for the first.
func (*driver) MaxOpen() int { return 1 }

func (t *transaction) Swap(ctx context.Context, writes []store.Write) ([]store.Swapped, error) {
	if err := cmp.Or(t.Intact(ctx), ctx.Err()); err != nil {
		return nil, err
	}
	outcomes, err := t.sql.swap(ctx, t.tx, writes)
	return outcomes, explain(err)
}

func (t *transaction) Handle() *sql.Tx { return t.tx }

// Share makes it a store.SharedTx.
func (t *transaction) Share() { t.shared = true }

func (t *transaction) Intact(context.Context) error {
	switch {
	case t.state.ended.Load():
		return sqlstore.ErrEnded
	case t.state.openRows.Load() > t.rowsBefore:
		return sqlstore.ErrRowsOpen
	case t.shared && t.state.defersForeignKeys:
		return fmt.Errorf("%w: it ran pragma defer_foreign_keys", store.ErrTxNotShareable)
	}
	return nil
}
