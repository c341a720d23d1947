package telemetry_test

import (
	"context"
	"fmt"
	"log"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/memory"
	"github.com/semel-go/semel/telemetry"
)

func Example() {
	spans := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))

	observer, err := telemetry.New(telemetry.Options{TracerProvider: provider})
	if err != nil {
		log.Fatal(err)
	}
	keys := memory.New(memory.Options{Store: store.Options{Observer: observer}})
	defer keys.Close()

	call := store.Call{Scope: store.Scope{Name: "refunds"}, Key: "r-1"}
	for range 2 {
		if _, err := store.Do(context.Background(), keys, call, func(context.Context) (string, error) { return "paid", nil }); err != nil {
			log.Print(err)
		}
	}
	for _, span := range spans.Ended() {
		fmt.Println(span.Name())
	}
	// Output: process refunds
}
