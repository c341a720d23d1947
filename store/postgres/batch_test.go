package postgres

import (
	"bytes"
	"context"
	"fmt"
	"hash/crc32"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/testing/testenv"
)

// A script gives the statements that a handler runs for a ref.
type script func(ref int) []string

func scripted[T any](t *testing.T, exec func(context.Context, T, string) error, statements script) func(context.Context, T, *consumer.Message) error {
	return func(ctx context.Context, tx T, m *consumer.Message) error {
		assert.Equal(t, 1, m.Attempt)
		for _, statement := range statements(refOf(m)) {
			if err := exec(ctx, tx, statement); err != nil {
				return err
			}
		}
		return nil
	}
}

// eachKindOfTx runs test on a new database for pgx.Tx, and on another for *sql.Tx.
func eachKindOfTx(t *testing.T, test func(t *testing.T, db *DB, url string, handler func(script) consumer.Handler)) {
	for _, kind := range []string{"pgx", "sql"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			url := testenv.Postgres(t)
			db := withLedger(t, url, Options{Schema: "billing"})
			test(t, db, url, func(s script) consumer.Handler {
				if kind == "sql" {
					return consumer.Tx(onSQL(t, db, "pgx", url), scripted(t, execSQL, s))
				}
				return consumer.Tx(db, scripted(t, execPgx, s))
			})
		})
	}
}

func insertOf(ref int) string { return fmt.Sprintf("insert into ledger (ref) values (%d)", ref) }

func TestASearchPathInABatchMovesNoOtherMessage(t *testing.T) {
	t.Parallel()
	eachKindOfTx(t, func(t *testing.T, db *DB, _ string, handler func(script) consumer.Handler) {
		const count = 400
		exec(t, db, "create schema eu; create table eu.ledger (ref int)")
		var log bytes.Buffer
		broker := payments(count, 16)
		consume(t, broker, consumer.Config{Batch: 64, Logger: slog.New(slog.NewTextHandler(&log, nil))}, handler(func(ref int) []string {
			if ref%10 == 9 {
				return []string{"set local search_path = eu", insertOf(ref)}
			}
			return []string{insertOf(ref)}
		}))
		require.Empty(t, broker.Letters())
		requireLedger(t, db, count-count/10, 16)
		require.Equal(t, []int{count / 10, 0}, selectOne[[]int](t, db.Pool(), "select array[count(*), count(*) filter (where ref % 10 <> 9)] from eu.ledger"))
		require.Equal(t, 1, strings.Count(log.String(), "search_path"), log.String())
	})
}

func TestDeferredTriggersInABatchSeeTheirOwnTenant(t *testing.T) {
	t.Parallel()
	eachKindOfTx(t, func(t *testing.T, db *DB, url string, handler func(script) consumer.Handler) {
		const count, unbalanced = 200, 4
		role := newRole(t, url)
		exec(t, db, `
			create table entries (ref int, tenant text default current_setting('app.tenant'), cents int);
			create table audit (tenant text, audited_as text);
			alter table entries enable row level security;
			create policy own on entries using (tenant = current_setting('app.tenant'));
			create function balanced() returns trigger language plpgsql as $$ begin
				assert coalesce((select sum(cents) from entries where ref = new.ref), 0) = 0;
				insert into audit values (new.tenant, current_setting('app.tenant'));
				return null;
			end $$;
			create constraint trigger balanced after insert on entries initially deferred for each row execute function balanced();
			grant select, insert on entries, audit to `+role)

		broker := payments(count, 16)
		consume(t, broker, consumer.Config{Batch: 64, Retry: oneAttempt}, handler(func(ref int) []string {
			debit := -5
			if ref%(count/unbalanced) == 7 {
				debit = -4
			}
			return []string{
				"set local role " + role, fmt.Sprintf("select set_config('app.tenant', 'tenant %d', true)", ref%7),
				fmt.Sprintf("insert into entries (ref, cents) values (%d, 5), (%[1]d, %d)", ref, debit),
			}
		}))
		require.Len(t, broker.Letters(), unbalanced)
		require.Equal(t, []int{2 * (count - unbalanced), 0}, selectOne[[]int](t, db.Pool(), "select array[count(*), sum(cents)] from entries"))
		require.Zero(t, selectOne[int](t, db.Pool(), "select count(*) from audit where tenant <> audited_as"))
	})
}

func TestAHandlersRoleFailsNoMessageOfABacklog(t *testing.T) {
	t.Parallel()
	eachKindOfTx(t, func(t *testing.T, db *DB, url string, handler func(script) consumer.Handler) {
		role := newRole(t, url)
		exec(t, db, "grant insert on ledger to "+role+"; grant usage on sequence ledger_seq_seq to "+role)
		broker := payments(200, 16)
		consume(t, broker, consumer.Config{}, handler(func(ref int) []string {
			return []string{"select set_config('role', '" + role + "', true)", insertOf(ref)}
		}))
		require.Empty(t, broker.Letters())
		requireLedger(t, db, 200, 16)
	})
}

func TestClockTimestampOrdersTheMessagesOfABatch(t *testing.T) {
	t.Parallel()
	db := open(t, testenv.Postgres(t), Options{})
	exec(t, db, "create table latest (lane int primary key, ref int, at timestamptz)")
	consume(t, payments(200, 10), consumer.Config{Batch: 64}, consumer.Tx(db, func(ctx context.Context, tx pgx.Tx, m *consumer.Message) error {
		return execOn(ctx, tx, `insert into latest values ($1::int % 10, $1, clock_timestamp())
			on conflict (lane) do update set ref = excluded.ref, at = excluded.at where latest.at < clock_timestamp()`, refOf(m))
	}))
	require.Equal(t, 190, selectOne[int](t, db.Pool(), "select min(ref) from latest"))
}

func TestRivalsInOtherProcessesMakeNoLetter(t *testing.T) {
	t.Parallel()
	const count, rivals = 100, 3
	url := testenv.Postgres(t)
	db := open(t, url, Options{})
	exec(t, db, "create table total as select 0 as n")
	var instances sync.WaitGroup
	for i := range rivals {
		rival, broker := open(t, url, Options{Isolation: pgx.Serializable, Table: fmt.Sprint("keys", i)}), payments(count, 4)
		instances.Go(func() {
			consume(t, broker, consumer.Config{Retry: oneAttempt}, consumer.Tx(rival, func(ctx context.Context, tx pgx.Tx, _ *consumer.Message) error {
				var n int
				if err := tx.QueryRow(ctx, "select n from total").Scan(&n); err != nil {
					return err
				}
				return execOn(ctx, tx, "update total set n = $1", n+1)
			}))
			assert.Empty(t, broker.Letters())
		})
	}
	instances.Wait()
	require.Equal(t, rivals*count, selectOne[int](t, db.Pool(), "select n from total"))
}

// updateHotRows has each message update one of 20 rows, which are not its lane's.
func updateHotRows(tb testing.TB, count, batch int) time.Duration {
	db, broker := open(tb, testenv.Postgres(tb), Options{}), payments(count, 64)
	exec(tb, db, "create table accounts (id int primary key, n int default 0); insert into accounts select generate_series(0, 19)")
	start := time.Now()
	consume(tb, broker, consumer.Config{Batch: batch, Retry: oneAttempt}, consumer.Tx(db, func(ctx context.Context, tx pgx.Tx, m *consumer.Message) error {
		return execOn(ctx, tx, "update accounts set n = n + 1 where id = $1", crc32.ChecksumIEEE(m.Body)%20)
	}))
	took := time.Since(start)
	require.Empty(tb, broker.Letters())
	require.Equal(tb, count, selectOne[int](tb, db.Pool(), "select sum(n) from accounts"))
	return took
}

func TestBatchesThatDeadlockFinishWithNoLetter(t *testing.T) {
	t.Parallel()
	updateHotRows(t, 3000, 256)
}

// BenchmarkBatchesOnHotRows reports the speed of Batch: 256 as a multiple of that of Batch: 1.
func BenchmarkBatchesOnHotRows(b *testing.B) {
	for _, count := range []int{3000, 30000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			var singly, batched time.Duration
			for b.Loop() {
				singly, batched = singly+updateHotRows(b, count, 1), batched+updateHotRows(b, count, 256)
			}
			b.ReportMetric(float64(singly)/float64(batched), "x")
		})
	}
}
