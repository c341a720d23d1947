package console_test

import (
	"log"
	"net/http"

	"github.com/semel-go/semel/brokers/kafka"
	"github.com/semel-go/semel/console"
	"github.com/semel-go/semel/store/memory"
)

func ExampleNew() {
	db, source := memory.New(), kafka.NewSource(kafka.Config{Brokers: []string{"localhost:9092"}})
	defer db.Close()
	routes := http.NewServeMux()
	requireAdmin := func(next http.Handler) http.Handler { return next } // Your own login goes here.

	handler, err := console.New(console.Config{Store: db, Broker: source})
	if err != nil {
		log.Fatal(err)
	}
	routes.Handle("/admin/semel/", requireAdmin(http.StripPrefix("/admin/semel", handler)))
	// Output:
}
