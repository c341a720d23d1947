// Queuesource shows a consumer.Source for a broker without offsets, such as SQS or
// RabbitMQ. The Source is in source.go, its dead letters are in letters.go, and
// source_test.go holds both to the contract in brokers/brokertest.
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/examples/queuesource/queue"
	"github.com/semel-go/semel/store/memory"
)

func main() {
	var broker queue.Broker
	for range 3 {
		broker.Queue("payments").Send([]byte(`{"cents":100}`), map[string]string{"Idempotency-Key": "pay-1"})
	}
	keys := memory.New()
	defer keys.Close()

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	charge := consumer.Lease(keys, func(_ context.Context, m *consumer.Message) error {
		fmt.Println("charged", m.Key)
		time.AfterFunc(200*time.Millisecond, stop) // time for the copies to be skipped
		return nil
	})
	if err := consumer.Run(ctx, consumer.Config{Name: "billing"}, source{&broker, "payments"}, charge); err != nil {
		log.Print(err)
	}
}
