package main

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/open"
	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/retry"
)

const (
	// envService makes the test binary run as the service.
	envService = "PAYMENTS_TEST_SERVICE"
	patience   = 2 * time.Minute
	tick       = 50 * time.Millisecond
)

func TestMain(m *testing.M) {
	if os.Getenv(envService) != "" {
		main()
		return
	}
	m.Run()
}

// A broker gives its URL, and a way to send to the topic.
type broker func(t *testing.T, topic string) (url string, send func(key, body string))

// onJetStream creates no stream: that is the service's job.
func onJetStream(t *testing.T, topic string) (string, func(key, body string)) {
	url := testenv.NATS(t)
	conn, err := nats.Connect(url, nats.Timeout(patience))
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(patience))
	require.NoError(t, err)
	return url, func(key, body string) {
		m := &nats.Msg{Subject: topic, Header: nats.Header{"Idempotency-Key": {key}}, Data: []byte(body)}
		_, err := js.PublishMsg(t.Context(), m)
		require.NoError(t, err)
	}
}

func onKafka(t *testing.T, topic string) (string, func(key, body string)) {
	addrs := testenv.Kafka(t)
	client, err := kgo.NewClient(kgo.SeedBrokers(addrs...), kgo.ProducerLinger(0))
	require.NoError(t, err)
	t.Cleanup(client.Close)
	_, err = kadm.NewClient(client).CreateTopic(t.Context(), 1, 1, nil, topic)
	require.NoError(t, err)
	return "kafka://" + strings.Join(addrs, ","), func(key, body string) {
		r := &kgo.Record{Topic: topic, Value: []byte(body), Headers: []kgo.RecordHeader{{Key: "Idempotency-Key", Value: []byte(key)}}}
		require.NoError(t, client.ProduceSync(t.Context(), r).FirstErr())
	}
}

func TestTheLedgerHasEachPaymentOnce(t *testing.T) {
	t.Run("in transactions by default", func(t *testing.T) {
		db := testenv.Postgres(t)
		payAll(t, onJetStream, "pgx", db, "-store", db)
	})
	t.Run("in batches from Kafka", func(t *testing.T) {
		db := testenv.Postgres(t)
		payAll(t, onKafka, "pgx", db, "-store", db, "-db", db, "-mode", "batch")
	})
	t.Run("under a lease in Redis", func(t *testing.T) {
		db := testenv.Postgres(t)
		payAll(t, onJetStream, "pgx", db, "-store", testenv.Redis(t)+"?prefix="+testenv.Name(t), "-db", db, "-mode", "lease")
	})
	t.Run("in transactions on SQLite", func(t *testing.T) {
		file := filepath.Join(t.TempDir(), "shop.db")
		payAll(t, onJetStream, "sqlite", file+"?_pragma=busy_timeout(60000)", "-store", "sqlite:"+file, "-mode", "tx")
	})
}

// payAll starts two instances together, sends each payment twice and one body that doesn't
// parse, and stops the instances with SIGTERM.
func payAll(t *testing.T, on broker, driver, ledger string, flags ...string) {
	t.Parallel()
	const payments = 30
	name := testenv.Name(t)
	url, send := on(t, name)
	flags = append(flags, "-broker", url, "-topic", name, "-name", name, "-lease", "10s", "-attempts", "2")
	first, firstLog := start(t, flags)
	second, secondLog := start(t, flags)
	instances := []*exec.Cmd{first, second}
	awaitConsuming(t, firstLog, secondLog)

	send("junk", "not JSON")
	for i := range 2 * payments {
		n := i % payments
		send(fmt.Sprint("k", n), fmt.Sprintf(`{"account":"a%d","cents":100,"ref":"r%d"}`, n%4, n))
	}
	send("last", `{"account":"a0","cents":0,"ref":"last"}`)

	db, err := sql.Open(driver, ledger)
	require.NoError(t, err)
	defer db.Close()
	var rows, refs, cents int
	count := func() error {
		return db.QueryRow("select count(*), count(distinct ref), sum(cents) from ledger").Scan(&rows, &refs, &cents)
	}
	require.Eventually(t, func() bool { return count() == nil && refs == payments+1 }, patience, tick)
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		assert.Equal(c, []string{"permanent: not JSON"}, deadLetters(t.Context(), c, url, name))
	}, patience, tick)

	for _, instance := range instances {
		require.NoError(t, instance.Process.Signal(syscall.SIGTERM))
	}
	for _, instance := range instances {
		assert.NoError(t, instance.Wait(), "the exit status")
	}
	require.NoError(t, count())
	assert.Equal(t, payments+1, rows)
	assert.Equal(t, payments*100, cents)
}

// start runs an instance, and gives the file that holds its output.
func start(t *testing.T, flags []string) (*exec.Cmd, string) {
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	defer log.Close()
	cmd := exec.CommandContext(t.Context(), os.Args[0], flags...)
	cmd.Env, cmd.Stderr = append(os.Environ(), envService+"=1"), log
	require.NoError(t, cmd.Start())
	return cmd, log.Name()
}

func awaitConsuming(t *testing.T, logs ...string) {
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		for _, log := range logs {
			output, err := os.ReadFile(log)
			require.NoError(c, err)
			assert.Contains(c, string(output), "semel: consuming")
		}
	}, patience, tick)
}

func deadLetters(ctx context.Context, t require.TestingT, url, name string) (found []string) {
	source, err := open.Broker(ctx, url, open.BrokerOptions{})
	require.NoError(t, err)
	defer source.Close()
	letters, err := source.DeadLetters(ctx, name)
	require.NoError(t, err)
	defer letters.Close()
	for l, err := range letters.List(ctx) {
		require.NoError(t, err)
		found = append(found, fmt.Sprintf("%s: %s", l.Reason, l.Message.Body))
	}
	return found
}

func TestFlagsThatCannotWorkAreRefusedWithTheCure(t *testing.T) {
	file := "sqlite:" + filepath.Join(t.TempDir(), "shop.db")
	for cure, flags := range map[string][]string{
		"give -store":         {},
		"give -topic":         {"-store", "memory:", "-topic", " , "},
		"use tx, batch or":    {"-store", "memory:", "-mode", "fast"},
		"give 1 or more":      {"-store", "memory:", "-attempts", "0"},
		"-attempts is -2":     {"-store", "memory:", "-attempts", "-2"},
		"give at least 10ms":  {"-store", "memory:", "-lease", "0"},
		"-emit is a -topic":   {"-store", file, "-emit", "payments"},
		"-emit needs a":       {"-store", file, "-emit", "booked", "-mode", "lease"},
		"give -db":            {"-store", "memory:"},
		"with transactions":   {"-store", "memory:", "-mode", "tx"},
		"on PostgreSQL":       {"-store", file, "-mode", "batch"},
		"app:xxxxx@127.0.0.1": {"-store", "memory:", "-db", "postgres://app:hush@127.0.0.1:port/shop"},
	} {
		assert.ErrorContains(t, run(t.Context(), flags), cure)
	}
}

func TestJSONThatHoldsNoPaymentIsAPermanentFailure(t *testing.T) {
	for _, body := range []string{"", "null", "{}", "[]", `{"order":7}`} {
		_, err := parsePayment(&consumer.Message{Body: []byte(body)})
		assert.True(t, retry.IsPermanent(err), "%q: %v", body, err)
	}
}

func TestATransactionOverTwoDatabasesIsRefused(t *testing.T) {
	t.Parallel()
	err := run(t.Context(), []string{"-store", testenv.Postgres(t), "-db", testenv.Postgres(t), "-broker", testenv.NATS(t)})
	assert.ErrorContains(t, err, "two databases")
}
