package orms

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync/atomic"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	gormpostgres "gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/testing/membroker"
	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/retry"
	"github.com/semel-go/semel/store/postgres"
)

func TestEachLibraryWritesInTheMessagesTransaction(t *testing.T) {
	url := testenv.Postgres(t)
	db, err := postgres.Open(t.Context(), url)
	require.NoError(t, err)
	defer db.Close()
	sqlxDB := sqlx.MustOpen("pgx", url)
	defer sqlxDB.Close()
	txs, err := db.SQL(t.Context(), sqlxDB.DB)
	require.NoError(t, err)
	gormDB, err := gorm.Open(gormpostgres.New(gormpostgres.Config{Conn: sqlxDB.DB}))
	require.NoError(t, err)
	schema, err := os.ReadFile("ledger/schema.sql")
	require.NoError(t, err)
	sqlxDB.MustExec(string(schema))

	var runs atomic.Int64
	failThird := func(balance int64) error {
		assert.Positive(t, balance, "a handler sees its own write")
		if runs.Add(1) == 3 {
			return errors.New("declined after the write")
		}
		return nil
	}
	for name, handler := range map[string]consumer.Handler{
		"sqlx": onSQLX(txs, sqlxDB, failThird), "GORM": onGORM(txs, gormDB, failThird), "sqlc": onSQLC(db, failThird),
	} {
		for _, batch := range []int{1, 16} {
			t.Run(fmt.Sprint(name, " in batches of ", batch), func(t *testing.T) {
				runs.Store(0)
				sqlxDB.MustExec("delete from entries")
				broker := membroker.New()
				for i := range 20 {
					broker.Publish(consumer.Message{Body: fmt.Appendf(nil, `{"ref":"r%d","cents":100}`, i%10)})
				}
				ctx, stop := context.WithTimeout(t.Context(), time.Minute)
				go func() { assert.NoError(t, broker.Wait(ctx)); stop() }()
				require.NoError(t, consumer.Run(ctx, consumer.Config{
					Name: t.Name(), Key: consumer.Field("ref"), Batch: batch,
					Retry: retry.Policy{Initial: time.Millisecond}, Logger: slog.New(slog.DiscardHandler),
				}, broker, handler))

				var rows, refs int
				require.NoError(t, sqlxDB.QueryRow("select count(*), count(distinct ref) from entries").Scan(&rows, &refs))
				assert.Equal(t, []int{10, 10}, []int{rows, refs})
				assert.Greater(t, runs.Load(), int64(10))
				assert.Empty(t, broker.Letters())
			})
		}
	}
}
