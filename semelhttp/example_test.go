package semelhttp_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/semel-go/semel/semelhttp"
	"github.com/semel-go/semel/store/memory"
	"github.com/semel-go/semel/store/postgres"
)

// accountOf stands in for the service's authentication.
func accountOf(r *http.Request) string { return r.Header.Get("Account") }

func ExampleMiddleware() {
	keys, mux, charges := memory.New(), http.NewServeMux(), 0
	defer keys.Close()
	pay := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		charges++
		w.WriteHeader(http.StatusCreated)
		fmt.Fprintln(w, "receipt", charges)
	})

	once := semelhttp.Middleware(keys, semelhttp.Config{Name: "shop", Tenant: accountOf})
	mux.Handle("POST /payments", once(pay))

	for _, body := range []string{`{"cents":100}`, `{ "cents": 100 }`, `{"cents":999}`} {
		request, reply := httptest.NewRequest(http.MethodPost, "/payments", strings.NewReader(body)), httptest.NewRecorder()
		request.Header = http.Header{"Account": {"acme"}, "Idempotency-Key": {`"k1"`}}
		mux.ServeHTTP(reply, request)
		fmt.Printf("%d %.55s\n", reply.Code, strings.TrimSpace(reply.Body.String()))
	}
	// Output:
	// 201 receipt 1
	// 201 receipt 1
	// 422 {"status":422,"title":"Idempotency-Key is already used"
}

// What a service already has.
var (
	db  *postgres.DB
	mux *http.ServeMux
)

func ExampleTxMiddleware() {
	once := semelhttp.TxMiddleware(db, semelhttp.Config{Name: "shop", Tenant: accountOf})
	mux.Handle("POST /orders", once(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		tx, _ := semelhttp.TxFrom[pgx.Tx](r.Context())
		if _, err := tx.Exec(r.Context(), "insert into orders (sku) values ($1)", r.FormValue("sku")); err != nil {
			http.Error(w, "try again", http.StatusInternalServerError) // rolled back, and the key is free
			return
		}
		w.WriteHeader(http.StatusCreated)
	})))
}
