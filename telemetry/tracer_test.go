package telemetry_test

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/observe"
	"github.com/semel-go/semel/retry"
	"github.com/semel-go/semel/telemetry"
)

const producerTrace, producerSpan = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"

func traceparent(span, flags string) http.Header {
	return http.Header{"Traceparent": {"00-" + producerTrace + "-" + span + "-" + flags}}
}

func traced(t *testing.T) (*telemetry.Observer, *tracetest.SpanRecorder, trace.Tracer) {
	t.Helper()
	spans := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	observer, err := telemetry.New(telemetry.Options{TracerProvider: provider})
	require.NoError(t, err)
	return observer, spans, provider.Tracer("test")
}

func attempt(ctx context.Context, observer observe.Observer, err error, messages ...observe.Carrier) {
	_, end := observer.StartAttempt(ctx, observe.Attempt{Consumer: "billing", System: "kafka", Destination: "payments", Messages: messages})
	end(err)
}

func TestEachAttemptContinuesTheProducersTrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		observer, spans, _ := traced(t)
		var seen []trace.SpanContext
		broker := consume(t, consumer.Lease(storeWith(t, observer), func(ctx context.Context, m *consumer.Message) error {
			if seen = append(seen, trace.SpanContextFromContext(ctx)); m.Attempt == 1 {
				return errors.New("declined \xff")
			}
			return nil
		}))
		broker.Publish(message("k", "", consumer.HeaderField{Name: "TraceParent", Value: traceparent(producerSpan, "01").Get("traceparent")}))
		require.NoError(t, broker.Wait(t.Context()))

		require.Len(t, spans.Ended(), 2)
		for i, span := range spans.Ended() {
			assert.Equal(t, "process PAYMENTS", span.Name())
			assert.Equal(t, trace.SpanKindConsumer, span.SpanKind())
			assert.Equal(t, producerTrace, span.SpanContext().TraceID().String())
			assert.Equal(t, producerSpan, span.Parent().SpanID().String())
			assert.Equal(t, span.SpanContext(), seen[i])
			assert.Subset(t, span.Attributes(), []attribute.KeyValue{
				attribute.Int("semel.attempt", i+1),
				attribute.String("messaging.system", "memory"),
				attribute.String("messaging.operation.name", "process"),
				attribute.String("messaging.operation.type", "process"),
				attribute.String("messaging.destination.name", "PAYMENTS"),
				attribute.String("messaging.consumer.group.name", "billing"),
			})
		}
		assert.Equal(t, sdktrace.Status{Code: codes.Error, Description: "declined \uFFFD"}, spans.Ended()[0].Status())
		assert.Equal(t, codes.Unset, spans.Ended()[1].Status().Code)
	})
}

func TestBatchLinksItsProducers(t *testing.T) {
	t.Parallel()
	observer, spans, _ := traced(t)
	attempt(t.Context(), observer, nil,
		traceparent(producerSpan, "01"), http.Header{}, traceparent("nonsense", "01"), traceparent("0000000000000002", "01"))

	span := spans.Ended()[0]
	assert.False(t, span.Parent().IsValid())
	assert.Contains(t, span.Attributes(), attribute.Int("messaging.batch.message_count", 4))
	require.Len(t, span.Links(), 2)
	assert.Equal(t, producerSpan, span.Links()[0].SpanContext.SpanID().String())
}

func TestCallersSpanIsTheParentUnlessTheMessageNamesAnotherTrace(t *testing.T) {
	t.Parallel()
	observer, spans, tracer := traced(t)
	id, err := trace.TraceIDFromHex(producerTrace)
	require.NoError(t, err)
	remote := trace.NewSpanContext(trace.SpanContextConfig{TraceID: id, SpanID: trace.SpanID{1}, TraceFlags: trace.FlagsSampled})
	inTrace, server := tracer.Start(trace.ContextWithRemoteSpanContext(t.Context(), remote), "server")
	defer server.End()
	apart, startup := tracer.Start(t.Context(), "start-up")
	defer startup.End()

	attempt(inTrace, observer, nil, traceparent(producerSpan, "01"))
	attempt(apart, observer, nil, traceparent(producerSpan, "01"))
	_, end := observer.StartAttempt(apart, observe.Attempt{Consumer: "api"})
	end(nil)

	assert.Equal(t, server.SpanContext(), spans.Ended()[0].Parent())
	assert.Equal(t, producerSpan, spans.Ended()[1].Parent().SpanID().String())
	assert.Equal(t, startup.SpanContext(), spans.Ended()[2].Parent())
	assert.Equal(t, trace.SpanKindInternal, spans.Ended()[2].SpanKind())
}

func TestUnsampledMessageDoesNotSilenceTheNext(t *testing.T) {
	t.Parallel()
	observer, spans, _ := traced(t)
	attempt(t.Context(), observer, nil, traceparent(producerSpan, "00"))
	attempt(t.Context(), observer, nil, traceparent(producerSpan, "01"))
	assert.Len(t, spans.Ended(), 1)
}

func TestFailuresAreClassified(t *testing.T) {
	t.Parallel()
	observer, spans, _ := traced(t)
	for i, c := range []struct {
		err  error
		want string
	}{
		{errors.New("declined"), "retryable"},
		{retry.Permanent(errors.New("no such account")), "permanent"},
		{context.DeadlineExceeded, "timeout"},
		{context.Canceled, "canceled"},
		{retry.Snooze(time.Second), ""},
	} {
		attempt(t.Context(), observer, c.err)
		attributes := attribute.NewSet(spans.Ended()[i].Attributes()...)
		kind, _ := attributes.Value("error.type")
		assert.Equal(t, c.want, kind.AsString())
	}
}

type countingCarrier struct{ reads int }

func (c *countingCarrier) Get(string) string {
	c.reads++
	return ""
}

func TestHeadersAreLeftAloneWhileNothingTraces(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		observer, err := telemetry.New()
		require.NoError(t, err)
		attempt(t.Context(), observer, nil, traceparent(producerSpan, "01"))

		var headers countingCarrier
		attempt(t.Context(), observer, nil, &headers)
		assert.Zero(t, headers.reads)

		time.Sleep(time.Second)
		attempt(t.Context(), observer, nil, &headers)
		assert.Positive(t, headers.reads, "a provider may have been installed since")
	})
}
