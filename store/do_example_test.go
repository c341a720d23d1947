package store_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/memory"
	"github.com/semel-go/semel/store/postgres"
)

type Receipt struct {
	Number int `json:"number"`
}

func payHandler(keys store.Backend, charge func(context.Context, []byte) (Receipt, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 1<<20))
		if err != nil {
			http.Error(w, "the body can't be read", http.StatusBadRequest)
			return
		}
		result, err := store.Do(r.Context(), keys, store.Call{
			Scope:   store.Scope{Name: "shop", Topic: r.Method + " " + r.URL.Path, Tenant: accountOf(r)},
			Key:     r.Header.Get("Idempotency-Key"),
			Payload: body,
		}, func(ctx context.Context) (Receipt, error) { return charge(ctx, body) })

		var busy *store.BusyError
		switch {
		case errors.As(err, &busy):
			w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(busy.RetryAfter.Seconds()))))
			http.Error(w, "a request with this key is running", http.StatusConflict)
		case errors.Is(err, store.ErrMismatch):
			http.Error(w, "this key was used for another request", http.StatusUnprocessableEntity)
		case errors.Is(err, store.ErrEmptyKey):
			http.Error(w, "send an Idempotency-Key header", http.StatusBadRequest)
		case err != nil:
			http.Error(w, "try again with the same key", http.StatusInternalServerError)
		default:
			w.Header().Set("Idempotent-Replayed", strconv.FormatBool(result.Replayed))
			_ = json.NewEncoder(w).Encode(result.Value)
		}
	}
}

// accountOf stands in for the service's authentication.
func accountOf(*http.Request) string { return "acme" }

// An HTTP endpoint that takes an Idempotency-Key header.
func ExampleDo() {
	keys := memory.New()
	defer keys.Close()

	var pay http.Handler
	post := func(key, body string) {
		request, reply := httptest.NewRequest(http.MethodPost, "/payments", strings.NewReader(body)), httptest.NewRecorder()
		request.Header.Set("Idempotency-Key", key)
		pay.ServeHTTP(reply, request)
		fmt.Printf("%d replayed=%q wait=%t %s", reply.Code,
			reply.Header().Get("Idempotent-Replayed"), reply.Header().Get("Retry-After") != "", reply.Body)
	}
	charges := 0
	pay = payHandler(keys, func(context.Context, []byte) (Receipt, error) {
		post("k1", `{"cents":100}`) // An impatient client, while the charge runs.
		charges++
		return Receipt{Number: charges}, nil
	})

	post("k1", `{"cents":100}`)
	post("k1", `{ "cents": 100 }`)
	post("k1", `{"cents":999}`)
	// Output:
	// 409 replayed="" wait=true a request with this key is running
	// 200 replayed="false" wait=false {"number":1}
	// 200 replayed="true" wait=false {"number":1}
	// 422 replayed="" wait=false this key was used for another request
}

func ExampleDoTx() {
	ctx := context.Background()
	db, err := postgres.Open(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()

	cents := 100
	call := store.Call{Scope: store.Scope{Name: "shop", Topic: "pay"}, Key: "k1", Payload: cents}
	result, err := store.DoTx(ctx, db, call, func(ctx context.Context, tx pgx.Tx) (r Receipt, err error) {
		err = tx.QueryRow(ctx, "insert into ledger (cents) values ($1) returning seq", cents).Scan(&r.Number)
		return r, err
	})
	fmt.Println(result.Value, result.Replayed, err)
}
