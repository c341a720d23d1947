package sqlite

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/internal/keys"
	"github.com/semel-go/semel/store"
)

// openOne returns a store whose pool has a single connection.
func openOne(t *testing.T, statements string) (*DB, *sql.DB) {
	t.Helper()
	db := open(t, newPath(t), Options{})
	db.Pool().SetMaxOpenConns(1)
	exec(t, db.Pool(), statements)
	return db, db.Pool()
}

func commitKeys(t *testing.T, db *DB, count int) {
	t.Helper()
	reqs := make([]store.Request, count)
	for i := range reqs {
		reqs[i] = request(store.NewKey())
	}
	txn, err := keys.TxOf(db).Begin(t.Context(), reqs...)
	require.NoError(t, err)
	require.NoError(t, txn.Commit(t.Context()))
}

func inspectConn(t *testing.T, pool *sql.DB, inspect func(*conn)) {
	t.Helper()
	held, err := pool.Conn(t.Context())
	require.NoError(t, err)
	defer held.Close()
	require.NoError(t, held.Raw(func(raw any) error { inspect(raw.(*conn)); return nil }))
}

func TestQueryCanRunAgainWhileItsRowsAreOpen(t *testing.T) {
	t.Parallel()
	_, pool := openOne(t, "create table n (n); insert into n values (1), (2), (3)")
	tx, err := pool.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	defer tx.Rollback() //nolint:errcheck // nothing was written

	var chains func(after int) int
	chains = func(after int) int {
		rows, err := tx.QueryContext(t.Context(), "select n from n where n > ?", after)
		require.NoError(t, err)
		defer rows.Close()
		count := 1
		for rows.Next() {
			var n int
			require.NoError(t, rows.Scan(&n))
			require.Greater(t, n, after)
			after = n
			count += chains(n)
		}
		require.NoError(t, rows.Err())
		return count
	}
	require.Equal(t, 8, chains(0))
	require.Equal(t, 8, chains(0))
}

func TestCachedStatementsOutliveErrorsAndSchemaChanges(t *testing.T) {
	t.Parallel()
	_, pool := openOne(t, "create table t (a unique)")
	insert := func(a int) error {
		_, err := pool.ExecContext(t.Context(), "insert into t (a) values (?)", a)
		return err
	}
	const query = "select * from t where a = ?"
	var a, b int
	require.NoError(t, insert(1))
	require.ErrorContains(t, insert(1), "UNIQUE")
	require.NoError(t, pool.QueryRowContext(t.Context(), query, 1).Scan(&a))

	exec(t, pool, "alter table t add column b default 7")
	require.NoError(t, insert(2))
	require.NoError(t, pool.QueryRowContext(t.Context(), query, 2).Scan(&a, &b))
	require.Equal(t, []int{2, 7}, []int{a, b})

	exec(t, pool, "drop table t")
	require.ErrorContains(t, insert(3), "no such table")
}

func TestStatementCacheIsBounded(t *testing.T) {
	t.Parallel()
	_, pool := openOne(t, "select 1")
	long := "select ?" + strings.Repeat(" ", maxCachedText)
	for i := range 2 * maxCachedStmts {
		for _, query := range []string{fmt.Sprint("select ? + ", i), long} {
			_, err := pool.ExecContext(t.Context(), query, 1)
			require.NoError(t, err)
		}
	}
	inspectConn(t, pool, func(c *conn) {
		assert.NotEmpty(t, c.stmts.idle)
		assert.LessOrEqual(t, len(c.stmts.idle), maxCachedStmts)
		assert.NotContains(t, c.stmts.idle, long)
	})
}

func TestStatementsAfterATransactionWaitForTheFile(t *testing.T) {
	t.Parallel()
	db, pool := openOne(t, "select 1")
	prepared, err := pool.PrepareContext(t.Context(), "select 1")
	require.NoError(t, err)
	defer prepared.Close()
	for name, run := range map[string]func(context.Context) error{
		"exec":           func(ctx context.Context) error { _, err := pool.ExecContext(ctx, "select 1"); return err },
		"query":          func(ctx context.Context) error { return pool.QueryRowContext(ctx, "select 1").Scan(new(int)) },
		"prepared exec":  func(ctx context.Context) error { _, err := prepared.ExecContext(ctx); return err },
		"prepared query": func(ctx context.Context) error { return prepared.QueryRowContext(ctx).Scan(new(int)) },
	} {
		commitKeys(t, db, 1)
		require.NoError(t, run(t.Context()))
		inspectConn(t, pool, func(c *conn) { assert.Equal(t, longestWait.Milliseconds(), c.busyTimeout.value, name) })
	}
	commitKeys(t, db, 1)
	require.Equal(t, longestWait.Milliseconds(), selectOne[int64](t, pool, "pragma busy_timeout"))
}

func TestAPragmaInATransactionDoesNotMakeTheNextWait(t *testing.T) {
	t.Parallel()
	const pragma = "pragma busy_timeout = 60000"
	_, pool := openOne(t, "select 1")
	for name, run := range map[string]func(*sql.Tx) error{
		"exec":  func(tx *sql.Tx) error { _, err := tx.ExecContext(t.Context(), pragma); return err },
		"query": func(tx *sql.Tx) error { return tx.QueryRowContext(t.Context(), pragma).Scan(new(int)) },
		"prepared": func(tx *sql.Tx) error {
			prepared, err := tx.PrepareContext(t.Context(), pragma)
			require.NoError(t, err)
			defer prepared.Close()
			return prepared.QueryRowContext(t.Context()).Scan(new(int))
		},
	} {
		tx, err := pool.BeginTx(t.Context(), nil)
		require.NoError(t, err)
		require.NoError(t, run(tx))
		require.NoError(t, tx.Commit())

		next, err := pool.BeginTx(t.Context(), nil)
		require.NoError(t, err)
		var wait int
		require.NoError(t, next.QueryRowContext(t.Context(), "select timeout from pragma_busy_timeout where ?", true).Scan(&wait))
		assert.Zero(t, wait, name)
		require.NoError(t, next.Rollback())
	}
}

func TestCommitWaitsForTheReadersOfAnAttachedFile(t *testing.T) {
	t.Parallel()
	path := newPath(t)
	plain := openPlain(t, path, "create table t (a); insert into t values (1)")
	_, pool := openOne(t, "attach "+quote("'", table(path))+" as other")
	tx, err := pool.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	_, err = tx.ExecContext(t.Context(), "update other.t set a = 2")
	require.NoError(t, err)

	reader, err := plain.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	require.NoError(t, reader.QueryRowContext(t.Context(), "select a from t").Scan(new(int)))
	committed := make(chan error, 1)
	go func() { committed <- tx.Commit() }()
	// A commit that is waiting keeps new readers out.
	for len(committed) == 0 && plain.QueryRowContext(t.Context(), "select a from t").Scan(new(int)) == nil {
		time.Sleep(pollEvery)
	}
	require.NoError(t, reader.Rollback())
	require.NoError(t, <-committed)
	require.Equal(t, 2, selectOne[int](t, plain, "select a from t"))
}
