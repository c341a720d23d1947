package sqlite

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/store"
)

func TestDeferringForeignKeysNeedsATransactionOfItsOwn(t *testing.T) {
	t.Parallel()
	db := open(t, newPath(t), Options{})
	for shared, want := range map[bool]error{false: nil, true: store.ErrTxNotShareable} {
		tx, err := db.driver.Begin(t.Context(), time.Minute)
		require.NoError(t, err)
		if shared {
			tx.(store.SharedTx).Share()
		}
		require.NoError(t, tx.Intact(t.Context()))
		_, err = tx.Handle().ExecContext(t.Context(), "PRAGMA defer_foreign_keys = on")
		require.NoError(t, err)
		require.ErrorIs(t, tx.Intact(t.Context()), want)
		tx.Rollback(t.Context())
	}
}

func TestAPragmaLeftOnAConnectionWeakensNoCommit(t *testing.T) {
	t.Parallel()
	db := open(t, newPath(t), Options{})
	db.Pool().SetMaxOpenConns(1)
	_, err := db.Pool().ExecContext(t.Context(), "pragma synchronous = off")
	require.NoError(t, err)
	result, err := store.DoTx(t.Context(), db, store.Call{Key: "k"}, func(ctx context.Context, tx *sql.Tx) (level int, err error) {
		err = tx.QueryRowContext(ctx, "pragma synchronous").Scan(&level)
		return level, err
	})
	require.NoError(t, err)
	require.Equal(t, synchronousFull, result.Value)
}
