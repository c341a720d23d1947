package postgres

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/internal/keys"
	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/store"
)

func newWrites(count int, keep time.Duration) []store.Write {
	writes := make([]store.Write, count)
	for i := range writes {
		id := store.Scope{}.ID(store.NewKey())
		writes[i] = store.Write{ID: id, Token: store.Revision(rand.Int64N(1<<62) + 1), Data: bytes.Repeat([]byte("x"), 90), Keep: keep}
	}
	slices.SortFunc(writes, func(a, b store.Write) int { return bytes.Compare(a.ID[:], b.ID[:]) })
	return writes
}

// land makes the writes, and turns them into the ones that would follow.
func land(t *testing.T, swap func(context.Context, []store.Write) ([]store.Swapped, error), writes []store.Write) {
	t.Helper()
	outcomes, err := swap(t.Context(), writes)
	require.NoError(t, err)
	for i, outcome := range outcomes {
		require.True(t, outcome.Written)
		writes[i].Expect, writes[i].Token = writes[i].Token, writes[i].Token+1
	}
}

// counted returns one of the table's statistics, as the transaction alone has raised it.
func counted(t *testing.T, tx pgx.Tx, statistic, relation string) int {
	t.Helper()
	return selectOne[int](t, tx, "select pg_stat_get_xact_"+statistic+"($1::regclass)", relation)
}

func TestPlansMadeOnATinyTableReadOnlyTheirOwnRows(t *testing.T) {
	t.Parallel()
	db := open(t, testenv.Postgres(t)+"&pool_max_conns=1", Options{})
	exec(t, db, "alter table semel_records set (autovacuum_enabled = false)")
	exec(t, db, "vacuum analyze semel_records")
	rowsRead := func() int {
		tx, err := pgxDriver{driver: db.driver}.Begin(t.Context(), time.Minute)
		require.NoError(t, err)
		defer tx.Rollback(t.Context())
		land(t, tx.Swap, newWrites(1, time.Hour))
		read := func() int {
			return counted(t, tx.Handle(), "tuples_returned", "semel_records") + counted(t, tx.Handle(), "tuples_returned", "semel_records_pkey")
		}
		before := read()
		for _, size := range []int{1, 5} {
			writes := newWrites(size, time.Hour)
			inserts := slices.Clone(writes)
			land(t, tx.Swap, writes)
			updates := slices.Clone(writes)
			land(t, tx.Swap, writes)
			for _, losers := range [][]store.Write{inserts, updates} {
				_, err := tx.Swap(t.Context(), losers)
				require.NoError(t, err)
			}
		}
		return read() - before
	}
	for range 7 { // past the point where the server would settle on a plan
		rowsRead()
	}
	land(t, db.driver.Swap, newWrites(2000, time.Hour))
	require.Less(t, rowsRead(), 100)
}

func TestCommitOfAClaimTouchesNoIndexWhereItsPageHasRoom(t *testing.T) {
	t.Parallel()
	db := open(t, testenv.Postgres(t), Options{})
	exec(t, db, "alter table semel_records set (fillfactor = 50)")
	for _, keeps := range [][2]time.Duration{{24*time.Hour + time.Hour, 24 * time.Hour}, {store.Forever, store.Forever}} {
		writes := newWrites(200, keeps[0])
		land(t, db.driver.Swap, writes)
		for i := range writes {
			writes[i].Keep = keeps[1]
		}
		tx, err := pgxDriver{driver: db.driver}.Begin(t.Context(), time.Minute)
		require.NoError(t, err)
		land(t, tx.Swap, writes)
		assert.Greater(t, counted(t, tx.Handle(), "tuples_hot_updated", "semel_records"), 180)
		tx.Rollback(t.Context())
	}
}

func TestTimeZonesDoNotShiftLeasesOrRetention(t *testing.T) {
	t.Parallel()
	url := testenv.Postgres(t)
	west, east := open(t, url+"&timezone=America/Los_Angeles", Options{}), open(t, url+"&timezone=Asia/Tokyo", Options{})
	for i, pair := range [][2]*DB{{west, east}, {east, west}} {
		req := request(fmt.Sprint(i))
		req.Lease, req.Retention = time.Hour, time.Hour
		held, err := pair[0].Claim(t.Context(), req)
		require.NoError(t, err)
		busy, err := pair[1].Claim(t.Context(), req)
		require.NoError(t, err)
		require.InDelta(t, time.Hour, busy.Wait, float64(5*time.Minute))

		_, err = pair[0].Commit(t.Context(), held.Claim, nil)
		require.NoError(t, err)
		purged, err := pair[1].Purge(t.Context())
		require.NoError(t, err)
		require.Zero(t, purged)
	}
	require.True(t, selectOne[bool](t, east.Pool(), "select bool_and(expires - written between '1 hour' and '121 minutes') from semel_records"))
}

func TestRenewalsOutliveAStarvedPool(t *testing.T) {
	t.Parallel()
	url := testenv.Postgres(t)
	pool := newPool(t, url+"&pool_max_conns=4")
	db, err := New(t.Context(), pool, Options{Store: quiet})
	require.NoError(t, err)
	defer db.Close()
	for range 4 {
		conn, err := pool.Acquire(t.Context())
		require.NoError(t, err)
		defer conn.Release()
	}

	answer, err := db.Claim(t.Context(), request("k"))
	require.NoError(t, err)
	require.NoError(t, db.Extend(t.Context(), answer.Claim))
	rival, err := open(t, url, Options{}).Claim(t.Context(), request("k"))
	require.NoError(t, err)
	require.Equal(t, store.Busy, rival.Status)
	_, err = db.Commit(t.Context(), answer.Claim, nil)
	require.NoError(t, err)
}

func TestPurgersDrainABacklogAroundClaims(t *testing.T) {
	t.Parallel()
	const backlog, reclaimed = 20_000, 300
	url := testenv.Postgres(t)
	db := open(t, url, Options{})
	claims := make([]store.Request, reclaimed)
	for i := range claims {
		claims[i] = request(fmt.Sprint(i))
		answer, err := db.Claim(t.Context(), claims[i])
		require.NoError(t, err)
		require.NoError(t, db.Release(t.Context(), answer.Claim, "declined"))
	}
	exec(t, db, fmt.Sprintf(`update semel_records set expires = now() - random() * interval '1 day';
		insert into semel_records select gen_random_uuid(), 1, now(), now() - random() * interval '1 day',
			(select data from semel_records limit 1) from generate_series(1, %d)`, backlog))

	var all sync.WaitGroup
	for range 3 {
		purger := open(t, url, Options{})
		all.Go(func() {
			_, err := purger.Purge(t.Context())
			assert.NoError(t, err)
		})
	}
	for _, req := range claims {
		all.Go(func() {
			answer, err := db.Claim(t.Context(), req)
			for err == nil && answer.Status == store.Busy { // behind a slow purge
				answer, err = db.Claim(t.Context(), req)
			}
			if assert.NoError(t, err) {
				assert.Equal(t, store.Acquired, answer.Status)
			}
		})
	}
	all.Wait()
	require.Equal(t, reclaimed, selectOne[int](t, db.Pool(), "select count(*) from semel_records"))
}

func TestRestartIsAnOutageAndForgetsNothing(t *testing.T) {
	t.Parallel()
	server := testenv.StartPostgres(t)
	db := open(t, server.URL, Options{})
	for i, end := range []func() error{server.Stop, server.Kill} {
		done := request(fmt.Sprint("done", i))
		_, err := db.Mark(t.Context(), done)
		require.NoError(t, err)
		txn, err := keys.TxOf(db).Begin(t.Context(), request("open"))
		require.NoError(t, err)

		require.NoError(t, end())
		require.True(t, db.Transient(txn.Commit(t.Context())))
		_, err = keys.TxOf(db).Begin(t.Context(), done)
		require.True(t, db.Transient(err), "%v", err)

		started := make(chan error, 1)
		go func() { started <- server.Start() }()
		answer, err := db.Claim(t.Context(), done)
		for deadline := time.Now().Add(time.Minute); err != nil && time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
			require.False(t, store.Unmendable(err), "%v", err)
			answer, err = db.Claim(t.Context(), done)
		}
		require.NoError(t, <-started)
		require.Equal(t, store.Done, answer.Status)
		db.Pool().Reset()
		db.driver.private.Reset()
	}
}
