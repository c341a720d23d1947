package postgres_test

import (
	"context"
	"database/sql"
	"log"
	"os"

	"github.com/jackc/pgx/v5"

	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/postgres"
)

type Payment struct {
	Account string
	Cents   int64
}

// These stand for the rest of a program.
var (
	ctx    = context.Background()
	source consumer.Source
	db     *postgres.DB
)

func ExampleOpen() {
	db, err := postgres.Open(ctx, os.Getenv("DATABASE_URL"), postgres.Options{Schema: "billing"})
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()

	err = consumer.Run(ctx, consumer.Config{Name: "billing"}, source,
		consumer.Tx(db, func(ctx context.Context, tx pgx.Tx, m *consumer.Message) error {
			var p Payment
			if err := m.JSON(&p); err != nil {
				return err
			}
			_, err := tx.Exec(ctx, "insert into ledger (account, cents) values ($1, $2)", p.Account, p.Cents)
			return err
		}))
	if err != nil {
		log.Print(err)
	}
}

func ExampleDB_SQL() {
	sqlDB, err := sql.Open("pgx", os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	sqlDB.SetMaxOpenConns(16)
	sqlDB.SetMaxIdleConns(16)
	txs, err := db.SQL(ctx, sqlDB)
	if err != nil {
		log.Fatal(err)
	}
	handler := consumer.Tx(txs, func(ctx context.Context, tx *sql.Tx, m *consumer.Message) error {
		_, err := tx.ExecContext(ctx, "insert into events (body) values ($1)", m.Body)
		return err
	})
	log.Print(consumer.Run(ctx, consumer.Config{Name: "archive"}, source, handler))
}

func Example_batch() {
	handler := consumer.TxBatch(db, func(ctx context.Context, tx pgx.Tx, batch []*consumer.Message) error {
		rows := make([][]any, len(batch))
		for i, m := range batch {
			var p Payment
			if err := m.JSON(&p); err != nil {
				return err
			}
			rows[i] = []any{p.Account, p.Cents}
		}
		_, err := tx.CopyFrom(ctx, pgx.Identifier{"ledger"}, []string{"account", "cents"}, pgx.CopyFromRows(rows))
		return err
	})
	log.Print(consumer.Run(ctx, consumer.Config{Name: "billing"}, source, handler))
}

func Example_request() {
	key, p := store.NewKey(), Payment{"a1", 100}

	call := store.Call{Scope: store.Scope{Name: "api", Topic: "POST /payments"}, Key: key, Payload: p}
	result, err := store.DoTx(ctx, db, call, func(ctx context.Context, tx pgx.Tx) (seq int64, err error) {
		err = tx.QueryRow(ctx, "insert into ledger (account, cents) values ($1, $2) returning seq", p.Account, p.Cents).Scan(&seq)
		return seq, err
	})
	log.Print(result.Value, result.Replayed, err)
}
