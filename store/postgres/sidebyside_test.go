package postgres

import (
	"context"
	sqldriver "database/sql/driver"
	"errors"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/tracelog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/testing/testenv"
)

// Enough for the engine to learn that the handler makes one statement, and then act on it.
const manyMessages, manyLanes = 1200, 40

type txHandler = func(context.Context, pgx.Tx, *consumer.Message) error

func sideBySide(tx pgx.Tx) bool {
	_, grouped := tx.(*groupHandle)
	return grouped
}

// countSideBySide runs handler in shared transactions, and returns how many of its calls ran side by side.
func countSideBySide(t *testing.T, db *DB, config consumer.Config, handler txHandler) int {
	t.Helper()
	var grouped, runs atomic.Int32
	var contended atomic.Bool // as a stalled machine can make them
	config.Batch = 256
	consume(t, payments(manyMessages, manyLanes), config, consumer.Tx(db, func(ctx context.Context, tx pgx.Tx, m *consumer.Message) error {
		if runs.Add(1); sideBySide(tx) {
			grouped.Add(1)
		}
		err := handler(ctx, tx, m)
		contended.CompareAndSwap(false, db.driver.Contended(err))
		return err
	}))
	requireLedger(t, db, manyMessages, manyLanes)
	if !contended.Load() {
		require.EqualValues(t, manyMessages, runs.Load())
	}
	return int(grouped.Load())
}

func TestSingleStatementsTravelTogetherAndGetTheirOwnResults(t *testing.T) {
	t.Parallel()
	eachRoute(t, func(t *testing.T, url string) {
		db := withLedger(t, url, Options{})
		exec(t, db, "create table copies (n int)")
		const statement = `with booked as (insert into ledger (ref) values (@ref)) insert into copies select generate_series(1, @ref % 3)`
		assert.Positive(t, countSideBySide(t, db, consumer.Config{}, func(ctx context.Context, tx pgx.Tx, m *consumer.Message) error {
			tag, err := tx.Exec(ctx, statement, pgx.NamedArgs{"ref": refOf(m)})
			assert.EqualValues(t, refOf(m)%3, tag.RowsAffected())
			return err
		}))
	})
}

func TestHandlersSideBySideCanShareAMutexAndKeepToConcurrency(t *testing.T) {
	t.Parallel()
	const concurrency = 12
	var mu sync.Mutex
	var running atomic.Int32
	db := withLedger(t, testenv.Postgres(t), Options{})
	assert.Positive(t, countSideBySide(t, db, consumer.Config{Concurrency: concurrency}, func(ctx context.Context, tx pgx.Tx, m *consumer.Message) error {
		assert.LessOrEqual(t, int(running.Add(1)), concurrency)
		defer running.Add(-1)
		mu.Lock()
		defer mu.Unlock()
		return book(ctx, tx, m)
	}))
}

func TestHandlersThatABatchWouldChangeRunInTurn(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		configure func(*pgx.ConnConfig)
		handler   txHandler
	}{
		"two statements": {handler: func(ctx context.Context, tx pgx.Tx, m *consumer.Message) error {
			return errors.Join(book(ctx, tx, m), execOn(ctx, tx, "select 1"))
		}},
		"a query": {handler: func(ctx context.Context, tx pgx.Tx, m *consumer.Message) error {
			return tx.QueryRow(ctx, insertRef+" returning seq", refOf(m)).Scan(new(int))
		}},
		"a mode of its own": {handler: func(ctx context.Context, tx pgx.Tx, m *consumer.Message) error {
			return execOn(ctx, tx, insertRef, pgx.QueryExecModeExec, refOf(m))
		}},
		"a tracer": {handler: book, configure: func(c *pgx.ConnConfig) { c.Tracer = &tracelog.TraceLog{LogLevel: tracelog.LogLevelNone} }},
		"the simple protocol": {handler: book, configure: func(c *pgx.ConnConfig) {
			c.DefaultQueryExecMode = pgx.QueryExecModeSimpleProtocol
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config, err := pgxpool.ParseConfig(testenv.Postgres(t))
			require.NoError(t, err)
			if c.configure != nil {
				c.configure(config.ConnConfig)
			}
			pool, err := pgxpool.NewWithConfig(t.Context(), config)
			require.NoError(t, err)
			defer pool.Close()
			db, err := New(t.Context(), pool)
			require.NoError(t, err)
			defer db.Close()
			exec(t, db, "create table ledger (seq bigserial, ref int)")
			assert.Zero(t, countSideBySide(t, db, consumer.Config{}, c.handler))
		})
	}
}

func execOn(ctx context.Context, tx pgx.Tx, sql string, arguments ...any) error {
	_, err := tx.Exec(ctx, sql, arguments...)
	return err
}

type panicsWhenSent struct{}

func (panicsWhenSent) Value() (sqldriver.Value, error) { panic("out of range") }

func TestASurpriseSideBySideCostsNoOtherMessageAnything(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		surprise txHandler
		letters  int
	}{
		"a second statement, whose error is ignored": {surprise: func(ctx context.Context, tx pgx.Tx, m *consumer.Message) error {
			_ = execOn(ctx, tx, "select 1")
			_ = book(ctx, tx, m)
			return nil
		}},
		"a savepoint": {surprise: func(ctx context.Context, tx pgx.Tx, m *consumer.Message) error {
			return pgx.BeginFunc(ctx, tx, func(tx pgx.Tx) error { return book(ctx, tx, m) })
		}},
		"the bare connection": {surprise: func(ctx context.Context, tx pgx.Tx, m *consumer.Message) error {
			_, err := tx.Conn().Exec(ctx, insertRef, refOf(m))
			return err
		}},
		"a commit on the bare connection": {letters: 1, surprise: func(ctx context.Context, tx pgx.Tx, m *consumer.Message) error {
			_ = book(ctx, tx, m)
			_, _ = tx.Conn().Exec(ctx, "commit")
			return nil
		}},
		"a failed statement, whose error is ignored": {letters: 1, surprise: func(ctx context.Context, tx pgx.Tx, _ *consumer.Message) error {
			_ = execOn(ctx, tx, "select 1/$1::int", 0)
			return nil
		}},
		"an error after its statement": {letters: 1, surprise: func(ctx context.Context, tx pgx.Tx, m *consumer.Message) error {
			return errors.Join(book(ctx, tx, m), errors.New("declined"))
		}},
		"an argument that panics": {letters: 1, surprise: func(ctx context.Context, tx pgx.Tx, _ *consumer.Message) error {
			return execOn(ctx, tx, insertRef, panicsWhenSent{})
		}},
		"a statement that outlasts its context": {letters: 1, surprise: func(ctx context.Context, tx pgx.Tx, _ *consumer.Message) error {
			ctx, cancel := context.WithTimeout(ctx, swapWait/4)
			defer cancel()
			return execOn(ctx, tx, "select pg_sleep($1)", 0.4)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, broker := withLedger(t, testenv.Postgres(t), Options{}), payments(manyMessages, manyLanes)
			var chosen atomic.Pointer[string]
			consume(t, broker, consumer.Config{Batch: 256}, consumer.Tx(db, func(ctx context.Context, tx pgx.Tx, m *consumer.Message) error {
				if sideBySide(tx) {
					chosen.CompareAndSwap(nil, &m.Key)
				}
				if key := chosen.Load(); key != nil && *key == m.Key {
					return c.surprise(ctx, tx, m)
				}
				assert.Equal(t, 1, m.Attempt)
				return book(ctx, tx, m)
			}))
			require.NotNil(t, chosen.Load())
			requireLedger(t, db, manyMessages-c.letters, manyLanes)
			require.Len(t, broker.Letters(), c.letters)
			for _, letter := range broker.Letters() {
				assert.Equal(t, *chosen.Load(), letter.Message.Key)
				assert.Equal(t, 2, letter.Attempts)
			}
		})
	}
}

func TestNothingAutocommitsAfterANeighbourEndedTheTransaction(t *testing.T) {
	t.Parallel()
	db := withLedger(t, testenv.Postgres(t), Options{})
	var tried atomic.Int32
	consume(t, payments(manyMessages, manyLanes), consumer.Config{Batch: 256}, consumer.Tx(db, func(ctx context.Context, tx pgx.Tx, m *consumer.Message) error {
		if !sideBySide(tx) {
			return book(ctx, tx, m)
		}
		tried.Add(1)
		_, err := tx.Conn().Exec(ctx, insertRef, refOf(m))
		_, _ = tx.Conn().Exec(ctx, "rollback")
		return err
	}))
	require.Greater(t, int(tried.Load()), 1)
	requireLedger(t, db, manyMessages, manyLanes)
}
