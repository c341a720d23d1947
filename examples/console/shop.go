package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/outbox"
	"github.com/semel-go/semel/retry"
)

const (
	paymentsSubject = "payments"
	receiptsSubject = "receipts"
	accounts        = 200
	// stuckAccount fails every time, and so holds up its lane.
	stuckAccount = "acct-42"
)

type payment struct {
	Number   int    `json:"number"`
	Account  string `json:"account"`
	Cents    int    `json:"cents"`
	Currency string `json:"currency"`
}

// sendPayments sends about 60 a second, in waves.
func sendPayments(ctx context.Context, js jetstream.JetStream) error {
	for number, start := 1, time.Now(); ; number++ {
		key := fmt.Sprint("pay-", number)
		body, err := json.Marshal(payment{number, fmt.Sprint("acct-", number%accounts), 100 + rand.N(20_000), "EUR"})
		if err != nil {
			return err
		}
		switch number % 500 {
		case 150: // The producer uses a key again, for another payment.
			key = fmt.Sprint("pay-", number-100)
		case 250: // Something else writes to the subject.
			body = []byte("\x0a\x07acct-17\x10\xe8\x07\x1a\x03EUR")
		}
		header := nats.Header{"Idempotency-Key": {key}, "Content-Type": {"application/json"}}
		if _, err := js.PublishMsg(ctx, &nats.Msg{Subject: paymentsSubject, Header: header, Data: body}); err != nil {
			return err
		}
		perSecond := 60 + 25*math.Sin(time.Since(start).Seconds()/7)
		time.Sleep(time.Duration(float64(time.Second) / perSecond))
	}
}

func bill(box *outbox.Outbox[*sql.Tx]) func(context.Context, *sql.Tx, *consumer.Message) error {
	return func(ctx context.Context, tx *sql.Tx, m *consumer.Message) error {
		var p payment
		if err := m.JSON(&p); err != nil {
			return err
		}
		switch {
		case p.Account == stuckAccount:
			return fmt.Errorf("ledger: account %s is locked for an audit", p.Account)
		case m.Replays == 0 && p.Number%61 == 0:
			return retry.Permanent(fmt.Errorf("charge %d cents to %s: the card was declined", p.Cents, p.Account))
		case m.Replays == 0 && p.Number%173 == 0:
			return retry.Permanent(fmt.Errorf("no tax rate for %s in region %q", p.Account, "ES-CN"))
		}
		return box.Add(ctx, tx, outbox.Event{Topic: receiptsSubject, RecordKey: p.Account, Body: m.Body})
	}
}

func mailReceipt(_ context.Context, m *consumer.Message) error {
	var p payment
	if err := m.JSON(&p); err != nil {
		return err
	}
	time.Sleep(rand.N(200 * time.Millisecond))
	if m.Replays == 0 && p.Number%211 == 0 {
		return errors.New("the mail server answered 452: mailbox is full")
	}
	return nil
}
