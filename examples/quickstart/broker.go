package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	stream    = "PAYMENTS"
	subject   = "payments"
	keyHeader = "Idempotency-Key"
	accounts  = 101
)

// publish sends the payments, and returns the number of messages that this took.
func publish(ctx context.Context, js jetstream.JetStream) (sent int, err error) {
	for number := 1; number <= payments; number++ {
		m := nats.NewMsg(subject)
		m.Header.Set(keyHeader, fmt.Sprint("payment-", number))
		if m.Data, err = json.Marshal(payment{number, number % accounts}); err != nil {
			return sent, err
		}
		copies := 1
		if number%resendEvery == 0 {
			copies = 2
		}
		for range copies {
			if _, err := js.PublishMsg(ctx, m); err != nil {
				return sent, err
			}
			sent++
		}
	}
	return sent, nil
}

// consumeByHand acknowledges a message that was handled, and asks for a failed one again.
func consumeByHand(ctx context.Context, js jetstream.JetStream, name string, handle func(jetstream.Msg) error) error {
	durable, err := js.CreateConsumer(ctx, stream, jetstream.ConsumerConfig{Durable: name})
	if err != nil {
		return err
	}
	consuming, err := durable.Consume(func(m jetstream.Msg) {
		if handle(m) != nil {
			_ = m.Nak()
			return
		}
		_ = m.Ack()
	})
	if err != nil {
		return err
	}
	defer consuming.Stop()
	<-ctx.Done()
	return nil
}

// untilDrained runs consume until the broker has nothing left for the named consumer.
func untilDrained(ctx context.Context, js jetstream.JetStream, name string, consume func(context.Context) error) error {
	running, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		defer stop()
		for running.Err() == nil && !drained(running, js, name) {
			time.Sleep(10 * time.Millisecond)
		}
	}()
	return errors.Join(consume(running), ctx.Err())
}

func drained(ctx context.Context, js jetstream.JetStream, name string) bool {
	durable, err := js.Consumer(ctx, stream, name)
	if err != nil {
		return false // it has not been created yet
	}
	info := durable.CachedInfo()
	return info.Delivered.Stream > 0 && info.NumPending == 0 && info.NumAckPending == 0
}
