package natskv_test

import (
	"context"
	"log"

	"github.com/nats-io/nats.go"

	"github.com/semel-go/semel/store/natskv"
)

func ExampleNew() {
	ctx := context.Background()
	conn, err := nats.Connect(nats.DefaultURL, nats.MaxReconnects(-1))
	if err != nil {
		log.Print(err)
		return
	}
	defer conn.Close()

	keys, err := natskv.New(ctx, conn)
	if err != nil {
		log.Print(err)
		return
	}
	defer keys.Close()
}
