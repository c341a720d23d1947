package watermill_test

import (
	"fmt"
	"log"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/jackc/pgx/v5"

	semel "github.com/semel-go/semel/brokers/watermill"
	"github.com/semel-go/semel/store/memory"
	"github.com/semel-go/semel/store/postgres"
)

func ExampleMiddleware() {
	keys := memory.New()
	defer keys.Close()
	handle := semel.Middleware(keys, semel.Config{Name: "billing"})(func(msg *message.Message) ([]*message.Message, error) {
		fmt.Println("charged", msg.UUID)
		return []*message.Message{message.NewMessage("receipt-1", nil)}, nil
	})

	for range 2 {
		output, err := handle(message.NewMessage("payment-1", []byte(`{"cents":100}`)))
		fmt.Println(output[0].UUID, err)
	}
	// Output:
	// charged payment-1
	// receipt-1 <nil>
	// receipt-1 <nil>
}

// What a service already has.
var (
	router     *message.Router
	subscriber message.Subscriber
	publisher  message.Publisher
	db         *postgres.DB
)

func ExampleShouldPoison() {
	poison, err := middleware.PoisonQueueWithFilter(publisher, "poison", semel.ShouldPoison)
	if err != nil {
		log.Fatal(err)
	}
	router.AddMiddleware(
		poison,
		middleware.Retry{MaxRetries: 5, InitialInterval: 200 * time.Millisecond, MaxInterval: time.Minute, Multiplier: 2}.Middleware,
		semel.Middleware(db, semel.Config{Name: "billing"}),
		middleware.Timeout(time.Minute),
		middleware.Recoverer,
	)
}

func ExampleTxMiddleware() {
	router.AddMiddleware(semel.TxMiddleware(db, semel.Config{Name: "billing"}))
	router.AddConsumerHandler("book", "payments", subscriber, func(msg *message.Message) error {
		tx, _ := semel.TxFrom[pgx.Tx](msg.Context())
		_, err := tx.Exec(msg.Context(), "insert into ledger (ref) values ($1)", msg.UUID)
		return err
	})
}
