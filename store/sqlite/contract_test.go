package sqlite

import (
	"log/slog"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/storetest"
)

var quiet = store.Options{PurgeEvery: -1, Logger: slog.New(slog.DiscardHandler)}

func newPath(t *testing.T) string { return filepath.Join(t.TempDir(), "semel.db") }

func open(t *testing.T, path string, options Options) *DB {
	t.Helper()
	options.Store = quiet
	db, err := Open(t.Context(), path, options)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	return db
}

func TestContract(t *testing.T) {
	t.Parallel()
	storetest.Run(t, func(t *testing.T) store.Driver { return open(t, newPath(t), Options{}).driver })
}

func TestTransactionContract(t *testing.T) {
	t.Parallel()
	db := open(t, newPath(t), Options{})
	db.driver.lockWait = time.Second
	subject := storetest.SQLSubject(db.driver, db.driver, db.Pool())
	subject.Embedded = true
	storetest.RunTx(t, subject)
}
