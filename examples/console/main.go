// Console serves semel's console over a small shop with live traffic and things that go wrong:
// declined cards, a stuck account, a producer that reuses keys. It needs nothing installed.
//
//	go run ./examples/console
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/semel-go/semel/brokers/nats"
	"github.com/semel-go/semel/console"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/examples/internal/embedded"
	"github.com/semel-go/semel/internal/localhttp"
	"github.com/semel-go/semel/outbox"
	"github.com/semel-go/semel/retry"
	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/sqlite"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, os.Stdout); err != nil && ctx.Err() == nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	js, stop, err := embedded.JetStream(ctx, "SHOP", paymentsSubject, receiptsSubject)
	if err != nil {
		return err
	}
	defer stop()
	dir, err := os.MkdirTemp("", "semel-console-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	db, err := sqlite.Open(ctx, filepath.Join(dir, "shop.db"), sqlite.Options{Store: store.Options{Logger: slog.New(slog.DiscardHandler)}})
	if err != nil {
		return err
	}
	defer db.Close()
	box, err := outbox.New(ctx, db)
	if err != nil {
		return err
	}

	payments := nats.NewSource(js.Conn(), nats.Config{Subjects: []string{paymentsSubject}})
	receipts := nats.NewSource(js.Conn(), nats.Config{Subjects: []string{receiptsSubject}})
	handler, err := console.New(console.Config{Store: db, Broker: payments, Outboxes: []*outbox.Table{box.Table}})
	if err != nil {
		return err
	}
	listener, err := localhttp.Listen(0)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "The console is at %s\nMost dead letters here succeed when they are replayed. Stop with Ctrl-C.\n", listener.URL())

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return listener.Serve(ctx, handler) })
	group.Go(func() error { return sendPayments(ctx, js) })
	group.Go(func() error { return box.Run(ctx, nats.NewPublisher(js.Conn())) })
	group.Go(func() error {
		return consumer.Run(ctx, consumer.Config{Name: "billing", OrderBy: consumer.Field("account")}, payments, consumer.Tx(db, bill(box)))
	})
	group.Go(func() error {
		config := consumer.Config{Name: "receipts", OrderBy: consumer.Unordered, Retry: retry.Policy{Attempts: 3}}
		return consumer.Run(ctx, config, receipts, consumer.Lease(db, mailReceipt))
	})
	return group.Wait()
}
