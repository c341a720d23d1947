package outbox_test

import (
	"context"
	"encoding/binary"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/store/postgres"
)

// A countingConn counts the statements that are sent to PostgreSQL, BEGIN and COMMIT included.
type countingConn struct {
	net.Conn
	statements *atomic.Int64
}

// Write gets whole messages: a type, and a length that counts itself.
func (c countingConn) Write(data []byte) (int, error) {
	for rest := data; len(rest) >= 5; rest = rest[min(len(rest), 1+int(binary.BigEndian.Uint32(rest[1:]))):] {
		if rest[0] == 'E' || rest[0] == 'Q' {
			c.statements.Add(1)
		}
	}
	return c.Conn.Write(data)
}

// A slow machine can only lower the rate.
func TestAnIdleRelayMakesAtMostTwentyQueriesASecond(t *testing.T) {
	t.Parallel()
	for name, database := range map[string]func(testing.TB) string{"direct": testenv.Postgres, "pgbouncer": testenv.PgBouncer} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url, statements := database(t), new(atomic.Int64)
			config, err := pgxpool.ParseConfig(url + "&default_query_exec_mode=cache_describe")
			require.NoError(t, err)
			config.ConnConfig.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
				conn, err := new(net.Dialer).DialContext(ctx, network, address)
				return countingConn{conn, statements}, err
			}
			pool, err := pgxpool.NewWithConfig(t.Context(), config)
			require.NoError(t, err)
			t.Cleanup(pool.Close)
			db, err := postgres.New(t.Context(), pool, postgres.Options{Store: quiet})
			require.NoError(t, err)
			t.Cleanup(func() { assert.NoError(t, db.Close()) })

			relay(t, newOutbox(t, db).Table, &broker{})
			other := onPgx(t, url)
			other.commit(event("a1"))
			other.awaitBacklog(0)
			eventually(t, "the relay has slowed down", func() bool {
				start, before := time.Now(), statements.Load()
				time.Sleep(time.Second)
				rate := float64(statements.Load()-before) / time.Since(start).Seconds()
				t.Logf("%.1f statements a second", rate)
				return 0 < rate && rate <= 20
			})
		})
	}
}
