package postgres

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/internal/sqlstore"
)

var isolationLevels = map[pgx.TxIsoLevel]sql.IsolationLevel{
	"":                  sql.LevelDefault,
	pgx.ReadUncommitted: sql.LevelReadUncommitted,
	pgx.ReadCommitted:   sql.LevelReadCommitted,
	pgx.RepeatableRead:  sql.LevelRepeatableRead,
	pgx.Serializable:    sql.LevelSerializable,
}

// SQL returns the same store with transactions from sqlDB, for handlers on database/sql, sqlx or
// GORM. It refuses a sqlDB that reaches another database. Closing either store closes both, and
// leaves sqlDB open.
func (db *DB) SQL(ctx context.Context, sqlDB *sql.DB) (*store.TxStore[*sql.Tx], error) {
	if sqlDB == nil {
		return nil, errors.New("postgres: the *sql.DB is nil")
	}
	d := sqlDriver{driver: db.driver, db: sqlDB}
	if d.options.Inspect {
		return store.NewTx(db.Store, d), nil
	}
	if err := d.verify(ctx); err != nil {
		return nil, err
	}
	s := store.NewTx(db.Store, d)
	if err := s.Verify(ctx); err != nil {
		return nil, err
	}
	return s, nil
}

// sqlDriver is the store.TxDriver for *sql.Tx.
type sqlDriver struct {
	*driver
	db *sql.DB
	// role is the one that db's connections start in.
	role string
}

// verify takes a lock and looks for it through d.db. Unlike a name or an address, a lock is
// shared by no copy of the database. It also learns d.role.
func (d *sqlDriver) verify(ctx context.Context) error {
	conn, err := d.db.Conn(ctx)
	if err != nil {
		return unreachable(explain(err))
	}
	defer conn.Close()
	if _, err := withPgx(conn, func(conn *pgx.Conn) error { return verifyStatementCache(ctx, conn) }); err != nil {
		return err
	}

	var elsewhere, synchronous bool
	err = pgx.BeginFunc(ctx, d.private, func(tx pgx.Tx) error {
		lock := rand.Int64()
		if _, err := tx.Exec(ctx, "select pg_advisory_xact_lock($1::bigint)", lock); err != nil {
			return err
		}
		query := fmt.Sprintf("select pg_try_advisory_xact_lock(%d), current_setting('synchronous_commit') <> 'off', (%s)", lock, selectRole)
		return conn.QueryRowContext(ctx, query).Scan(&elsewhere, &synchronous, &d.role)
	})
	switch {
	case err != nil:
		return fmt.Errorf("postgres: checking that the *sql.DB reaches the store's database: %w", err)
	case elsewhere:
		return fmt.Errorf("%w: postgres: the *sql.DB reaches another database than the store; open both with the same URL", store.ErrUnusable)
	case !synchronous:
		return errAsynchronousCommit
	}
	return nil
}

func (d sqlDriver) Begin(ctx context.Context, idleLimit time.Duration) (store.DriverTx[*sql.Tx], error) {
	conn, err := d.db.Conn(ctx)
	if err != nil {
		return nil, explain(err)
	}
	tx, err := sqlstore.Begin(ctx, conn.BeginTx, &sql.TxOptions{Isolation: isolationLevels[d.options.Isolation]})
	if err != nil {
		discard(conn)
		return nil, fmt.Errorf("%w: %w", errConnectionLost, err)
	}

	t := d.transaction(&sqlSession{tx: tx.Handle, conn: conn})
	t.after, t.idleLimit = raiseCommitGuard, idleLimit
	t.TryCommit = func(ctx context.Context) error {
		var server primary
		err := t.session.run(ctx, call{sql: commitGuard.lift},
			call{sql: selectPrimary + ", " + keepCommitDurable, row: func(row [][]byte) { server = primary(row[0]) }})
		if err == nil {
			err = tx.Commit(ctx)
		}
		if err != nil {
			return commitFailure(err)
		}
		_ = conn.Close() // returns it to the pool
		// database/sql passes on no warnings, so the commit can't tell whether it reached a standby.
		if err := d.awaitStandby(ctx, server); err != nil {
			return fmt.Errorf("%w: %w", errCommitUnclear, err)
		}
		return nil
	}
	t.Undo = func(ctx context.Context) {
		if tx.Rollback(ctx) != nil {
			discard(conn)
		}
		_ = conn.Close()
	}
	return t, nil
}

func (d sqlDriver) transaction(session *sqlSession) *transaction[*sql.Tx] {
	return &transaction[*sql.Tx]{
		driver: d.driver, session: session, handle: session.tx, role: d.role,
		sharing: &sharing{driver: d.driver, session: session},
	}
}

func discard(conn *sql.Conn) {
	_ = conn.Raw(func(any) error { return sqldriver.ErrBadConn })
}

func (d sqlDriver) Join(ctx context.Context, tx *sql.Tx) (store.DriverTx[*sql.Tx], error) {
	session := &sqlSession{tx: tx}
	return join(ctx, d.transaction(session), func(context.Context) {}, session.exec)
}

func (d sqlDriver) MaxOpen() int {
	if limit := d.db.Stats().MaxOpenConnections; limit > 0 {
		return max(1, limit-1)
	}
	return defaultConnections - 1
}
