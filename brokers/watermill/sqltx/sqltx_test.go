package sqltx_test

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	wm "github.com/ThreeDotsLabs/watermill"
	wmsql "github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/semel-go/semel/brokers/watermill"
	"github.com/semel-go/semel/brokers/watermill/internal/routertest"
	"github.com/semel-go/semel/brokers/watermill/sqltx"
	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/memory"
	"github.com/semel-go/semel/store/postgres"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var billing = watermill.Config{Name: "billing"}

// A rig is a topic and a store in one database.
type rig struct {
	pool        *pgxpool.Pool
	t           *testing.T
	db          *postgres.DB
	beginner    wmsql.Beginner
	middlewares []message.HandlerMiddleware
	ackDeadline time.Duration // none by default, so nothing can rely on it
	results     routertest.Results
	decorated   bool
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	pool, err := pgxpool.New(t.Context(), testenv.Postgres(t))
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	db, err := postgres.New(t.Context(), pool, postgres.Options{Store: store.Options{Logger: slog.New(slog.DiscardHandler)}})
	require.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	_, err = pool.Exec(t.Context(), "create table ledger (seq bigserial, ref text)")
	require.NoError(t, err)
	return &rig{
		pool: pool, t: t, db: db, results: routertest.NewResults(),
		beginner:    sqltx.Guard(wmsql.BeginnerFromPgx(pool)),
		middlewares: []message.HandlerMiddleware{sqltx.Middleware(db, billing)},
	}
}

// everyRow reads a topic without waiting for the older transactions of the whole
// server to end, which other tests keep open.
type everyRow struct{ wmsql.DefaultPostgreSQLSchema }

func (s everyRow) SelectQuery(params wmsql.SelectQueryParams) (wmsql.Query, error) {
	query, err := s.DefaultPostgreSQLSchema.SelectQuery(params)
	query.Query = strings.Replace(query.Query, "transaction_id < pg_snapshot_xmin(pg_current_snapshot())", "true", 1)
	return query, err
}

func (r *rig) publish(uuids ...string) {
	publisher, err := wmsql.NewPublisher(wmsql.BeginnerFromPgx(r.pool),
		wmsql.PublisherConfig{SchemaAdapter: everyRow{}, AutoInitializeSchema: true}, wm.NopLogger{})
	require.NoError(r.t, err)
	defer publisher.Close()
	for _, uuid := range uuids {
		require.NoError(r.t, publisher.Publish("payments", message.NewMessage(uuid, []byte("{}"))))
	}
}

// run starts a handler that books each message as it would without semel, and then calls more.
func (r *rig) run(more func(*message.Message) error) *message.Router {
	const soon = 5 * time.Millisecond
	var subscriber message.Subscriber
	subscriber, err := wmsql.NewSubscriber(r.beginner, wmsql.SubscriberConfig{
		SchemaAdapter: everyRow{}, OffsetsAdapter: wmsql.DefaultPostgreSQLOffsetsAdapter{}, InitializeSchema: true,
		AckDeadline: &r.ackDeadline, PollInterval: 4 * soon, ResendInterval: soon, RetryInterval: soon,
	}, wm.NopLogger{})
	require.NoError(r.t, err)
	if r.decorated {
		subscriber, err = message.MessageTransformSubscriberDecorator(func(*message.Message) {})(subscriber)
		require.NoError(r.t, err)
	}
	return routertest.Run(r.t, func(router *message.Router) {
		router.AddMiddleware(r.results.Middleware)
		router.AddMiddleware(r.middlewares...)
		router.AddConsumerHandler("charge", "payments", subscriber, func(msg *message.Message) error {
			if err := book(msg.Context(), msg.UUID); err != nil {
				return err
			}
			return more(msg)
		})
	})
}

func book(ctx context.Context, ref string) error {
	tx, _ := wmsql.TxFromContext(ctx)
	_, err := tx.ExecContext(ctx, "insert into ledger (ref) values ($1)", ref)
	return err
}

// expect waits for the last reference, and then checks them all.
func (r *rig) expect(refs ...string) {
	r.t.Helper()
	var booked []string
	require.Eventually(r.t, func() bool {
		err := r.pool.QueryRow(r.t.Context(), "select array(select ref from ledger order by seq)").Scan(&booked)
		return err == nil && slices.Contains(booked, refs[len(refs)-1])
	}, routertest.Patience, 10*time.Millisecond)
	assert.Equal(r.t, refs, booked)
}

// onFirst calls odd for the first run of that message, and otherwise succeeds.
func onFirst(uuid string, odd func(*message.Message) error) func(*message.Message) error {
	var seen atomic.Bool
	return func(msg *message.Message) error {
		if msg.UUID != uuid || seen.Swap(true) {
			return nil
		}
		return odd(msg)
	}
}

func TestAFailedAttemptLeavesNothingInTheBatch(t *testing.T) {
	decline := func(*message.Message) error { return errors.New("declined") }
	retry := middleware.Retry{MaxRetries: 3}.Middleware
	for name, setUp := range map[string]func(*rig) func(*message.Message) error{
		"an error": func(*rig) func(*message.Message) error { return decline },
		"a panic":  func(*rig) func(*message.Message) error { return func(*message.Message) error { panic("oops") } },
		"a nack": func(*rig) func(*message.Message) error {
			return func(msg *message.Message) error { msg.Nack(); return nil }
		},
		"a swallowed SQL error": func(*rig) func(*message.Message) error {
			return func(msg *message.Message) error {
				tx, _ := watermill.TxFrom[pgx.Tx](msg.Context())
				_, _ = tx.Exec(msg.Context(), "select 1/0")
				return nil
			}
		},
		"a lost connection": func(*rig) func(*message.Message) error {
			return func(msg *message.Message) error {
				tx, _ := watermill.TxFrom[pgx.Tx](msg.Context())
				_, err := tx.Exec(msg.Context(), "select pg_terminate_backend(pg_backend_pid())")
				return err
			}
		},
		"Retry outside": func(r *rig) func(*message.Message) error {
			r.middlewares = slices.Insert(r.middlewares, 0, retry)
			return decline
		},
		"Retry and Timeout outside": func(r *rig) func(*message.Message) error {
			r.middlewares = slices.Insert(r.middlewares, 0, retry, middleware.Timeout(routertest.Patience))
			return decline
		},
		"Retry inside": func(r *rig) func(*message.Message) error {
			r.middlewares = append(r.middlewares, retry)
			return decline
		},
		"database/sql": func(r *rig) func(*message.Message) error {
			pool, err := sql.Open("pgx", r.pool.Config().ConnString())
			require.NoError(r.t, err)
			r.t.Cleanup(func() { pool.Close() })
			keys, err := r.db.SQL(r.t.Context(), pool)
			require.NoError(r.t, err)
			r.beginner, r.middlewares[0] = sqltx.Guard(wmsql.BeginnerFromStdSQL(pool)), sqltx.Middleware(keys, billing)
			return decline
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			odd := setUp(r)
			r.publish("p1", "p2", "p1", "p2", "p3")
			r.run(onFirst("p2", odd))
			r.expect("p1", "p2", "p3")
		})
	}
}

// finishLate goes on writing after the subscriber has given up on the message.
func finishLate(msg *message.Message) error {
	<-msg.Context().Done()
	time.Sleep(50 * time.Millisecond) // An unguarded subscriber commits now.
	return book(context.WithoutCancel(msg.Context()), "late")
}

func TestTheAckDeadlineCommitsNoHalfOfAHandler(t *testing.T) {
	r := newRig(t)
	r.ackDeadline = 2 * time.Second
	r.publish("p1", "p2", "p3")
	r.run(onFirst("p2", finishLate))
	r.expect("p1", "p2", "late", "p3")
}

func TestClosingCommitsNoHalfOfAHandler(t *testing.T) {
	r, started := newRig(t), make(chan struct{})
	r.publish("p1", "p2", "p3")
	router := r.run(onFirst("p2", func(msg *message.Message) error {
		close(started)
		assert.NoError(t, finishLate(msg))
		return msg.Context().Err()
	}))
	routertest.Next(t, started)
	require.NoError(t, router.Close())
	r.run(func(*message.Message) error { return nil })
	r.expect("p1", "p2", "p3")
}

func TestAKeyDoneAfterTheSnapshotStartsTheBatchOver(t *testing.T) {
	r := newRig(t)
	r.publish("p1", "p2", "p3")
	r.run(onFirst("p1", func(*message.Message) error {
		_, err := r.db.Mark(t.Context(), store.Request{Scope: store.Scope{Name: "billing/charge", Topic: "payments"}, Key: "p2"})
		return err
	}))
	r.expect("p1", "p3")
}

func TestAnUnguardedSubscriberIsRefused(t *testing.T) {
	r := newRig(t)
	r.beginner = wmsql.BeginnerFromPgx(r.pool)
	r.publish("p1")
	r.run(nil)
	err := routertest.Next(t, r.results)
	assert.ErrorContains(t, err, "pass sqltx.Guard(db)")
	assert.False(t, watermill.ShouldPoison(err))
}

func TestALeaseOnThisSubscriberIsRefusedUntilTheUserVouchesForIt(t *testing.T) {
	r := newRig(t)
	keys := memory.New()
	defer keys.Close()
	r.middlewares[0] = watermill.Middleware(keys, billing)
	r.publish("p1", "p1", "p2")
	for _, r.decorated = range []bool{false, true} {
		r.results = routertest.NewResults()
		router := r.run(func(*message.Message) error { return errors.New("the handler ran") })
		err := routertest.Next(t, r.results)
		require.ErrorContains(t, err, "use sqltx.Middleware")
		assert.False(t, watermill.ShouldPoison(err))
		require.NoError(t, router.Close())
	}

	r.middlewares[0] = watermill.Middleware(keys, watermill.Config{Name: "billing", OutsideSubscriberTx: true})
	r.run(func(*message.Message) error { return nil })
	r.expect("p1", "p2")
}
