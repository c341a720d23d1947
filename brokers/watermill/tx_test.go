package watermill_test

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/brokers/watermill"
	"github.com/semel-go/semel/brokers/watermill/internal/routertest"
	"github.com/semel-go/semel/internal/testenv"
	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/postgres"
)

func openPostgres(t *testing.T, url string) *postgres.DB {
	db, err := postgres.Open(t.Context(), url, postgres.Options{Store: quiet})
	require.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	return db
}

func execute(msg *message.Message, statement string, arguments ...any) error {
	tx, _ := watermill.TxFrom[pgx.Tx](msg.Context())
	_, err := tx.Exec(msg.Context(), statement, arguments...)
	return err
}

// booking is a handler that writes a row and then calls more.
func booking(more message.HandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) {
		if err := execute(msg, routertest.Book, msg.UUID); err != nil {
			return nil, err
		}
		return more(msg)
	}
}

func TestOnlyTheAttemptThatSucceedsLeavesARow(t *testing.T) {
	t.Parallel()
	ledger := routertest.NewLedger(t)
	guard, retry := watermill.TxMiddleware(openPostgres(t, ledger.URL), billing), middleware.Retry{MaxRetries: 5}.Middleware
	for name, stack := range map[string][]message.HandlerMiddleware{"nacked": {guard}, "outside": {retry, guard}, "inside": {guard, retry}} {
		r := newRig(t, booking((&counter{failures: 2}).handle), stack...)
		r.send(payment(name))
		r.send(payment(name))
		if name == "inside" {
			assert.ErrorContains(t, routertest.Next(t, r.results), "add Retry before")
		}
	}
	assert.ElementsMatch(t, []string{"nacked", "outside", "inside"}, ledger.Refs(t))
}

func TestAHandlerMayAskForItsTransactionTwice(t *testing.T) {
	t.Parallel()
	ledger := routertest.NewLedger(t)
	guarded := watermill.TxMiddleware(openPostgres(t, ledger.URL), billing)(booking(booking(new(counter).handle)))
	mustHandle(t, middleware.Retry{}.Middleware(guarded), payment("p1"))
	assert.Equal(t, []string{"p1", "p1"}, ledger.Refs(t))
}

func TestAPoisonedMessagesWritesAreUndone(t *testing.T) {
	t.Parallel()
	ledger, letters := routertest.NewLedger(t), newOutbox()
	r := newRig(t, booking((&counter{failures: 1}).handle), watermill.TxMiddleware(openPostgres(t, ledger.URL), billing), poisonQueue(t, letters))
	r.send(payment("p1"))
	assert.Empty(t, ledger.Refs(t))
	r.send(routertest.Next(t, letters.sent))
	assert.Equal(t, []string{"p1"}, ledger.Refs(t))
}

func TestAnAckWaitsForTheCommit(t *testing.T) {
	t.Parallel()
	ledger := routertest.NewLedger(t)
	handle := watermill.TxMiddleware(openPostgres(t, ledger.URL), billing)(booking(func(msg *message.Message) ([]*message.Message, error) {
		if msg.UUID == "nacked" {
			msg.Nack()
		}
		msg.Ack()
		if msg.UUID == "spoiled" {
			_ = execute(msg, "select 1/0")
		}
		return nil, nil
	}))
	spoiled, nacked, paid := payment("spoiled"), payment("nacked"), payment("paid")
	_, err := handle(spoiled)
	assert.ErrorIs(t, err, store.ErrTxSpoiled)
	assert.True(t, watermill.ShouldPoison(err))
	assert.True(t, spoiled.Nack(), "it was acked")

	mustHandle(t, handle, nacked)
	assert.False(t, nacked.Ack(), "it wasn't nacked")
	mustHandle(t, handle, paid)
	assert.False(t, paid.Nack(), "it wasn't acked")
	assert.Equal(t, []string{"paid"}, ledger.Refs(t))
}

func TestADatabaseOutageFailsNoMessage(t *testing.T) {
	t.Parallel()
	ledger := routertest.NewLedger(t)
	config := ledger.Pool.Config().ConnConfig
	proxy := testenv.Proxy(t, net.JoinHostPort(config.Host, strconv.Itoa(int(config.Port))))
	var runs atomic.Int32
	restored := make(chan struct{})
	handle := watermill.TxMiddleware(openPostgres(t, proxy.Via(ledger.URL)), billing)(booking(func(msg *message.Message) ([]*message.Message, error) {
		if runs.Add(1) == 1 {
			proxy.Cut()
			// Long enough for DoTx to give up.
			time.AfterFunc(3*time.Second, func() { proxy.Restore(); close(restored) })
		}
		return nil, execute(msg, "select 1")
	}))
	_, err := handle(payment("p1"))
	<-restored
	require.NoError(t, err)
	assert.Equal(t, []string{"p1"}, ledger.Refs(t))
}

func TestManyMessagesLeaveHandlersAConnection(t *testing.T) {
	t.Parallel()
	ledger := routertest.NewLedger(t)
	db, err := postgres.New(t.Context(), ledger.Pool)
	require.NoError(t, err)
	defer db.Close()
	ctx, cancel := context.WithTimeout(t.Context(), routertest.Patience)
	defer cancel()
	handle := watermill.TxMiddleware(db, billing)(booking(func(msg *message.Message) ([]*message.Message, error) {
		return nil, ledger.Pool.Ping(msg.Context())
	}))

	var deliveries sync.WaitGroup
	for i := range 64 {
		deliveries.Go(func() {
			_, err := handle(message.NewMessageWithContext(ctx, fmt.Sprint("p", i/2), nil))
			assert.NoError(t, err)
		})
	}
	deliveries.Wait()
	assert.Len(t, ledger.Refs(t), 32)
}
