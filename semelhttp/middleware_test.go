package semelhttp_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/semel-go/semel/internal/testing/testenv"
	"github.com/semel-go/semel/semelhttp"
	"github.com/semel-go/semel/store"
	"github.com/semel-go/semel/store/memory"
	"github.com/semel-go/semel/store/postgres"
)

var (
	shop  = semelhttp.Config{Name: "shop", Tenant: accountOf, Docs: "https://shop.example/keys"}
	quiet = store.Options{Logger: slog.New(slog.DiscardHandler)}
)

func newStore(t *testing.T) *store.Store {
	s := memory.New(memory.Options{Store: quiet})
	t.Cleanup(func() { s.Close() })
	return s
}

// post sends a request with the key k1, after each change has been made to it.
func post(h http.Handler, body string, changes ...func(*http.Request)) *httptest.ResponseRecorder {
	r, reply := httptest.NewRequest(http.MethodPost, "/payments?a=1&b=2", strings.NewReader(body)), httptest.NewRecorder()
	r.Header = http.Header{"Account": {"acme"}, "Idempotency-Key": {`"k1"`}}
	for _, change := range changes {
		change(r)
	}
	h.ServeHTTP(reply, r)
	return reply
}

func header(name string, values ...string) func(*http.Request) {
	return func(r *http.Request) { r.Header[name] = values }
}

// A counter answers with the number of its run, and with the status in the Want header.
type counter struct{ runs atomic.Int32 }

func (c *counter) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if status, err := strconv.Atoi(r.Header.Get("Want")); err == nil {
		w.WriteHeader(status)
	}
	fmt.Fprint(w, c.runs.Add(1))
}

func requireProblem(t *testing.T, status int, reply *httptest.ResponseRecorder) {
	t.Helper()
	require.Equal(t, status, reply.Code, reply.Body)
	assert.Equal(t, "application/problem+json", reply.Header().Get("Content-Type"))
	var problem map[string]any
	require.NoError(t, json.Unmarshal(reply.Body.Bytes(), &problem))
	assert.Subset(t, problem, map[string]any{"status": float64(status), "type": shop.Docs})
	assert.NotEmpty(t, problem["detail"])
}

func TestARetryGetsTheHandlersResponseAndFreshOuterHeaders(t *testing.T) {
	inner := semelhttp.Middleware(newStore(t), shop)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Location", "/payments/"+store.NewKey())
		w.Header().Add("Vary", "Accept")
		w.Header().Set("Set-Cookie", "session=1")
		w.WriteHeader(http.StatusEarlyHints)
		w.WriteHeader(http.StatusCreated)
		_, _ = io.Copy(w, r.Body)
	}))
	h := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Request-Id", store.NewKey())
		w.Header().Set("Vary", "Origin")
		inner.ServeHTTP(w, r)
	})
	first, retry := post(h, "\x00\xff"), post(h, "\x00\xff", header("Idempotency-Key", "k1"), func(r *http.Request) { r.URL.RawQuery = "b=2&a=1" })
	for _, reply := range []*httptest.ResponseRecorder{first, retry} {
		assert.Equal(t, http.StatusCreated, reply.Code)
		assert.Equal(t, "\x00\xff", reply.Body.String())
		assert.Equal(t, first.Header().Get("Location"), reply.Header().Get("Location"))
		assert.Equal(t, []string{"Origin", "Accept"}, reply.Header().Values("Vary"))
		assert.Equal(t, reply == first, reply.Header().Get("Set-Cookie") != "")
		assert.Equal(t, reply == retry, reply.Header().Get(semelhttp.ReplayedHeader) == "true")
	}
	assert.NotEqual(t, first.Header().Get("Request-Id"), retry.Header().Get("Request-Id"))
}

func TestWrongRequestsGetProblemsAndRunNothing(t *testing.T) {
	c := new(counter)
	h := semelhttp.Middleware(newStore(t), shop)(c)
	post(h, "1")
	requireProblem(t, 400, post(h, "1", header("Idempotency-Key")))
	for _, values := range [][]string{{""}, {"a", "b"}, {`"a`}, {strings.Repeat("k", 256)}} {
		requireProblem(t, 400, post(h, "1", header("Idempotency-Key", values...)))
	}
	requireProblem(t, 403, post(h, "1", header("Account")))
	requireProblem(t, 413, post(h, strings.Repeat("1", semelhttp.DefaultMaxBody+1)))
	requireProblem(t, 422, post(h, "2"))
	requireProblem(t, 422, post(h, "1", func(r *http.Request) { r.URL.RawQuery = "a=1&b=3" }))
	assert.EqualValues(t, 1, c.runs.Load())
}

func TestAKeyBelongsToItsTenantMethodAndPath(t *testing.T) {
	h := semelhttp.Middleware(newStore(t), shop)(new(counter))
	get := func(r *http.Request) { r.Method = http.MethodGet }
	for i, change := range []func(*http.Request){
		header("Account", "acme"), header("Account", "other"), get, get,
		func(r *http.Request) { r.Method = http.MethodPatch }, func(r *http.Request) { r.URL.Path = "/refunds" },
	} {
		assert.Equal(t, strconv.Itoa(i+1), post(h, "", change).Body.String())
	}
}

func TestOnlyAFinalAnswerIsStored(t *testing.T) {
	for status, retryGets := range map[int]string{200: "1", 303: "1", 402: "1", 404: "1", 401: "2", 429: "2", 500: "2", 503: "2"} {
		h := semelhttp.Middleware(newStore(t), shop)(new(counter))
		assert.Equal(t, status, post(h, "", header("Want", strconv.Itoa(status))).Code)
		assert.Equal(t, retryGets, post(h, "").Body.String(), status)
	}
	once := semelhttp.Middleware(newStore(t), shop)
	assert.Panics(t, func() { post(once(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic("oops") })), "") })
	assert.Equal(t, "1", post(once(new(counter)), "").Body.String())
}

func TestAClientThatHangsUpGetsAConflictAndThenTheResponse(t *testing.T) {
	ctx, hangUp := context.WithCancel(t.Context())
	var h http.Handler
	h = semelhttp.Middleware(newStore(t), shop)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		hangUp()
		retry := post(h, "")
		requireProblem(t, 409, retry)
		assert.NotEmpty(t, retry.Header().Get("Retry-After"))
		fmt.Fprint(w, r.Context().Err())
	}))
	post(h, "", func(r *http.Request) { *r = *r.WithContext(ctx) })
	assert.Equal(t, "<nil>", post(h, "").Body.String())
}

func TestAFormWithANewBoundaryIsARetry(t *testing.T) {
	h := semelhttp.Middleware(newStore(t), shop)(new(counter))
	send := func(cents string) *httptest.ResponseRecorder {
		var body bytes.Buffer
		form := multipart.NewWriter(&body)
		require.NoError(t, form.WriteField("cents", cents))
		require.NoError(t, form.Close())
		return post(h, body.String(), header("Content-Type", form.FormDataContentType()))
	}
	assert.Equal(t, send("100").Body.String(), send("100").Body.String())
	requireProblem(t, 422, send("999"))
}

func TestAResponseTooLargeToKeepIsSentOnce(t *testing.T) {
	h := semelhttp.Middleware(newStore(t), shop)(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write(make([]byte, store.MaxResultSize))
	}))
	assert.Equal(t, store.MaxResultSize, post(h, "").Body.Len())
	requireProblem(t, 410, post(h, ""))
}

func TestNothingRunsWithoutTheStore(t *testing.T) {
	s := newStore(t)
	require.NoError(t, s.Close())
	requireProblem(t, 503, post(semelhttp.Middleware(s, shop)(nil), ""))
}

func TestAWrongConfigIsRefusedAtStart(t *testing.T) {
	for _, config := range []semelhttp.Config{
		{NoTenant: true}, {Name: "shop"}, {Name: "shop", Tenant: accountOf, NoTenant: true},
		{Name: "shop", NoTenant: true, Lease: 30}, {Name: "shop", NoTenant: true, MaxBody: -1},
	} {
		require.Error(t, config.Validate())
		assert.PanicsWithError(t, config.Validate().Error(), func() { semelhttp.Middleware(newStore(t), config) })
	}
}

func openLedger(t testing.TB) *postgres.DB {
	db, err := postgres.Open(t.Context(), testenv.Postgres(t), postgres.Options{Store: quiet})
	require.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	_, err = db.Pool().Exec(t.Context(), "create table ledger (cents int)")
	require.NoError(t, err)
	return db
}

func TestWritesCommitWithAStoredResponseAndOnlyThen(t *testing.T) {
	db, c, config := openLedger(t), new(counter), shop
	config.Optional = true
	h := semelhttp.TxMiddleware(db, config)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		tx, _ := semelhttp.TxFrom[pgx.Tx](r.Context())
		_, err := tx.Exec(r.Context(), "insert into ledger values (1)")
		assert.NoError(t, err)
		if r.Header.Get("Spoil") != "" {
			_, _ = tx.Exec(r.Context(), "select 1/0")
		}
		c.ServeHTTP(w, r)
	}))
	rows := func() (count int) {
		require.NoError(t, db.Pool().QueryRow(t.Context(), "select count(*) from ledger").Scan(&count))
		return count
	}
	assert.Equal(t, 500, post(h, "", header("Want", "500")).Code)
	assert.Equal(t, 409, post(h, "", header("Want", "409"), header("Spoil", "yes")).Code)
	requireProblem(t, 500, post(h, "", header("Spoil", "yes")))
	assert.Zero(t, rows())

	var clients sync.WaitGroup
	for range 32 {
		clients.Go(func() {
			reply := post(h, "")
			for reply.Code == http.StatusConflict {
				reply = post(h, "")
			}
			assert.Equal(t, "4", reply.Body.String())
		})
	}
	clients.Wait()
	assert.Equal(t, 1, rows())

	for _, h := range []http.Handler{h, semelhttp.Middleware(db, config)(c)} {
		assert.NotEqual(t, post(h, "", header("Idempotency-Key")).Body.String(), post(h, "", header("Idempotency-Key")).Body.String())
	}
	assert.Equal(t, 3, rows())
}
