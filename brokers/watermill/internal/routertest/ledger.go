package routertest

import (
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/internal/testenv"
)

// Book is the statement that adds a reference to a [Ledger].
const Book = "insert into ledger (ref) values ($1)"

// A Ledger is a fresh database with a table that has no unique constraint.
type Ledger struct {
	URL  string
	Pool *pgxpool.Pool
}

// NewLedger makes a Ledger that lasts as long as the test.
func NewLedger(t *testing.T) Ledger {
	t.Helper()
	url := testenv.Postgres(t)
	pool, err := pgxpool.New(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	_, err = pool.Exec(t.Context(), "create table ledger (seq bigserial, ref text)")
	require.NoError(t, err)
	return Ledger{url, pool}
}

// Refs returns the committed references, oldest first.
func (l Ledger) Refs(t *testing.T) []string {
	t.Helper()
	rows, _ := l.Pool.Query(t.Context(), "select ref from ledger order by seq")
	refs, err := pgx.CollectRows(rows, pgx.RowTo[string])
	require.NoError(t, err)
	return refs
}
