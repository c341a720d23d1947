package postgres

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/testing/membroker"
	"github.com/semel-go/semel/internal/testing/servers"
	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/store"
)

const waitingForStandby = " from pg_stat_activity where wait_event = 'SyncRep'"

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for start := time.Now(); !done(); time.Sleep(10 * time.Millisecond) {
		require.Less(t, time.Since(start), time.Minute, "waiting until %s", what)
	}
}

func failOver(t *testing.T, primary *servers.Postgres, standby *servers.PostgresStandby) {
	t.Helper()
	require.NoError(t, primary.Kill())
	require.NoError(t, standby.Promote())
}

func onSQL(t *testing.T, db *DB, driverName, url string) *store.TxStore[*sql.Tx] {
	t.Helper()
	txs, err := db.SQL(t.Context(), openSQL(t, driverName, url))
	require.NoError(t, err)
	return txs
}

// A wayIn does a call's work or finds it done, and returns nil for either.
type wayIn func(ctx context.Context, call store.Call) error

func doTxWith[T any](s store.TxBackend[T], work func(context.Context, T) error) wayIn {
	return func(ctx context.Context, call store.Call) error {
		_, err := store.DoTx(ctx, s, call, func(ctx context.Context, tx T) ([]byte, error) { return nil, work(ctx, tx) })
		return err
	}
}

func noWork[T any](context.Context, T) error { return nil }

func waysIn(t *testing.T, url string) map[string]wayIn {
	const reckless = "select set_config('synchronous_commit', 'off', true), set_config('client_min_messages', 'error', true)"
	bouncer, err := servers.StartPgBouncer(url)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, bouncer.Close()) })
	db, pooled := open(t, url, Options{}), open(t, bouncer.URL, Options{})
	deaf, err := New(t.Context(), newPool(t, url+"&client_min_messages=error"), Options{Store: quiet})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, deaf.Close()) })

	mark := func(db *DB) wayIn {
		return func(ctx context.Context, call store.Call) error {
			_, err := db.Mark(ctx, store.Request{Key: call.Key}, store.Request{Key: call.Key + " too"})
			return err
		}
	}
	return map[string]wayIn{
		"Do": func(ctx context.Context, call store.Call) error {
			_, err := store.Do(ctx, db, call, func(context.Context) ([]byte, error) { return nil, nil })
			return err
		},
		"Mark":                    mark(db),
		"Mark with no warnings":   mark(deaf),
		"Mark through PgBouncer":  mark(pooled),
		"DoTx":                    doTxWith(db, noWork),
		"DoTx with no warnings":   doTxWith(deaf, noWork),
		"DoTx through PgBouncer":  doTxWith(pooled, noWork),
		"DoTx on pgx's driver":    doTxWith(onSQL(t, db, "pgx", url), noWork),
		"DoTx on pq":              doTxWith(onSQL(t, db, "postgres", url), noWork),
		"DoTx with reckless work": doTxWith(db, func(ctx context.Context, tx pgx.Tx) error { return execOn(ctx, tx, reckless) }),
	}
}

func TestNothingIsDoneUntilTheStandbyHasIt(t *testing.T) {
	t.Parallel()
	primary := testenv.StartPostgres(t)
	standby := testenv.StartPostgresStandby(t, primary)
	ways, db, local := waysIn(t, primary.URL), open(t, primary.URL, Options{}), open(t, primary.URL+"&synchronous_commit=local", Options{})
	exec(t, db, "create role operator login password 'look'; grant select on semel_records to operator")
	require.NoError(t, primary.WaitForStandby()) // only now that everything is connected
	standby.Link.Cut()

	// Each way meets a new key, and one that another instance left on the primary alone.
	visible := []string{"visible"}
	for name := range ways {
		visible = append(visible, "visible to "+name, "visible to "+name+" too")
	}
	for _, key := range visible {
		_, err := local.Mark(t.Context(), store.Request{Key: key})
		require.NoError(t, err)
	}
	tryAll := func(want assert.ErrorAssertionFunc) {
		var all sync.WaitGroup
		for name, way := range ways {
			for _, key := range []string{"new to " + name, "visible to " + name} {
				all.Go(func() { want(t, way(t.Context(), store.Call{Key: key, Lease: time.Second}), key) })
			}
		}
		all.Go(func() {
			_, err := db.driver.Read(t.Context(), []store.ID{store.Scope{}.ID("visible")})
			want(t, err, "Read")
		})
		all.Go(func() {
			want(t, pgx.BeginFunc(t.Context(), db.Pool(), func(tx pgx.Tx) error {
				_, err := store.DoInTx(t.Context(), db, tx, store.Call{Key: "visible"}, func(context.Context, pgx.Tx) ([]byte, error) { return nil, nil })
				return err
			}), "DoInTx")
		})
		all.Wait()
	}

	impatient, stop := context.WithCancel(t.Context())
	var operator sync.WaitGroup
	operator.Go(func() {
		for ; impatient.Err() == nil; time.Sleep(10 * time.Millisecond) {
			exec(t, local, "select pg_cancel_backend(pid)"+waitingForStandby)
		}
	})
	tryAll(assert.Error)
	stop()
	operator.Wait()

	record, err := open(t, withUser(t, primary.URL, "operator", "look"), Options{Inspect: true}).Find(t.Context(), store.Scope{}.ID("visible"))
	require.NoError(t, err)
	require.Equal(t, store.StateDone, record.State)

	standby.Link.Restore()
	eventually(t, "the claim that was in doubt has lapsed", func() bool { return ways["Do"](t.Context(), store.Call{Key: "new to Do"}) == nil })
	tryAll(assert.NoError)
	stored := selectOne[int](t, db.Pool(), "select count(*) from semel_records")
	_, readOn, err := db.driver.sql.readEntries(t.Context(), db.driver.run, []store.ID{store.Scope{}.ID("visible")})
	require.NoError(t, err)

	failOver(t, primary, standby)
	promoted := open(t, standby.URL, Options{})
	require.Equal(t, stored, selectOne[int](t, promoted.Pool(), "select count(*) from semel_records"))
	require.Zero(t, selectOne[int](t, promoted.Pool(), "select count(*) from semel_records where data = ''"))
	require.ErrorContains(t, promoted.driver.awaitStandby(t.Context(), readOn), "failed over", "a commit here vouched for a read there")
}

func TestFailoverAfterInterruptedCommitsLosesNothing(t *testing.T) {
	t.Parallel()
	const count, lanes = 120, 4
	primary := testenv.StartPostgres(t)
	standby := testenv.StartPostgresStandby(t, primary)
	either := strings.Replace(primary.URL, primary.Addr, primary.Addr+","+standby.Addr, 1) + "&target_session_attrs=read-write"
	db := open(t, either, Options{})
	exec(t, db, "create table ledger (seq bigserial, ref int)")
	insert := func(ctx context.Context, tx *sql.Tx, m *consumer.Message) error {
		_, err := tx.ExecContext(ctx, insertRef, refOf(m))
		return err
	}
	handlers := []consumer.Handler{consumer.Tx(db, book), consumer.Tx(db, book), consumer.Tx(onSQL(t, db, "pgx", either), insert)}
	require.NoError(t, primary.WaitForStandby())

	// Three instances get the same messages, so each meets commits that it never saw.
	var brokers []*membroker.Broker
	for i, handler := range handlers {
		broker := payments(1, lanes)
		running, stop := startConsumer(t, broker, consumer.Config{Batch: []int{1, 256, 16}[i]}, handler)
		defer stop()
		require.NoError(t, broker.Wait(running))
		brokers = append(brokers, broker)
	}
	standby.Link.Cut()
	for _, broker := range brokers {
		publish(broker, count, lanes)
	}
	for _, interrupt := range []func() error{
		func() error {
			return servers.Exec(t.Context(), primary.URL, "select pg_cancel_backend(pid)"+waitingForStandby)
		},
		func() error {
			return servers.Exec(t.Context(), primary.URL, "select pg_terminate_backend(pid)"+waitingForStandby)
		},
		func() error { return cmp.Or(primary.Kill(), primary.Start()) },
	} {
		eventually(t, "a commit waits", func() bool {
			return servers.Exec(t.Context(), primary.URL, fmt.Sprintf("do $$ begin assert exists (select %s); end $$", waitingForStandby)) == nil
		})
		require.NoError(t, interrupt())
	}
	require.Greater(t, selectOne[int](t, newPool(t, primary.URL), "select count(*) from ledger"), 1)
	failOver(t, primary, standby)
	for _, broker := range brokers {
		eventually(t, "all is acknowledged", func() bool { return broker.Pending() == 0 })
		require.Empty(t, broker.Letters())
	}
	requireLedger(t, open(t, standby.URL, Options{}), count, lanes)
}
