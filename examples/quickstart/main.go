// Quickstart sends the same payments, some of them twice, to three consumers whose handler
// fails now and then, and counts what each of them paid. It needs nothing installed.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"text/tabwriter"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-go/semel/brokers/nats"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/examples/internal/embedded"
	"github.com/semel-go/semel/store/memory"
)

const (
	payments    = 1000
	resendEvery = 7  // the producer sends these twice, as after a timeout
	failEvery   = 20 // the bank turns these down on the first try
)

// withSemel claims each key, runs the handler, and marks the key done only if that succeeded.
func withSemel(ctx context.Context, js jetstream.JetStream, name string, bank *bank) error {
	keys := memory.New() // a service uses PostgreSQL, Redis, NATS KV or SQLite
	defer keys.Close()
	source := nats.NewSource(js.Conn(), nats.Config{Subjects: []string{subject}})
	config := consumer.Config{Name: name, OrderBy: consumer.Field("account"), Logger: slog.New(slog.DiscardHandler)}

	return consumer.Run(ctx, config, source, consumer.Lease(keys, func(_ context.Context, m *consumer.Message) error {
		return bank.pay(m.Body)
	}))
}

// withoutDedup pays every copy.
func withoutDedup(ctx context.Context, js jetstream.JetStream, name string, bank *bank) error {
	return consumeByHand(ctx, js, name, func(m jetstream.Msg) error { return bank.pay(m.Data()) })
}

// markBeforeHandling takes the redelivery of a failed payment for a duplicate.
func markBeforeHandling(ctx context.Context, js jetstream.JetStream, name string, bank *bank) error {
	seen := map[string]bool{}
	return consumeByHand(ctx, js, name, func(m jetstream.Msg) error {
		key := m.Headers().Get(keyHeader)
		if seen[key] {
			return nil
		}
		seen[key] = true
		return bank.pay(m.Data())
	})
}

func main() {
	if err := run(os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	js, stop, err := embedded.JetStream(ctx, stream, subject)
	if err != nil {
		return err
	}
	defer stop()
	sent, err := publish(ctx, js)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "Sent %d payments in %d messages, to a handler that fails now and then.\n\n", payments, sent)

	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "Consumer\tFailures\tLost\tDoubled")
	var last tally
	for i, approach := range []struct {
		title   string
		consume func(context.Context, jetstream.JetStream, string, *bank) error
	}{
		{"no dedup", withoutDedup},
		{"mark before handling", markBeforeHandling},
		{"semel", withSemel},
	} {
		name, bank := fmt.Sprint("consumer-", i), newBank()
		err := untilDrained(ctx, js, name, func(ctx context.Context) error { return approach.consume(ctx, js, name, bank) })
		if err != nil {
			return fmt.Errorf("%s: %w", approach.title, err)
		}
		last = bank.tally()
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\n", approach.title, last.failures, last.lost, last.doubled)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	fmt.Fprintf(out, "\nWith semel:\n%d payments, %d lost, %d doubled\n", last.paid, last.lost, last.doubled)
	return nil
}
