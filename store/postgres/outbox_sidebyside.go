package postgres

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/semel-go/semel/internal/outboxdb"
)

// Handlers that run side by side can have no savepoint, so their events can wait until all of
// them have returned, and share one insert. Adding events is then no second statement.

// keptEvents are those of one call of Add.
type keptEvents struct {
	from   *groupHandle
	outbox *outboxTable
	rows   []outboxdb.Row
}

func (h *groupHandle) keep(outbox *outboxTable, rows []outboxdb.Row) error {
	g := h.group
	g.mu.Lock()
	defer g.mu.Unlock()
	if h.returned {
		return pgx.ErrTxClosed
	}
	g.events = append(g.events, keptEvents{h, outbox, rows})
	return nil
}

// markReturned refuses the events of a goroutine that outlives its handler, as nothing would write them.
func (h *groupHandle) markReturned() {
	h.group.mu.Lock()
	defer h.group.mu.Unlock()
	h.returned = true
}

// writeEvents keeps the order in which the handlers' statements ran, which may have changed one row.
func (g *execGroup) writeEvents(ctx context.Context) error {
	g.mu.Lock()
	events := g.events
	g.events = nil
	g.mu.Unlock()

	place := func(e keptEvents) int { return cmp.Or(e.from.place, math.MaxInt) }
	slices.SortStableFunc(events, func(a, b keptEvents) int { return cmp.Compare(place(a), place(b)) })
	var rows []outboxdb.Row
	for i, e := range events {
		if rows = append(rows, e.rows...); i+1 < len(events) && events[i+1].outbox == e.outbox {
			continue
		}
		statement, arguments := e.outbox.insertion(rows)
		if _, err := g.conn.Exec(ctx, statement, arguments...); err != nil {
			g.spoiled = errRunAgain // in turn, where the error reaches the handler that it concerns
			return g.spoiled
		}
		rows = nil
	}
	return nil
}

// Intact also writes the events of the handlers that have just run side by side.
func (t *pgxTx) Intact(ctx context.Context) error {
	if err := t.transaction.Intact(ctx); err != nil || t.group == nil {
		return err
	}
	return t.group.writeEvents(ctx)
}
