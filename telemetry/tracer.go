package telemetry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/semel-go/semel/observe"
	"github.com/semel-go/semel/retry"
)

// idlePause is how long a tracer that made no span is left alone. The global one
// starts to make them when a provider is installed.
const idlePause = time.Second

type tracer struct {
	tracer     trace.Tracer
	propagator propagation.TextMapPropagator
	idleUntil  atomic.Int64
}

func newTracer(provider trace.TracerProvider, propagator propagation.TextMapPropagator) *tracer {
	return &tracer{tracer: provider.Tracer(scope, trace.WithSchemaURL(semconv.SchemaURL)), propagator: propagator}
}

// start returns a nil span where there is no tracing.
func (t *tracer) start(ctx context.Context, attempt *observe.Attempt, now time.Duration) (context.Context, trace.Span) {
	if int64(now) < t.idleUntil.Load() {
		return ctx, nil
	}
	parent, links := t.ancestry(ctx, attempt.Messages)
	name, kind, attributes := describe(attempt)
	working, span := t.tracer.Start(parent, name, trace.WithSpanKind(kind), trace.WithAttributes(attributes...), trace.WithLinks(links...))

	// A real tracer makes a new ID even for a span that it doesn't sample.
	if span.SpanContext().SpanID() == trace.SpanContextFromContext(parent).SpanID() {
		t.idleUntil.Store(int64(now + idlePause))
		return ctx, nil
	}
	return working, span
}

// ancestry makes one message's producer the parent, and links those of a batch.
func (t *tracer) ancestry(ctx context.Context, messages []observe.Carrier) (context.Context, []trace.Link) {
	if len(messages) == 1 {
		continued := t.propagator.Extract(ctx, headers{messages[0]})
		// Other instrumentation may have continued that trace already.
		if current := trace.SpanContextFromContext(ctx); current.TraceID() == trace.SpanContextFromContext(continued).TraceID() {
			return trace.ContextWithSpan(continued, trace.SpanFromContext(ctx)), nil
		}
		return continued, nil
	}
	var links []trace.Link
	for _, message := range messages {
		if link := trace.LinkFromContext(t.propagator.Extract(context.Background(), headers{message})); link.SpanContext.IsValid() {
			links = append(links, link)
		}
	}
	return ctx, links
}

func describe(attempt *observe.Attempt) (name string, kind trace.SpanKind, attributes []attribute.KeyValue) {
	const operation = "process"
	consumer, destination := validText(attempt.Consumer), validText(attempt.Destination)
	name = operation + " " + cmp.Or(destination, consumer)
	attributes = append(make([]attribute.KeyValue, 0, 8), consumerKey.String(consumer), attemptKey.Int(attempt.Number))
	if attempt.System == "" {
		return name, trace.SpanKindInternal, attributes
	}
	attributes = append(attributes,
		semconv.MessagingSystemKey.String(attempt.System), semconv.MessagingOperationName(operation), semconv.MessagingOperationTypeProcess,
		semconv.MessagingDestinationName(destination), semconv.MessagingConsumerGroupName(consumer))
	if len(attempt.Messages) > 1 {
		attributes = append(attributes, semconv.MessagingBatchMessageCount(len(attempt.Messages)))
	}
	return name, trace.SpanKindConsumer, attributes
}

// maxStatus is how much of an error's text a span holds, in bytes.
const maxStatus = 1024

func markFailed(span trace.Span, err error) {
	kind := "retryable"
	switch {
	case retry.IsPermanent(err):
		kind = "permanent"
	case errors.Is(err, context.DeadlineExceeded):
		kind = "timeout"
	case errors.Is(err, context.Canceled):
		kind = "canceled"
	}
	text := fmt.Sprint(err) // Unlike err.Error, this survives a nil pointer in the interface.
	span.SetAttributes(semconv.ErrorTypeKey.String(kind))
	span.SetStatus(codes.Error, validText(text[:min(len(text), maxStatus)]))
}

// headers is a [propagation.TextMapCarrier] that can only be asked for a name.
type headers struct{ observe.Carrier }

func (headers) Set(string, string) {}

func (headers) Keys() []string { return nil }
