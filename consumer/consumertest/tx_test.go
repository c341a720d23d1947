package consumertest_test

import (
	"context"
	"database/sql"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/consumer/consumertest"
	"github.com/semel-go/semel/retry"
	"github.com/semel-go/semel/store/sqlite"
)

func book(ctx context.Context, tx *sql.Tx, m *consumer.Message) error {
	_, err := tx.ExecContext(ctx, "insert into ledger (ref) values (?)", m.Key)
	return err
}

func bookAll(ctx context.Context, tx *sql.Tx, batch []*consumer.Message) error {
	for _, m := range batch {
		if err := book(ctx, tx, m); err != nil {
			return err
		}
	}
	return nil
}

func openLedger(t *testing.T) *sqlite.DB {
	t.Helper()
	db, err := sqlite.Open(t.Context(), filepath.Join(t.TempDir(), "test.db"))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	_, err = db.Pool().ExecContext(t.Context(), "create table ledger (ref text check (ref <> 'bad'))")
	require.NoError(t, err)
	return db
}

func refs(t *testing.T, db *sqlite.DB) (all string) {
	t.Helper()
	require.NoError(t, db.Pool().QueryRowContext(t.Context(), "select group_concat(ref) from ledger").Scan(&all))
	return all
}

func TestCrashBooksOnce(t *testing.T) {
	db := openLedger(t)
	h := consumertest.Tx(consumer.Config{Name: "billing"}, db, book)

	report, err := h.Crash(t.Context(), consumertest.Message("p1", `{"cents":100}`))
	require.NoError(t, err)
	assert.Len(t, report.Runs, 2)
	assert.Equal(t, "p1", refs(t, db))
}

func TestTransactionsBookOnceInEveryScenario(t *testing.T) {
	config := consumer.Config{Retry: retry.Policy{Attempts: 3}}
	for name, harness := range map[string]func(*sqlite.DB) *consumertest.Harness{
		"Tx":      func(db *sqlite.DB) *consumertest.Harness { return consumertest.Tx(config, db, book) },
		"TxBatch": func(db *sqlite.DB) *consumertest.Harness { return consumertest.TxBatch(config, db, bookAll) },
	} {
		t.Run(name, func(t *testing.T) {
			db := openLedger(t)
			h, m := harness(db), func(key string) consumer.Message { return consumertest.Message(key, "{}") }

			report, err := h.Deliver(t.Context(), m("a"), m("bad"), m("a"), m("b"))
			require.NoError(t, err)
			assert.Equal(t, 1, report.Duplicates)
			require.Len(t, report.Letters, 1)
			assert.Equal(t, "bad", report.Letters[0].Message.Key)

			report, err = h.Race(t.Context(), m("raced"))
			require.NoError(t, err)
			assert.Len(t, report.Runs, 1)
			report, err = h.Fail(t.Context(), m("failed"), 2)
			require.NoError(t, err)
			assert.Len(t, report.Runs, 3)
			report, err = h.Crash(t.Context(), m("crashed"))
			require.NoError(t, err)
			assert.Len(t, report.Runs, 2)

			assert.Equal(t, "a,b,raced,failed,crashed", refs(t, db))
		})
	}
}
