package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/semel-go/semel/store"
)

// A transaction is a store.DriverTx.
type transaction struct {
	sql   *statements
	tx    *sql.Tx
	watch *writeTx
	// rowsBefore are the caller's own, open when its transaction was joined.
	rowsBefore    int32
	ended, shared bool

	commit, rollback func() error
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
	if waiting.Err() != nil {
		return nil, context.Cause(waiting)
	}

	// database/sql rolls back when the context of BeginTx ends, so that one may end only now.
	t := &transaction{sql: &d.sql}
	life, end := context.WithCancel(context.WithValue(context.Background(), reveal{}, &t.watch))
	stop := context.AfterFunc(waiting, end)
	tx, err := db.BeginTx(life, nil)
	if !stop() {
		return nil, context.Cause(waiting)
	}
	if err != nil {
		end()
		return nil, explain(err)
	}

	t.tx = tx
	t.watch.guards.Add(1)
	t.commit = func() error { defer end(); return tx.Commit() }
	t.rollback = func() error { defer end(); return tx.Rollback() }
	return t, nil
}

func (d *driver) Join(ctx context.Context, tx *sql.Tx) (store.DriverTx[*sql.Tx], error) {
	t := &transaction{sql: &d.sql, tx: tx}
	if _, err := tx.ExecContext(context.WithValue(ctx, reveal{}, &t.watch), "select 1"); err != nil {
		return nil, fmt.Errorf("sqlite: joining the transaction: %w", err)
	}
	if t.watch == nil || t.watch.conn.turns != d.turns {
		return nil, fmt.Errorf("%w: sqlite: the transaction is read-only or another pool's; begin it on this store's Pool", store.ErrUnusable)
	}
	if t.watch.ended.Load() {
		return nil, fmt.Errorf("sqlite: joining the transaction: %w", sql.ErrTxDone)
	}
	exec := func(statements string) error {
		_, err := tx.ExecContext(context.WithoutCancel(ctx), statements)
		return err
	}
	if err := exec("savepoint semel_join"); err != nil {
		return nil, explain(err)
	}

	t.rowsBefore = t.watch.openRows.Load()
	t.watch.guards.Add(1)
	t.commit = func() error { return exec("release semel_join") }
	t.rollback = func() error { return exec("rollback to semel_join; release semel_join") }
	return t, nil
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
	case t.watch.ended.Load():
		return errEnded
	case t.watch.openRows.Load() > t.rowsBefore:
		return errRowsOpen
	case t.shared && t.watch.defersForeignKeys:
		return fmt.Errorf("%w: it ran pragma defer_foreign_keys", store.ErrTxNotShareable)
	}
	return nil
}

func (t *transaction) Commit(ctx context.Context) error {
	if t.ended {
		return errors.New("sqlite: the transaction is already over")
	}
	if err := t.Intact(ctx); err != nil {
		t.Rollback(ctx)
		return err
	}
	t.watch.guards.Add(-1)
	if err := t.commit(); err != nil {
		t.watch.guards.Add(1)
		t.Rollback(ctx)
		return err
	}
	t.ended = true
	return nil
}

// Rollback leaves the guard up if it fails, so the caller can't commit a key without its work.
func (t *transaction) Rollback(context.Context) {
	if !t.ended {
		t.ended = true
		if t.rollback() == nil {
			t.watch.guards.Add(-1)
		}
	}
}
