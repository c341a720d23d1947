package main

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/semel-go/semel/observe"
	"github.com/semel-go/semel/telemetry"
)

// observer records metrics in OpenTelemetry's SDK, and fails the trial if none arrive there.
func (t *trial) observer() (observe.Observer, error) {
	reader := metric.NewManualReader()
	provider := metric.NewMeterProvider(metric.WithReader(reader))
	t.later(func(ctx context.Context) error {
		var collected metricdata.ResourceMetrics
		err := reader.Collect(ctx, &collected)
		if err == nil && len(collected.ScopeMetrics) == 0 {
			err = errors.New("wrong result: no metric was recorded")
		}
		return errors.Join(err, provider.Shutdown(ctx))
	})
	return telemetry.New(telemetry.Options{MeterProvider: provider})
}
