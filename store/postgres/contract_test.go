package postgres

import (
	"context"
	"database/sql"
	"log/slog"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/lib/pq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, testenv.IgnoreServers()...) }

var quiet = store.Options{PurgeEvery: -1, Logger: slog.New(slog.DiscardHandler)}

func open(t testing.TB, url string, options Options) *DB {
	t.Helper()
	options.Store = quiet
	db, err := Open(t.Context(), url, options)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	return db
}

func openSQL(t *testing.T, driverName, url string) *sql.DB {
	t.Helper()
	sqlDB, err := sql.Open(driverName, url)
	require.NoError(t, err)
	sqlDB.SetMaxIdleConns(defaultConnections)
	t.Cleanup(func() { assert.NoError(t, sqlDB.Close()) })
	return sqlDB
}

func exec(t testing.TB, db *DB, statements string) {
	t.Helper()
	_, err := db.Pool().Exec(t.Context(), statements)
	require.NoError(t, err)
}

func selectOne[V any](t testing.TB, db querier, query string, arguments ...any) (value V) {
	t.Helper()
	require.NoError(t, db.QueryRow(t.Context(), query, arguments...).Scan(&value))
	return value
}

func request(key string) store.Request {
	return store.Request{Scope: store.Scope{Name: "billing", Topic: "payments"}, Key: key}
}

// eachRoute runs test on a database that is reached directly, and on one behind PgBouncer.
func eachRoute(t *testing.T, test func(t *testing.T, url string)) {
	for name, database := range map[string]func(testing.TB) string{"direct": testenv.Postgres, "pgbouncer": testenv.PgBouncer} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, database(t))
		})
	}
}

func TestContract(t *testing.T) {
	t.Parallel()
	eachRoute(t, func(t *testing.T, url string) {
		// Swaps don't depend on the default isolation.
		db := open(t, url, Options{})
		name := selectOne[string](t, db.Pool(), "select current_database()")
		exec(t, db, "alter database "+name+" set default_transaction_isolation = serializable")
		storetest.Run(t, func(t *testing.T) store.Driver { return open(t, url, Options{Table: testenv.Name(t)}).driver })
	})
}

func pgxSubject(db *DB) storetest.TxSubject[pgx.Tx] {
	return storetest.TxSubject[pgx.Tx]{
		Driver: db.driver, TxDriver: pgxDriver{db.driver, true},
		Begin:    db.Pool().Begin,
		Commit:   func(ctx context.Context, tx pgx.Tx) error { return tx.Commit(ctx) },
		Rollback: func(ctx context.Context, tx pgx.Tx) error { return tx.Rollback(ctx) },
		Exec: func(ctx context.Context, tx pgx.Tx, statements string) error {
			_, err := tx.Exec(ctx, statements)
			return err
		},
		LeaveRowsOpen: func(ctx context.Context, tx pgx.Tx, query string) error {
			_, err := tx.Query(ctx, query)
			return err
		},
		Count: func(ctx context.Context, query string) (count int, err error) {
			err = db.Pool().QueryRow(ctx, query).Scan(&count)
			return count, err
		},
	}
}

func TestTransactionContract(t *testing.T) {
	t.Parallel()
	// These mostly wait for locks, so more run at once than t.Parallel would let.
	var all sync.WaitGroup
	defer all.Wait()
	for _, c := range []struct {
		name      string
		database  func(testing.TB) string
		isolation pgx.TxIsoLevel
		// sqlDriver is empty for pgx.Tx.
		sqlDriver, sqlParameters string
	}{
		{name: "read committed", database: testenv.Postgres, isolation: pgx.ReadCommitted},
		{name: "repeatable read", database: testenv.Postgres, isolation: pgx.RepeatableRead},
		{name: "serializable", database: testenv.Postgres, isolation: pgx.Serializable},
		{name: "pgbouncer", database: testenv.PgBouncer},
		{name: "sql on pgx", database: testenv.Postgres, sqlDriver: "pgx", isolation: pgx.Serializable},
		{name: "sql on pq", database: testenv.Postgres, sqlDriver: "postgres"},
		{name: "sql on pgbouncer", database: testenv.PgBouncer, sqlDriver: "pgx", sqlParameters: "&default_query_exec_mode=cache_describe"},
	} {
		run := func(t *testing.T) {
			url := c.database(t)
			db := open(t, url+"&pool_max_conns=3", Options{Isolation: c.isolation})
			if c.sqlDriver == "" {
				storetest.RunTx(t, pgxSubject(db))
				return
			}
			sqlDB := openSQL(t, c.sqlDriver, url+c.sqlParameters)
			_, err := db.SQL(t.Context(), sqlDB)
			require.NoError(t, err)
			storetest.RunTx(t, storetest.SQLSubject(db.driver, sqlDriver{driver: db.driver, db: sqlDB}, sqlDB))
		}
		all.Go(func() { t.Run(c.name, run) })
	}
}
