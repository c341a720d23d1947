package kafka_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"log"
	"os"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/sasl/scram"
	"github.com/twmb/franz-go/pkg/sasl/oauth"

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

func ExampleConfig_oauth() {
	fetchToken := func(context.Context) (string, error) { return os.Getenv("KAFKA_TOKEN"), nil }

	login := oauth.Oauth(func(ctx context.Context) (oauth.Auth, error) {
		token, err := fetchToken(ctx)
		return oauth.Auth{Token: token}, err
	})
	source := kafka.NewSource(kafka.Config{Brokers: []string{"localhost:9093"}, Topics: []string{"payments"}, TLS: &tls.Config{}, Login: login})

	fmt.Println(source.Check(context.Background(), consumer.Subscription{Name: "billing"}))
}

func ExampleNewReaderSource() {
	ctx := context.Background()
	keys := memory.New()
	defer keys.Close()
	charge := func(context.Context, *consumer.Message) error { return nil }

	reader := kafkago.NewReader(kafkago.ReaderConfig{Brokers: []string{"localhost:9092"}, GroupID: "billing", Topic: "payments"})
	defer reader.Close()
	err := consumer.Run(ctx, consumer.Config{Name: "billing"}, kafka.NewReaderSource(reader), consumer.Lease(keys, charge))
	if err != nil {
		log.Print(err)
	}
}
