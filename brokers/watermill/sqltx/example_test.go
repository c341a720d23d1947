package sqltx_test

import (
	"log"

	"github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"

	semel "github.com/semel-go/semel/brokers/watermill"
	"github.com/semel-go/semel/brokers/watermill/sqltx"
	"github.com/semel-go/semel/store/postgres"
)

// What a service already has.
var (
	router *message.Router
	pool   *pgxpool.Pool
	db     *postgres.DB
)

func ExampleMiddleware() {
	subscriber, err := sql.NewSubscriber(sqltx.Guard(sql.BeginnerFromPgx(pool)), sql.SubscriberConfig{
		SchemaAdapter:  sql.DefaultPostgreSQLSchema{},
		OffsetsAdapter: sql.DefaultPostgreSQLOffsetsAdapter{},
	}, nil)
	if err != nil {
		log.Fatal(err)
	}
	router.AddConsumerHandler("book", "payments", subscriber, func(msg *message.Message) error {
		tx, _ := sql.TxFromContext(msg.Context())
		_, err := tx.ExecContext(msg.Context(), "insert into ledger (ref) values ($1)", msg.UUID)
		return err
	}).AddMiddleware(sqltx.Middleware(db, semel.Config{Name: "billing"}))
}
