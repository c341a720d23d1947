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
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/brokers/watermill"
	"github.com/semel-go/semel/brokers/watermill/internal/routertest"
	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/postgres"
)

// A ledger is a fresh database with a table that has no unique constraint.
type ledger struct {
	url  string
	pool *pgxpool.Pool
}

func newLedger(t *testing.T) (l ledger) {
	var err error
	l.url = testenv.Postgres(t)
	l.pool, err = pgxpool.New(t.Context(), l.url)
	require.NoError(t, err)
	t.Cleanup(l.pool.Close)
	_, err = l.pool.Exec(t.Context(), "create table ledger (ref text)")
	require.NoError(t, err)
	return l
}

func (l ledger) refs(t *testing.T) (refs []string) {
	require.NoError(t, l.pool.QueryRow(t.Context(), "select array(table ledger)").Scan(&refs))
	return refs
}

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
		if err := execute(msg, "insert into ledger values ($1)", msg.UUID); err != nil {
			return nil, err
		}
		return more(msg)
	}
}

func TestOnlyTheAttemptThatSucceedsLeavesARow(t *testing.T) {
	t.Parallel()
	ledger := newLedger(t)
	guard, retry := watermill.TxMiddleware(openPostgres(t, ledger.url), billing), middleware.Retry{MaxRetries: 5}.Middleware
	for name, stack := range map[string][]message.HandlerMiddleware{"nacked": {guard}, "outside": {retry, guard}, "inside": {guard, retry}} {
		r := newRig(t, booking((&counter{failures: 2}).handle), stack...)
		r.send(payment(name))
		r.send(payment(name))
		if name == "inside" {
			assert.ErrorContains(t, routertest.Next(t, r.results), "add Retry before")
		}
	}
	assert.ElementsMatch(t, []string{"nacked", "outside", "inside"}, ledger.refs(t))
}

func TestAHandlerMayAskForItsTransactionTwice(t *testing.T) {
	t.Parallel()
	ledger := newLedger(t)
	guarded := watermill.TxMiddleware(openPostgres(t, ledger.url), billing)(booking(booking(new(counter).handle)))
	mustHandle(t, middleware.Retry{}.Middleware(guarded), payment("p1"))
	assert.Equal(t, []string{"p1", "p1"}, ledger.refs(t))
}

func TestAPoisonedMessagesWritesAreUndone(t *testing.T) {
	t.Parallel()
	ledger, letters := newLedger(t), newOutbox()
	r := newRig(t, booking((&counter{failures: 1}).handle), watermill.TxMiddleware(openPostgres(t, ledger.url), billing), poisonQueue(t, letters))
	r.send(payment("p1"))
	assert.Empty(t, ledger.refs(t))
	r.send(routertest.Next(t, letters.sent))
	assert.Equal(t, []string{"p1"}, ledger.refs(t))
}

func TestAnAckWaitsForTheCommit(t *testing.T) {
	t.Parallel()
	ledger := newLedger(t)
	handle := watermill.TxMiddleware(openPostgres(t, ledger.url), billing)(booking(func(msg *message.Message) ([]*message.Message, error) {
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
	assert.Equal(t, []string{"paid"}, ledger.refs(t))
}

func TestADatabaseOutageFailsNoMessage(t *testing.T) {
	t.Parallel()
	ledger := newLedger(t)
	config := ledger.pool.Config().ConnConfig
	proxy := testenv.Proxy(t, net.JoinHostPort(config.Host, strconv.Itoa(int(config.Port))))
	var runs atomic.Int32
	restored := make(chan struct{})
	handle := watermill.TxMiddleware(openPostgres(t, proxy.Via(ledger.url)), billing)(booking(func(msg *message.Message) ([]*message.Message, error) {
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
	assert.Equal(t, []string{"p1"}, ledger.refs(t))
}

func TestManyMessagesLeaveHandlersAConnection(t *testing.T) {
	t.Parallel()
	ledger := newLedger(t)
	db, err := postgres.New(t.Context(), ledger.pool)
	require.NoError(t, err)
	defer db.Close()
	ctx, cancel := context.WithTimeout(t.Context(), routertest.Patience)
	defer cancel()
	handle := watermill.TxMiddleware(db, billing)(booking(func(msg *message.Message) ([]*message.Message, error) {
		return nil, ledger.pool.Ping(msg.Context())
	}))

	var deliveries sync.WaitGroup
	for i := range 64 {
		deliveries.Go(func() {
			_, err := handle(message.NewMessageWithContext(ctx, fmt.Sprint("p", i/2), nil))
			assert.NoError(t, err)
		})
	}
	deliveries.Wait()
	assert.Len(t, ledger.refs(t), 32)
}
