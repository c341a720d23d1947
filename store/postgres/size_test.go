package postgres

import (
	"context"
	"crypto/sha256"
	"os"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/internal/keys"
	"github.com/semel-go/semel/internal/testing/servers"
	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/store"
)

func newPayment() store.Request {
	req := request(store.NewKey())
	req.Fingerprint = store.Fingerprint{Settings: 1, Sum: sha256.Sum256([]byte(req.Key))}
	return req
}

// fillInTransactions adds keys in batches of 400.
func fillInTransactions(tb testing.TB, db *DB, count int) {
	reqs := make([]store.Request, 400)
	for range count / len(reqs) {
		for i := range reqs {
			reqs[i] = newPayment()
		}
		txn, err := keys.TxOf[pgx.Tx](db).Begin(context.Background(), reqs...)
		require.NoError(tb, err)
		require.NoError(tb, txn.Commit(context.Background()))
	}
}

// fillUnderLeases adds keys from 64 callers at once.
func fillUnderLeases(tb testing.TB, db *DB, count int) {
	const callers = 64
	var all sync.WaitGroup
	for range callers {
		all.Go(func() {
			for range count / callers {
				answer, err := db.Claim(context.Background(), newPayment())
				if assert.NoError(tb, err) {
					_, err = db.Commit(context.Background(), answer.Claim, nil)
					assert.NoError(tb, err)
				}
			}
		})
	}
	all.Wait()
}

func bytesPerKey(tb testing.TB, db *DB) float64 {
	return selectOne[float64](tb, db.Pool(), "select pg_total_relation_size('semel_records')::float / count(*) from semel_records")
}

func TestAKeyInATransactionTakesAtMost200Bytes(t *testing.T) {
	t.Parallel()
	db := open(t, testenv.Postgres(t), Options{})
	fillInTransactions(t, db, 20_000)
	require.LessOrEqual(t, bytesPerKey(t, db), 200.0)
}

func TestAReleasedTableGetsFullPagesAndKeepsItsVersion(t *testing.T) {
	t.Parallel()
	url := testenv.Postgres(t)
	dump, err := os.ReadFile("testdata/version1.sql")
	require.NoError(t, err)
	pool, role := newPool(t, url), newRole(t, url)
	require.NoError(t, servers.Exec(t.Context(), url, string(dump)+"; grant select, insert, update, delete on semel_records to "+role))
	afterOpening := func(url string, options Options) string {
		open(t, url, options)
		return selectOne[string](t, pool, `select concat_ws(' ', obj_description(oid), substring(reloptions::text from 'fillfactor=\d+'))
			from pg_class where relname = 'semel_records'`)
	}
	assert.Equal(t, "semel records, version 1 fillfactor=50", afterOpening(url, Options{Inspect: true}))
	assert.Equal(t, "semel records, version 1 fillfactor=50", afterOpening(url+"&role="+role, Options{}))

	writer, err := pool.Begin(t.Context())
	require.NoError(t, err)
	require.NoError(t, execOn(t.Context(), writer, "delete from semel_records"))
	assert.Equal(t, "semel records, version 1 fillfactor=100", afterOpening(url, Options{}), "it waited for a writer")
	require.NoError(t, writer.Rollback(t.Context()))

	require.NoError(t, servers.Exec(t.Context(), url, "alter table semel_records set (fillfactor = 70)"))
	assert.Equal(t, "semel records, version 1 fillfactor=70", afterOpening(url, Options{}), "an operator's choice was undone")
}

// BenchmarkKeys fills a table with 400,000 keys. Where it vacuums, it does so off the clock at each
// 100,000, which is autovacuum's threshold for the table.
func BenchmarkKeys(b *testing.B) {
	const rounds, perRound = 4, 100_000
	for _, c := range []struct {
		name   string
		fill   func(testing.TB, *DB, int)
		vacuum bool
	}{{"transactions", fillInTransactions, false}, {"leases", fillUnderLeases, false}, {"leases-vacuumed", fillUnderLeases, true}} {
		b.Run(c.name, func(b *testing.B) {
			for range b.N {
				b.StopTimer()
				db := open(b, testenv.Postgres(b), Options{})
				exec(b, db, "alter table semel_records set (autovacuum_enabled = false)")
				for range rounds {
					b.StartTimer()
					c.fill(b, db, perRound)
					if b.StopTimer(); c.vacuum {
						exec(b, db, "vacuum semel_records")
					}
				}
				b.ReportMetric(bytesPerKey(b, db), "bytes/key")
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*rounds*perRound), "µs/key")
		})
	}
}
