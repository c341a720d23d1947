package postgres

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel-go/semel/store"
)

// pgxDriver is the store.TxDriver for pgx.Tx.
type pgxDriver struct{ *driver }

func (d pgxDriver) Begin(ctx context.Context, idleLimit time.Duration) (store.DriverTx[pgx.Tx], error) {
	pooled, err := d.shared.Acquire(ctx)
	if err != nil {
		return nil, explain(err)
	}
	conn := pooled.Conn()
	h := lend(conn)

	begin := "begin"
	if d.isolation != "" {
		begin += " isolation level " + string(d.isolation)
	}
	return &transaction[pgx.Tx]{
		sql: &d.sql, session: h, handle: h, before: begin, idleLimit: idleLimit,
		commit: func(ctx context.Context) error {
			if _, err := h.check(); err != nil {
				return err
			}
			if h.guarded {
				return h.run(ctx, call{sql: commitGuard.lift}, call{sql: "commit"})
			}
			return h.run(ctx, call{sql: "commit"})
		},
		end: func(ctx context.Context, _ bool) {
			h.takeBack(ctx)
			rollBack(ctx, conn)
			pooled.Release()
		},
	}, nil
}

func (d pgxDriver) Join(ctx context.Context, tx pgx.Tx) (store.DriverTx[pgx.Tx], error) {
	h := lend(tx.Conn())
	h.guarded = true
	t := &transaction[pgx.Tx]{
		sql: &d.sql, session: h, handle: h,
		end: func(ctx context.Context, _ bool) { h.takeBack(ctx) },
	}
	return join(ctx, t, func(ctx context.Context, statements string) error {
		_, err := tx.Exec(ctx, statements)
		return err
	})
}

func (d pgxDriver) MaxOpen() int { return max(1, int(d.shared.Stat().MaxConns())-1) }

func (pgxDriver) Transient(err error) bool { return transient(err) }
