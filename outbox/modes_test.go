package outbox_test

import (
	"context"
	"database/sql"
	"errors"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/brokers/watermill"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/testing/membroker"
	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/outbox"
	"github.com/semel-go/semel/retry"
	"github.com/semel-go/semel/store"
)

func TestAddWorksInEveryKindOfHandler(t *testing.T) {
	t.Parallel()
	t.Run("pgx", func(t *testing.T) {
		t.Parallel()
		testEveryHandler[pgx.Tx](t, openPostgres(t, testenv.Postgres(t)))
	})
	t.Run("database/sql", func(t *testing.T) {
		t.Parallel()
		url := testenv.Postgres(t)
		db, err := openPostgres(t, url).SQL(t.Context(), openPool(t, "postgres", url))
		require.NoError(t, err)
		testEveryHandler(t, db)
	})
	t.Run("sqlite", func(t *testing.T) {
		t.Parallel()
		testEveryHandler[*sql.Tx](t, openSQLite(t, filepath.Join(t.TempDir(), "shop.db")))
	})
}

// testEveryHandler delivers each message twice, to handlers that fail once after they have added an event.
func testEveryHandler[T any](t *testing.T, db store.TxBackend[T]) {
	bodies := []string{"a1", "b1", "a2", "a3", "b2"}
	var failed sync.Map
	var box *outbox.Outbox[T]
	add := func(ctx context.Context, tx T, body string) error {
		if err := box.Add(ctx, tx, event(body)); err != nil {
			return err
		}
		if _, again := failed.LoadOrStore(body, true); !again && body == "a2" {
			return errors.New("try again")
		}
		return nil
	}
	one := func(ctx context.Context, tx T, m *consumer.Message) error { return add(ctx, tx, m.Key) }
	consume := func(batch int, handler consumer.Handler) func(name string) {
		return func(name string) {
			source := membroker.New()
			for _, body := range append(bodies, bodies...) {
				source.Publish(consumer.Message{RecordKey: []byte(body[:1]), Headers: consumer.Headers{{Name: outbox.KeyHeader, Value: body}}})
			}
			config := consumer.Config{
				Name: name, Batch: batch, Retry: retry.Policy{Initial: time.Millisecond}, OrderBy: consumer.ByPartition,
			}
			defer background(t, func(ctx context.Context) error { return consumer.Run(ctx, config, source, handler) })()
			require.NoError(t, source.Wait(t.Context()))
		}
	}

	for name, deliver := range map[string]func(name string){
		"tx":     consume(0, consumer.Tx(db, one)),
		"shared": consume(64, consumer.Tx(db, one)),
		"batch": consume(0, consumer.TxBatch(db, func(ctx context.Context, tx T, batch []*consumer.Message) (err error) {
			for _, m := range batch {
				err = errors.Join(err, one(ctx, tx, m))
			}
			return err
		})),
		"lease_tx": consume(0, consumer.LeaseTx(db,
			func(_ context.Context, m *consumer.Message) (string, error) { return m.Key, nil },
			func(ctx context.Context, tx T, _ *consumer.Message, result string) error { return add(ctx, tx, result) })),
		"middleware": func(name string) {
			handle := watermill.TxMiddleware(db, watermill.Config{Name: name})(func(msg *message.Message) ([]*message.Message, error) {
				tx, _ := watermill.TxFrom[T](msg.Context())
				return nil, add(msg.Context(), tx, msg.UUID)
			})
			for _, body := range append(bodies, bodies...) {
				if _, err := handle(message.NewMessage(body, nil)); err != nil {
					_, err = handle(message.NewMessage(body, nil))
					require.NoError(t, err)
				}
			}
		},
	} {
		failed.Clear()
		box = newOutbox(t, db, outbox.Options{Table: name})
		deliver(name)
		b := &broker{}
		stop := relay(t, box.Table, b)
		(&instance{Table: box.Table, t: t}).awaitBacklog(0)
		stop()
		assert.Equal(t, byKey(events(bodies...)), byKey(b.events()), name)
	}
}
