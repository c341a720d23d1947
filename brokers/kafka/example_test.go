package kafka_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"log"
	"os"

	"github.com/segmentio/kafka-go/sasl/scram"

	"github.com/semel-go/semel/brokers/kafka"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/store/memory"
)

func ExampleNewSource() {
	ctx := context.Background()
	keys := memory.New()
	defer keys.Close()

	source := kafka.NewSource(kafka.Config{Brokers: []string{"localhost:9092"}, Topics: []string{"payments"}})
	err := consumer.Run(ctx, consumer.Config{Name: "billing"}, source,
		consumer.Lease(keys, func(ctx context.Context, m *consumer.Message) error {
			fmt.Println(m.Position, string(m.Body))
			return nil
		}))
	if err != nil {
		log.Print(err)
	}
}

func ExampleConfig() {
	login, err := scram.Mechanism(scram.SHA512, "billing", os.Getenv("KAFKA_PASSWORD"))
	if err != nil {
		log.Fatal(err)
	}
	source := kafka.NewSource(kafka.Config{
		Brokers: []string{"localhost:9093"},
		Topics:  []string{"payments"},
		TLS:     &tls.Config{},
		SASL:    login,
	})

	for _, finding := range source.Check(context.Background(), consumer.Subscription{Name: "billing", DeadLetters: true}) {
		fmt.Println(finding.Check, finding.Err)
	}
}

func ExampleDeadLetterTopic() {
	fmt.Println(kafka.DeadLetterTopic("billing"), kafka.ReplayTopic("billing"))
	// Output: billing.semel.dead billing.semel.replay
}
