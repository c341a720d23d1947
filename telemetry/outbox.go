package telemetry

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"

	"github.com/semel-go/semel/observe"
)

const outboxKey = attribute.Key("semel.outbox")

// Propagate implements [observe.Propagator], so that an event continues the trace that added it.
func (o *Observer) Propagate(ctx context.Context, set func(name, value string)) {
	// Two propagators may write the same header, which an event should carry once.
	carrier := propagation.MapCarrier{}
	o.tracer.propagator.Inject(ctx, carrier)
	for name, value := range carrier {
		set(name, value)
	}
}

// outboxes keeps the latest figures of each outbox, by its table.
type outboxes struct {
	mu      sync.Mutex
	byTable map[string]outboxFigures
}

type outboxFigures struct {
	backlog, refused, sent int64
	oldest                 time.Duration
}

func (o *outboxes) observe(e *observe.Event) {
	o.mu.Lock()
	defer o.mu.Unlock()
	figures := o.byTable[e.Consumer]
	switch e.Kind {
	case observe.OutboxBacklog:
		figures.backlog, figures.oldest = int64(e.Count), e.Duration
	case observe.OutboxRefused:
		figures.refused = int64(e.Count)
	case observe.OutboxSent:
		figures.sent += int64(e.Count)
	}
	o.byTable[e.Consumer] = figures
}

func (o *outboxes) register(api metric.Meter) error {
	o.byTable = map[string]outboxFigures{}
	events := metric.WithUnit("{event}")
	backlog, backlogErr := api.Int64ObservableGauge("semel.outbox.backlog", events,
		metric.WithDescription("Events that are committed and not yet sent."))
	refused, refusedErr := api.Int64ObservableGauge("semel.outbox.refused", events,
		metric.WithDescription("Events that the broker refused, which wait for an operator."))
	sent, sentErr := api.Int64ObservableCounter("semel.outbox.sent", events,
		metric.WithDescription("Events that this instance sent and the broker acknowledged."))
	oldest, oldestErr := api.Float64ObservableGauge("semel.outbox.oldest", metric.WithUnit("s"),
		metric.WithDescription("Age of the oldest event that is not yet sent."))
	if err := errors.Join(backlogErr, refusedErr, sentErr, oldestErr); err != nil {
		return err
	}
	_, err := api.RegisterCallback(func(_ context.Context, observer metric.Observer) error {
		o.mu.Lock()
		defer o.mu.Unlock()
		for table, figures := range o.byTable {
			name := metric.WithAttributes(outboxKey.String(validText(table)))
			observer.ObserveInt64(backlog, figures.backlog, name)
			observer.ObserveInt64(refused, figures.refused, name)
			observer.ObserveInt64(sent, figures.sent, name)
			observer.ObserveFloat64(oldest, figures.oldest.Seconds(), name)
		}
		return nil
	}, backlog, refused, sent, oldest)
	return err
}
