// Orders runs a chain of three services, each with a database of its own: a shop takes orders,
// billing charges for them, and shipping sends them. Some orders are rolled back, and handlers
// fail now and then. It needs nothing installed.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"text/tabwriter"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/semel-go/semel/brokers/nats"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/examples/internal/embedded"
)

const (
	orders          = 200
	customers       = 23
	outOfStockEvery = 10 // the shop rolls these back, after it has added their events
	failEvery       = 7  // billing and shipping fail these once, after their writes
)

func main() {
	if err := run(os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer) error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	js, stop, err := embedded.JetStream(ctx, "ORDERS", placed, paid)
	if err != nil {
		return err
	}
	defer stop()
	dir, err := os.MkdirTemp("", "semel-orders-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	var services [3]*service
	for i, name := range []string{"shop", "billing", "shipping"} {
		if services[i], err = openService(ctx, dir, name); err != nil {
			return err
		}
		defer services[i].db.Close()
	}
	var cards gateway
	if err := runChain(ctx, js.Conn(), &cards, services[0], services[1], services[2]); err != nil {
		return err
	}
	fmt.Fprintf(out, "Tried %d orders, through a shop, billing and shipping. Charged %d cards.\n\n", orders, cards.charges.Load())
	return report(ctx, out, services[:])
}

// runChain runs in one process what would be three, until every order is shipped.
func runChain(ctx context.Context, conn *natsgo.Conn, cards *gateway, shop, billing, shipping *service) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	chain, ctx := errgroup.WithContext(ctx)
	consume := func(s *service, subject string, handler consumer.Handler) error {
		config := consumer.Config{Name: s.name, OrderBy: consumer.Field("customer")}
		return consumer.Run(ctx, config, nats.NewSource(conn, nats.Config{Subjects: []string{subject}}), handler)
	}

	chain.Go(func() error { return shop.box.Run(ctx, nats.NewPublisher(conn)) })
	chain.Go(func() error { return consume(billing, placed, billing.bill(cards)) })
	chain.Go(func() error { return billing.box.Run(ctx, nats.NewPublisher(conn)) })
	chain.Go(func() error { return consume(shipping, paid, shipping.ship()) })
	chain.Go(func() error {
		defer stop()
		return placeOrders(ctx, shop, shipping)
	})
	return chain.Wait()
}

// placeOrders returns once shipping has as many orders as the shop took.
func placeOrders(ctx context.Context, shop, shipping *service) error {
	taken := 0
	for number := 1; number <= orders; number++ {
		switch err := shop.place(ctx, order{Number: number, Customer: fmt.Sprint("c", number%customers)}); {
		case err == nil:
			taken++
		case errors.Is(err, errOutOfStock):
			shop.failures.Add(1)
		default:
			return err
		}
	}
	for {
		if shipped, err := shipping.tally(ctx); err != nil || shipped.orders >= taken {
			return err
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func report(ctx context.Context, out io.Writer, services []*service) error {
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "Service\tRolled back\tOrders\tDoubled\tOut of order")
	for _, s := range services {
		t, err := s.tally(ctx)
		if err != nil {
			return err
		}
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\n", s.name, s.failures.Load(), t.orders, t.doubled, t.outOfOrder)
	}
	return table.Flush()
}
