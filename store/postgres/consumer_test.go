package postgres

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/testing/membroker"
	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/retry"
	"github.com/semel-go/semel/store"
)

const insertRef = "insert into ledger (ref) values ($1)"

// withLedger opens a store beside a table that has a row for each effect, and no constraint.
func withLedger(t *testing.T, url string, options Options) *DB {
	t.Helper()
	db := open(t, url, options)
	exec(t, db, "create table if not exists ledger (seq bigserial, ref int)")
	return db
}

// payments returns a broker that holds the refs 0 to count-1, dealt out to that many lanes.
func payments(count, lanes int) *membroker.Broker {
	return publish(membroker.New(), count, lanes)
}

func publish(broker *membroker.Broker, count, lanes int) *membroker.Broker {
	for ref := range count {
		broker.Publish(consumer.Message{
			Body:      fmt.Append(nil, ref),
			RecordKey: fmt.Append(nil, ref%lanes),
			Headers:   consumer.Headers{{Name: "Idempotency-Key", Value: strconv.Itoa(ref)}, {Name: "Lane", Value: strconv.Itoa(ref % lanes)}},
		})
	}
	return broker
}

func refOf(m *consumer.Message) int {
	ref, _ := strconv.Atoi(m.Key)
	return ref
}

func book(ctx context.Context, tx pgx.Tx, m *consumer.Message) error {
	_, err := tx.Exec(ctx, insertRef, refOf(m))
	return err
}

var oneAttempt = retry.Policy{Attempts: 1}

// consume runs a consumer until every message is acknowledged. It makes two attempts by default.
func consume(t testing.TB, broker *membroker.Broker, config consumer.Config, handler consumer.Handler) {
	t.Helper()
	running, stop := startConsumer(t, broker, config, handler)
	defer stop()
	assert.NoError(t, broker.Wait(running))
}

// startConsumer returns a context that ends with the consumer.
func startConsumer(t testing.TB, broker *membroker.Broker, config consumer.Config, handler consumer.Handler) (_ context.Context, stop func()) {
	config.Name, config.OrderBy = "billing", consumer.Header("Lane")
	config.Retry = retry.Policy{Attempts: cmp.Or(config.Retry.Attempts, 2), Initial: time.Millisecond}
	config.NoOutageRule = true // Many of these tests have nothing but bad messages.
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	var running sync.WaitGroup
	running.Go(func() {
		defer cancel()
		assert.NoError(t, consumer.Run(ctx, config, broker, handler))
	})
	return ctx, func() { cancel(); running.Wait() }
}

// requireLedger wants count refs, each once and in its lane's order.
func requireLedger(t *testing.T, db *DB, count, lanes int) {
	t.Helper()
	require.Equal(t, []int{count, count, 0}, selectOne[[]int](t, db.Pool(), `
		select array[count(*), count(distinct ref), count(*) filter (where ref < previous)]
		from (select ref, lag(ref) over (partition by ref % $1 order by seq) as previous from ledger) l`, lanes))
}

func TestConcurrentCopiesRunOnce(t *testing.T) {
	t.Parallel()
	for _, isolation := range []pgx.TxIsoLevel{pgx.ReadCommitted, pgx.RepeatableRead, pgx.Serializable} {
		t.Run(string(isolation), func(t *testing.T) {
			t.Parallel()
			const count, lanes = 60, 4
			url := testenv.Postgres(t)
			dbs := []*DB{withLedger(t, url, Options{Isolation: isolation}), open(t, url, Options{Isolation: isolation})}
			var runs atomic.Int32
			var instances sync.WaitGroup
			for _, db := range dbs {
				instances.Go(func() {
					broker := payments(count, lanes)
					consume(t, broker, consumer.Config{}, consumer.Tx(db, func(ctx context.Context, tx pgx.Tx, m *consumer.Message) error {
						runs.Add(1)
						return book(ctx, tx, m)
					}))
					assert.Empty(t, broker.Letters())
				})
			}
			instances.Wait()
			requireLedger(t, dbs[0], count, lanes)
			require.EqualValues(t, count, runs.Load())
		})
	}
}

func TestEachAttemptStartsClean(t *testing.T) {
	t.Parallel()
	db := withLedger(t, testenv.Postgres(t), Options{})
	consume(t, payments(1, 1), consumer.Config{Retry: retry.Policy{Attempts: 3}},
		consumer.Tx(db, func(ctx context.Context, tx pgx.Tx, m *consumer.Message) error {
			if _, err := tx.Exec(ctx, insertRef, m.Attempt); err != nil || m.Attempt == 3 {
				return err
			}
			return errors.New("not yet")
		}))
	require.Equal(t, []int{3}, selectOne[[]int](t, db.Pool(), "select array_agg(ref) from ledger"))
}

// spoil has the first few refs misbehave, each in its own way, and returns nil for all of them.
func spoil(ref int, exec, leaveRowsOpen func(string), commit func()) {
	switch ref {
	case 0:
		exec("select 1/0")
	case 1:
		exec("ROLLBACK")
	case 2:
		exec("ROLLBACK; BEGIN")
	case 3:
		exec("COMMIT")
	case 4:
		leaveRowsOpen("select generate_series(1, 10)")
	case 5:
		commit()
	case 6:
		panic("out of range")
	}
}

const spoilers = 7

func TestSpoiledTransactionIsNeverASuccess(t *testing.T) {
	t.Parallel()
	for name, handler := range map[string]func(t *testing.T, db *DB, url string) consumer.Handler{
		"pgx": func(_ *testing.T, db *DB, _ string) consumer.Handler {
			return consumer.Tx(db, func(ctx context.Context, tx pgx.Tx, m *consumer.Message) error {
				err := book(ctx, tx, m)
				spoil(refOf(m), func(s string) { _, _ = tx.Exec(ctx, s) }, func(s string) { _, _ = tx.Query(ctx, s) }, func() { _ = tx.Commit(ctx) })
				return err
			})
		},
		"sql": func(t *testing.T, db *DB, url string) consumer.Handler {
			sqlDB := openSQL(t, "pgx", url)
			sqlDB.SetMaxOpenConns(2)
			txs, err := db.SQL(t.Context(), sqlDB)
			require.NoError(t, err)
			return consumer.Tx(txs, func(ctx context.Context, tx *sql.Tx, m *consumer.Message) error {
				_, err := tx.ExecContext(ctx, insertRef, refOf(m))
				spoil(refOf(m), func(s string) { _, _ = tx.ExecContext(ctx, s) }, func(s string) { _, _ = tx.QueryContext(ctx, s) }, func() { _ = tx.Commit() })
				return err
			})
		},
	} {
		for _, batch := range []int{1, 16} {
			t.Run(fmt.Sprint(name, " in batches of ", batch), func(t *testing.T) {
				t.Parallel()
				const count, lanes = 30, 5
				url := testenv.Postgres(t)
				db, broker := withLedger(t, url+"&pool_max_conns=2", Options{}), payments(count, lanes)
				consume(t, broker, consumer.Config{Batch: batch}, handler(t, db, url))

				requireLedger(t, db, count-spoilers, lanes)
				require.Equal(t, spoilers, selectOne[int](t, db.Pool(), "select min(ref) from ledger"))
				require.Len(t, broker.Letters(), spoilers)
				for _, letter := range broker.Letters() {
					assert.Equal(t, 2, letter.Attempts)
					record, err := db.Find(t.Context(), store.Scope{Name: "billing", Topic: "messages"}.ID(letter.Message.Key))
					require.NoError(t, err)
					assert.Equal(t, store.StateReleased, record.State)
				}
			})
		}
	}
}

func TestOneBadMessageInABatchIsTheOnlyLetter(t *testing.T) {
	t.Parallel()
	const count, lanes, bad = 600, 16, 100
	for name, handler := range map[string]func(*DB) consumer.Handler{
		"Tx": func(db *DB) consumer.Handler { return consumer.Tx(db, book) },
		"TxBatch": func(db *DB) consumer.Handler {
			return consumer.TxBatch(db, func(ctx context.Context, tx pgx.Tx, batch []*consumer.Message) error {
				refs := make([]int, len(batch))
				for i, m := range batch {
					refs[i] = refOf(m)
				}
				_, err := tx.Exec(ctx, "insert into ledger (ref) select unnest($1::int[])", refs)
				return err
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, broker := withLedger(t, testenv.Postgres(t)+"&pool_max_conns=2", Options{}), payments(count, lanes)
			exec(t, db, fmt.Sprint("alter table ledger add check (ref <> ", bad, ")"))
			consume(t, broker, consumer.Config{Batch: 256}, handler(db))
			requireLedger(t, db, count-1, lanes)
			require.Len(t, broker.Letters(), 1)
			require.Equal(t, bad, refOf(&broker.Letters()[0].Message))
		})
	}
}

func TestHandlersCanUseAPoolOfTwo(t *testing.T) {
	t.Parallel()
	const count, lanes = 40, 8
	db := withLedger(t, testenv.Postgres(t)+"&pool_max_conns=2", Options{})
	consume(t, payments(count, lanes), consumer.Config{}, consumer.Tx(db, func(ctx context.Context, tx pgx.Tx, m *consumer.Message) error {
		return errors.Join(db.Pool().Ping(ctx), book(ctx, tx, m))
	}))
	requireLedger(t, db, count, lanes)
}

func TestChangingModeRepeatsNothing(t *testing.T) {
	t.Parallel()
	eachRoute(t, func(t *testing.T, url string) {
		const step, lanes = 60, 6
		db := withLedger(t, url, Options{})
		lease := consumer.Lease(open(t, url, Options{}), func(ctx context.Context, m *consumer.Message) error {
			_, err := db.Pool().Exec(ctx, insertRef, refOf(m))
			return err
		})
		tx := consumer.Tx(open(t, url, Options{}), book)
		// Each stage is given everything so far again, and some more.
		for stage, handlers := range [][]consumer.Handler{{lease}, {lease, tx}, {tx}, {tx, lease}, {lease}} {
			var instances sync.WaitGroup
			for _, handler := range handlers {
				instances.Go(func() { consume(t, payments((stage+1)*step, lanes), consumer.Config{}, handler) })
			}
			instances.Wait()
			requireLedger(t, db, (stage+1)*step, lanes)
		}
	})
}

func TestDatabaseTroubleSpendsNoAttempt(t *testing.T) {
	t.Parallel()
	url := testenv.Postgres(t)
	config, err := pgx.ParseConfig(url)
	require.NoError(t, err)
	proxy := testenv.Proxy(t, fmt.Sprintf("%s:%d", config.Host, config.Port))
	direct, db, broker := withLedger(t, url, Options{}), open(t, proxy.Via(url)+"&pool_max_conns=1", Options{}), payments(3, 1)

	var faults sync.WaitGroup
	defer faults.Wait()
	runs := 0
	consume(t, broker, consumer.Config{}, consumer.Tx(db, func(ctx context.Context, tx pgx.Tx, m *consumer.Message) error {
		assert.Equal(t, 1, m.Attempt)
		assert.NoError(t, book(ctx, tx, m))
		switch runs++; runs {
		case 1:
			_, err := tx.Exec(ctx, "do $$ begin raise deadlock_detected; end $$")
			return err
		case 2: // The error doesn't say whose it is.
			proxy.Cut()
			defer proxy.Restore()
			return errors.New(book(ctx, tx, m).Error())
		case 4: // The second message's commit lands, and nobody hears of it.
			proxy.DropReplies()
			faults.Go(func() {
				defer proxy.Restore()
				assert.Eventually(t, func() bool {
					return selectOne[int](t, direct.Pool(), "select count(*) from ledger") == 2
				}, time.Minute, 10*time.Millisecond)
			})
		}
		return nil
	}))
	require.Equal(t, 5, runs)
	require.Empty(t, broker.Letters())
	requireLedger(t, direct, 3, 1)
}
