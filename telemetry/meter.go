package telemetry

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/semel-go/semel/observe"
)

const hour, day = 3600, 24 * 3600

var (
	durationBounds = []float64{.0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60}
	sizeBounds     = []float64{1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024}
	ageBounds      = []float64{1, 10, 60, 600, hour, 6 * hour, day, 3 * day, 7 * day, 30 * day, 90 * day}
)

// A meter keeps counts in atomics that the SDK reads when it collects, so that
// only histograms call it for each message.
type meter struct {
	consumers                    consumers
	outboxes                     outboxes
	leasesLost, purged, purgeLag atomic.Int64

	handlerDuration, duplicateAge        metric.Float64Histogram
	transactionDuration, transactionSize metric.Float64Histogram
	storeDuration, storeSize             metric.Float64Histogram
	storeResult                          byResult
}

func newMeter(api metric.Meter) (*meter, error) {
	var errs []error
	note := func(_ metric.Observable, err error) { errs = append(errs, err) }
	histogram := func(name, unit, description string, bounds []float64) metric.Float64Histogram {
		h, err := api.Float64Histogram(name,
			metric.WithUnit(unit), metric.WithDescription(description), metric.WithExplicitBucketBoundaries(bounds...))
		errs = append(errs, err)
		return h
	}
	m := &meter{
		handlerDuration:     histogram("semel.handler.duration", "s", "Time of one run of a handler.", durationBounds),
		duplicateAge:        histogram("semel.duplicate.age", "s", "Time from a key's commit to a duplicate of it.", ageBounds),
		transactionDuration: histogram("semel.transaction.duration", "s", "Time of one transaction.", durationBounds),
		transactionSize:     histogram("semel.transaction.size", "{message}", "Messages in one transaction.", sizeBounds),
		storeDuration:       histogram("semel.store.call.duration", "s", "Time of one round trip to the store.", durationBounds),
		storeSize:           histogram("semel.store.call.size", "{record}", "Records in one round trip to the store.", sizeBounds),
		storeResult:         newByResult(),
	}

	note(api.Int64ObservableCounter("semel.messages", metric.WithUnit("{message}"),
		metric.WithDescription("Tries at a message, by outcome and by where its key came from."),
		metric.WithInt64Callback(m.collectMessages)))
	note(api.Int64ObservableUpDownCounter("semel.messages.in_flight", metric.WithUnit("{message}"),
		metric.WithDescription("Messages that are fetched and not yet finished."),
		m.collectEach(func(s *series) int64 { return s.inFlight.Load() })))
	note(api.Int64ObservableUpDownCounter("semel.outages", metric.WithUnit("{outage}"),
		metric.WithDescription("Outages that hold work up now. The store's own have an empty consumer."),
		m.collectEach(func(s *series) int64 { return s.outages.Load() })))
	note(api.Int64ObservableCounter("semel.messages.lost", metric.WithUnit("{message}"),
		metric.WithDescription("Messages that the broker dropped before they were handled."),
		m.collectEach(func(s *series) int64 { return s.lost.Load() })))
	note(api.Int64ObservableCounter("semel.leases.lost", metric.WithUnit("{lease}"),
		metric.WithDescription("Claims that could not be kept, whose work may run again."), collect(&m.leasesLost)))
	note(api.Int64ObservableCounter("semel.purge.records", metric.WithUnit("{record}"),
		metric.WithDescription("Records deleted after their retention."), collect(&m.purged)))
	note(api.Float64ObservableGauge("semel.purge.lag", metric.WithUnit("s"),
		metric.WithDescription("How overdue the oldest record of the latest purge was."),
		metric.WithFloat64Callback(func(_ context.Context, o metric.Float64Observer) error {
			o.Observe(time.Duration(m.purgeLag.Load()).Seconds())
			return nil
		})))
	return m, errors.Join(append(errs, m.outboxes.register(api), m.registerProgress(api))...)
}

func (m *meter) observe(e *observe.Event) {
	ctx := context.Background()
	switch e.Kind {
	case observe.Message:
		s := m.consumers.get(e.Consumer)
		if e.KeyOrigin <= observe.KeyReplay && e.Outcome <= observe.Parked {
			s.messages[e.KeyOrigin][e.Outcome].Add(1)
		}
		if e.Outcome == observe.Duplicate {
			m.duplicateAge.Record(ctx, e.Duration.Seconds(), s.plain...)
		}
	case observe.InFlight:
		m.consumers.get(e.Consumer).inFlight.Add(int64(e.Count))
	case observe.Paused:
		m.consumers.get(e.Consumer).outages.Add(int64(e.Count))
	case observe.Lost:
		m.consumers.get(e.Consumer).lost.Add(int64(e.Count))
	case observe.Transaction:
		s := m.consumers.get(e.Consumer)
		m.transactionDuration.Record(ctx, e.Duration.Seconds(), s.byResult.pick(e.Failed)...)
		m.transactionSize.Record(ctx, float64(e.Count), s.plain...)
	case observe.StoreCall:
		m.storeDuration.Record(ctx, e.Duration.Seconds(), m.storeResult.pick(e.Failed)...)
		m.storeSize.Record(ctx, float64(e.Count))
	case observe.OutboxBacklog, observe.OutboxRefused, observe.OutboxSent:
		m.outboxes.observe(e)
	case observe.Lag, observe.LanesRetrying, observe.LanesParked, observe.PausedByOperator:
		m.consumers.get(e.Consumer).progress.observe(e)
	case observe.LeaseLost:
		m.leasesLost.Add(1)
	case observe.Purge:
		m.purged.Add(int64(e.Count))
		m.purgeLag.Store(int64(e.Duration))
	}
}

func collect(count *atomic.Int64) metric.Int64ObservableOption {
	return metric.WithInt64Callback(func(_ context.Context, o metric.Int64Observer) error {
		o.Observe(count.Load())
		return nil
	})
}

func (m *meter) collectEach(read func(*series) int64) metric.Int64ObservableOption {
	return metric.WithInt64Callback(func(_ context.Context, o metric.Int64Observer) error {
		for _, s := range m.consumers.list() {
			o.Observe(read(s), metric.WithAttributes(s.name))
		}
		return nil
	})
}

// collectMessages reports every outcome of each origin in use, zeros included,
// because an alert on a rate misses the event that starts a series.
func (m *meter) collectMessages(_ context.Context, o metric.Int64Observer) error {
	for _, s := range m.consumers.list() {
		for origin := range observe.KeyReplay + 1 {
			used := s.uses(origin)
			for outcome := observe.Handled; outcome <= observe.Parked; outcome++ {
				if keyless := origin == 0 && outcome == observe.DeadLetter; used || keyless {
					o.Observe(s.messages[origin][outcome].Load(),
						metric.WithAttributes(s.name, outcomeKey.String(outcome.String()), keyOriginKey.String(origin.String())))
				}
			}
		}
	}
	return nil
}

func (s *series) uses(origin observe.KeyOrigin) bool {
	for outcome := range s.messages[origin] {
		if s.messages[origin][outcome].Load() > 0 {
			return true
		}
	}
	return false
}
