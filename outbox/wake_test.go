package outbox_test

import (
	"context"
	"database/sql"
	"errors"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/store"
)

// These run in virtual time, which stands still while anything works.

func TestACommitBySemelWakesTheRelayAtOnce(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		db := openSQLite(t, filepath.Join(t.TempDir(), "shop.db"))
		box, b := newOutbox(t, db), &broker{}
		relay(t, box.Table, b)
		time.Sleep(3 * time.Second)
		_, err := store.DoTx(t.Context(), db, store.Call{Scope: store.Scope{Name: "shop"}, Key: "order-1"},
			func(ctx context.Context, tx *sql.Tx) (string, error) {
				defer time.Sleep(time.Second) // The quick polls that follow an Add are over by then.
				return "", box.Add(ctx, tx, event("a1"))
			})
		require.NoError(t, err)
		time.Sleep(2 * time.Millisecond)
		assert.Len(t, b.events(), 1)
	})
}

func TestAPlainTransactionIsFoundSoonerInTheRelaysOwnProcess(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		in, b := onSQLite(t), &broker{}
		in.relay(b)
		time.Sleep(3 * time.Second)
		tx := in.begin()
		require.NoError(t, tx.add(event("a1")))
		time.Sleep(3 * time.Millisecond)
		require.NoError(t, tx.commit())
		time.Sleep(3 * time.Millisecond)
		assert.Len(t, b.events(), 1)

		time.Sleep(3 * time.Second)
		tx = in.another().begin()
		require.NoError(t, errors.Join(tx.add(event("a2")), tx.commit()))
		time.Sleep(101 * time.Millisecond)
		assert.Len(t, b.events(), 2)
	})
}
