package nats_test

import (
	"context"
	"fmt"
	"log"

	natsgo "github.com/nats-io/nats.go"

	"github.com/semel-go/semel/brokers/nats"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/store/memory"
)

func ExampleNewSource() {
	ctx, db := context.Background(), memory.New()
	handle := func(context.Context, *consumer.Message) error { return nil }

	conn, err := natsgo.Connect("nats://127.0.0.1:4222", natsgo.MaxReconnects(-1))
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()

	source := nats.NewSource(conn, nats.Config{Subjects: []string{"payments.>"}})
	config := consumer.Config{Name: "billing", OrderBy: consumer.Field("account")}
	err = consumer.Run(ctx, config, source, consumer.Lease(db, handle))
	fmt.Println(err)
}

func ExampleSource_DeadLetters() {
	replayExhausted := func(ctx context.Context, source *nats.Source) error {
		letters, err := source.DeadLetters(ctx, "billing")
		if err != nil {
			return err
		}
		defer letters.Close()
		for l, err := range letters.List(ctx) {
			if err == nil && l.Reason == consumer.ReasonExhausted {
				err = letters.Replay(ctx, []*consumer.Letter{l})
			}
			if err != nil {
				return err
			}
		}
		return nil
	}

	conn, err := natsgo.Connect("nats://127.0.0.1:4222")
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()
	fmt.Println(replayExhausted(context.Background(), nats.NewSource(conn, nats.Config{})))
}
