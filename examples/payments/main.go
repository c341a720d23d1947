// Payments is a service to copy. It reads JSON such as
//
//	{"account":"a1","cents":100,"ref":"r1"}
//
// from Kafka or JetStream, and inserts one row for each payment into the table ledger, however
// often the payment is delivered. The table has no unique constraint. With -emit, it also publishes
// one event for each row, through the outbox.
//
//	go run ./examples/payments -broker nats://127.0.0.1:4222 -store postgres://app@127.0.0.1/shop
//
// It takes any store and broker by URL, through this module's internal packages. A copy calls
// the constructors of its own instead, such as postgres.Open and kafka.NewSource.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/internal/open"
	"github.com/semel-go/semel/retry"
	"github.com/semel-go/semel/store"
)

type options struct {
	broker, topic, store, db, mode, name, metrics, emit string
	attempts                                            int
	lease                                               time.Duration
	park                                                bool
}

func parseFlags(args []string) (options, error) {
	var o options
	flags := flag.NewFlagSet("payments", flag.ExitOnError)
	flags.StringVar(&o.broker, "broker", "nats://127.0.0.1:4222", "`URL` of the broker: nats://host:port or kafka://host:port[,host:port]")
	flags.StringVar(&o.topic, "topic", "payments", "comma-separated topics or subjects")
	flags.StringVar(&o.store, "store", "", "`URL` of the store: postgres://, redis://, rediss://, nats://, sqlite:PATH or memory: (default -db)")
	flags.StringVar(&o.db, "db", "", "`URL` of the ledger's PostgreSQL database (default: the store's)")
	flags.StringVar(&o.mode, "mode", "", "tx, batch or lease (default: tx on PostgreSQL, and on SQLite without -db; else lease)")
	flags.StringVar(&o.name, "name", "payments", "the consumer's name; instances that share it share the work")
	flags.StringVar(&o.metrics, "metrics", "", "`address`, such as 127.0.0.1:9464, at which to serve /metrics and /ready")
	flags.StringVar(&o.emit, "emit", "", "`topic` or subject to which each booked payment is published, in tx and batch mode")
	flags.IntVar(&o.attempts, "attempts", 10, "tries before a failing payment becomes a dead letter; -1 never gives up")
	flags.BoolVar(&o.park, "park", false, "hold an account's later payments behind one that became a dead letter, until that is replayed or discarded")
	flags.DurationVar(&o.lease, "lease", store.DefaultLease, "how soon the store and the broker give up on a dead instance")
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	if o.store == "" {
		o.store = o.db
	}
	switch {
	case flags.NArg() > 0:
		return o, errors.New("it takes only flags: see -help")
	case o.store == "":
		return o, errors.New("no store: give -store postgres://user:password@host/database, or see -help")
	case len(open.List(o.topic)) == 0:
		return o, errors.New("no topic: give -topic payments")
	case slices.Contains(open.List(o.topic), o.emit):
		return o, errors.New("-emit is a -topic too, so each payment would come back for ever: name another")
	case o.attempts < 1 && o.attempts != retry.Unlimited:
		return o, fmt.Errorf("-attempts is %d: give 1 or more, or -1 never to give up", o.attempts)
	case o.lease < store.MinLease:
		return o, fmt.Errorf("-lease is %v: give at least %v", o.lease, store.MinLease)
	case o.mode != "" && o.mode != modeTx && o.mode != modeBatch && o.mode != modeLease:
		return o, fmt.Errorf("unknown -mode %q: use tx, batch or lease", o.mode)
	}
	return o, nil
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "payments:", err)
		if ctx.Err() == nil { // a start that a signal cut short is a clean stop
			os.Exit(1)
		}
	}
}

func run(ctx context.Context, args []string) error {
	o, err := parseFlags(args)
	if err != nil {
		return err
	}
	var health consumer.Health
	storeOptions := store.Options{Lease: o.lease}
	if o.metrics != "" {
		observer, server, err := serveMetrics(o.metrics, &health)
		if err != nil {
			return fmt.Errorf("-metrics: %w", err)
		}
		defer server.Close()
		storeOptions.Observer = observer
	}
	keys, err := open.Store(ctx, o.store, open.StoreOptions{Store: storeOptions})
	if err != nil {
		return err
	}
	defer keys.Close()

	var db *pgxpool.Pool
	if o.db != "" {
		if db, err = connectLedger(ctx, o.db); err != nil {
			return err
		}
		defer db.Close()
	}
	service, err := newService(ctx, o, keys, db)
	if err != nil {
		return err
	}

	topics := open.List(o.topic)
	source, err := open.Broker(ctx, o.broker, open.BrokerOptions{Topics: topics})
	if err != nil {
		return err
	}
	defer source.Close()
	if source.NATS != nil {
		if err := ensureStream(ctx, source.NATS, topics); err != nil {
			return fmt.Errorf("find or create the stream for %q: %w", topics, err)
		}
	}

	running, ctx := errgroup.WithContext(ctx)
	if service.outbox != nil {
		if err := prepareTopic(ctx, source, o.emit); err != nil {
			return fmt.Errorf("-emit %q: %w", o.emit, err)
		}
		running.Go(func() error { return service.outbox.Run(ctx, source.Publisher) })
	}
	config := consumer.Config{
		Name:    o.name,
		OrderBy: consumer.Field("account"),
		Park:    o.park,
		Retry:   retry.Policy{Attempts: o.attempts},
		Lease:   o.lease,
		Health:  &health,
	}
	running.Go(func() error { return consumer.Run(ctx, config, source, service.handler) })
	return running.Wait()
}
