package consumertest_test

import (
	"context"
	"fmt"
	"log"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/consumer/consumertest"
)

func Example() {
	// The gateway takes an idempotency key, and charges each key once.
	charges := map[string]int{}
	charge := func(_ context.Context, m *consumer.Message) error {
		var payment struct{ Cents int }
		if err := m.JSON(&payment); err != nil {
			return err
		}
		charges[m.ID.String()] = payment.Cents
		return nil
	}

	ctx := context.Background()
	h := consumertest.Lease(consumer.Config{Name: "billing"}, charge)
	show := func(report consumertest.Report, err error) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("runs=%d duplicates=%d letters=%d charges=%d\n",
			len(report.Runs), report.Duplicates, len(report.Letters), len(charges))
	}

	payment := consumertest.Message("p1", `{"cents":100}`)
	show(h.Deliver(ctx, payment, payment))
	show(h.Race(ctx, consumertest.Message("p2", `{"cents":200}`)))
	show(h.Fail(ctx, consumertest.Message("p3", `{"cents":300}`), 2))
	show(h.Crash(ctx, consumertest.Message("p4", `{"cents":400}`)))
	show(h.Deliver(ctx, consumertest.Message("p5", `not JSON`)))
	// Output:
	// runs=1 duplicates=1 letters=0 charges=1
	// runs=1 duplicates=1 letters=0 charges=2
	// runs=3 duplicates=0 letters=0 charges=3
	// runs=2 duplicates=0 letters=0 charges=4
	// runs=1 duplicates=0 letters=1 charges=4
}
