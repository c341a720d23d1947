package outbox_test

import (
	"context"
	"log"
	"os"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/semel-go/semel/brokers/kafka"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/outbox"
	"github.com/semel-go/semel/store/postgres"
)

type Payment struct {
	Account string
	Cents   int64
}

// A consumer that books a payment and tells the others, exactly once.
func Example() {
	ctx := context.Background()
	db, err := postgres.Open(ctx, os.Getenv("DATABASE_URL")) // migrates and verifies
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	box, err := outbox.New(ctx, db)
	if err != nil {
		log.Fatal(err)
	}
	broker := kafka.Config{Brokers: []string{"127.0.0.1:9092"}, Topics: []string{"payments"}}

	book := consumer.Tx(db, func(ctx context.Context, tx pgx.Tx, m *consumer.Message) error {
		var p Payment
		if err := m.JSON(&p); err != nil {
			return err // permanent, so a dead letter at once
		}
		if _, err := tx.Exec(ctx, "insert into ledger (account, cents) values ($1, $2)", p.Account, p.Cents); err != nil {
			return err // tried again, with backoff
		}
		return box.Add(ctx, tx, outbox.Event{Topic: "payments.booked", RecordKey: p.Account, Body: m.Body})
	})

	service, ctx := errgroup.WithContext(ctx)
	service.Go(func() error {
		return consumer.Run(ctx, consumer.Config{Name: "billing"}, kafka.NewSource(broker), book)
	})
	service.Go(func() error { return box.Run(ctx, kafka.NewPublisher(broker)) })
	err = service.Wait()
	log.Print(err)
}

type gateway interface {
	Charge(ctx context.Context, idempotencyKey string, payment []byte) (receipt string, err error)
}

// Charge the card, then record it and tell the others.
func Example_leaseTx() {
	var (
		db    *postgres.DB
		box   *outbox.Outbox[pgx.Tx]
		cards gateway
	)
	handler := consumer.LeaseTx(db,
		func(ctx context.Context, m *consumer.Message) (string, error) {
			return cards.Charge(ctx, m.ID.String(), m.Body) // under a lease, outside any transaction
		},
		func(ctx context.Context, tx pgx.Tx, m *consumer.Message, receipt string) error {
			if _, err := tx.Exec(ctx, "insert into charges (receipt) values ($1)", receipt); err != nil {
				return err // tried again with the same receipt
			}
			return box.Add(ctx, tx, outbox.Event{Topic: "orders.paid", RecordKey: string(m.RecordKey), Body: []byte(receipt)})
		})
	log.Print(handler)
}

// Add works in a transaction of your own, such as an HTTP handler's.
func ExampleOutbox_Add() {
	var (
		ctx      context.Context
		db       *postgres.DB
		box      *outbox.Outbox[pgx.Tx]
		id, body = "order-7", []byte(`{"cents":100}`)
	)
	err := pgx.BeginFunc(ctx, db.Pool(), func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "insert into orders (id, body) values ($1, $2)", id, body); err != nil {
			return err
		}
		return box.Add(ctx, tx, outbox.Event{Topic: "orders.placed", RecordKey: id, Body: body})
	})
	log.Print(err)
}
