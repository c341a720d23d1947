// Watermill runs the same payments, some of them sent twice, through Watermill's Deduplicator
// and through semel, to a handler that fails now and then. It needs nothing installed.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"

	semel "github.com/semel-go/semel/brokers/watermill"
	"github.com/semel-go/semel/store/memory"
)

const (
	payments    = 1000
	resendEvery = 7
	failEvery   = 20
)

func main() {
	if err := compare(os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func compare(out io.Writer) error {
	keys := memory.New() // a service uses PostgreSQL, Redis, NATS KV or SQLite
	defer keys.Close()
	// Its default key is a checksum of the payload, which would lose even more.
	deduplicator := &middleware.Deduplicator{KeyFactory: func(m *message.Message) (string, error) { return m.UUID, nil }}

	fmt.Fprintf(out, "One payment in %d is sent twice, and one in %d fails on its first try.\n", resendEvery, failEvery)
	for _, candidate := range []struct {
		title string
		dedup message.HandlerMiddleware
	}{
		{"Watermill's Deduplicator", deduplicator.Middleware},
		{"semel", semel.Middleware(keys, semel.Config{Name: "billing"})},
	} {
		book := new(book)
		if err := deliver(candidate.dedup, book.pay); err != nil {
			return fmt.Errorf("%s: %w", candidate.title, err)
		}
		fmt.Fprintf(out, "\nWith %s:\n%s\n", candidate.title, book.audit())
	}
	return nil
}

// deliver returns once the router has acknowledged every message.
func deliver(dedup message.HandlerMiddleware, pay message.NoPublishHandlerFunc) (err error) {
	pubSub := gochannel.NewGoChannel(gochannel.Config{BlockPublishUntilSubscriberAck: true}, watermill.NopLogger{})
	router, err := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
	if err != nil {
		return err
	}
	router.AddMiddleware(dedup)
	router.AddConsumerHandler("pay", "payments", pubSub, pay)

	stopped := make(chan error, 1)
	go func() { stopped <- router.Run(context.Background()) }()
	select {
	case <-router.Running():
	case err := <-stopped:
		return err
	}
	defer func() { err = errors.Join(err, router.Close(), <-stopped) }()

	var messages []*message.Message
	for number := range payments {
		msg := message.NewMessage(watermill.NewUUID(), fmt.Appendf(nil, `{"number":%d,"cents":100}`, number))
		if messages = append(messages, msg); number%resendEvery == 0 {
			messages = append(messages, msg.Copy())
		}
	}
	return pubSub.Publish("payments", messages...)
}
