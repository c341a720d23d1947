package consumer_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/testing/faulty"
	"github.com/semel-go/semel/retry"
	"github.com/semel-go/semel/store"
)

func TestDuplicatesRunOnceAndAHealthyConsumerIsQuiet(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		var ran calls
		r.broker.Publish(msg("a", "x"), msg("a", "x"), msg("b", "x"), msg("a", "x"), msg("c", ""), msg("c", ""))
		i := r.lease(consumer.Config{}, ran.handle)
		r.settle()
		r.broker.Rewind()
		r.settle()
		require.NoError(t, i.stop())

		assert.ElementsMatch(t, []string{"a", "b", "c"}, ran.list())
		assert.Equal(t, 1, strings.Count(r.log.String(), "\n"), r.log.String())
	})
}

func TestTwoConsumersOfOneEventEachRunOnce(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		r.broker.Publish(msg("k", ""), msg("k", ""))
		for _, name := range []string{"billing", "receipts"} {
			var ran calls
			r.broker.Rewind()
			i := r.lease(consumer.Config{Name: name}, ran.handle)
			r.settle()
			require.NoError(t, i.stop())
			assert.Equal(t, []string{"k"}, ran.list(), name)
		}
	})
}

func TestPositionsServeAsKeysEvenWhenOffsetsAreReused(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		var ran calls
		r.lease(consumer.Config{}, ran.handle)
		first := consumer.Position{Stream: "s", Offset: 1, Time: time.Now()}
		remade := consumer.Position{Stream: "s", Offset: 1, Time: time.Now().Add(time.Hour)}
		r.broker.Publish(consumer.Message{Position: first}, consumer.Message{Position: first}, consumer.Message{Position: remade})
		r.settle()
		assert.Len(t, ran.list(), 2)
		assert.Equal(t, 1, strings.Count(r.log.String(), "has no key"))
	})
}

func TestAWrongConfigIsRefusedByName(t *testing.T) {
	for want, cfg := range map[string]consumer.Config{
		"Config.Name is empty":      {Name: " "},
		"Config.Timeout is -1s":     {Timeout: -time.Second},
		"Config.Lease is 30ns":      {Lease: 30},
		"Config.Concurrency is -1":  {Concurrency: -1},
		"Config.MaxInFlight is -1":  {MaxInFlight: -1},
		"Config.Batch shares":       {Batch: 8},
		"Config.Retention is 1m0s":  {Retention: time.Minute},
		"Config.Retention is -1h0m": {Retention: -time.Hour},
		"Attempts":                  {Retry: retry.Policy{Attempts: -7}},
		"path":                      {OrderBy: consumer.Field("")},
	} {
		bubble(t, func(t *testing.T, r *rig) {
			assert.ErrorContains(t, r.lease(cfg, new(calls).handle).stop(), want)
		})
	}
	bubble(t, func(t *testing.T, r *rig) {
		assert.ErrorContains(t, r.lease(consumer.Config{}, nil).stop(), "no handler")
		handler := consumer.Lease(r.instance().store, new(calls).handle)
		assert.ErrorContains(t, consumer.Run(t.Context(), consumer.Config{Name: "n"}, nil, handler), "no source")
	})
}

func TestAnUnreadyStoreIsAnErrorAtStartAndNeverUnseen(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		var ran calls
		r.broker.Publish(msg("k", ""))
		first := r.lease(consumer.Config{}, ran.handle)
		require.NoError(t, first.stop())
		r.broker.Rewind()

		down := r.instance()
		down.link.Down.Store(true)
		assert.ErrorIs(t, down.run(consumer.Config{}, consumer.Lease(down.store, ran.handle)).stop(), faulty.ErrDown)

		slow := r.instance()
		slow.link.OnSwap(func(ctx context.Context, writes []store.Write, next faulty.Swap) ([]store.Swapped, error) {
			time.Sleep(2 * time.Second)
			return next(ctx, writes)
		})
		slow.run(consumer.Config{}, consumer.Lease(slow.store, ran.handle))
		r.settle()
		assert.Equal(t, []string{"k"}, ran.list())
	})
}

func TestRetentionCoversWhatTheBrokerCanDeliverAgain(t *testing.T) {
	const day = 24 * time.Hour
	for _, c := range []struct {
		horizon, set, downtime time.Duration
		logged                 string
		runs                   int
	}{
		{horizon: time.Hour, downtime: 6 * day, logged: "retention=168h0m0s", runs: 1},
		{horizon: time.Hour, downtime: 8 * day, logged: "the store's default", runs: 2},
		{horizon: 30 * day, downtime: 29 * day, logged: "the broker's horizon", runs: 1},
		{horizon: store.Forever, downtime: 400 * day, logged: "retention=forever", runs: 1},
		{horizon: store.Forever, set: day, downtime: 2 * day, logged: "Config.Retention, although", runs: 2},
	} {
		bubble(t, func(t *testing.T, r *rig) {
			var ran calls
			r.broker.Horizon = c.horizon
			r.broker.Publish(msg("k", ""))
			before := r.lease(consumer.Config{Retention: c.set}, ran.handle)
			require.NoError(t, before.stop())
			require.NoError(t, before.store.Close())

			time.Sleep(c.downtime)
			_, err := r.instance().store.Purge(t.Context())
			require.NoError(t, err)
			r.broker.Rewind()
			r.lease(consumer.Config{Retention: c.set}, ran.handle)
			r.settle()
			assert.Len(t, ran.list(), c.runs)
			assert.Contains(t, r.log.String(), c.logged)
		})
	}
}

func TestHealthSaysWhyAConsumerIsPaused(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		var health consumer.Health
		probe := func() (int, string) {
			w := httptest.NewRecorder()
			health.ServeHTTP(w, nil)
			return w.Code, w.Body.String()
		}
		assert.ErrorContains(t, health.Err(), "not running")
		i := r.lease(consumer.Config{Health: &health}, new(calls).handle)
		assert.NoError(t, health.Err())

		i.link.Down.Store(true)
		r.broker.Publish(msg("k", ""))
		synctest.Wait()
		code, body := probe()
		assert.Equal(t, http.StatusServiceUnavailable, code)
		assert.Contains(t, body, faulty.ErrDown.Error())

		i.link.Down.Store(false)
		r.settle()
		code, _ = probe()
		assert.Equal(t, http.StatusOK, code)
		require.NoError(t, i.stop())
		assert.ErrorContains(t, health.Err(), "not running")
	})
}
