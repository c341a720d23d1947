package postgres

import (
	"context"
	"database/sql"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/internal/testing/servers"
	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/store"
)

// newRole makes a role that has no rights, for as long as the test runs.
func newRole(t *testing.T, url string) string {
	t.Helper()
	role := testenv.Name(t)
	require.NoError(t, servers.Exec(t.Context(), url, "create role "+role))
	t.Cleanup(func() {
		assert.NoError(t, servers.Exec(context.Background(), url, "drop owned by "+role+"; drop role "+role))
	})
	return role
}

func execPgx(ctx context.Context, tx pgx.Tx, statement string) error {
	return execOn(ctx, tx, statement)
}

func execSQL(ctx context.Context, tx *sql.Tx, statement string) error {
	_, err := tx.ExecContext(ctx, statement)
	return err
}

// shared begins a transaction for several handlers.
func shared[T any](t *testing.T, d store.TxDriver[T]) store.DriverTx[T] {
	t.Helper()
	tx, err := d.Begin(t.Context(), time.Minute)
	require.NoError(t, err)
	t.Cleanup(func() { tx.Rollback(context.Background()) })
	land(t, tx.Swap, newWrites(2, time.Hour))
	tx.(store.SharedTx).Share()
	return tx
}

// requireNamed runs each statement as a second handler would. The error must name the change, if any.
func requireNamed[T any](t *testing.T, d store.TxDriver[T], exec func(context.Context, T, string) error, changes map[string]string) {
	t.Helper()
	for statement, name := range changes {
		tx := shared(t, d)
		require.NoError(t, exec(t.Context(), tx.Handle(), "insert into ledger (ref) values (1)"))
		require.NoError(t, tx.Intact(t.Context()))
		require.NoError(t, exec(t.Context(), tx.Handle(), statement))
		if err := tx.Intact(t.Context()); name == "" {
			assert.NoError(t, err, statement)
		} else if assert.ErrorIs(t, err, store.ErrTxNotShareable, statement) {
			assert.ErrorContains(t, err, name)
			assert.NotContains(t, err.Error(), "acme", "a value was given away")
			assert.False(t, d.Transient(err))
		}
		tx.Rollback(t.Context())
	}
}

const settingFunctions = `
	create function enter(tenant text) returns void language plpgsql as $$ begin perform set_config('app.region', tenant, true); end $$;
	create function relocate() returns trigger language plpgsql as $$ begin set local timezone = 'Asia/Tokyo'; return new; end $$;
	create function contained() returns int language sql set search_path = eu as 'select 1';
	create table moves (n int);
	create trigger relocate before insert on moves for each row execute function relocate()`

func TestAHandlerThatChangesASharedTransactionIsNamed(t *testing.T) {
	t.Parallel()
	eachRoute(t, func(t *testing.T, url string) {
		role, db := newRole(t, url), withLedger(t, url, Options{})
		exec(t, db, `create policy own on ledger using (ref::text = current_setting('app.tenant'))`)
		onBoth := func(db *DB, changes map[string]string) {
			requireNamed(t, pgxDriver{driver: db.driver}, execPgx, changes)
			requireNamed(t, sqlDriver{driver: db.driver, db: openSQL(t, "pgx", url+"&default_query_exec_mode=cache_describe")}, execSQL, changes)
			requireNamed(t, sqlDriver{driver: db.driver, db: openSQL(t, "postgres", url)}, execSQL, changes)
		}
		onBoth(db, map[string]string{
			"set local search_path = acme":                      "search_path",
			"/* first */ SET search_path = acme":                "search_path",
			"set local role " + role:                            "role",
			"select set_config('app.tenant', 'acme', true)":     "app.tenant",
			"select 1; set local app.tenant = 'acme'":           "app.tenant",
			"do $$ begin set local timezone = 'Cuba'; end $$":   "timezone",
			"create temp table scratch (n int) on commit drop":  "temp",
			"update ledger set ref = 2":                         "",
			"/* a */ update ledger set ref = 2; select 'reset'": "",
			"savepoint a; release a":                            "",

			"do $$ begin execute 's' || 'et local datestyle = german'; end $$": "datestyle",
		})
		requireNamed(t, pgxDriver{driver: db.driver}, execPgx, map[string]string{
			"set constraints all deferred":                    "set constraints",
			"select set_config('app.unheard', 'acme', false)": "app.unheard",
		})

		exec(t, db, settingFunctions)
		onBoth(open(t, url, Options{}), map[string]string{
			"select enter('acme')":         "app.region",
			"insert into moves values (1)": "timezone",
			"select contained()":           "",
		})
	})
}

func TestAChangeAmongHandlersSideBySideIsNamed(t *testing.T) {
	t.Parallel()
	db := open(t, testenv.Postgres(t), Options{})
	exec(t, db, settingFunctions)
	for name, statements := range map[string][]string{
		"":           {"select 1", "select 2"},
		"app.tenant": {"select 1", "select set_config('app.tenant', 'acme', true)"},
		"app.region": {"select enter('acme')", "select enter('')"},
	} {
		tx := shared(t, pgxDriver{db.driver, true})
		var handlers sync.WaitGroup
		for _, statement := range statements {
			handle, done := tx.(store.PipelinedTx[pgx.Tx]).Pipelined()
			handlers.Go(func() {
				defer done()
				_ = execOn(t.Context(), handle, statement)
			})
		}
		handlers.Wait()
		if err := tx.Intact(t.Context()); name == "" {
			assert.NoError(t, err)
		} else {
			assert.ErrorIs(t, err, store.ErrTxNotShareable)
			assert.ErrorContains(t, err, name)
		}
	}
}

func TestASharedTransactionGivesUpOnALockAsContention(t *testing.T) {
	t.Parallel()
	d := pgxDriver{driver: open(t, testenv.Postgres(t), Options{}).driver}
	const lock = "select pg_advisory_xact_lock(1)"
	require.NoError(t, execOn(t.Context(), shared(t, d).Handle(), lock))
	err := execOn(t.Context(), shared(t, d).Handle(), lock)
	require.True(t, d.Contended(err), "%v", err)
}

func TestOurStatementsDoNotRunUnderAHandlersSettings(t *testing.T) {
	t.Parallel()
	eachRoute(t, func(t *testing.T, url string) {
		role := newRole(t, url)
		exec(t, open(t, url, Options{}), `create schema frozen;
			create function frozen.clock_timestamp() returns timestamptz language sql as 'select null::timestamptz'`)
		for _, change := range []string{
			"set local role " + role, "set role " + role, "set local session authorization " + role, "set local search_path = frozen, pg_catalog",
		} {
			if change == "set role "+role && t.Name() != "TestOurStatementsDoNotRunUnderAHandlersSettings/direct" {
				continue // A pooler would hand that session to anybody.
			}
			db := open(t, url+"&pool_max_conns=1", Options{Schema: "billing"})
			storeResultsAfter(t, db, execPgx, change)
			for name, parameters := range map[string]string{"pgx": "&default_query_exec_mode=cache_describe", "postgres": ""} {
				storeResultsAfter(t, onSQL(t, open(t, url, Options{Schema: "billing"}), name, url+parameters), execSQL, change)
			}
		}
	})
}

// storeResultsAfter has work make the change, then call DoInTx, and return a result.
func storeResultsAfter[T any](t *testing.T, s store.TxBackend[T], exec func(context.Context, T, string) error, change string) {
	t.Helper()
	const state = "concat(session_user, current_user, current_setting('search_path'))"
	for range 3 {
		call := store.Call{Key: store.NewKey()}
		work := func(ctx context.Context, tx T) (string, error) {
			require.NoError(t, exec(ctx, tx, fmt.Sprintf("%s; select set_config('app.state', %s, true)", change, state)))
			inner, err := store.DoInTx(ctx, s, tx, store.Call{Key: store.NewKey()}, func(context.Context, T) (string, error) { return "receipt", nil })
			require.NoError(t, err, change)
			return inner.Value, exec(ctx, tx, fmt.Sprintf("do $$ begin assert current_setting('app.state') = %s; end $$", state))
		}
		for range 2 { // the second time as a duplicate
			result, err := store.DoTx(t.Context(), s, call, work)
			require.NoError(t, err, change)
			require.Equal(t, "receipt", result.Value)
		}
	}
}

func TestARoleLeftOnAConnectionStopsNoKey(t *testing.T) {
	t.Parallel()
	url := testenv.Postgres(t)
	role := newRole(t, url)
	// With no right to the schema the insert fails as it is prepared, and otherwise as it runs.
	for _, schema := range []string{"billing", "public"} {
		db := open(t, url+"&pool_max_conns=1", Options{Schema: schema})
		exec(t, db, "set role "+role+"; set synchronous_commit = off")
		require.NoError(t, doTxWith(db, func(ctx context.Context, tx pgx.Tx) error {
			assert.Equal(t, role+" on", selectOne[string](t, tx, "select current_user || ' ' || current_setting('synchronous_commit')"))
			return nil
		})(t.Context(), store.Call{Key: "k"}))
	}
}

func FuzzChangeIn(f *testing.F) {
	for _, seed := range []string{"set local a.b = 'x'", "update t set n = 1", "select SET_CONFIG($1, $2, true)", "/* */ reset all", "--\nset"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, sql string) {
		require.Contains(t, sql, changeIn(sql))
		require.NotEmpty(t, changeIn("set role app; "+sql))
		require.NotEmpty(t, changeIn(sql+"; set role app"))
	})
}
