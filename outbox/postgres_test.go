package outbox_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/outbox"
)

func TestAnEventThatCommitsLateIsNotPassedOver(t *testing.T) {
	on(t, []string{"postgres", "pgbouncer"}, func(t *testing.T, in *instance) {
		b := &broker{}
		in.relay(b)
		slow := in.begin()
		require.NoError(t, slow.add(event("a1")))

		// Each wait for the backlog spans a look at the table's writers.
		want := []string{"a1", "a2"}
		for i := range 4 {
			want = append(want, fmt.Sprint("b", i))
			in.commit(event(want[len(want)-1]))
			in.awaitBacklog(0)
		}
		require.NoError(t, slow.commit())
		in.commit(event("a2"))
		b.requireSent(t, want...)
	})
}

// Each transaction takes its ID first, as a consumer's does, and the account's lock second.
func TestEventsFollowTheOrderOfARowsLock(t *testing.T) {
	t.Parallel()
	const writers, each, accounts = 6, 40, 3
	db := openPostgres(t, testenv.Postgres(t))
	box, b := newOutbox(t, db), &broker{}
	_, err := db.Pool().Exec(t.Context(), "create table accounts as select generate_series(0, 2) as id, 0 as version")
	require.NoError(t, err)
	relay(t, box.Table, b)

	var writing sync.WaitGroup
	for range writers {
		writing.Go(func() {
			for i := range each {
				assert.NoError(t, pgx.BeginFunc(t.Context(), db.Pool(), func(tx pgx.Tx) error {
					var version string
					_, err := tx.Exec(t.Context(), "select pg_current_xact_id()")
					return errors.Join(err,
						tx.QueryRow(t.Context(), "update accounts set version = version + 1 where id = $1 returning version::text", i%accounts).Scan(&version),
						box.Add(t.Context(), tx, outbox.Event{Topic: "balances", RecordKey: strconv.Itoa(i % accounts), Body: []byte(version)}))
				}))
			}
		})
	}
	writing.Wait()
	b.await(t, writers*each)
	for _, versions := range byKey(b.events()) {
		for i, version := range versions {
			require.Equal(t, strconv.Itoa(i+1), version)
		}
	}
}

func TestATableThatStartsItsIDsOverLosesNoEvent(t *testing.T) {
	t.Parallel()
	in := onPgx(t, testenv.Postgres(t))
	in.commit(events("a1", "b1", "c1")...)
	out, emptied := make(chan struct{}, 9), make(chan struct{})
	b := new(broker).answerWith(func(context.Context, *outbox.Event) error {
		out <- struct{}{}
		<-emptied
		return nil
	})
	in.relay(b)
	<-out
	tx := in.begin()
	require.NoError(t, errors.Join(tx.exec("truncate semel_outbox restart identity"), tx.add(events("d1", "e1", "f1")...), tx.commit()))
	close(emptied)
	b.requireSent(t, "a1", "b1", "c1", "d1", "e1", "f1")
}

func TestTheRelayRidesOutTheLossOfItsDatabase(t *testing.T) {
	t.Parallel()
	url := testenv.Postgres(t)
	config, err := pgx.ParseConfig(url)
	require.NoError(t, err)
	proxy := testenv.Proxy(t, fmt.Sprint(config.Host, ":", config.Port))
	direct, cutOff, b := onPgx(t, url), onPgx(t, proxy.Via(url)), &broker{}
	cutOff.relay(b)
	direct.commit(event("a1"))
	direct.awaitBacklog(0)

	proxy.Cut()
	direct.commit(event("a2"))
	eventually(t, "the outage shows", func() bool { return cutOff.Health() != nil })
	proxy.Restore()
	b.requireSent(t, "a1", "a2")
	eventually(t, "the outage is over", func() bool { return cutOff.Health() == nil })
}

func TestAddNamesTheGrantThatARoleLacks(t *testing.T) {
	t.Parallel()
	tx := onPgx(t, testenv.Postgres(t)).begin()
	require.NoError(t, tx.exec("set local role pg_monitor"))
	assert.ErrorContains(t, tx.add(event("a1")), "insert on the table")
}
