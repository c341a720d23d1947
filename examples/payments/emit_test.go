package main

import (
	"context"
	"fmt"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/open"
	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/store/memory"
)

func TestEachRowHasOneEvent(t *testing.T) {
	t.Run("in transactions", func(t *testing.T) { emitAll(t, onJetStream, "-store", testenv.Postgres(t)) })
	t.Run("in batches on Kafka", func(t *testing.T) { emitAll(t, onKafka, "-store", testenv.Postgres(t), "-mode", "batch") })
	t.Run("on SQLite", func(t *testing.T) { emitAll(t, onJetStream, "-store", "sqlite:"+filepath.Join(t.TempDir(), "shop.db")) })
}

func emitAll(t *testing.T, on broker, flags ...string) {
	t.Parallel()
	name, booked := testenv.Name(t), testenv.Name(t)
	url, send := on(t, name)
	isKafka := url[0] == 'k'
	if isKafka {
		on(t, booked)
	}
	instance, log := start(t, append(flags, "-broker", url, "-topic", name, "-name", name, "-emit", booked))
	awaitConsuming(t, log)

	const payments = 20
	want := map[string][]string{}
	for n := range payments {
		account := fmt.Sprint("a", n%4)
		body := fmt.Sprintf(`{"account":%q,"cents":100,"ref":"r%d"}`, account, n)
		want[account] = append(want[account], body)
		send(fmt.Sprint("k", n), body)
		send(fmt.Sprint("k", n), body)
	}

	source, err := open.Broker(t.Context(), url, open.BrokerOptions{Topics: []string{booked}})
	require.NoError(t, err)
	defer source.Close()
	keys := memory.New()
	defer keys.Close()
	ctx, stop := context.WithTimeout(t.Context(), patience)
	defer stop()
	var mu sync.Mutex
	got, count := map[string][]string{}, 0
	config := consumer.Config{Name: booked, OrderBy: consumer.Field("account")}
	require.NoError(t, consumer.Run(ctx, config, source, consumer.Lease(keys, func(_ context.Context, m *consumer.Message) error {
		p, err := parsePayment(m)
		if isKafka {
			assert.Equal(t, p.Account, string(m.RecordKey))
		}
		mu.Lock()
		defer mu.Unlock()
		if got[p.Account], count = append(got[p.Account], string(m.Body)), count+1; count == payments {
			stop()
		}
		return err
	})))
	assert.Equal(t, want, got)

	require.NoError(t, instance.Process.Signal(syscall.SIGTERM))
	assert.NoError(t, instance.Wait(), "the exit status")
}

func TestATopicThatTheBrokerCantHaveIsRefusedAtStart(t *testing.T) {
	t.Parallel()
	err := run(t.Context(), []string{"-store", "sqlite:" + filepath.Join(t.TempDir(), "shop.db"), "-broker", testenv.NATS(t), "-emit", "booked.*"})
	assert.ErrorContains(t, err, "no wildcard")
}
