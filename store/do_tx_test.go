package store_test

import (
	"context"
	"errors"
	"io"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/postgres"
)

// A doLedger is a store with a table beside it.
type doLedger struct {
	*postgres.DB
	pool *pgxpool.Pool
}

func newDoLedger(t *testing.T, opts ...postgres.Options) doLedger {
	t.Helper()
	pool, err := pgxpool.New(t.Context(), testenv.Postgres(t))
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	_, err = pool.Exec(t.Context(), "create table ledger (seq bigserial)")
	require.NoError(t, err)
	db, err := postgres.New(t.Context(), pool, opts...)
	require.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	return doLedger{db, pool}
}

func (l doLedger) rows(t *testing.T) []int64 {
	t.Helper()
	rows, _ := l.pool.Query(t.Context(), "select seq from ledger order by seq")
	seqs, err := pgx.CollectRows(rows, pgx.RowTo[int64])
	require.NoError(t, err)
	return seqs
}

func doInsert(ctx context.Context, tx pgx.Tx) (seq int64, err error) {
	err = tx.QueryRow(ctx, "insert into ledger default values returning seq").Scan(&seq)
	return seq, err
}

// doInsertThen is work that writes a row and then does something more.
func doInsertThen(more func(context.Context, pgx.Tx) error) func(context.Context, pgx.Tx) (int64, error) {
	return func(ctx context.Context, tx pgx.Tx) (int64, error) {
		seq, err := doInsert(ctx, tx)
		if err != nil {
			return 0, err
		}
		return seq, more(ctx, tx)
	}
}

func TestDoTxKeepsOnlyTheAttemptThatSucceeds(t *testing.T) {
	t.Parallel()
	db, ctx := newDoLedger(t), t.Context()
	_, err := store.DoTx(ctx, db, doCall, doInsertThen(func(context.Context, pgx.Tx) error { return io.EOF }))
	assert.Same(t, io.EOF, err)
	assert.Panics(t, func() {
		_, _ = store.DoTx(ctx, db, doCall, doInsertThen(func(context.Context, pgx.Tx) error { panic("oops") }))
	})
	for _, statement := range []string{"select 1/0", "rollback"} {
		_, err = store.DoTx(ctx, db, doCall, doInsertThen(func(ctx context.Context, tx pgx.Tx) error {
			_, _ = tx.Exec(ctx, statement)
			return nil
		}))
		assert.ErrorIs(t, err, store.ErrTxSpoiled, statement)
	}

	first, err := store.DoTx(ctx, db, doCall, doInsert)
	require.NoError(t, err)
	assert.Equal(t, store.Result[int64]{Value: 5}, first)
	underLease, err := doReturn[int64](t, db.Core(), doCall, 0)
	require.NoError(t, err)
	assert.Equal(t, first.Value, underLease.Value)

	other := doCall
	other.Payload = nil
	_, err = store.DoTx(ctx, db, other, doInsert)
	assert.ErrorIs(t, err, store.ErrMismatch)
	assert.Equal(t, []int64{5}, db.rows(t))
}

func TestDoTxRunsOneOfManyCopies(t *testing.T) {
	t.Parallel()
	for _, level := range []pgx.TxIsoLevel{pgx.ReadCommitted, pgx.RepeatableRead, pgx.Serializable} {
		db := newDoLedger(t, postgres.Options{Isolation: level})
		var runs, replays atomic.Int32
		var copies sync.WaitGroup
		for range 8 {
			copies.Go(func() {
				result, err := store.Result[int64]{}, store.ErrBusy
				for errors.Is(err, store.ErrBusy) {
					result, err = store.DoTx(t.Context(), db, doCall, doInsertThen(func(context.Context, pgx.Tx) error {
						runs.Add(1)
						time.Sleep(20 * time.Millisecond) // The others pile up behind the key.
						return nil
					}))
				}
				if assert.NoError(t, err, level) && assert.EqualValues(t, 1, result.Value) && result.Replayed {
					replays.Add(1)
				}
			})
		}
		copies.Wait()
		assert.EqualValues(t, 1, runs.Load(), level)
		assert.EqualValues(t, 7, replays.Load(), level)
	}
}

func TestDoTxStartsOverAfterTheDatabasesTrouble(t *testing.T) {
	t.Parallel()
	db := newDoLedger(t)
	troubles := []string{"do $$ begin raise deadlock_detected; end $$", "select pg_terminate_backend(pg_backend_pid())", "select 1"}
	result, err := store.DoTx(t.Context(), db, doCall, doInsertThen(func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Exec(ctx, troubles[0])
		troubles = troubles[1:]
		return err
	}))
	require.NoError(t, err)
	assert.Equal(t, store.Result[int64]{Value: 3}, result)
	assert.Equal(t, []int64{3}, db.rows(t))
}

func TestDoTxSettlesACommitWhoseReplyIsLost(t *testing.T) {
	t.Parallel()
	direct := newDoLedger(t)
	config := direct.pool.Config().ConnConfig
	proxy := testenv.Proxy(t, net.JoinHostPort(config.Host, strconv.Itoa(int(config.Port))))
	db, err := postgres.Open(t.Context(), proxy.Via(config.ConnString()))
	require.NoError(t, err)
	defer db.Close()

	// A connection's first commit takes an extra round trip, to prepare the statement.
	_, err = store.DoTx(t.Context(), db, store.Call{Key: "first"}, func(context.Context, pgx.Tx) (int, error) { return 0, nil })
	require.NoError(t, err)

	var watcher sync.WaitGroup
	defer watcher.Wait()
	result, err := store.DoTx(t.Context(), db, doCall, func(ctx context.Context, tx pgx.Tx) (struct{}, error) {
		seq, err := doInsert(ctx, tx)
		require.EqualValues(t, 1, seq, "the work ran again")
		proxy.DropReplies()
		watcher.Go(func() {
			defer proxy.Restore()
			assert.Eventually(t, func() bool { return len(direct.rows(t)) > 0 }, time.Minute, 5*time.Millisecond)
		})
		return struct{}{}, err
	})
	require.NoError(t, err)
	assert.True(t, result.Replayed)
	assert.Equal(t, []int64{1}, direct.rows(t))
}

func TestDoTxCommitsWorkWhoseResultIsTooLarge(t *testing.T) {
	t.Parallel()
	db := newDoLedger(t)
	for _, replayed := range []bool{false, true} {
		result, err := store.DoTx(t.Context(), db, doCall, func(ctx context.Context, tx pgx.Tx) ([]byte, error) {
			_, err := doInsert(ctx, tx)
			return make([]byte, store.MaxResultSize), err
		})
		require.ErrorIs(t, err, store.ErrResultTooLarge)
		assert.Equal(t, replayed, result.Replayed)
	}
	assert.Equal(t, []int64{1}, db.rows(t))
}

func TestDoInTxStandsOrFallsWithTheCaller(t *testing.T) {
	t.Parallel()
	db, ctx := newDoLedger(t), t.Context()
	err := pgx.BeginFunc(ctx, db.pool, func(tx pgx.Tx) error {
		_, err := store.DoInTx(ctx, db, tx, doCall, doInsert)
		require.NoError(t, err)
		return io.EOF
	})
	require.ErrorIs(t, err, io.EOF)

	require.NoError(t, pgx.BeginFunc(ctx, db.pool, func(tx pgx.Tx) error {
		_, err := doInsert(ctx, tx)
		require.NoError(t, err)
		_, err = store.DoInTx(ctx, db, tx, doCall, doInsertThen(func(ctx context.Context, tx pgx.Tx) error {
			_, err := tx.Exec(ctx, "select 1/0")
			return err
		}))
		require.ErrorContains(t, err, "division by zero")
		for _, replayed := range []bool{false, true} {
			result, err := store.DoInTx(ctx, db, tx, doCall, doInsert)
			require.NoError(t, err)
			assert.EqualValues(t, 4, result.Value)
			assert.Equal(t, replayed, result.Replayed)
		}
		return nil
	}))
	assert.Equal(t, []int64{2, 4}, db.rows(t))
}
