// Tutorial is the service that docs/tutorial.md builds: it books payments from JetStream in
// SQLite, each exactly once.
package main

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-go/semel/brokers/nats"
	"github.com/semel-go/semel/consumer"
	"github.com/semel-go/semel/retry"
	"github.com/semel-go/semel/store/sqlite"
)

type Payment struct {
	Account string `json:"account"`
	Cents   int64  `json:"cents"`
}

func book(ctx context.Context, tx *sql.Tx, p *Payment, _ *consumer.Message) error {
	if p.Cents <= 0 {
		return retry.Permanent(errors.New("the amount must be positive"))
	}
	_, err := tx.ExecContext(ctx, "insert into ledger (account, cents) values (?, ?)", p.Account, p.Cents)
	return err
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	listener, err := net.Listen("tcp", "127.0.0.1:8080")
	if err == nil {
		err = run(ctx, cmp.Or(os.Getenv("NATS_URL"), natsgo.DefaultURL), "billing.db", listener)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, natsURL, file string, listener net.Listener) error {
	db, err := sqlite.Open(ctx, file)
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := db.Pool().ExecContext(ctx, "create table if not exists ledger (account text, cents integer)"); err != nil {
		return err
	}

	conn, err := natsgo.Connect(natsURL, natsgo.MaxReconnects(-1))
	if err != nil {
		return err
	}
	defer conn.Close()
	js, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	if _, err := js.CreateOrUpdateStream(ctx, jetstream.StreamConfig{Name: "PAYMENTS", Subjects: []string{"payments"}}); err != nil {
		return err
	}

	health := new(consumer.Health)
	server := &http.Server{Handler: api(js, db.Pool(), health)}
	go func() { _ = server.Serve(listener) }()
	defer server.Close()

	config := consumer.Config{Name: "billing", OrderBy: consumer.Field("account"), Health: health}
	source := nats.NewSource(conn, nats.Config{Subjects: []string{"payments"}})
	return consumer.Run(ctx, config, source, consumer.Tx(db, consumer.TypedTx(consumer.JSON, book)))
}

// api stands in for a producer, and shows the ledger's sum.
func api(js jetstream.JetStream, db *sql.DB, health *consumer.Health) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /ready", health)
	mux.HandleFunc("POST /payments/{key}", func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 1<<16))
		if err == nil {
			_, err = js.PublishMsg(r.Context(), &natsgo.Msg{Subject: "payments", Data: body, Header: natsgo.Header{"Idempotency-Key": {r.PathValue("key")}}})
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	})
	mux.HandleFunc("GET /total", func(w http.ResponseWriter, r *http.Request) {
		var cents int64
		if err := db.QueryRowContext(r.Context(), "select coalesce(sum(cents), 0) from ledger").Scan(&cents); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		fmt.Fprintln(w, cents)
	})
	return mux
}
