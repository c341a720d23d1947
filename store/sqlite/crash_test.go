package sqlite

import (
	"context"
	"database/sql"
	"os"
	osexec "os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/consumer/consumertest"
	"github.com/semel-go/semel/store"
)

const (
	// poisonVariable names the file for the process that a message kills.
	poisonVariable = "SEMEL_TEST_SQLITE_POISON"
	poisonExit     = 42
)

func TestAMessageThatKillsATransactionsProcessLeavesNothingUntilItIsMarked(t *testing.T) {
	if path := os.Getenv(poisonVariable); path != "" {
		bookAroundPoison(t, path)
		return
	}
	t.Parallel()
	path := filepath.Join(t.TempDir(), "shop.db")
	db, err := Open(t.Context(), path)
	require.NoError(t, err)
	defer db.Close()
	_, err = db.Pool().ExecContext(t.Context(), "create table ledger (ref text)")
	require.NoError(t, err)
	restart := func(wantExit int, wantLedger string) {
		t.Helper()
		cmd := osexec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), poisonVariable+"="+path)
		output, err := cmd.CombinedOutput()
		require.Equal(t, wantExit, cmd.ProcessState.ExitCode(), "%v: %s", err, output)
		var ledger string
		require.NoError(t, db.Pool().QueryRowContext(t.Context(), "select group_concat(ref) from ledger").Scan(&ledger))
		assert.Equal(t, wantLedger, ledger)
	}

	restart(poisonExit, "before")
	restart(poisonExit, "before")
	records, err := db.Search(t.Context(), "billing", "poison")
	require.NoError(t, err)
	assert.Empty(t, records)

	_, err = db.Mark(t.Context(), store.Request{Scope: store.Scope{Name: "billing", Topic: "messages"}, Key: "poison"})
	require.NoError(t, err)
	restart(0, "before,after")
}

func bookAroundPoison(t *testing.T, path string) {
	db, err := Open(t.Context(), path)
	require.NoError(t, err)
	defer db.Close()
	h := consumertest.Tx(consumer.Config{Name: "billing"}, db, func(ctx context.Context, tx *sql.Tx, m *consumer.Message) error {
		_, err := tx.ExecContext(ctx, "insert into ledger values ($1)", m.Key)
		if m.Key == "poison" {
			os.Exit(poisonExit)
		}
		return err
	})
	report, err := h.Deliver(t.Context(), consumertest.Message("before", ""), consumertest.Message("poison", ""), consumertest.Message("after", ""))
	require.NoError(t, err)
	assert.Empty(t, report.Letters)
}
