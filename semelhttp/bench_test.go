package semelhttp_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/semelhttp"
	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/redis"
)

const (
	payment = `{"account":"acct-000123","cents":129900,"currency":"EUR","memo":"Invoice 2027-0042"}`
	receipt = `{"status":"paid"}`
)

// BenchmarkRequests sends new keys over loopback, to the middleware and to what a team
// would write for the same answers.
func BenchmarkRequests(b *testing.B) {
	db := openLedger(b)
	_, err := db.Pool().Exec(b.Context(), "create table requests (account text, key text, sum bytea, status int, body bytea, primary key (account, key))")
	require.NoError(b, err)
	options, err := goredis.ParseURL(testenv.Redis(b))
	require.NoError(b, err)
	client := goredis.NewClient(options)
	defer client.Close()
	keys, err := redis.New(b.Context(), client, redis.Options{Store: store.Options{Retention: time.Minute}})
	require.NoError(b, err)
	defer keys.Close()

	for _, clients := range []int{1, 256} {
		for _, c := range []struct {
			name    string
			handler http.Handler
		}{
			{"postgres/by-hand", postgresByHand(db.Pool())},
			{"postgres/semel", semelhttp.TxMiddleware(db, shop)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				tx, _ := semelhttp.TxFrom[pgx.Tx](r.Context())
				respond(w, book(r.Context(), tx))
			}))},
			{"redis/by-hand", redisByHand(client)},
			{"redis/semel", semelhttp.Middleware(keys, shop)(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { respond(w, nil) }))},
		} {
			b.Run(fmt.Sprintf("clients=%d/%s", clients, c.name), func(b *testing.B) { load(b, c.handler, clients) })
		}
	}
}

func book(ctx context.Context, tx pgx.Tx) error {
	_, err := tx.Exec(ctx, "insert into ledger values ($1)", 129900)
	return err
}

func respond(w http.ResponseWriter, err error) {
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusCreated)
	_, _ = io.WriteString(w, receipt)
}

// A kept is what the hand-written versions remember of a request.
type kept struct {
	Sum, Body []byte
	Status    int
}

func sumOf(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 1<<20))
	sum := sha256.Sum256(body)
	return sum[:], err
}

func (k kept) replay(w http.ResponseWriter, sum []byte) {
	switch {
	case k.Status == 0:
		w.WriteHeader(http.StatusConflict)
	case !bytes.Equal(k.Sum, sum):
		w.WriteHeader(http.StatusUnprocessableEntity)
	default:
		w.WriteHeader(k.Status)
		_, _ = w.Write(k.Body)
	}
}

func postgresByHand(pool *pgxpool.Pool) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, account, key := r.Context(), accountOf(r), r.Header.Get("Idempotency-Key")
		var earlier *kept
		sum, readErr := sumOf(w, r)
		err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			tag, err := tx.Exec(ctx, "insert into requests values ($1, $2, $3) on conflict do nothing", account, key, sum)
			if err = errors.Join(readErr, err); err != nil {
				return err
			}
			if tag.RowsAffected() == 0 {
				earlier = new(kept)
				return tx.QueryRow(ctx, "select sum, status, body from requests where account = $1 and key = $2", account, key).
					Scan(&earlier.Sum, &earlier.Status, &earlier.Body)
			}
			if err := book(ctx, tx); err != nil {
				return err
			}
			_, err = tx.Exec(ctx, "update requests set status = 201, body = $3 where account = $1 and key = $2", account, key, []byte(receipt))
			return err
		})
		if err == nil && earlier != nil {
			earlier.replay(w, sum)
		} else {
			respond(w, err)
		}
	}
}

// redisByHand neither renews its claim nor checks that it still has it.
func redisByHand(client *goredis.Client) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, key := r.Context(), "request:"+accountOf(r)+":"+r.Header.Get("Idempotency-Key")
		sum, err := sumOf(w, r)
		var stored string
		if err == nil {
			stored, err = client.SetArgs(ctx, key, "{}", goredis.SetArgs{Mode: "NX", Get: true, TTL: 30 * time.Second}).Result()
		}
		if earlier := new(kept); err == nil && json.Unmarshal([]byte(stored), earlier) == nil {
			earlier.replay(w, sum)
			return
		}
		if errors.Is(err, goredis.Nil) {
			done, _ := json.Marshal(kept{sum, []byte(receipt), http.StatusCreated})
			err = client.Set(ctx, key, done, time.Minute).Err()
		}
		respond(w, err)
	}
}

func load(b *testing.B, handler http.Handler, clients int) {
	server := httptest.NewServer(handler)
	defer server.Close()
	client := server.Client()
	client.Transport.(*http.Transport).MaxIdleConnsPerHost = clients
	var sent atomic.Int64
	var senders sync.WaitGroup
	waits := make([]time.Duration, b.N)
	b.ResetTimer()
	for range clients {
		senders.Go(func() {
			for n := sent.Add(1); n <= int64(b.N); n = sent.Add(1) {
				request, _ := http.NewRequestWithContext(b.Context(), http.MethodPost, server.URL+"/payments", strings.NewReader(payment))
				request.Header = http.Header{"Account": {"acme"}, "Idempotency-Key": {store.NewKey()}}
				start := time.Now()
				reply, err := client.Do(request)
				if err != nil {
					b.Error(err)
					return
				}
				body, err := io.ReadAll(reply.Body)
				if reply.Body.Close(); err != nil || reply.StatusCode != http.StatusCreated || string(body) != receipt {
					b.Errorf("%s: %s: %v", reply.Status, body, err)
					return
				}
				waits[n-1] = time.Since(start)
			}
		})
	}
	senders.Wait()
	slices.Sort(waits)
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "req/s")
	b.ReportMetric(waits[b.N/2].Seconds()*1000, "p50-ms")
	b.ReportMetric(waits[b.N*99/100].Seconds()*1000, "p99-ms")
}
