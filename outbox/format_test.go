package outbox_test

import (
	"database/sql"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/outbox"
	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/postgres"
	"github.com/semel-go/semel/store/sqlite"
)

// The events in the golden files.
var golden = []outbox.Event{
	{Topic: "orders.paid", RecordKey: "a1", Key: "k1", Body: []byte("{}"), Headers: consumer.Headers{{Name: "a", Value: "bc"}, {Name: "n", Null: true}}},
	{Topic: "audit", Key: "k2", Headers: consumer.Headers{}},
}

func TestVersion1OnPostgres(t *testing.T) {
	t.Parallel()
	url := testenv.Postgres(t)
	migration, err := postgres.OutboxMigrationSQL("")
	require.NoError(t, err)
	db := loadVersion1(t, "pgx", url, "postgres_version1.sql", migration)
	checkVersion1(t, db, onPgx(t, url))

	var keysVersion string
	require.NoError(t, db.QueryRow("select obj_description('semel_records'::regclass)").Scan(&keysVersion))
	assert.Equal(t, "semel records, version 1", keysVersion, "released instances run beside an outbox")

	_, err = db.Exec("comment on table semel_outbox is 'semel outbox, version 2'")
	require.NoError(t, err)
	_, err = outbox.New(t.Context(), openPostgres(t, url))
	assert.ErrorIs(t, err, store.ErrNewerFormat)
}

func TestVersion1OnSQLite(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "shop.db")
	migration, err := sqlite.OutboxMigrationSQL("")
	require.NoError(t, err)
	db := loadVersion1(t, "sqlite", path, "sqlite_version1.sql", migration)
	checkVersion1(t, db, onSQLiteFile(t, path))

	_, err = db.Exec("update semel_versions set version = 2 where name = 'semel_outbox'")
	require.NoError(t, err)
	_, err = outbox.New(t.Context(), openSQLite(t, path))
	assert.ErrorIs(t, err, store.ErrNewerFormat)
}

func loadVersion1(t *testing.T, driver, source, file, migration string) *sql.DB {
	dump, err := os.ReadFile(filepath.Join("testdata", file))
	require.NoError(t, err)
	released, _, _ := strings.Cut(string(dump), "\n-- rows")
	require.True(t, strings.HasPrefix(migration, released), "a released migration has changed")

	db := openPool(t, driver, source)
	_, err = db.Exec(string(dump))
	require.NoError(t, err)
	return db
}

func checkVersion1(t *testing.T, db *sql.DB, in *instance) {
	var read []outbox.Event
	for entry, err := range in.All(t.Context()) {
		require.NoError(t, err)
		read = append(read, entry.Event)
	}
	assert.Equal(t, golden, read)
	assert.Equal(t, 1, in.status().Refused)

	in.commit(golden...)
	var rows, different int
	require.NoError(t, db.QueryRow(`select (select count(*) from semel_outbox),
		(select count(*) from (select distinct lane, key, topic, record_key, headers, body from semel_outbox) d)`).Scan(&rows, &different))
	assert.Equal(t, []int{4, 2}, []int{rows, different}, "the same events are stored as they were")
}
