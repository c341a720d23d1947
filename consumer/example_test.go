package consumer_test

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/semel-go/semel/brokers/kafka"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/retry"
	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/memory"
	"github.com/semel-go/semel/store/postgres"
)

type Payment struct {
	Account string `json:"account"`
	Cents   int64  `json:"cents"`
}

func ExampleTx() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	db, err := postgres.Open(ctx, os.Getenv("DATABASE_URL")) // migrates and verifies
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	source := kafka.NewSource(kafka.Config{Brokers: []string{"127.0.0.1:9092"}, Topics: []string{"payments"}})

	err = consumer.Run(ctx, consumer.Config{Name: "billing"}, source,
		consumer.Tx(db, func(ctx context.Context, tx pgx.Tx, m *consumer.Message) error {
			var p Payment
			if err := m.JSON(&p); err != nil {
				return err // permanent, so a dead letter at once
			}
			_, err := tx.Exec(ctx, "insert into ledger (account, cents) values ($1, $2)", p.Account, p.Cents)
			return err // tried again, with backoff
		}))
	if err != nil {
		log.Print(err)
	}
}

func ExampleLease() {
	keys := memory.New()
	defer keys.Close()

	handler := consumer.Lease(keys, func(ctx context.Context, m *consumer.Message) error {
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, os.Getenv("CHARGES_URL"), bytes.NewReader(m.Body))
		if err != nil {
			return err
		}
		req.Header.Set("Idempotency-Key", m.ID.String()) // the same on every attempt, in every process
		resp, err := http.DefaultClient.Do(req)
		if err != nil {
			return err
		}
		defer resp.Body.Close()

		seconds, _ := strconv.Atoi(resp.Header.Get("Retry-After"))
		switch wait := time.Duration(seconds) * time.Second; {
		case resp.StatusCode < 300:
			return nil
		case resp.StatusCode == http.StatusServiceUnavailable, resp.StatusCode == http.StatusTooManyRequests:
			// These are about the gateway, not this message, so the whole consumer backs off.
			return retry.Outage(retry.After(fmt.Errorf("gateway: %s", resp.Status), wait))
		case resp.StatusCode == http.StatusUnprocessableEntity:
			return retry.Permanent(fmt.Errorf("charge refused: %s", resp.Status))
		}
		return fmt.Errorf("charge failed: %s", resp.Status)
	})

	source := kafka.NewSource(kafka.Config{Brokers: []string{"127.0.0.1:9092"}, Topics: []string{"payments"}})
	config := consumer.Config{Name: "charges", Rate: consumer.Rate{PerSecond: 45}}
	if err := consumer.Run(context.Background(), config, source, handler); err != nil {
		log.Print(err)
	}
}

func chargeCard(context.Context, store.ID, Payment) (receipt string, err error) { return "", nil }

func ExampleLeaseTx() {
	db, err := postgres.Open(context.Background(), os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()

	handler := consumer.LeaseTx(db,
		func(ctx context.Context, m *consumer.Message) (receipt string, err error) {
			var p Payment
			if err := m.JSON(&p); err != nil {
				return "", err
			}
			return chargeCard(ctx, m.ID, p)
		},
		func(ctx context.Context, tx pgx.Tx, m *consumer.Message, receipt string) error {
			_, err := tx.Exec(ctx, "insert into charges (payment, receipt) values ($1, $2)", m.Key, receipt)
			return err
		})

	source := kafka.NewSource(kafka.Config{Brokers: []string{"127.0.0.1:9092"}, Topics: []string{"payments"}})
	log.Print(consumer.Run(context.Background(), consumer.Config{Name: "charges"}, source, handler))
}

func ExampleRoute() {
	db, err := postgres.Open(context.Background(), os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()

	book := func(ctx context.Context, tx pgx.Tx, p *Payment, _ *consumer.Message) error {
		_, err := tx.Exec(ctx, "insert into ledger (account, cents) values ($1, $2)", p.Account, p.Cents)
		return err
	}
	charge := func(ctx context.Context, p *Payment, m *consumer.Message) error {
		_, err := chargeCard(ctx, m.ID, *p)
		return err
	}
	handler := consumer.Route(consumer.Header("type"), consumer.Routes{
		"payment.settled":   consumer.Tx(db, consumer.TypedTx(consumer.JSON, book)),
		"payment.requested": consumer.Lease(db, consumer.Typed(consumer.JSON, charge)),
		consumer.Others:     consumer.Skip,
	})

	source := kafka.NewSource(kafka.Config{Brokers: []string{"127.0.0.1:9092"}, Topics: []string{"payments"}})
	log.Print(consumer.Run(context.Background(), consumer.Config{Name: "billing"}, source, handler))
}
