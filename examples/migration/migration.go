// Package migration is a payments consumer before and after a move from kafka-go to semel,
// written so that both can run in one group, and either can follow the other. Its test
// makes the move and the way back under load. See docs/migration.md.
package migration

import (
	"context"
	"encoding/json"

	"github.com/jackc/pgx/v5"
	kafkago "github.com/segmentio/kafka-go"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/postgres"
)

// A Payment is the body of a record.
type Payment struct {
	ID    string `json:"id"`
	Cents int    `json:"cents"`
}

// A service has a database, and the work that both its consumers do.
type service struct {
	// name is both the Kafka group and consumer.Config.Name.
	name string
	db   *postgres.DB
	book func(context.Context, pgx.Tx, Payment) error
}

func (s service) config() consumer.Config {
	return consumer.Config{Name: s.name, Key: consumer.Field("id")}
}

// bookOnce is what a team with a table of its own has already.
func (s service) bookOnce(ctx context.Context, tx pgx.Tx, p Payment) error {
	tag, err := tx.Exec(ctx, "insert into processed_messages (id) values ($1) on conflict do nothing", p.ID)
	if err != nil || tag.RowsAffected() == 0 {
		return err
	}
	return s.book(ctx, tx, p)
}

func (s service) oldWithTable(ctx context.Context, record kafkago.Message) error {
	var p Payment
	if err := json.Unmarshal(record.Value, &p); err != nil {
		return err
	}
	return pgx.BeginFunc(ctx, s.db.Pool(), func(tx pgx.Tx) error { return s.bookOnce(ctx, tx, p) })
}

func (s service) newWithTable() consumer.Handler {
	return consumer.Tx(s.db, func(ctx context.Context, tx pgx.Tx, m *consumer.Message) error {
		var p Payment
		if err := m.JSON(&p); err != nil {
			return err
		}
		return s.bookOnce(ctx, tx, p) // the old insert, until the way back is no longer needed
	})
}

// oldWithKeys is the old consumer of a team that had no deduplication, once it writes semel's keys.
func (s service) oldWithKeys(ctx context.Context, record kafkago.Message) error {
	var p Payment
	if err := json.Unmarshal(record.Value, &p); err != nil {
		return err
	}
	call := store.Call{
		Scope:   store.Scope{Name: s.name, Topic: record.Topic},
		Key:     p.ID,
		Payload: store.Fingerprinting{}.Record(record.Key, record.Value),
	}
	_, err := store.DoTx(ctx, s.db, call, func(ctx context.Context, tx pgx.Tx) (struct{}, error) {
		return struct{}{}, s.book(ctx, tx, p)
	})
	return err
}

func (s service) newWithKeys() consumer.Handler {
	return consumer.Tx(s.db, func(ctx context.Context, tx pgx.Tx, m *consumer.Message) error {
		var p Payment
		if err := m.JSON(&p); err != nil {
			return err
		}
		return s.book(ctx, tx, p)
	})
}
