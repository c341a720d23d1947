package main

import (
	"context"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/store"
)

const markSeen = `insert into seen (ref) values ($1) on conflict do nothing`

// control reduces the engine to a worker pool with retries, and leaves duplicates to a
// hand-written pattern: every position is a key of its own, in a store that dies with the process.
func (w *worker) control(cfg *consumer.Config) consumer.Handler {
	cfg.Key = func(m *consumer.Message) (string, error) { return m.Position.String(), nil }
	cfg.OrderBy = consumer.Unordered
	pattern := w.markBeforeHandling
	if w.Mode == modeCheckFirst {
		pattern = w.checkThenInsert
	}
	return consumer.Lease(w.store, func(ctx context.Context, m *consumer.Message) error {
		var p payment
		if err := m.JSON(&p); err != nil {
			return err
		}
		return pattern(ctx, p)
	})
}

// markBeforeHandling takes the retry of a failed payment for a duplicate.
func (w *worker) markBeforeHandling(ctx context.Context, p payment) error {
	marked, err := w.ledger.ExecContext(ctx, markSeen, p.Ref)
	if err != nil {
		return err
	}
	if n, err := marked.RowsAffected(); n == 0 {
		return err
	}
	return w.payOutside(ctx, p.body(), store.Work{})
}

// checkThenInsert lets two copies pass its check together.
func (w *worker) checkThenInsert(ctx context.Context, p payment) error {
	var seen bool
	err := w.ledger.QueryRowContext(ctx, `select exists (select from seen where ref = $1)`, p.Ref).Scan(&seen)
	if err != nil || seen {
		return err
	}
	if err := w.payOutside(ctx, p.body(), store.Work{}); err != nil {
		return err
	}
	_, err = w.ledger.ExecContext(context.WithoutCancel(ctx), markSeen, p.Ref)
	return err
}
