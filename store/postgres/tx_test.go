package postgres

import (
	"context"
	"io"
	"net"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/internal/keys"
	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/store"
)

func begin(t *testing.T, db *DB, names ...string) *keys.Txn[pgx.Tx] {
	t.Helper()
	var reqs []store.Request
	for _, key := range names {
		reqs = append(reqs, request(key))
	}
	txn, err := keys.TxOf(db).Begin(t.Context(), reqs...)
	require.NoError(t, err)
	t.Cleanup(func() { txn.Rollback(t.Context()) })
	return txn
}

func TestHandlersKeepTheirOwnSettings(t *testing.T) {
	t.Parallel()
	db := open(t, testenv.Postgres(t)+"&pool_max_conns=1", Options{Isolation: "REPEATABLE READ"})
	exec(t, db, "set lock_timeout = '7s'")
	const settings = `select concat_ws(' ', current_setting('lock_timeout'), current_setting('enable_seqscan'),
		current_setting('plan_cache_mode'), current_setting('transaction_isolation'))`
	for _, keys := range [][]string{{"new"}, {"new"}, {"new", "other"}} {
		txn := begin(t, db, keys...)
		require.Equal(t, "7s on auto repeatable read", selectOne[string](t, txn.Handle(), settings))
		require.NoError(t, txn.Commit(t.Context()))
	}
	require.Equal(t, "7s on auto read committed", selectOne[string](t, db.Pool(), settings))
	require.Equal(t, "0", selectOne[string](t, db.Pool(), "show idle_in_transaction_session_timeout"))
}

// A countingConn counts its writes, each of which starts a round trip.
type countingConn struct {
	net.Conn
	writes *atomic.Int32
}

func (c countingConn) Write(b []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(b)
}

func TestATransactionCostsTheDocumentedRoundTrips(t *testing.T) {
	t.Parallel()
	config, err := pgxpool.ParseConfig(testenv.Postgres(t))
	require.NoError(t, err)
	var writes atomic.Int32
	dial := config.ConnConfig.DialFunc
	config.ConnConfig.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		return countingConn{conn, &writes}, err
	}
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	require.NoError(t, err)
	defer pool.Close()
	db, err := New(t.Context(), pool, Options{Store: quiet})
	require.NoError(t, err)
	defer db.Close()
	sqlDB := stdlib.OpenDB(*config.ConnConfig)
	defer sqlDB.Close()
	txs, err := db.SQL(t.Context(), sqlDB)
	require.NoError(t, err)

	assert.EqualValues(t, 2, fewestWrites(t, db.TxStore, &writes))
	assert.EqualValues(t, 4, fewestWrites(t, txs, &writes))
}

// fewestWrites takes the best of several transactions, as some also prepare statements or ping.
func fewestWrites[T any](t *testing.T, s *store.TxStore[T], writes *atomic.Int32) int32 {
	t.Helper()
	var counts []int32
	for range 8 {
		writes.Store(0)
		call := store.Call{Key: store.NewKey()}
		_, err := store.DoTx(t.Context(), s, call, func(context.Context, T) ([]byte, error) { return nil, nil })
		require.NoError(t, err)
		counts = append(counts, writes.Load())
		record, err := s.Find(t.Context(), call.Scope.ID(call.Key))
		require.NoError(t, err)
		require.Equal(t, store.StateDone, record.State)
	}
	return slices.Min(counts)
}

// pgx forgets the failed statement as it commits, in an exchange that takes no stray reply.
func TestHandlerOnDatabaseSQLRecoversWithItsLastStatement(t *testing.T) {
	t.Parallel()
	url := testenv.Postgres(t)
	txn, err := keys.TxOf(onSQL(t, open(t, url, Options{}), "pgx", url)).Begin(t.Context(), request("k"))
	require.NoError(t, err)
	defer txn.Rollback(t.Context())

	_, err = txn.Handle().ExecContext(t.Context(), "savepoint before")
	require.NoError(t, err)
	_, err = txn.Handle().ExecContext(t.Context(), "select 1 / $1", 0)
	require.ErrorContains(t, err, "division by zero")
	_, err = txn.Handle().ExecContext(t.Context(), "rollback to before")
	require.NoError(t, err)
	require.NoError(t, txn.Commit(t.Context()))
}

func TestAnEndedTransactionCannotTouchTheNext(t *testing.T) {
	t.Parallel()
	db := open(t, testenv.Postgres(t)+"&pool_max_conns=1", Options{})
	ended := begin(t, db, "ended")
	require.NoError(t, ended.Commit(t.Context()))
	next := begin(t, db, "next")

	assert.Equal(t, request("ended").Scope.ID("ended"), ended.ID(0))
	assert.ErrorContains(t, ended.SetResult(t.Context(), 0, []byte("late")), "already over")
	assert.ErrorContains(t, ended.Truncate(t.Context(), 0), "already over")
	assert.ErrorContains(t, ended.Commit(t.Context()), "already over")
	ended.Rollback(t.Context())

	require.NoError(t, next.Commit(t.Context()))
	record, err := db.Find(t.Context(), next.ID(0))
	require.NoError(t, err)
	assert.Equal(t, store.StateDone, record.State)
	assert.Empty(t, record.Result)
}

func TestNoWayInLetsAHandlerCommit(t *testing.T) {
	t.Parallel()
	db := open(t, testenv.Postgres(t), Options{})
	for name, commit := range map[string]func(context.Context, pgx.Tx) error{
		"Conn": func(ctx context.Context, tx pgx.Tx) error {
			_, err := tx.Conn().Exec(ctx, "commit")
			return err
		},
		"QueryRow": func(ctx context.Context, tx pgx.Tx) error { return tx.QueryRow(ctx, "commit").Scan() },
		"SendBatch": func(ctx context.Context, tx pgx.Tx) error {
			var batch pgx.Batch
			batch.Queue("select 1")
			batch.Queue("commit")
			return tx.SendBatch(ctx, &batch).Close()
		},
		"Prepare": func(ctx context.Context, tx pgx.Tx) error {
			_, err := tx.Prepare(ctx, "finish", "commit")
			require.NoError(t, err)
			_, err = tx.Exec(ctx, "finish")
			return err
		},
	} {
		txn := begin(t, db, name)
		require.ErrorContains(t, commit(t.Context(), txn.Handle()), "a handler may not commit", name)
		_, err := txn.Handle().Exec(t.Context(), "create table outside ()")
		require.ErrorIs(t, err, store.ErrTxSpoiled, "a statement ran outside the transaction")
		require.ErrorIs(t, txn.Commit(t.Context()), store.ErrTxSpoiled)
	}
	require.Zero(t, selectOne[int](t, db.Pool(), "select count(*) from semel_records"))
}

func TestHandlersHaveAllOfPgx(t *testing.T) {
	t.Parallel()
	db := open(t, testenv.Postgres(t), Options{})
	exec(t, db, "create table ledger (cents int)")
	ctx, txn := t.Context(), begin(t, db, "k")
	tx := txn.Handle()

	_, err := tx.CopyFrom(ctx, pgx.Identifier{"ledger"}, []string{"cents"}, pgx.CopyFromRows([][]any{{1}, {2}}))
	require.NoError(t, err)
	for cents, outcome := range map[int]error{10: nil, 100: io.EOF} {
		require.Equal(t, outcome, pgx.BeginFunc(ctx, tx, func(nested pgx.Tx) error {
			_, err := nested.Exec(ctx, "insert into ledger values (@cents)", pgx.NamedArgs{"cents": cents})
			require.NoError(t, err)
			return outcome
		}))
	}
	objects := tx.LargeObjects()
	_, err = objects.Create(ctx, 0)
	require.NoError(t, err)
	require.NoError(t, txn.Commit(ctx))

	require.Equal(t, 13, selectOne[int](t, db.Pool(), "select sum(cents) from ledger"))
	for _, late := range []pgx.LargeObjects{objects, tx.LargeObjects()} {
		_, err = late.Create(ctx, 0)
		require.ErrorIs(t, err, pgx.ErrTxClosed)
	}
	require.Equal(t, 1, selectOne[int](t, db.Pool(), "select count(*) from pg_largeobject_metadata"))
}

func TestTransientTellsTheDatabasesTroubleFromTheHandlers(t *testing.T) {
	t.Parallel()
	db := open(t, testenv.Postgres(t), Options{})
	for statement, want := range map[string]bool{
		"do $$ begin raise deadlock_detected; end $$":             true,
		"do $$ begin raise serialization_failure; end $$":         true,
		"do $$ begin raise lock_not_available; end $$":            true,
		"select pg_terminate_backend(pg_backend_pid())":           true,
		"select from absent":                                      false,
		"set local statement_timeout = 1; select pg_sleep(10)":    false,
		"select pg_sleep(10) -- outlasts the handler's deadline.": false,
	} {
		txn, timeout := begin(t, db, store.NewKey()), time.Minute
		if strings.Contains(statement, "deadline") {
			timeout = 20 * time.Millisecond
		}
		ctx, cancel := context.WithTimeout(t.Context(), timeout)
		_, err := txn.Handle().Exec(ctx, statement)
		cancel()
		require.Error(t, err)
		assert.Equal(t, want, db.Transient(err), "%v", err)
		assert.Equal(t, strings.Contains(statement, "raise"), db.driver.Contended(err), "%v", err)
		txn.Rollback(ctx)
	}
}

func TestDeferredViolationIsAPlainFailure(t *testing.T) {
	t.Parallel()
	db := open(t, testenv.Postgres(t), Options{})
	exec(t, db, "create table ledger (ref int unique deferrable initially deferred)")
	txn := begin(t, db, "k")
	_, err := txn.Handle().Exec(t.Context(), "insert into ledger values (1), (1)")
	require.NoError(t, err)
	err = txn.Commit(t.Context())
	require.ErrorContains(t, err, "duplicate key")
	require.False(t, db.Transient(err))
	require.Equal(t, store.Acquired, begin(t, db, "k").Answers[0].Status)
}

func TestSnapshotThatHidesTheWinnerEndsPromptly(t *testing.T) {
	t.Parallel()
	db := open(t, testenv.Postgres(t), Options{})
	loser, err := db.Pool().BeginTx(t.Context(), pgx.TxOptions{IsoLevel: pgx.RepeatableRead})
	require.NoError(t, err)
	defer loser.Rollback(t.Context()) //nolint:errcheck // The test is over.
	require.Zero(t, selectOne[int](t, loser, "select count(*) from semel_records"))
	require.NoError(t, begin(t, db, "k").Commit(t.Context()))

	_, err = keys.TxOf(db).Join(t.Context(), loser, request("k"))
	require.True(t, db.Transient(err), "%v", err)
	require.Equal(t, store.Done, begin(t, db, "k").Answers[0].Status)
}

func FuzzStaysInTransaction(f *testing.F) {
	for _, seed := range []string{
		"insert into t values ($1)", "-- name: Pay :exec\n\tUPDATE t set n = 1;\n", "select 1; commit", "commit",
		"-- select\rcommit --\nselect 1", "select_and_commit", "--", "/* */ select 1", "ſelect 1",
	} {
		f.Add(seed)
	}
	onePlainStatement := regexp.MustCompile(`^(?:[ \t\r\n]|--[^\r\n]*[\r\n])*([a-zA-Z]+)[ \t\r\n][^;]*[; \t\r\n]*$`)
	f.Fuzz(func(t *testing.T, sql string) {
		match := onePlainStatement.FindStringSubmatch(sql)
		want := match != nil && slices.Contains([]string{"insert", "update", "select", "delete", "with", "merge"}, strings.ToLower(match[1]))
		require.Equal(t, want, staysInTransaction(sql))
	})
}
