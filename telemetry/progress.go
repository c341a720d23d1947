package telemetry

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/semel-go/semel/internal/status"
	"github.com/semel-go/semel/observe"
)

// progress is how far behind a consumer is, and what holds it up.
type progress struct {
	// reported is false for a series that consumer.Run doesn't feed, whose zeros would mislead.
	reported                      atomic.Bool
	lag, retrying, parked, paused atomic.Int64

	mu       sync.Mutex
	oldest   time.Duration
	oldestAt time.Time
}

func (p *progress) observe(e *observe.Event) {
	p.reported.Store(true)
	switch e.Kind {
	case observe.Lag:
		p.lag.Add(int64(e.Count))
		p.observeAge(e.Duration)
	case observe.LanesRetrying:
		p.retrying.Add(int64(e.Count))
	case observe.LanesParked:
		p.parked.Store(int64(e.Count))
	case observe.PausedByOperator:
		p.paused.Add(int64(e.Count))
	}
}

// observeAge keeps a greater age until its run has had its next turn, as several runs may share a series.
func (p *progress) observeAge(age time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if age >= p.oldest || p.expired() {
		p.oldest, p.oldestAt = age, time.Now()
	}
}

func (p *progress) expired() bool { return time.Since(p.oldestAt) > 2*status.Every }

func (p *progress) oldestAge() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.lag.Load() == 0 {
		return 0
	}
	return p.oldest
}

func (m *meter) registerProgress(api metric.Meter) error {
	lanes := metric.WithUnit("{lane}")
	lag, lagErr := api.Int64ObservableGauge("semel.lag", metric.WithUnit("{message}"),
		metric.WithDescription("Messages that are not yet finished, at the broker or fetched. The instances' figures add up."))
	oldest, oldestErr := api.Float64ObservableGauge("semel.oldest_unfinished", metric.WithUnit("s"),
		metric.WithDescription("Time since the oldest unfinished message was fetched."))
	retrying, retryingErr := api.Int64ObservableGauge("semel.lanes.retrying", lanes,
		metric.WithDescription("Lanes whose first message has failed or was held up, and will be tried again."))
	parked, parkedErr := api.Int64ObservableGauge("semel.lanes.parked", lanes,
		metric.WithDescription("Lanes that a dead letter has closed. Every instance gives the whole consumer's figure."))
	paused, pausedErr := api.Int64ObservableGauge("semel.paused", metric.WithUnit("{instance}"),
		metric.WithDescription("One while an operator has paused the consumer."))
	if err := errors.Join(lagErr, oldestErr, retryingErr, parkedErr, pausedErr); err != nil {
		return err
	}
	_, err := api.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		for _, s := range m.consumers.list() {
			if p, name := &s.progress, metric.WithAttributes(s.name); p.reported.Load() {
				o.ObserveInt64(lag, p.lag.Load(), name)
				o.ObserveFloat64(oldest, p.oldestAge().Seconds(), name)
				o.ObserveInt64(retrying, p.retrying.Load(), name)
				o.ObserveInt64(parked, p.parked.Load(), name)
				o.ObserveInt64(paused, p.paused.Load(), name)
			}
		}
		return nil
	}, lag, oldest, retrying, parked, paused)
	return err
}
