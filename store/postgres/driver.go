package postgres

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/internal/sqlstore"
)

const (
	// privateConnections is one for each call that a Store makes at once.
	privateConnections = 9
	// swapTries bounds how often a swap sets locked rows aside and starts over.
	swapTries = 4
)

// driver is the store.Driver.
type driver struct {
	// private serves swaps, reads and purges, so that they never wait for a handler.
	private *pgxpool.Pool
	// shared serves transactions, and is the user's unless ownsShared is set.
	shared     *pgxpool.Pool
	ownsShared bool

	options Options
	table   table
	sql     statements
	// role is the one that connections start in.
	role string
	// roleLeftBehind is set once a pooled connection has turned up in a role without our rights.
	roleLeftBehind atomic.Bool

	standby  standbyWait
	settings settingsCache
}

// privatePool returns a pool that connects as config does, and only when it has to.
func privatePool(ctx context.Context, config *pgxpool.Config) (*pgxpool.Pool, error) {
	config = config.Copy()
	config.MaxConns, config.MinConns, config.MinIdleConns = privateConnections, 0, 0
	// These may reset the session, or expect a handler's context.
	config.BeforeAcquire, config.PrepareConn, config.AfterRelease = nil, nil, nil //nolint:staticcheck // deprecated, and still called
	config.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeExec
	config.ConnConfig.ConnectTimeout = cmp.Or(config.ConnConfig.ConnectTimeout, connectTimeout)
	watchForCancelledWaits(&config.ConnConfig.Config)

	afterConnect := config.AfterConnect
	config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		if afterConnect != nil {
			if err := afterConnect(ctx, conn); err != nil {
				return err
			}
		}
		direct, err := pipeline{conn}.direct(ctx)
		if direct {
			_, err = conn.Exec(ctx, configureSession)
		}
		return err
	}
	return pgxpool.NewWithConfig(context.WithoutCancel(ctx), config)
}

// run is the runner of the private pool.
func (d *driver) run(ctx context.Context, calls ...call) error {
	pooled, err := d.private.Acquire(ctx)
	if err != nil {
		return err
	}
	defer pooled.Release()

	conn := pooled.Conn()
	direct, err := pipeline{conn}.direct(ctx)
	if err != nil {
		return err
	}
	if !direct {
		calls = slices.Concat([]call{{sql: "begin isolation level read committed"}, {sql: configureLocally}}, calls, []call{{sql: "commit"}})
	}
	state := stateOf(conn.PgConn())
	state.notReplicated = false
	if err := (pipeline{conn}).run(ctx, calls...); err != nil {
		rollBack(ctx, conn)
		return err
	}
	if state.notReplicated {
		return errNotReplicated
	}
	return nil
}

// rollBack ends any transaction. If it can't, the pool sees so and closes the connection.
func rollBack(ctx context.Context, conn *pgx.Conn) {
	if conn.PgConn().TxStatus() != 'I' {
		_ = conn.PgConn().Exec(ctx, "rollback").Close()
	}
}

func (d *driver) Swap(ctx context.Context, writes []store.Write) ([]store.Swapped, error) {
	var locked []store.ID
	for try := 1; ; try++ {
		s := newSwap(d, writes)
		for _, id := range locked {
			s.outcomes[s.index(id)] = store.Swapped{Err: store.ErrLocked}
		}
		if len(locked) == len(writes) {
			return s.outcomes, nil
		}

		err := d.run(ctx, s.calls()...)
		if err == nil {
			outcomes, err := s.finish(ctx, d.run)
			return outcomes, explain(err)
		}
		if code := sqlState(err); code != codeLockTimeout && code != codeDeadlock {
			return nil, explain(err)
		}

		var rest []store.ID
		for i, w := range writes {
			if s.outcomes[i].Err == nil {
				rest = append(rest, w.ID)
			}
		}
		if len(rest) > 1 && try < swapTries {
			if rest, err = d.lockedAmong(ctx, rest); err != nil {
				return nil, explain(err)
			}
		}
		locked = append(locked, rest...)
	}
}

// lockedAmong returns the IDs that open transactions hold. It waits a millisecond for each
// that they have inserted, and not at all for the others.
func (d *driver) lockedAmong(ctx context.Context, ids []store.ID) (locked []store.ID, err error) {
	err = d.run(ctx,
		call{sql: "select set_config('semel.probe', $1::uuid[]::text, true) is null", arguments: []argument{idsArgument(ids)}},
		call{sql: d.sql.probe},
		call{sql: d.sql.probed, row: func(row [][]byte) { locked = append(locked, store.ID(row[0])) }},
	)
	return locked, err
}

func (d *driver) Read(ctx context.Context, ids []store.ID) ([]store.Entry, error) {
	entries, server, err := d.sql.readEntries(ctx, d.run, ids)
	if err == nil && !d.options.Inspect {
		err = d.awaitStandby(ctx, server)
	}
	if err != nil {
		return nil, explain(err)
	}
	return entries, nil
}

func (d *driver) Scan(ctx context.Context, prefix []byte) iter.Seq2[store.Entry, error] {
	return sqlstore.Scan(prefix, func(from, to store.ID) (page []store.Entry, err error) {
		err = d.run(ctx, call{sql: d.sql.scan, arguments: []argument{idArgument(from), idArgument(to)}, row: func(row [][]byte) {
			entry := decodeEntry(row)
			entry.Due = row[5][0] != 0
			page = append(page, entry)
		}})
		return page, explain(err)
	})
}

func (d *driver) Delete(ctx context.Context, id store.ID, revision store.Revision) error {
	return explainWrite(d.run(ctx, call{sql: d.sql.delete, arguments: []argument{idArgument(id), intArgument(int64(revision))}}))
}

func (d *driver) Purge(ctx context.Context, mark []byte, limit int) (store.Purged, error) {
	var purged store.Purged
	err := d.run(ctx, call{
		sql:       d.sql.purge,
		arguments: []argument{{pgtype.ByteaOID, append([]byte{}, mark...)}, intArgument(int64(limit))},
		row: func(row [][]byte) {
			purged = store.Purged{Count: int(decodeInt(row[0])), Lag: decodeMicroseconds(row[1])}
		},
	})
	if err != nil {
		return store.Purged{}, explain(err)
	}
	return purged, nil
}

func (d *driver) Close() error {
	d.private.Close()
	if d.ownsShared {
		d.shared.Close()
	}
	return nil
}
