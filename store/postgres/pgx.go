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
	convoys bool
}

// A pgxTx is a transaction on a connection from the pool.
type pgxTx struct {
	transaction[pgx.Tx]
	driver pgxDriver
	lent   *lent
}

func (d pgxDriver) Begin(ctx context.Context, idleLimit time.Duration) (store.DriverTx[pgx.Tx], error) {
	pooled, err := d.shared.Acquire(ctx)
	if err != nil {
		return nil, explain(err)
	}
	conn := pooled.Conn()
	h := d.lend(conn)

	begin := "begin"
	if d.options.Isolation != "" {
		begin += " isolation level " + string(d.options.Isolation)
	}
	return &pgxTx{driver: d, lent: h.lent, transaction: transaction[pgx.Tx]{
		driver: d.driver, session: h, handle: h, role: d.role, sharing: &h.sharing, before: begin, idleLimit: idleLimit,
		commit: func(ctx context.Context) (primary, error) {
			if _, err := h.check(); err != nil {
				return "", err
			}
			statements := "commit"
			if h.guarded || h.reconfigured {
				statements = "select " + keepCommitDurable + "; commit"
			}
			if h.guarded {
				statements = commitGuard.lift + "; " + statements
			}
			return "", commitOn(ctx, conn.PgConn(), statements)
		},
		end: func(ctx context.Context, _ bool) {
			h.takeBack(ctx)
			rollBack(ctx, conn)
			pooled.Release()
		},
	}}, nil
}

// Pipelinable and Pipelined make it a store.PipelinedTx, for handlers that make one Exec.
func (t *pgxTx) Pipelinable() bool {
	l := t.lent
	fits := t.driver.convoys && l.uses <= 1 && l.uses == l.fitting
	l.uses, l.fitting = 0, 0
	return fits
}

func (t *pgxTx) Pipelined() (tx pgx.Tx, done func()) {
	if t.lent.convoy == nil {
		t.lent.convoy = newConvoy(t.lent.conn, t.sharing)
	}
	r := &rider{convoy: t.lent.convoy}
	return &handle{lent: t.lent, rider: r}, r.leave
}

func (d pgxDriver) Join(ctx context.Context, tx pgx.Tx) (store.DriverTx[pgx.Tx], error) {
	h := d.lend(tx.Conn())
	h.guarded = true
	t := &transaction[pgx.Tx]{
		driver: d.driver, session: h, handle: h, role: d.role, sharing: &h.sharing,
		end: func(ctx context.Context, _ bool) { h.takeBack(ctx) },
	}
	return join(ctx, t, func(ctx context.Context, statements string) error {
		_, err := tx.Exec(ctx, statements)
		return err
	})
}

func (d pgxDriver) MaxOpen() int { return max(1, int(d.shared.Stat().MaxConns())-1) }
