package consumer_test

import (
	"context"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/store"
)

func TestTheRateKeepsAGatewayFromRefusingAndDuplicatesAreFree(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig, db *fakeDB, start starter) {
		var (
			mu      sync.Mutex
			recent  []time.Time
			refused int
			ran     calls
		)
		r.publishLanes(600, 100)
		began := time.Now()
		start(consumer.Config{Rate: consumer.Rate{PerSecond: 45, Burst: 4}}, func(_ context.Context, m *consumer.Message) error {
			mu.Lock()
			defer mu.Unlock()
			recent = append(slices.DeleteFunc(recent, func(at time.Time) bool { return time.Since(at) >= time.Second }), time.Now())
			if len(recent) > 50 {
				refused++
			}
			if ran.add(m.Key) == 1 && m.Key[len(m.Key)-1] == '7' {
				return errPassing // Retries and neighbours' reruns count too.
			}
			return nil
		})
		r.settle()
		assert.Zero(t, refused)
		assert.Len(t, db.rows(), 600)
		assert.InDelta(t, float64(len(ran.list()))/45, time.Since(began).Seconds(), 1, "it uses the rate")

		began = time.Now()
		r.broker.Rewind()
		r.settle()
		assert.Less(t, time.Since(began), time.Second)
	})
}

func TestAPauseReachesEveryInstanceAndOutlastsRestarts(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig, db *fakeDB, start starter) {
		var started atomic.Int64
		slow := func(context.Context, *consumer.Message) error {
			started.Add(1)
			time.Sleep(time.Second)
			return nil
		}
		cfg := consumer.Config{Concurrency: 2, Health: new(consumer.Health)}
		r.publishLanes(200, 20)
		first, second := start(consumer.Config{Concurrency: 2}, slow), start(cfg, slow)
		time.Sleep(3 * time.Second)
		require.NoError(t, consumer.Pause(t.Context(), first.store, "billing", "ledger upgrade"))
		reason, err := consumer.Paused(t.Context(), second.store, "billing")
		require.NoError(t, err)
		assert.Equal(t, "ledger upgrade", reason)

		time.Sleep(2 * time.Minute) // A set-based handler may have a large batch in hand.
		before := started.Load()
		require.NoError(t, first.stop())
		start(consumer.Config{}, slow)
		r.publishLanes(220, 20)
		time.Sleep(time.Hour)
		assert.Equal(t, before, started.Load())
		probe := httptest.NewRecorder()
		cfg.Health.ServeHTTP(probe, nil)
		assert.Equal(t, "ok, paused: ledger upgrade\n", probe.Body.String())

		require.NoError(t, consumer.Resume(t.Context(), second.store, "billing"))
		r.settle()
		assert.Len(t, db.rows(), 220)
		assertInOrder(t, db.rows(), 20)
	})
}

func TestAPauseGivesBackClaimsAndStartsNoHandlerAfterSeconds(t *testing.T) {
	for _, mode := range []string{"lease", "tx", "shared tx"} {
		inMode(t, mode, func(t *testing.T, r *rig, _ *fakeDB, start starter) {
			var lastStart atomic.Int64
			began := time.Now()
			r.publishLanes(200, 200)
			i := start(consumer.Config{Concurrency: 2}, func(context.Context, *consumer.Message) error {
				lastStart.Store(int64(time.Since(began)))
				time.Sleep(300 * time.Millisecond)
				return nil
			})
			require.NoError(t, consumer.Pause(t.Context(), i.store, "billing", ""))
			time.Sleep(time.Minute)
			assert.LessOrEqual(t, time.Duration(lastStart.Load()), 2*time.Second, mode)
			for record, err := range i.store.Records(t.Context()) {
				require.NoError(t, err)
				assert.False(t, record.Scope.Topic == "messages" && record.State == store.StateClaimed, mode)
			}
		})
	}
}
