package postgres

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel-go/semel/store"
)

// pgxDriver is the store.TxDriver for pgx.Tx.
type pgxDriver struct {
	*driver
	canBatch bool
}

func (d pgxDriver) transaction(conn *pgx.Conn) (*transaction[pgx.Tx], *txConn) {
	c := &txConn{pipeline: pipeline{conn}, sharing: sharing{driver: d.driver, session: pipeline{conn}, readsSQL: true}}
	return &transaction[pgx.Tx]{driver: d.driver, session: c, handle: &handle{txConn: c}, role: d.role, sharing: &c.sharing}, c
}

func (d pgxDriver) Begin(ctx context.Context, idleLimit time.Duration) (store.DriverTx[pgx.Tx], error) {
	pooled, err := d.shared.Acquire(ctx)
	if err != nil {
		return nil, explain(err)
	}
	t, c := d.transaction(pooled.Conn())
	t.before, t.idleLimit = []call{{sql: "begin"}}, idleLimit
	if d.options.Isolation != "" {
		t.before[0].sql += " isolation level " + string(d.options.Isolation)
	}
	t.Undo = func(ctx context.Context) {
		c.close(ctx)
		rollBack(ctx, c.conn)
		pooled.Release()
	}
	t.TryCommit = func(ctx context.Context) error {
		if _, err := c.check(); err != nil {
			return commitFailure(err)
		}
		statements := "commit"
		if c.guarded || c.reconfigured {
			statements = "select " + keepCommitDurable + "; commit"
		}
		if c.guarded {
			statements = commitGuard.lift + "; " + statements
		}
		if err := commitOn(ctx, c.conn.PgConn(), statements); err != nil {
			return commitFailure(err)
		}
		c.close(ctx)
		pooled.Release()
		return nil
	}
	return &pgxTx{transaction: t, conn: c, canBatch: d.canBatch}, nil
}

func (d pgxDriver) Join(ctx context.Context, tx pgx.Tx) (store.DriverTx[pgx.Tx], error) {
	t, c := d.transaction(tx.Conn())
	c.guarded = true
	return join(ctx, t, c.close, func(ctx context.Context, statements string) error {
		_, err := tx.Exec(ctx, statements)
		return err
	})
}

func (d pgxDriver) MaxOpen() int { return max(1, int(d.shared.Stat().MaxConns())-1) }
