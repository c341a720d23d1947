package postgres

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel-go/semel/store"
)

// longestRelay is how long a connection passes from one transaction straight to the next.
// Then it goes back to its pool, which has other users and may want to retire it.
const longestRelay = 100 * time.Millisecond

// relaysSuit reports whether a transaction can do without the pool's part in starting it.
func relaysSuit(config *pgxpool.Config) bool {
	return config.ConnConfig.Tracer == nil && config.PrepareConn == nil && config.AfterRelease == nil &&
		config.BeforeAcquire == nil //nolint:staticcheck // deprecated, and still called
}

func (d pgxDriver) Relays() bool { return d.relays }

// CommitAndBegin sends the commit, and the start of the next transaction, in one round trip.
func (t *pgxTx) CommitAndBegin(ctx context.Context, idleLimit time.Duration, first store.Write) (store.DriverTx[pgx.Tx], error) {
	if !t.canRelay(ctx) {
		return nil, t.Commit(ctx)
	}
	s := newSwap(t.sql, []store.Write{first})
	defer s.recycle()
	insert := s.calls()[0]
	insert.sql = t.sql.relayInsert

	committed := false
	t.ended = true
	t.lent.takeBack(ctx)
	err := t.lent.run(ctx,
		call{sql: "commit", count: func(int64) { committed = true }},
		call{sql: t.before}, call{sql: limitRelay, arguments: []argument{idleArgument(idleLimit)}}, insert,
	)
	if err == nil && s.outcomes[0].Written {
		next := t.driver.transactionOn(t.pooled, t.acquired, idleLimit)
		next.swapped = true
		return next, nil
	}
	t.end(ctx, committed)
	if committed {
		return nil, nil // The next meets its trouble again when it begins by itself.
	}
	return nil, commitFailure(err)
}

func (t *pgxTx) canRelay(ctx context.Context) bool {
	if _, err := t.lent.check(); err != nil || t.lent.guarded || time.Since(t.acquired) > longestRelay {
		return false
	}
	direct, _ := t.lent.direct(ctx) // known since the first swap
	return direct
}
