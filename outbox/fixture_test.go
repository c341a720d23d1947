package outbox_test

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/lib/pq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/outbox"
	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/postgres"
	"github.com/semel-go/semel/store/sqlite"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, testenv.IgnoreServers()...) }

var quiet = store.Options{PurgeEvery: -1, Logger: slog.New(slog.DiscardHandler)}

// An instance is one process's outbox, with its type of transaction hidden.
type instance struct {
	*outbox.Table
	t     *testing.T
	begin func() transaction
	// another opens the same outbox, as another process would.
	another func() *instance
}

type transaction struct {
	add              func(...outbox.Event) error
	exec             func(statement string) error
	commit, rollback func() error
}

func openPostgres(t *testing.T, url string) *postgres.DB {
	t.Helper()
	db, err := postgres.Open(t.Context(), url, postgres.Options{Store: quiet})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	return db
}

func openSQLite(t *testing.T, path string) *sqlite.DB {
	t.Helper()
	db, err := sqlite.Open(t.Context(), path, sqlite.Options{Store: quiet})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	return db
}

func newOutbox[T any](t *testing.T, db store.TxBackend[T], options ...outbox.Options) *outbox.Outbox[T] {
	t.Helper()
	box, err := outbox.New(t.Context(), db, options...)
	require.NoError(t, err)
	return box
}

func onPgx(t *testing.T, url string) *instance {
	ctx, db := context.Background(), openPostgres(t, url)
	box := newOutbox[pgx.Tx](t, db)
	return &instance{Table: box.Table, t: t, another: func() *instance { return onPgx(t, url) }, begin: func() transaction {
		tx, err := db.Pool().Begin(ctx)
		require.NoError(t, err)
		t.Cleanup(func() { _ = tx.Rollback(ctx) })
		return transaction{
			add:    func(events ...outbox.Event) error { return box.Add(ctx, tx, events...) },
			exec:   func(statement string) error { _, err := tx.Exec(ctx, statement); return err },
			commit: func() error { return tx.Commit(ctx) }, rollback: func() error { return tx.Rollback(ctx) },
		}
	}}
}

func onSQL(t *testing.T, db store.TxBackend[*sql.Tx], pool *sql.DB, another func() *instance) *instance {
	box := newOutbox(t, db)
	return &instance{Table: box.Table, t: t, another: another, begin: func() transaction {
		tx, err := pool.BeginTx(t.Context(), nil)
		require.NoError(t, err)
		return transaction{
			add:    func(events ...outbox.Event) error { return box.Add(t.Context(), tx, events...) },
			exec:   func(statement string) error { _, err := tx.Exec(statement); return err },
			commit: tx.Commit, rollback: tx.Rollback,
		}
	}}
}

func openPool(t *testing.T, driver, source string) *sql.DB {
	pool, err := sql.Open(driver, source)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, pool.Close()) })
	return pool
}

func onPostgresSQL(t *testing.T, driver, url, parameters string) *instance {
	pool := openPool(t, driver, url+parameters)
	db, err := openPostgres(t, url).SQL(t.Context(), pool)
	require.NoError(t, err)
	return onSQL(t, db, pool, func() *instance { return onPgx(t, url) })
}

func onSQLiteFile(t *testing.T, path string) *instance {
	db := openSQLite(t, path)
	return onSQL(t, db, db.Pool(), func() *instance { return onSQLiteFile(t, path) })
}

func onSQLite(t *testing.T) *instance { return onSQLiteFile(t, filepath.Join(t.TempDir(), "shop.db")) }

var databases = map[string]func(*testing.T) *instance{
	"sqlite":    onSQLite,
	"postgres":  func(t *testing.T) *instance { return onPgx(t, testenv.Postgres(t)) },
	"pgbouncer": func(t *testing.T) *instance { return onPgx(t, testenv.PgBouncer(t)) },
	"sql on pq": func(t *testing.T) *instance { return onPostgresSQL(t, "postgres", testenv.Postgres(t), "") },
	"sql on pgbouncer": func(t *testing.T) *instance {
		return onPostgresSQL(t, "pgx", testenv.PgBouncer(t), "&default_query_exec_mode=cache_describe")
	},
}

func on(t *testing.T, names []string, test func(*testing.T, *instance)) {
	t.Parallel()
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, databases[name](t))
		})
	}
}

var (
	// eachRelay has the databases on which the relay differs, and eachAdd those on which Add does.
	eachRelay = []string{"sqlite", "postgres", "pgbouncer"}
	eachAdd   = append([]string{"sql on pq", "sql on pgbouncer"}, eachRelay...)
)

// event has a body such as "a1", whose letter is its record key.
func event(body string) outbox.Event {
	return outbox.Event{Topic: "orders", RecordKey: body[:1], Body: []byte(body)}
}

func events(bodies ...string) (list []outbox.Event) {
	for _, body := range bodies {
		list = append(list, event(body))
	}
	return list
}

// numbered has bodies such as "k3:41", for keys that take turns.
func numbered(count, keys int) []outbox.Event {
	list := make([]outbox.Event, count)
	for i := range list {
		key := fmt.Sprint("k", i%keys)
		list[i] = outbox.Event{Topic: "orders", RecordKey: key, Body: fmt.Append(nil, key, ":", i/keys)}
	}
	return list
}

func (in *instance) commit(events ...outbox.Event) {
	in.t.Helper()
	tx := in.begin()
	require.NoError(in.t, tx.add(events...))
	require.NoError(in.t, tx.commit())
}

// relay runs the table's relay until the test ends, or stop is called.
func relay(t *testing.T, table *outbox.Table, publisher outbox.Publisher) (stop func()) {
	return background(t, func(ctx context.Context) error { return table.Run(ctx, publisher) })
}

func background(t *testing.T, run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		assert.NoError(t, <-ended)
	})
	t.Cleanup(stop)
	return stop
}

func (in *instance) relay(b *broker) (stop func()) { return relay(in.t, in.Table, b) }

func (in *instance) status() outbox.Status {
	in.t.Helper()
	status, err := in.Status(in.t.Context())
	require.NoError(in.t, err)
	return status
}

func (in *instance) awaitBacklog(n int) {
	in.t.Helper()
	eventually(in.t, fmt.Sprint("the backlog is ", n), func() bool { return in.status().Backlog == n })
}

func (in *instance) failed() (entries []*outbox.Entry) {
	in.t.Helper()
	for entry, err := range in.Failed(in.t.Context()) {
		require.NoError(in.t, err)
		entries = append(entries, entry)
	}
	return entries
}

func (in *instance) awaitFailed(n int) []*outbox.Entry {
	in.t.Helper()
	eventually(in.t, fmt.Sprint(n, " events have failed"), func() bool { return len(in.failed()) == n })
	return in.failed()
}

func eventually(t *testing.T, what string, check func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !check(); time.Sleep(20 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "waited in vain until %s", what)
	}
}

// A broker is a Publisher that stores events in memory, last first within a call.
type broker struct {
	mu     sync.Mutex
	stored []outbox.Event
	// answer, if set, is asked before an event is stored.
	answer func(context.Context, *outbox.Event) error
	check  func(*outbox.Event) error
}

func (b *broker) answerWith(answer func(context.Context, *outbox.Event) error) *broker {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.answer = answer
	return b
}

// failing has the events with these bodies fail with err.
func (b *broker) failing(err error, bodies ...string) *broker {
	return b.answerWith(func(_ context.Context, e *outbox.Event) error {
		if slices.Contains(bodies, string(e.Body)) {
			return err
		}
		return nil
	})
}

func (b *broker) Check(e *outbox.Event) error {
	if b.check == nil {
		return nil
	}
	return b.check(e)
}

func (b *broker) Open(context.Context) (outbox.Connection, error) { return b, nil }
func (b *broker) Close() error                                    { return nil }

func (b *broker) Publish(ctx context.Context, events []outbox.Event, report func(int, error)) error {
	b.mu.Lock()
	answer := b.answer
	b.mu.Unlock()
	for i := range slices.Backward(events) {
		var err error
		if answer != nil {
			err = answer(ctx, &events[i])
		}
		if err == nil {
			b.mu.Lock()
			b.stored = append(b.stored, events[i])
			b.mu.Unlock()
		}
		report(i, err)
	}
	return nil
}

func (b *broker) events() []outbox.Event {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.stored)
}

func (b *broker) await(t *testing.T, n int) {
	t.Helper()
	eventually(t, fmt.Sprint("the broker has ", n), func() bool { return len(b.events()) >= n })
}

// byKey returns the bodies under each record key, in order.
func byKey(events []outbox.Event) map[string][]string {
	bodies := map[string][]string{}
	for _, e := range events {
		bodies[e.RecordKey] = append(bodies[e.RecordKey], string(e.Body))
	}
	return bodies
}

// firstCopies leaves out what a consumer would take for duplicates.
func firstCopies(events []outbox.Event) []outbox.Event {
	seen := map[string]bool{}
	return slices.DeleteFunc(events, func(e outbox.Event) bool {
		defer func() { seen[e.Key] = true }()
		return seen[e.Key]
	})
}

// requireSent wants these bodies at the broker, each once, and in this order under each key.
func (b *broker) requireSent(t *testing.T, bodies ...string) {
	t.Helper()
	b.await(t, len(bodies))
	require.Equal(t, byKey(events(bodies...)), byKey(b.events()))
}
