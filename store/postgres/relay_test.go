package postgres

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/store"
)

func firstWrite(id byte) store.Write {
	return store.Write{ID: store.ID{id}, Token: 7, Data: []byte("data"), Keep: time.Hour}
}

// holding returns a transaction that has written that ID, and has all the time to relay.
func holding(t *testing.T, db *DB, id byte) *pgxTx {
	t.Helper()
	tx, err := pgxDriver{driver: db.driver}.Begin(t.Context(), time.Minute)
	require.NoError(t, err)
	t.Cleanup(func() { tx.Rollback(context.Background()) })
	_, err = tx.Swap(t.Context(), []store.Write{firstWrite(id)})
	require.NoError(t, err)
	tx.(*pgxTx).acquired = time.Now().Add(time.Hour)
	return tx.(*pgxTx)
}

func storedIDs(t *testing.T, db *DB) []int {
	t.Helper()
	return selectOne[[]int](t, db.driver.private, "select array(select get_byte(uuid_send(id), 0) from semel_records order by 1)")
}

func TestARelayedTransactionIsOneOfItsOwn(t *testing.T) {
	t.Parallel()
	db := open(t, testenv.Postgres(t)+"&pool_max_conns=1", Options{Isolation: pgx.Serializable})
	exec(t, db, "set lock_timeout = '7s'")
	first := holding(t, db, 1)
	_, err := first.Handle().Exec(t.Context(), "select set_config('lock_timeout', '3s', true)")
	require.NoError(t, err)

	next, err := first.CommitAndBegin(t.Context(), 90*time.Second, firstWrite(2))
	require.NoError(t, err)
	require.NotNil(t, next)
	assert.Equal(t, []int{1}, storedIDs(t, db))
	assert.Equal(t, "7s serializable 90s 2", selectOne[string](t, next.Handle(), `select concat_ws(' ', current_setting('lock_timeout'),
		current_setting('transaction_isolation'), current_setting('idle_in_transaction_session_timeout'), count(*)) from semel_records`))

	_, err = first.Handle().Exec(t.Context(), "delete from semel_records")
	require.ErrorIs(t, err, pgx.ErrTxClosed)
	first.Rollback(t.Context())
	require.NoError(t, next.Intact(t.Context()))

	next.Rollback(t.Context())
	assert.Equal(t, []int{1}, storedIDs(t, db))
	assert.Zero(t, db.Pool().Stat().AcquiredConns())
}

func TestACommitStandsWhateverItsSuccessorMeets(t *testing.T) {
	t.Parallel()
	eachRoute(t, func(t *testing.T, url string) {
		db := open(t, url, Options{})
		rival := holding(t, db, 9)
		for id, successor := range []byte{0, 0, 9} { // its own key, one that is done, and a rival's
			next, err := holding(t, db, byte(id)).CommitAndBegin(t.Context(), time.Minute, firstWrite(successor))
			require.NoError(t, err)
			require.Nil(t, next)
		}
		rival.Rollback(t.Context())
		assert.Equal(t, []int{0, 1, 2}, storedIDs(t, db))
		assert.Zero(t, db.Pool().Stat().AcquiredConns())
	})
}

func TestAFailedCommitIsReportedAndBeginsNothing(t *testing.T) {
	t.Parallel()
	db := open(t, testenv.Postgres(t), Options{})
	exec(t, db, "create table once (n int unique deferrable initially deferred)")
	for statement, want := range map[string]string{
		"insert into once values (1), (1)":              "duplicate key",
		"select 1 / 0":                                  "a statement failed",
		"select pg_terminate_backend(pg_backend_pid())": "may or may not have landed",
	} {
		tx := holding(t, db, 1)
		_, _ = tx.Handle().Exec(t.Context(), statement)
		next, err := tx.CommitAndBegin(t.Context(), time.Minute, firstWrite(2))
		require.ErrorContains(t, err, want)
		require.Nil(t, next)
	}
	assert.Empty(t, storedIDs(t, db))
}

func TestThePoolKeepsItsPart(t *testing.T) {
	t.Parallel()
	url := testenv.Postgres(t)
	config, err := pgxpool.ParseConfig(url)
	require.NoError(t, err)
	config.PrepareConn = func(context.Context, *pgx.Conn) (bool, error) { return true, nil }
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	hooked, err := New(t.Context(), pool, Options{Store: quiet})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, hooked.Close()) })

	assert.False(t, hooked.Relays())

	db := open(t, url, Options{})
	assert.True(t, db.Relays())
	old := holding(t, db, 1)
	old.acquired = time.Now().Add(-2 * longestRelay)
	next, err := old.CommitAndBegin(t.Context(), time.Minute, firstWrite(2))
	require.NoError(t, err)
	require.Nil(t, next)
	assert.Equal(t, []int{1}, storedIDs(t, db))
}

func TestACommitIsConfirmedWhenItLetsInALockOnTheTable(t *testing.T) {
	t.Parallel()
	db := open(t, testenv.Postgres(t), Options{})
	first := holding(t, db, 1)
	locker, err := db.Pool().Begin(t.Context())
	require.NoError(t, err)
	defer locker.Rollback(t.Context()) //nolint:errcheck // it only holds the lock
	locked := make(chan error)
	go func() {
		_, err := locker.Exec(t.Context(), "lock table semel_records in share mode")
		locked <- err
	}()
	require.Eventually(t, func() bool {
		return selectOne[bool](t, db.Pool(), "select cardinality(pg_blocking_pids($1)) > 0", locker.Conn().PgConn().PID())
	}, time.Minute, time.Millisecond)

	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	next, err := first.CommitAndBegin(ctx, time.Minute, firstWrite(2))
	assert.NoError(t, err)
	assert.Nil(t, next)
	require.NoError(t, <-locked)
	assert.Equal(t, []int{1}, storedIDs(t, db))
}

func TestCallersThatQueueForAPoolEachCommitOnce(t *testing.T) {
	t.Parallel()
	const callers, keys = 12, 240
	db := open(t, testenv.Postgres(t)+"&pool_max_conns=3", Options{})
	exec(t, db, "create table ledger (key int)")
	var running sync.WaitGroup
	for caller := range callers {
		running.Go(func() {
			// Three callers have each key, and the first of them fails after its write.
			for key := caller / 3; key < keys; key += callers / 3 {
				var result store.Result[int]
				for err := store.ErrBusy; errors.Is(err, store.ErrBusy); {
					result, err = store.DoTx(t.Context(), db, store.Call{Key: fmt.Sprint(key)}, func(ctx context.Context, tx pgx.Tx) (int, error) {
						if _, err := tx.Exec(ctx, "insert into ledger values ($1)", key); err != nil || caller%3 > 0 {
							return key, err
						}
						return key, io.EOF
					})
					assert.True(t, err == nil || errors.Is(err, io.EOF) || errors.Is(err, store.ErrBusy), err)
				}
				assert.Equal(t, key, result.Value)
			}
		})
	}
	running.Wait()
	assert.Equal(t, []int{keys, keys}, selectOne[[]int](t, db.Pool(), "select array[count(*), count(distinct key)] from ledger"))
}
