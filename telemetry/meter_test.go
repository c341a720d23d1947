package telemetry_test

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.uber.org/goleak"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/testing/membroker"
	"github.com/semel-go/semel/observe"
	"github.com/semel-go/semel/retry"
	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/memory"
	"github.com/semel-go/semel/telemetry"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// metered returns an observer, and a function that collects its metrics as
// "name{attribute values}". A histogram gives a ".count" and a ".sum".
func metered(t testing.TB) (*telemetry.Observer, func() map[string]float64) {
	t.Helper()
	reader := sdkmetric.NewManualReader()
	observer, err := telemetry.New(telemetry.Options{MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))})
	require.NoError(t, err)
	return observer, func() map[string]float64 {
		var collected metricdata.ResourceMetrics
		require.NoError(t, reader.Collect(t.Context(), &collected))
		values := map[string]float64{}
		for _, m := range collected.ScopeMetrics[0].Metrics {
			flatten(m, func(suffix string, attributes attribute.Set, value float64) {
				var labels []string
				for _, a := range attributes.ToSlice() {
					labels = append(labels, a.Value.String())
				}
				values[m.Name+suffix+"{"+strings.Join(labels, ",")+"}"] = value
			})
		}
		return values
	}
}

func flatten(m metricdata.Metrics, add func(suffix string, attributes attribute.Set, value float64)) {
	switch data := m.Data.(type) {
	case metricdata.Sum[int64]:
		for _, p := range data.DataPoints {
			add("", p.Attributes, float64(p.Value))
		}
	case metricdata.Gauge[int64]:
		for _, p := range data.DataPoints {
			add("", p.Attributes, float64(p.Value))
		}
	case metricdata.Gauge[float64]:
		for _, p := range data.DataPoints {
			add("", p.Attributes, p.Value)
		}
	case metricdata.Histogram[float64]:
		for _, p := range data.DataPoints {
			add(".count", p.Attributes, float64(p.Count))
			add(".sum", p.Attributes, p.Sum)
		}
	}
}

func storeWith(t *testing.T, observer observe.Observer) *store.Store {
	s := memory.New(memory.Options{Store: store.Options{Observer: observer, PurgeEvery: -1, Logger: slog.New(slog.DiscardHandler)}})
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return s
}

func message(key, body string, headers ...consumer.HeaderField) consumer.Message {
	return consumer.Message{
		Topic: "payments.secret", Position: consumer.Position{Stream: "PAYMENTS", Offset: int64(len(body)), Time: time.Now()},
		Body: []byte(body), Headers: append(headers, consumer.HeaderField{Name: "Idempotency-Key", Value: key}),
	}
}

// consume runs a consumer until the test ends, and returns its broker.
func consume(t *testing.T, handler consumer.Handler) *membroker.Broker {
	broker, ended := membroker.New(), make(chan error)
	go func() { ended <- consumer.Run(t.Context(), consumer.Config{Name: "billing"}, broker, handler) }()
	t.Cleanup(func() { assert.NoError(t, <-ended) })
	return broker
}

func TestConsumersWorkIsMeasured(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		observer, collect := metered(t)
		broker := consume(t, consumer.Lease(storeWith(t, observer), func(_ context.Context, m *consumer.Message) error {
			time.Sleep(2 * time.Second)
			switch {
			case m.Key == "secret-bad":
				return retry.Permanent(errors.New("no such account"))
			case m.Key == "secret-flaky" && m.Attempt == 1:
				return errors.New("try again")
			}
			return nil
		}))
		broker.Publish(message("secret-good", "1"), message("secret-flaky", "22"), message("secret-bad", "333"), consumer.Message{})
		synctest.Wait()
		assert.Subset(t, collect(), map[string]float64{"semel.messages.in_flight{billing}": 4})

		time.Sleep(62 * time.Second)
		broker.Publish(message("secret-good", "1"), message("secret-good", "4444"))
		require.NoError(t, broker.Wait(t.Context()))
		synctest.Wait()

		values := collect()
		assert.Subset(t, values, map[string]float64{
			"semel.messages{billing,idempotency_key,handled}":     2,
			"semel.messages{billing,idempotency_key,failed}":      2,
			"semel.messages{billing,idempotency_key,dead_letter}": 1,
			"semel.messages{billing,idempotency_key,duplicate}":   1,
			"semel.messages{billing,idempotency_key,mismatch}":    1,
			"semel.messages{billing,position,handled}":            1,
			"semel.messages{billing,position,dead_letter}":        0,
			"semel.messages{billing,none,dead_letter}":            0,
			"semel.messages.in_flight{billing}":                   0,
			"semel.handler.duration.count{billing,false}":         3,
			"semel.handler.duration.sum{billing,true}":            4,
			"semel.duplicate.age.sum{billing}":                    60,
			"semel.leases.lost{}":                                 0,
		})
		assert.Positive(t, values["semel.store.call.duration.count{false}"])
		for name := range values {
			assert.NotContains(t, name, "secret")
		}
	})
}

func TestDoIsMeasured(t *testing.T) {
	t.Parallel()
	observer, collect := metered(t)
	s := storeWith(t, observer)
	for range 3 {
		_, err := store.Do(t.Context(), s, store.Call{Scope: store.Scope{Name: "api"}, Key: "k"},
			func(context.Context) (int, error) { return 1, nil })
		require.NoError(t, err)
	}
	assert.Subset(t, collect(), map[string]float64{
		"semel.messages{api,configured,handled}":   1,
		"semel.messages{api,configured,duplicate}": 2,
		"semel.handler.duration.count{api,false}":  1,
	})
}

func TestEachEventReachesItsMetric(t *testing.T) {
	t.Parallel()
	observer, collect := metered(t)
	for _, event := range []observe.Event{
		{Kind: observe.Transaction, Consumer: "billing", Count: 40, Duration: time.Second},
		{Kind: observe.Transaction, Consumer: "billing", Count: 2, Duration: 3 * time.Second, Failed: true},
		{Kind: observe.StoreCall, Count: 100, Duration: 5 * time.Second, Failed: true},
		{Kind: observe.LeaseLost, Count: 1},
		{Kind: observe.Purge, Count: 2000, Duration: time.Hour},
		{Kind: observe.Purge, Count: 5, Duration: time.Minute},
		{Kind: observe.Paused, Count: 1},
		{Kind: observe.Lost, Consumer: "billing", Count: 3},
		{Kind: observe.Paused, Consumer: "billing", Count: 1},
		{Kind: observe.Paused, Consumer: "billing", Count: -1},
		{Kind: observe.Message, Consumer: "billing", KeyOrigin: 200, Outcome: 200},
	} {
		observer.Observe(event)
	}
	assert.Subset(t, collect(), map[string]float64{
		"semel.transaction.duration.sum{billing,false}": 1,
		"semel.transaction.duration.sum{billing,true}":  3,
		"semel.transaction.size.sum{billing}":           42,
		"semel.store.call.duration.sum{true}":           5,
		"semel.store.call.size.sum{}":                   100,
		"semel.leases.lost{}":                           1,
		"semel.purge.records{}":                         2005,
		"semel.purge.lag{}":                             60,
		"semel.messages.lost{billing}":                  3,
		"semel.outages{}":                               1,
		"semel.outages{billing}":                        0,
	})
}

func TestEveryOutcomeAndOriginIsCounted(t *testing.T) {
	t.Parallel()
	observer, collect := metered(t)
	want := map[string]float64{}
	for origin := observe.KeyOrigin(1); origin.String() != "none"; origin++ {
		for outcome := observe.Outcome(1); outcome.String() != "none"; outcome++ {
			observer.Observe(observe.Event{Kind: observe.Message, Consumer: "c", KeyOrigin: origin, Outcome: outcome})
			want["semel.messages{c,"+origin.String()+","+outcome.String()+"}"] = 1
		}
	}
	assert.Subset(t, collect(), want)
}

func TestNamesAreBoundedAndValid(t *testing.T) {
	t.Parallel()
	observer, collect := metered(t)
	for i := range 1000 {
		observer.Observe(observe.Event{Kind: observe.InFlight, Consumer: "\xff" + strconv.Itoa(i), Count: 1})
	}
	assert.Subset(t, collect(), map[string]float64{
		"semel.messages.in_flight{\uFFFD255}": 1,
		"semel.messages.in_flight{_other}":    1000 - 256,
	})
}

// BenchmarkMessage is what the observer does for one message that is handled.
func BenchmarkMessage(b *testing.B) {
	observer, _ := metered(b)
	attempt := observe.Attempt{Consumer: "billing", System: "nats", Number: 1, Messages: []observe.Carrier{consumer.Headers{}}}
	b.ReportAllocs()
	for b.Loop() {
		observer.Observe(observe.Event{Kind: observe.InFlight, Consumer: "billing", Count: 1})
		_, end := observer.StartAttempt(b.Context(), attempt)
		end(nil)
		observer.Observe(observe.Event{Kind: observe.Message, Consumer: "billing", Outcome: observe.Handled, KeyOrigin: observe.KeyNATSMsgID})
		observer.Observe(observe.Event{Kind: observe.InFlight, Consumer: "billing", Count: -1})
	}
}
