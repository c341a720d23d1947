// Package telemetry reports semel's work to OpenTelemetry: metrics, and a span
// for each run of a handler that continues the producer's trace.
//
// Put one [Observer] in [store.Options]. The store hands it on to its consumers,
// to store.Do and to the Watermill middleware. No attribute holds a key, a payload
// or a subject.
package telemetry

import (
	"context"
	"fmt"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/semel-go/semel/internal/optional"
	"github.com/semel-go/semel/observe"
	"github.com/semel-go/semel/retry"
)

// scope is the name of the meter and the tracer.
const scope = "github.com/semel-go/semel"

// Options configure an [Observer]. The zero value uses OpenTelemetry's globals.
type Options struct {
	MeterProvider  metric.MeterProvider
	TracerProvider trace.TracerProvider
	// Propagator reads the producer's trace from a message's headers. The default
	// reads W3C trace context, and whatever the global propagator does.
	Propagator propagation.TextMapPropagator
}

// An Observer is an [observe.Observer]. Any number of stores and consumers can share one.
type Observer struct {
	meter  *meter
	tracer *tracer
	// epoch lets an attempt be timed by the monotonic clock alone.
	epoch time.Time
}

// New returns an Observer. It takes at most one Options.
func New(opts ...Options) (*Observer, error) {
	o, err := optional.One(opts)
	if err != nil {
		return nil, err
	}
	if o.MeterProvider == nil {
		o.MeterProvider = otel.GetMeterProvider()
	}
	if o.TracerProvider == nil {
		o.TracerProvider = otel.GetTracerProvider()
	}
	if o.Propagator == nil {
		o.Propagator = propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, otel.GetTextMapPropagator())
	}
	m, err := newMeter(o.MeterProvider.Meter(scope))
	if err != nil {
		return nil, fmt.Errorf("telemetry: %w", err)
	}
	return &Observer{meter: m, tracer: newTracer(o.TracerProvider, o.Propagator), epoch: time.Now()}, nil
}

// Observe implements [observe.Observer].
func (o *Observer) Observe(event observe.Event) { o.meter.observe(&event) }

// StartAttempt implements [observe.Observer].
func (o *Observer) StartAttempt(ctx context.Context, attempt observe.Attempt) (context.Context, func(error)) {
	series, start := o.meter.consumers.get(attempt.Consumer), time.Since(o.epoch)
	working, span := o.tracer.start(ctx, &attempt, start)
	return working, func(err error) {
		failed := err != nil && (!retry.IsSnooze(err) || retry.IsPermanent(err))
		o.meter.handlerDuration.Record(working, (time.Since(o.epoch) - start).Seconds(), series.byResult.pick(failed)...)
		if span == nil {
			return
		}
		if failed {
			markFailed(span, err)
		}
		span.End()
	}
}
