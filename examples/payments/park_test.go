package main

import (
	"flag"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/open"
	"github.com/semel-go/semel/internal/testing/testenv"
)

var parked = flag.Int("parked", 400, "how many payments wait behind the dead letter")

func TestAParkedAccountIsBookedOnceAndInOrder(t *testing.T) {
	for name, on := range map[string]broker{"JetStream": onJetStream, "Kafka": onKafka} {
		for _, mode := range []string{modeTx, modeBatch, modeLease} {
			t.Run(name+" "+mode, func(t *testing.T) { parkAndReplay(t, on, mode) })
		}
	}
}

// parkAndReplay parks an account's backlog, and replays it through a rebalance, a kill and new arrivals.
func parkAndReplay(t *testing.T, on broker, mode string) {
	t.Parallel()
	name, dbURL := testenv.Name(t), testenv.Postgres(t)
	url, send := on(t, name)
	flags := []string{"-park", "-broker", url, "-topic", name, "-name", name, "-store", dbURL, "-mode", mode, "-attempts", "1", "-lease", "4s"}
	db, err := pgxpool.New(t.Context(), dbURL)
	require.NoError(t, err)
	defer db.Close()
	exec := func(sql string) {
		_, err := db.Exec(t.Context(), sql)
		require.NoError(t, err)
	}
	holds := func(query string) (yes bool) {
		return db.QueryRow(t.Context(), "select exists ("+query+")").Scan(&yes) == nil && yes
	}

	// A first run makes the ledger and the stream.
	first, log := start(t, flags)
	awaitConsuming(t, log)
	require.NoError(t, first.Process.Signal(syscall.SIGTERM))
	require.NoError(t, first.Wait())
	exec(`alter table ledger add constraint frozen check (ref <> '0'); create index on ledger (ref)`)
	sent := 1 + *parked
	sendBacklog(t, url, name, sent)
	send("other", `{"account":"other","cents":1,"ref":"other"}`)

	began := time.Now()
	first, _ = start(t, flags)
	require.Eventually(t, func() bool { return holds(`select from ledger where ref = 'other'`) }, patience, tick)
	t.Logf("the other account, behind %d payments, was booked %v after the process started", sent, time.Since(began).Round(time.Millisecond))
	require.Eventually(t, func() bool { return len(deadLetters(t.Context(), t, url, name)) == sent }, patience, 4*tick)
	t.Logf("all were letters after %v", time.Since(began).Round(time.Millisecond))
	require.False(t, holds(`select from ledger where account = 'busy'`))

	// The payment in the middle waits for a lock, so that all of what follows happens during the replay.
	gate, err := db.Begin(t.Context())
	require.NoError(t, err)
	defer gate.Rollback(t.Context()) //nolint:errcheck // It has ended, unless the test has failed.
	_, err = gate.Exec(t.Context(), `select pg_advisory_xact_lock(7)`)
	require.NoError(t, err)
	exec(fmt.Sprintf(`
		alter table ledger drop constraint frozen;
		create function wait() returns trigger language plpgsql as 'begin perform pg_advisory_xact_lock(7); return new; end';
		create trigger wait before insert on ledger for each row when (new.ref = '%d') execute function wait()`, sent/2))
	arrive := func() {
		send(fmt.Sprint("k", sent), busyPayment(sent))
		sent++
	}
	arriveUntil := func(done func() bool) {
		for deadline := time.Now().Add(2 * patience); !done(); time.Sleep(tick) {
			require.True(t, time.Now().Before(deadline), "waited in vain")
			arrive()
		}
	}
	const waiters = `from pg_stat_activity where datname = current_database() and wait_event = 'advisory'`
	began = time.Now()
	replayAll(t, url, name)
	arriveUntil(func() bool { return holds(`select ` + waiters) })

	second, log := start(t, flags)
	arrive()
	awaitConsuming(t, log)
	arrive()
	require.NoError(t, first.Process.Kill())
	require.Error(t, first.Wait())
	// Under a lease the dead process's insert would still land, which is the one repeat that a lease allows.
	exec(`select pg_terminate_backend(pid, 60000) ` + waiters)
	require.NoError(t, gate.Rollback(t.Context()))
	third, _ := start(t, flags)

	lastParked := fmt.Sprintf(`select from ledger where ref = '%d'`, sent-1)
	arriveUntil(func() bool { return holds(lastParked) })
	arriveUntil(func() bool { return len(deadLetters(t.Context(), t, url, name)) == 0 })
	require.Eventually(t, func() bool { return holds(fmt.Sprintf(`select from ledger where ref = '%d'`, sent-1)) }, patience, tick)
	t.Logf("all %d were booked %v after the replay began", sent, time.Since(began).Round(time.Millisecond))
	require.NoError(t, second.Process.Signal(syscall.SIGTERM))
	require.NoError(t, third.Process.Signal(syscall.SIGTERM))
	assert.NoError(t, second.Wait())
	_ = third.Wait() // The signal may have come before it was listening.

	rows, _ := db.Query(t.Context(), `select ref::int from ledger where account = 'busy' order by seq`)
	refs, err := pgx.CollectRows(rows, pgx.RowTo[int])
	require.NoError(t, err)
	for n, ref := range refs {
		require.Equal(t, n, ref, "the ledger's order")
	}
	assert.Len(t, refs, sent)
}

func busyPayment(n int) string { return fmt.Sprintf(`{"account":"busy","cents":1,"ref":"%d"}`, n) }

// sendBacklog sends the busy account's first payments, without waiting for each.
func sendBacklog(t *testing.T, url, topic string, count int) {
	if addrs, isKafka := strings.CutPrefix(url, "kafka://"); isKafka {
		client, err := kgo.NewClient(kgo.SeedBrokers(strings.Split(addrs, ",")...))
		require.NoError(t, err)
		defer client.Close()
		records := make([]*kgo.Record, count)
		for n := range records {
			records[n] = &kgo.Record{Topic: topic, Value: []byte(busyPayment(n)), Headers: []kgo.RecordHeader{{Key: "Idempotency-Key", Value: fmt.Append(nil, "k", n)}}}
		}
		require.NoError(t, client.ProduceSync(t.Context(), records...).FirstErr())
		return
	}
	conn, err := nats.Connect(url, nats.Timeout(patience))
	require.NoError(t, err)
	defer conn.Close()
	js, err := jetstream.New(conn)
	require.NoError(t, err)
	for n := range count {
		m := &nats.Msg{Subject: topic, Header: nats.Header{"Idempotency-Key": {fmt.Sprint("k", n)}}, Data: []byte(busyPayment(n))}
		_, err := js.PublishMsgAsync(m, jetstream.WithStallWait(patience))
		require.NoError(t, err)
	}
	<-js.PublishAsyncComplete()
}

func replayAll(t *testing.T, url, name string) {
	source, err := open.Broker(t.Context(), url, open.BrokerOptions{})
	require.NoError(t, err)
	defer source.Close()
	letters, err := source.DeadLetters(t.Context(), name)
	require.NoError(t, err)
	defer letters.Close()
	var all []*consumer.Letter
	for l, err := range letters.List(t.Context()) {
		require.NoError(t, err)
		all = append(all, l)
	}
	require.NoError(t, letters.Replay(t.Context(), all))
}
