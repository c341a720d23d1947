package postgres

import (
	"context"
	"encoding/hex"
	"errors"
	"net/url"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/internal/keys"
	"github.com/semel-go/semel/internal/testing/servers"
	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/store"
)

func newPool(t *testing.T, url string) *pgxpool.Pool {
	t.Helper()
	pool, err := pgxpool.New(context.Background(), url)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return pool
}

func withUser(t *testing.T, serverURL, user, password string) string {
	t.Helper()
	u, err := url.Parse(serverURL)
	require.NoError(t, err)
	u.User = url.UserPassword(user, password)
	return u.String()
}

func TestInstancesCanStartTogether(t *testing.T) {
	t.Parallel()
	eachRoute(t, func(t *testing.T, url string) {
		var instances sync.WaitGroup
		for i := range 8 {
			instances.Go(func() {
				db, err := Open(t.Context(), url, Options{Schema: "inbox", Table: []string{"even", "odd"}[i%2], Store: quiet})
				if assert.NoError(t, err) {
					assert.NoError(t, db.Close())
				}
			})
		}
		instances.Wait()
	})
}

func TestAppliedMigrationsNeedNoRightToCreate(t *testing.T) {
	t.Parallel()
	admin, role := testenv.Postgres(t), testenv.Name(t)
	run := func(statements string) { require.NoError(t, servers.Exec(context.Background(), admin, statements)) }
	run("create role " + role + " login password 'open-sesame'")
	t.Cleanup(func() { run("drop owned by " + role + "; drop role " + role) })
	url, options := withUser(t, admin, role, "open-sesame"), Options{Schema: "inbox", Store: quiet}

	_, err := Open(t.Context(), url, options)
	require.ErrorIs(t, err, store.ErrUnusable)
	require.ErrorContains(t, err, "semel migrate --print")

	migration, err := MigrationSQL(options)
	require.NoError(t, err)
	run(migration + "grant usage on schema inbox to " + role)
	_, err = Open(t.Context(), url, options)
	require.ErrorIs(t, err, store.ErrUnusable)
	require.ErrorContains(t, err, "select, insert, update and delete")

	run("grant select, insert, update, delete on inbox.semel_records to " + role)
	_, err = open(t, url, options).Purge(t.Context())
	require.NoError(t, err)
}

func TestOnlyOurOwnTableIsUsed(t *testing.T) {
	t.Parallel()
	url := testenv.Postgres(t)
	db := open(t, url, Options{})
	exec(t, db, `create table orders (id uuid primary key); comment on table semel_records is 'semel records, version 2'`)

	_, err := Open(t.Context(), url)
	require.ErrorIs(t, err, store.ErrNewerFormat)
	_, err = Open(t.Context(), url, Options{Table: "orders"})
	require.ErrorIs(t, err, store.ErrUnusable)
	require.ErrorContains(t, err, "is not semel's")

	_, err = Open(t.Context(), url, Options{Table: "absent", Inspect: true})
	require.ErrorContains(t, err, "is missing")
	require.True(t, selectOne[bool](t, db.Pool(), "select to_regclass('absent') is null"))
}

func TestNamesStayText(t *testing.T) {
	t.Parallel()
	db := open(t, testenv.Postgres(t), Options{Schema: `My "inbox"; --`, Table: `it's  $$ \ {table} {ids} é.$1`})
	locked, free := request("locked"), request("free")
	txn, err := keys.TxOf(db).Begin(t.Context(), locked)
	require.NoError(t, err)
	defer txn.Rollback(t.Context())
	answers, err := db.Mark(t.Context(), locked, free)
	require.NoError(t, err)
	require.Equal(t, []store.Status{store.Busy, store.Acquired}, []store.Status{answers[0].Status, answers[1].Status})
}

func TestSearchPathOnlyFindsTheTable(t *testing.T) {
	t.Parallel()
	url := testenv.Postgres(t)
	exec(t, open(t, url, Options{}), "create schema tenant")
	db := open(t, url+"&search_path=tenant,public", Options{})
	require.Equal(t, table{"public", DefaultTable}, db.driver.table)

	txn, err := keys.TxOf(db).Begin(t.Context(), request("k"))
	require.NoError(t, err)
	defer txn.Rollback(t.Context())
	_, err = txn.Handle().Exec(t.Context(), "set local search_path = tenant")
	require.NoError(t, err)
	require.NoError(t, txn.SetResult(t.Context(), 0, []byte("receipt")))
}

func TestBadOptionsAreRefusedByName(t *testing.T) {
	t.Parallel()
	for want, opts := range map[string][]Options{
		"Options.Schema":    {{Table: "inbox.records"}},
		"at most 63 bytes":  {{Table: strings.Repeat("x", 64)}},
		"no NUL":            {{Schema: "a\x00b"}},
		"Options.Isolation": {{Isolation: "snapshot"}},
		"at most one":       {{}, {}},
	} {
		_, err := MigrationSQL(opts...)
		assert.ErrorContains(t, err, want)
	}
}

func TestFailuresToConnectHideThePassword(t *testing.T) {
	t.Parallel()
	good, closed := testenv.Postgres(t), servers.FreeAddr()
	for url, want := range map[string]string{
		withUser(t, good, "postgres", "hunter2"):                  "check the user's name and password",
		strings.Replace(good, "?", "_absent?", 1):                 "create the database",
		"postgres://app:hunter2@" + closed + "/db":                "check that the server is running",
		"postgres://app:hunter2%@" + closed + "/db":               "percent-encoded",
		"postgres://app:hunter2@" + closed + "/db?sslmode=please": "sslmode",
		"host=127.0.0.1 password=hunter2 port=none":               "invalid port",
	} {
		_, err := Open(t.Context(), url)
		if assert.ErrorContains(t, err, want) {
			assert.NotContains(t, err.Error(), "hunter2")
			assert.Equal(t, !strings.Contains(want, "running"), errors.Is(err, store.ErrUnusable), "%v", err)
		}
	}
}

func TestServerThatWouldForgetIsRefused(t *testing.T) {
	t.Parallel()
	url := testenv.Postgres(t)
	open(t, url, Options{})
	exec(t, open(t, url, Options{Table: "unlogged"}), "alter table unlogged set unlogged")
	for _, c := range []struct{ url, table, want string }{
		{url + "&synchronous_commit=off", "", "synchronous_commit is off"},
		{url + "&default_transaction_read_only=on", "", "connect to the primary"},
		{url + "&default_transaction_read_only=on", "absent", "connect to the primary"},
		{url, "unlogged", "set logged"},
	} {
		_, err := Open(t.Context(), c.url, Options{Table: c.table, Store: quiet})
		assert.ErrorContains(t, err, c.want)
	}
	open(t, url+"&default_transaction_read_only=on", Options{Inspect: true})
}

func TestServerWithNoFsyncOrFewConnectionsNamesTheCure(t *testing.T) {
	t.Parallel()
	url := testenv.StartPostgres(t, "fsync=off", "max_connections=4", "superuser_reserved_connections=0").URL
	_, err := Open(t.Context(), url, Options{Store: quiet})
	require.ErrorContains(t, err, "fsync is off")
	require.ErrorContains(t, err, "Options.AllowNoFsync")

	// Each instance keeps two connections, and those just closed may linger.
	eventually(t, "an instance starts", func() bool {
		db, err := Open(t.Context(), url, Options{AllowNoFsync: true, Store: quiet})
		return err == nil && db.Close() == nil
	})
	for err = nil; err == nil; {
		var db *DB
		if db, err = Open(t.Context(), url, Options{AllowNoFsync: true, Store: quiet}); err == nil {
			defer db.Close()
		}
	}
	for _, want := range []string{"53300", "up to 9", "pool_max_conns", "max_connections"} {
		assert.ErrorContains(t, err, want)
	}
}

func TestDroppedTableIsUnusable(t *testing.T) {
	t.Parallel()
	db := open(t, testenv.Postgres(t), Options{})
	exec(t, db, "drop table semel_records")
	_, err := db.Claim(t.Context(), request("k"))
	require.ErrorIs(t, err, store.ErrUnusable)
	_, err = keys.TxOf(db).Begin(t.Context(), request("k"))
	require.ErrorIs(t, err, store.ErrUnusable)
}

func TestCallersPoolIsUsedAndLeftOpen(t *testing.T) {
	t.Parallel()
	config, err := pgxpool.ParseConfig(testenv.Postgres(t) + "&pool_max_conns=2")
	require.NoError(t, err)
	config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, "create schema if not exists app; set search_path = app")
		return err
	}
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	require.NoError(t, err)
	defer pool.Close()

	db, err := New(t.Context(), pool, Options{Store: quiet})
	require.NoError(t, err)
	assert.Same(t, pool, db.Pool())
	assert.Equal(t, 1, keys.TxOf(db).MaxOpen())
	require.NoError(t, db.Close())
	require.Zero(t, selectOne[int](t, pool, "select count(*) from app.semel_records"))
}

func TestPoolThatPgBouncerWouldBreakIsRefused(t *testing.T) {
	t.Parallel()
	url := testenv.PgBouncer(t)
	_, err := New(t.Context(), newPool(t, url), Options{Store: quiet})
	require.ErrorContains(t, err, "default_query_exec_mode=cache_describe")

	db, err := New(t.Context(), newPool(t, url+"&default_query_exec_mode=cache_describe"), Options{Store: quiet})
	require.NoError(t, err)
	require.NoError(t, db.Close())
}

func TestSQLRefusesAnotherDatabase(t *testing.T) {
	t.Parallel()
	here, elsewhere := testenv.Postgres(t), testenv.Postgres(t)
	db := open(t, here, Options{})
	open(t, elsewhere, Options{})
	_, err := db.SQL(t.Context(), openSQL(t, "pgx", elsewhere))
	require.ErrorContains(t, err, "another database")
	_, err = db.SQL(t.Context(), openSQL(t, "pgx", here+"&synchronous_commit=off"))
	require.ErrorContains(t, err, "synchronous_commit is off")
}

// The file is a dump of what version 1 wrote. It never changes: every release must read it.
func TestVersion1IsRead(t *testing.T) {
	t.Parallel()
	dump, err := os.ReadFile("testdata/version1.sql")
	require.NoError(t, err)
	migration, err := MigrationSQL()
	require.NoError(t, err)
	released, _, _ := strings.Cut(string(dump), "\ninsert into")
	require.True(t, strings.HasPrefix(migration, released), "a released migration has changed")

	url := testenv.Postgres(t)
	require.NoError(t, servers.Exec(t.Context(), url, string(dump)))
	db := open(t, url, Options{})
	purged, err := db.Purge(t.Context())
	require.NoError(t, err)
	require.Equal(t, 1, purged)

	answer, err := db.Claim(t.Context(), request("kept"))
	require.NoError(t, err)
	require.Equal(t, store.Done, answer.Status)
	require.Equal(t, "receipt", string(answer.Result))
}

func TestWriteIsStoredAsGiven(t *testing.T) {
	t.Parallel()
	db := open(t, testenv.Postgres(t), Options{})
	id, err := hex.DecodeString("00112233445566778899aabbccddeeff")
	require.NoError(t, err)
	_, err = db.driver.Swap(t.Context(), []store.Write{{ID: store.ID(id), Token: 42, Data: []byte("\x00\xff"), Keep: store.Forever}})
	require.NoError(t, err)
	require.Equal(t, `00112233-4455-6677-8899-aabbccddeeff 42 infinity \x00ff`,
		selectOne[string](t, db.Pool(), "select concat_ws(' ', id, revision, expires, data) from semel_records"))
}
