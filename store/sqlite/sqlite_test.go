package sqlite

import (
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/internal/keys"
	"github.com/semel-go/semel/store"
)

func request(key string) store.Request {
	return store.Request{Scope: store.Scope{Name: "billing", Topic: "payments"}, Key: key}
}

// openPlain opens the file as any other program would.
func openPlain(t *testing.T, path, statements string) *sql.DB {
	t.Helper()
	db, err := sql.Open("sqlite", path)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	exec(t, db, statements)
	return db
}

func exec(t *testing.T, db *sql.DB, statements string) {
	t.Helper()
	_, err := db.ExecContext(t.Context(), statements)
	require.NoError(t, err)
}

func selectOne[V any](t *testing.T, db *sql.DB, query string) (value V) {
	t.Helper()
	require.NoError(t, db.QueryRowContext(t.Context(), query).Scan(&value))
	return value
}

func TestInstancesCanCreateTheFileTogether(t *testing.T) {
	t.Parallel()
	for range 5 {
		path := newPath(t)
		var instances sync.WaitGroup
		for range 6 {
			instances.Go(func() {
				if db, err := Open(t.Context(), path, Options{Store: quiet}); assert.NoError(t, err) {
					assert.NoError(t, db.Close())
				}
			})
		}
		instances.Wait()
	}
}

func TestPathsAndNamesStayText(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "a b?mode=ro#c%41&é.db")
	options := Options{Table: `it's "mine"; {table} ?1`}
	_, err := open(t, path, options).Mark(t.Context(), request("k"))
	require.NoError(t, err)
	require.FileExists(t, path)
	answer, err := open(t, path, options).Claim(t.Context(), request("k"))
	require.NoError(t, err)
	require.Equal(t, store.Done, answer.Status)
}

func TestWhatIsNoDurableFileIsRefused(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	text := filepath.Join(dir, "notes.txt")
	require.NoError(t, os.WriteFile(text, []byte(strings.Repeat("not a database\n", 50)), 0o600))
	for path, want := range map[string]string{
		"":                                    "name a file",
		":memory:":                            "package memory",
		"file:semel.db":                       "path alone",
		"semel.db?_pragma=synchronous(off)":   "path alone",
		filepath.Join(dir, "absent/semel.db"): "directory exists",
		text:                                  "name a SQLite file",
	} {
		_, err := Open(t.Context(), path)
		assert.ErrorIs(t, err, store.ErrUnusable)
		assert.ErrorContains(t, err, want)
	}
}

func TestOnlyOurOwnTableIsUsed(t *testing.T) {
	t.Parallel()
	path := newPath(t)
	plain := openPlain(t, path, "create table Orders (id); pragma user_version = 7")
	_, err := Open(t.Context(), path, Options{Table: "orders"})
	require.ErrorContains(t, err, "is not semel's")
	_, err = Open(t.Context(), path, Options{Table: "semel_versions"})
	require.ErrorContains(t, err, "reserved")

	open(t, path, Options{})
	require.Equal(t, 7, selectOne[int](t, plain, "pragma user_version"))
	exec(t, plain, "update semel_versions set version = 2")
	_, err = Open(t.Context(), path)
	require.ErrorIs(t, err, store.ErrNewerFormat)
}

func TestInspectChangesNothing(t *testing.T) {
	t.Parallel()
	path := newPath(t)
	_, err := Open(t.Context(), path, Options{Inspect: true})
	require.ErrorIs(t, err, store.ErrUnusable)
	require.NoFileExists(t, path)

	migration, err := MigrationSQL()
	require.NoError(t, err)
	openPlain(t, path, migration)
	require.ErrorContains(t, open(t, path, Options{Inspect: true}).Verify(t.Context()), "journal_mode is delete")
}

func TestDroppedTableIsUnusable(t *testing.T) {
	t.Parallel()
	db := open(t, newPath(t), Options{})
	exec(t, db.Pool(), "drop table semel_records")
	_, err := db.Claim(t.Context(), request("k"))
	require.ErrorIs(t, err, store.ErrUnusable)
}

func TestFullFileIsAnOutageThatPasses(t *testing.T) {
	t.Parallel()
	db := open(t, newPath(t), Options{})
	exec(t, db.driver.writer, "pragma max_page_count = 1") // no more than it has
	var reqs []store.Request
	for i := range 200 {
		reqs = append(reqs, request(fmt.Sprint(i)))
	}
	_, err := db.Mark(t.Context(), reqs...)
	require.ErrorIs(t, err, store.ErrFull)

	exec(t, db.driver.writer, "pragma max_page_count = 10000")
	_, err = db.Mark(t.Context(), reqs...)
	require.NoError(t, err)
	require.Equal(t, len(reqs), selectOne[int](t, db.Pool(), "select count(*) from semel_records"))
}

func TestAnotherPoolsTransactionIsNotJoined(t *testing.T) {
	t.Parallel()
	db := open(t, newPath(t), Options{})
	for _, pool := range []*sql.DB{open(t, newPath(t), Options{}).Pool(), openPlain(t, newPath(t), "select 1")} {
		tx, err := pool.BeginTx(t.Context(), nil)
		require.NoError(t, err)
		_, err = keys.TxOf(db).Join(t.Context(), tx, request("k"))
		assert.ErrorContains(t, err, "this store's Pool")
		require.NoError(t, tx.Rollback())
	}
}

func TestWriteAfterOwnRollbackIsRefused(t *testing.T) {
	t.Parallel()
	db := open(t, newPath(t), Options{})
	txn, err := keys.TxOf(db).Begin(t.Context(), request("k"))
	require.NoError(t, err)
	defer txn.Rollback(t.Context())
	_, err = txn.Handle().ExecContext(t.Context(), "rollback; create table outside (id)")
	require.Error(t, err)
	require.Zero(t, selectOne[int](t, db.Pool(), "select count(*) from sqlite_schema where name = 'outside'"))
}

// The file is a dump of what version 1 wrote. It never changes: every release must read it.
func TestVersion1IsRead(t *testing.T) {
	t.Parallel()
	dump, err := os.ReadFile("testdata/version1.sql")
	require.NoError(t, err)
	migration, err := MigrationSQL()
	require.NoError(t, err)
	released, _, _ := strings.Cut(string(dump), "\ninsert into semel_records")
	require.True(t, strings.HasPrefix(migration, released), "a released migration has changed")

	path := newPath(t)
	openPlain(t, path, string(dump))
	db := open(t, path, Options{})
	purged, err := db.Purge(t.Context())
	require.NoError(t, err)
	require.Equal(t, 1, purged)

	answer, err := db.Claim(t.Context(), request("kept"))
	require.NoError(t, err)
	require.Equal(t, store.Done, answer.Status)
	require.Equal(t, "receipt", string(answer.Result))
}
