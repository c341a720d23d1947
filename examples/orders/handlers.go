package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/outbox"
)

const (
	placed = "orders.placed"
	paid   = "orders.paid"
)

type order struct {
	Number   int    `json:"number"`
	Customer string `json:"customer"`
	// Receipt is set once the order is paid.
	Receipt string `json:"receipt,omitempty"`
}

// event makes the customer the record key, so that a customer's orders stay in order.
func (o order) event(topic string) outbox.Event {
	body, _ := json.Marshal(o) // Text and numbers can't fail.
	return outbox.Event{Topic: topic, RecordKey: o.Customer, Body: body}
}

var errOutOfStock = errors.New("out of stock")

// place is the shop's HTTP handler, in a transaction of its own.
func (shop *service) place(ctx context.Context, o order) error {
	tx, err := shop.db.Pool().BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it fails only after a commit
	if err := errors.Join(record(ctx, tx, o), shop.box.Add(ctx, tx, o.event(placed))); err != nil {
		return err
	}
	if o.Number%outOfStockEvery == 0 {
		return errOutOfStock // The event is rolled back with the order.
	}
	return tx.Commit()
}

// bill charges the card outside any transaction. Then it records the receipt and tells the
// others, together with the message's key. If that fails, the card isn't charged again.
func (billing *service) bill(cards *gateway) consumer.Handler {
	return consumer.LeaseTx(billing.db,
		func(ctx context.Context, m *consumer.Message) (o order, err error) {
			if err := m.JSON(&o); err != nil {
				return o, err
			}
			o.Receipt, err = cards.charge(ctx, m.ID.String()) // The ID lets the gateway drop a repeat after a crash.
			return o, err
		},
		func(ctx context.Context, tx *sql.Tx, _ *consumer.Message, o order) error {
			return errors.Join(record(ctx, tx, o), billing.box.Add(ctx, tx, o.event(paid)), billing.stumble(o))
		})
}

// ship is the end of the chain.
func (shipping *service) ship() consumer.Handler {
	return consumer.Tx(shipping.db, func(ctx context.Context, tx *sql.Tx, m *consumer.Message) error {
		var o order
		if err := m.JSON(&o); err != nil {
			return err
		}
		return errors.Join(record(ctx, tx, o), shipping.stumble(o))
	})
}

func record(ctx context.Context, tx *sql.Tx, o order) error {
	_, err := tx.ExecContext(ctx, "insert into orders (number, customer, receipt) values (?, ?, ?)", o.Number, o.Customer, o.Receipt)
	return err
}
