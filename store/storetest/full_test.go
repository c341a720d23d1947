package storetest_test

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/testing/membroker"
	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/retry"
	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/memory"
	"github.com/semel-go/semel/store/natskv"
	"github.com/semel-go/semel/store/redis"
)

var quiet = store.Options{Logger: slog.New(slog.DiscardHandler)}

func TestFullMemoryPausesTheConsumer(t *testing.T) {
	t.Parallel()
	var passed atomic.Int64
	s := memory.New(memory.Options{Capacity: 60, Clock: func() time.Time { return time.Unix(0, passed.Load()) }, Store: quiet})
	for i := range 50 {
		_, err := s.Mark(t.Context(), store.Request{Key: strconv.Itoa(i), Retention: time.Second})
		require.NoError(t, err)
	}
	requirePauseWithoutLoss(t, s, func() {}, func() {
		passed.Store(int64(time.Second))
		_, err := s.Purge(t.Context())
		require.NoError(t, err)
	})
}

func TestFullRedisPausesTheConsumer(t *testing.T) {
	t.Parallel()
	client := goredis.NewClient(&goredis.Options{Addr: testenv.StartRedis(t).Addr})
	defer client.Close()
	s, err := redis.New(t.Context(), client, redis.Options{Store: quiet})
	require.NoError(t, err)
	limit := func(bytes string) func() {
		return func() { assert.NoError(t, client.ConfigSet(t.Context(), "maxmemory", bytes).Err()) }
	}
	requirePauseWithoutLoss(t, s, limit("1"), limit("0"))
}

func TestFullBucketPausesTheConsumer(t *testing.T) {
	t.Parallel()
	conn, err := nats.Connect(testenv.NATS(t))
	require.NoError(t, err)
	defer conn.Close()
	js, err := jetstream.New(conn)
	require.NoError(t, err)
	s, err := natskv.New(t.Context(), conn, natskv.Options{MaxBytes: 4096, Store: quiet})
	require.NoError(t, err)
	requirePauseWithoutLoss(t, s, func() {}, func() {
		stream, err := js.Stream(t.Context(), "KV_"+natskv.DefaultBucket)
		require.NoError(t, err)
		config := stream.CachedInfo().Config
		config.MaxBytes = -1
		_, err = js.UpdateStream(t.Context(), config)
		require.NoError(t, err)
	})
}

// requirePauseWithoutLoss consumes more keys than s has room for. Fill runs in
// the fifth handler, and makeRoom once the consumer has paused.
func requirePauseWithoutLoss(t *testing.T, s *store.Store, fill, makeRoom func()) {
	t.Helper()
	defer s.Close()
	var runs [50]atomic.Int32
	var total atomic.Int32
	broker := membroker.New()
	for i := range runs {
		broker.Publish(consumer.Message{
			Headers: consumer.Headers{{Name: "Idempotency-Key", Value: strconv.Itoa(i)}}, RecordKey: []byte{byte(i % 3)},
		})
	}

	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	var health consumer.Health
	ended := make(chan error, 1)
	go func() {
		// With one attempt, a full store that counted as a failure would make a dead letter.
		config := consumer.Config{Name: "billing", Retry: retry.Policy{Attempts: 1}, Health: &health}
		ended <- consumer.Run(ctx, config, broker, consumer.Lease(s, func(_ context.Context, m *consumer.Message) error {
			if runs[m.Position.Offset].Add(1); total.Add(1) == 5 {
				fill()
			}
			return nil
		}))
	}()

	require.Eventually(t, func() bool { return errors.Is(health.Err(), store.ErrFull) }, time.Minute, time.Millisecond)
	pending := broker.Pending()
	require.Positive(t, pending)
	require.LessOrEqual(t, len(runs)-pending, int(total.Load()), "something unhandled was acknowledged")

	makeRoom()
	require.NoError(t, broker.Wait(ctx))
	stop()
	require.NoError(t, <-ended)
	assert.Empty(t, broker.Letters())
	for i := range runs {
		assert.EqualValues(t, 1, runs[i].Load(), "message %d", i)
	}
}
